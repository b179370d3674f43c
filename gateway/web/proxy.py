"""Passes HTTP and WebSocket traffic to a job's port, with none of the gateway's credentials."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import httpx
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from gateway.web.guard import COOKIE_PREFIX, RefusedError, cookie, matches, with_bounded_body
from gateway.web.ports import TOKEN_PARAMETER, Door, Ports
from gateway.web.terminal import until_either_ends

_COOKIE = f"{COOKIE_PREFIX}port"
_ONE_HOP = re.compile(r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|sec-websocket-.*")


class Proxy:
    def __init__(self, ports: Ports, dashboard_token: str) -> None:
        self._ports, self._dashboard_token = ports, dashboard_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        door = self._ports.doors.get(request.headers["host"].lower().partition(".")[0])
        tokens = (door.owners_token, door.public_token) if door else ()
        in_address = next((each for each in tokens if matches(request.query_params.get(TOKEN_PARAMETER), each)), None)
        if not door or not (in_address or any(matches(request.cookies.get(_COOKIE), each) for each in tokens)):
            raise RefusedError(401, "This port needs its own link, and a link ends when its owner withdraws it.")
        receive = await with_bounded_body(request, receive)
        await door.listen()
        if door.access == "closed":
            raise RefusedError(403, "This port is closed. Its owner can open it on the job's page.")
        if scope["type"] == "websocket":
            await self._relay_socket(door, WebSocket(scope, receive, send))
            return
        if in_address and request.headers.get("sec-fetch-mode") == "navigate":
            # So that the page's own scripts never see the token.
            response: Response = RedirectResponse(f"http://{request.headers['host']}{self._target(scope)}", 303)
        else:
            response = await self._relay_request(door, Request(scope, receive))
        if in_address:
            response.headers.append("set-cookie", cookie(_COOKIE, in_address))
        await response(scope, receive, send)

    def _target(self, scope: Scope) -> str:
        parts = scope["query_string"].decode("latin-1").split("&")
        kept = (
            part for part in parts if not part.startswith(f"{TOKEN_PARAMETER}=") and self._dashboard_token not in part
        )
        query = "&".join(kept)
        return "/" + str(scope["raw_path"].decode("latin-1")).removeprefix("/") + (query and f"?{query}")

    def _headers(self, door: Door, request: HTTPConnection) -> Iterator[tuple[str, str]]:
        """The program sees a browser on its own loopback, which is all that many of them accept."""
        for name, value in request.headers.items():
            if name == "cookie":
                value = "; ".join(each for each in re.split(r";\s*", value) if not each.startswith(COOKIE_PREFIX))
            elif name == "origin":
                value = f"http://localhost:{door.port}"
            credential = self._dashboard_token in value or f"{TOKEN_PARAMETER}=" in value
            if value and not (credential or name in ("host", "content-length") or _ONE_HOP.fullmatch(name)):
                yield name, value

    async def _relay_request(self, door: Door, request: Request) -> Response:
        headers = [(name.encode(), value.encode("latin-1")) for name, value in self._headers(door, request)]
        target = {"target": self._target(request.scope).encode("latin-1")}
        outgoing = httpx.Request(
            request.method,
            f"http://localhost:{door.port}",
            headers=headers,
            content=await request.body(),
            extensions=target,
        )
        try:
            answer = await door.transport.handle_async_request(outgoing)
        except httpx.HTTPError:
            raise RefusedError(502, door.tunnel.trouble or f"Port {door.port} gave no HTTP answer.") from None

        async def body() -> AsyncIterator[bytes]:
            try:
                with suppress(httpx.HTTPError):
                    async for chunk in answer.aiter_raw():
                        yield chunk
            finally:
                await asyncio.shield(answer.aclose())

        response = StreamingResponse(body(), answer.status_code)
        response.raw_headers = list(_answer_headers(door, answer, request.headers["host"]))
        return response

    async def _relay_socket(self, door: Door, browser: WebSocket) -> None:
        try:
            program = await unix_connect(
                str(door.socket),
                f"ws://localhost:{door.port}{self._target(browser.scope)}",
                additional_headers=list(self._headers(door, browser)),
                subprotocols=browser.scope["subprotocols"] or None,
                user_agent_header=None,
                max_size=None,
                open_timeout=70,
                close_timeout=1,
            )
        except (OSError, ValueError, WebSocketException):
            raise RefusedError(502, f"Port {door.port} did not take the WebSocket.") from None
        async with program:
            await browser.accept(program.subprotocol)
            await until_either_ends(_to_program(browser, program), _to_browser(program, browser))
            with suppress(RuntimeError, WebSocketDisconnect):
                await browser.close()


def _answer_headers(door: Door, answer: httpx.Response, host: str) -> Iterator[tuple[bytes, bytes]]:
    for raw_name, value in answer.headers.raw:
        name = raw_name.lower()
        if name == b"location":
            value = re.sub(rb"^http://(localhost|127\.0\.0\.1):%d\b" % door.port, b"http://" + host.encode(), value)
        elif name == b"set-cookie":
            # A cookie must stay on this port's own host.
            value = re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value)
        if not (_ONE_HOP.fullmatch(name.decode()) or (name == b"set-cookie" and COOKIE_PREFIX.encode() in value)):
            yield name, value


async def _to_program(browser: WebSocket, program: ClientConnection) -> None:
    while (message := await browser.receive())["type"] == "websocket.receive":
        await program.send(message["bytes"] if message.get("text") is None else message["text"])


async def _to_browser(program: ClientConnection, browser: WebSocket) -> None:
    async for data in program:
        await (browser.send_text(data) if isinstance(data, str) else browser.send_bytes(data))
