"""Stands before every route and socket. Other users share this host, and other sites share the browser."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 16 * 1024 * 1024
COOKIE_PREFIX = "slurm_gateway_"

_OWN_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::([0-9]{1,5}))?")
PORT_HOST = re.compile(r"([a-z0-9-]{1,63})\.localhost(?::[0-9]{1,5})?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'; "
        "form-action 'self'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def matches(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(errors="replace"), secret.encode()))


def cookie(name: str, value: str) -> str:
    return f"{name}={value}; Path=/; HttpOnly; SameSite=Lax"


class Guard:
    def __init__(self, dashboard: ASGIApp, token: str, ports: ASGIApp) -> None:
        self._dashboard, self._token, self._ports = dashboard, token, ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._dashboard(scope, receive, send)
        request = HTTPConnection(scope)
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            own = _OWN_HOST.fullmatch(host)
            if not (own or PORT_HOST.fullmatch(host)):
                raise RefusedError(403, 'This host name is not served. Use the address that "gateway ui" printed.')
            # A page under "Referrer-Policy: no-referrer" hides its origin even from its own server.
            hidden = not own and origin == "null" and request.headers.get("sec-fetch-site") == "same-origin"
            if origin not in (None, f"http://{host}") and not hidden:
                raise RefusedError(403, "Requests from other sites are refused.")
            if own:
                send = self._admit(request, f"{COOKIE_PREFIX}{own[1] or 80}", send)
                await self._dashboard(scope, await with_bounded_body(request, receive), send)
            else:
                await self._ports(scope, receive, send)
        except RefusedError as refusal:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": 1008})
            else:
                await PlainTextResponse(f"{refusal}\n", refusal.status, _HEADERS)(scope, receive, send)

    def _admit(self, request: HTTPConnection, cookie_name: str, send: Send) -> Send:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        in_address = matches(request.query_params.get("token"), self._token)
        if not (in_address or (scheme.lower() == "bearer" and matches(bearer.strip(), self._token))):
            if not matches(request.cookies.get(cookie_name), self._token):
                raise RefusedError(401, 'This needs the token. Open the address that "gateway ui" printed.')
            if request.scope.get("method") not in ("GET", "HEAD") and "origin" not in request.headers:
                raise RefusedError(403, 'A change needs an Origin header, or "Authorization: Bearer".')

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | ({"cache-control": "no-cache"} if "etag" in headers else {}))
                if in_address:
                    headers.append("set-cookie", cookie(cookie_name, self._token))
            await send(message)

        return send_with_headers


async def with_bounded_body(request: HTTPConnection, receive: Receive) -> Receive:
    """Reads the whole body first, since one sent in chunks states no length."""
    if request.scope["type"] != "http":
        return receive
    too_large = RefusedError(413, "The request is larger than 16 MB. Keep data in files, and mount them.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    message: Message = {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise too_large
    pending = [{**message, "body": bytes(body)}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
