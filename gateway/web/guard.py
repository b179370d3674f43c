"""Stands before every route and socket. Other users share this host, and other sites share the browser.

The dashboard sets no cookie, because a browser would send it to every port of 127.0.0.1. static/credentials.js keeps
the token, and sends it as a header. A page load or a download cannot have a header, so it brings a ticket.
"""

import re
import secrets
import time
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 16 * 1024 * 1024
TICKET_SECONDS = 60

_HERE = Path(__file__).parent
_SIGN_IN_PAGE = _HERE / "templates/sign_in.html"
# A page cannot add a header when it loads these. They are the same for everyone.
_STATIC_FILES = {f"/{file.relative_to(_HERE)}" for file in _HERE.glob("static/**/*") if file.is_file()}
_OWN_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::[0-9]{1,5})?")
_PORT_HOST = re.compile(r"([a-z0-9-]{1,63})\.localhost(?::[0-9]{1,5})?")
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


def matches(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(errors="replace"), secret.encode()))


class Tickets:
    """A ticket stands for the token in one GET request. Browsers remember addresses, and note them on downloads."""

    def __init__(self) -> None:
        self._expiries: dict[str, float] = {}

    def issue(self) -> str:
        now, ticket = time.monotonic(), secrets.token_urlsafe(24)
        self._expiries = {other: expiry for other, expiry in self._expiries.items() if expiry > now}
        self._expiries[ticket] = now + TICKET_SECONDS
        return ticket

    def redeem(self, ticket: str) -> bool:
        return self._expiries.pop(ticket, 0) > time.monotonic()


class Guard:
    def __init__(self, dashboard: ASGIApp, token: str, ports: ASGIApp) -> None:
        self._dashboard, self._token, self._ports = dashboard, token, ports
        self._tickets = Tickets()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._dashboard(scope, receive, send)
        request = HTTPConnection(scope)
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            own = _OWN_HOST.fullmatch(host)
            if not (own or _PORT_HOST.fullmatch(host)):
                raise HTTPException(403, 'This host name is not served. Use the address that "gateway ui" printed.')
            # A page under "Referrer-Policy: no-referrer" hides its origin even from its own server.
            hidden = not own and origin == "null" and request.headers.get("sec-fetch-site") == "same-origin"
            if origin not in (None, f"http://{host}") and not hidden:
                raise HTTPException(403, "Requests from other sites are refused.")
            if own:
                await self._serve_dashboard(request, receive, _with_headers(send))
            else:
                await self._ports(scope, receive, send)
        except HTTPException as refusal:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": 1008})
            else:
                await PlainTextResponse(f"{refusal.detail}\n", refusal.status_code, _HEADERS)(scope, receive, send)

    async def _serve_dashboard(self, request: HTTPConnection, receive: Receive, send: Send) -> None:
        method, path = request.scope.get("method"), request.scope["path"]
        is_public = method == "GET" and path in _STATIC_FILES
        has_ticket = method == "GET" and self._tickets.redeem(request.query_params.get("ticket", ""))
        if not (is_public or has_ticket or self._has_token(request)):
            if method != "GET" or "text/html" not in request.headers.get("accept", ""):
                raise HTTPException(401, 'This needs the token. Open the address that "gateway ui" printed.')
            await HTMLResponse(_SIGN_IN_PAGE.read_bytes(), 401)(request.scope, receive, send)
        elif (method, path) == ("POST", "/ticket"):
            await PlainTextResponse(self._tickets.issue())(request.scope, receive, send)
        else:
            await self._dashboard(request.scope, await with_bounded_body(request, receive), send)

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        in_header = scheme.lower() == "bearer" and matches(bearer.strip(), self._token)
        return in_header or matches(request.query_params.get("token"), self._token)


def _with_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update(_HEADERS | ({"cache-control": "no-cache"} if "etag" in headers else {}))
        await send(message)

    return send_with_headers


async def with_bounded_body(request: HTTPConnection, receive: Receive) -> Receive:
    """Reads the whole body first, since one sent in chunks states no length."""
    if request.scope["type"] != "http":
        return receive
    too_large = HTTPException(413, "The request is larger than 16 MB. Keep data in files, and mount them.")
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
