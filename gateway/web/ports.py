"""Passes traffic to a job's ports, for those who may reach them, and with none of the gateway's credentials."""

import asyncio
import re
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import httpx
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from gateway.errors import InputError
from gateway.front_end.dashboard import DashboardGateway, Terminal, Tunnel
from gateway.results import JobDetail
from gateway.util.ids import suffix_of
from gateway.web.guard import matches, with_bounded_body

Access = Literal["private", "public", "closed"]
TOKEN_PARAMETER = "gateway_token"
_COOKIE = "slurm_gateway_port"
_ONE_HOP = re.compile(r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|sec-websocket-.*")


@dataclass
class Endpoint:
    """This is one port of one worker. It has a host name, and so an origin, of its own."""

    job_id: str
    label: str
    port: int
    tunnel: Tunnel
    socket: Path
    closed_mark: Path
    """It lies in the job's folder, so that a port stays closed after a restart."""
    access: Access = "private"
    owners_token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    public_token: str | None = None
    _server: asyncio.Future[asyncio.Server] | None = None

    @cached_property
    def host(self) -> str:
        """Its cookie goes to every port of this name, so no other page may be able to guess it and lead there."""
        return f"{self.label}-{secrets.token_hex(10)}.localhost"

    def link(self, dashboard_port: int | None, token: str) -> str:
        return f"http://{self.host}:{dashboard_port or 80}/?{TOKEN_PARAMETER}={token}"

    async def set_access(self, access: Access) -> None:
        """Going public again makes a new link, and those who lose access lose their connections too."""
        if access != self.access:
            if access == "closed":
                self.closed_mark.touch()
            else:
                self.closed_mark.unlink(missing_ok=True)
            self.access = access
            self.public_token = secrets.token_urlsafe(24) if access == "public" else None
            if access != "public":
                await self.tunnel.hang_up()

    async def listen(self) -> None:
        self._server = self._server or asyncio.ensure_future(asyncio.start_unix_server(self.tunnel.serve, self.socket))
        await self._server

    @cached_property
    def transport(self) -> httpx.AsyncHTTPTransport:
        # Each new connection costs a step of srun, so idle ones are worth keeping.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=120)
        return httpx.AsyncHTTPTransport(uds=str(self.socket), limits=limits, verify=False)


class Ports:
    """A dashboard starts with every port private, but for those that were closed."""

    def __init__(self, gateway: DashboardGateway) -> None:
        self._gateway = gateway
        self.endpoints: dict[str, Endpoint] = {}

    @cached_property
    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="gateway-ui."))

    def endpoint(self, job: JobDetail, port: int, worker: int = 0, task: int | None = None) -> Endpoint:
        if port not in job.spec["ports"] or not 0 <= worker < job.spec["workers"]:
            raise InputError(f'{job.id} has no port {port} on worker {worker}. List it under "ports" in the job.')
        if (task is None) == bool(job.tasks):
            raise InputError(f'{job.id} is {"a" if job.tasks else "no"} sweep. Give "task" for a sweep only.')
        label = f"{suffix_of(job.id)}-{port}"
        label += (f"-w{worker}" if worker else "") + ("" if task is None else f"-t{task}")
        tunnel = Tunnel(lambda: self._gateway.entrance(job.id, worker, task), port)
        mark = Path(job.folder or "", f"closed.{label}")
        access: Access = "closed" if mark.exists() else "private"
        made = Endpoint(job.id, label, port, tunnel, self._folder / label, mark, access)
        return self.endpoints.setdefault(label, made)

    def at_host(self, host: str) -> Endpoint | None:
        endpoint = self.endpoints.get(host.rpartition("-")[0])
        return endpoint if endpoint and matches(host, endpoint.host) else None

    async def close_all(self) -> None:
        await asyncio.gather(*(endpoint.tunnel.hang_up() for endpoint in self.endpoints.values()))
        if self.endpoints:
            shutil.rmtree(self._folder, ignore_errors=True)


class Proxy:
    def __init__(self, ports: Ports, dashboard_token: str) -> None:
        self._ports, self._dashboard_token = ports, dashboard_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        endpoint = self._ports.at_host(request.headers["host"].lower().partition(":")[0])
        tokens = (endpoint.owners_token, endpoint.public_token) if endpoint else ()
        in_address = next((each for each in tokens if matches(request.query_params.get(TOKEN_PARAMETER), each)), None)
        if not endpoint or not (in_address or any(matches(request.cookies.get(_COOKIE), each) for each in tokens)):
            raise HTTPException(401, "This port needs its own link, and a link ends when its owner withdraws it.")
        receive = await with_bounded_body(request, receive)
        await endpoint.listen()
        if endpoint.access == "closed":
            raise HTTPException(403, "This port is closed. Its owner can open it on the job's page.")
        if scope["type"] == "websocket":
            await self._relay_socket(endpoint, WebSocket(scope, receive, send))
            return
        if in_address and request.headers.get("sec-fetch-mode") == "navigate":
            # The page's own scripts must never see the token.
            response: Response = RedirectResponse(f"http://{request.headers['host']}{self._target(scope)}", 303)
        else:
            response = await self._relay_request(endpoint, Request(scope, receive))
        # The owner who tries the public link would otherwise lose access together with it.
        if in_address and not matches(request.cookies.get(_COOKIE), endpoint.owners_token):
            response.headers.append("set-cookie", f"{_COOKIE}={in_address}; Path=/; HttpOnly; SameSite=Lax")
        await response(scope, receive, send)

    def _target(self, scope: Scope) -> str:
        parts = scope["query_string"].decode("latin-1").split("&")
        kept = (part for part in parts if not part.startswith(f"{TOKEN_PARAMETER}="))
        query = "&".join(part for part in kept if self._dashboard_token not in part)
        return "/" + str(scope["raw_path"].decode("latin-1")).removeprefix("/") + (query and f"?{query}")

    def _headers(self, endpoint: Endpoint, request: HTTPConnection) -> Iterator[tuple[str, str]]:
        """The program sees a browser on its own loopback, which is all that many of them accept."""
        for name, value in request.headers.items():
            if name == "cookie":
                value = "; ".join(each for each in re.split(r";\s*", value) if not each.startswith(_COOKIE))
            elif name == "origin":
                value = f"http://localhost:{endpoint.port}"
            credential = self._dashboard_token in value or f"{TOKEN_PARAMETER}=" in value
            if value and not (credential or name in ("host", "content-length") or _ONE_HOP.fullmatch(name)):
                yield name, value

    async def _relay_request(self, endpoint: Endpoint, request: Request) -> Response:
        headers = [(name.encode(), value.encode("latin-1")) for name, value in self._headers(endpoint, request)]
        target = {"target": self._target(request.scope).encode("latin-1")}
        outgoing = httpx.Request(
            request.method,
            f"http://localhost:{endpoint.port}",
            headers=headers,
            content=await request.body(),
            extensions=target,
        )
        try:
            answer = await endpoint.transport.handle_async_request(outgoing)
        except httpx.HTTPError:
            raise HTTPException(502, endpoint.tunnel.trouble or f"Port {endpoint.port} gave no HTTP answer.") from None

        async def body() -> AsyncIterator[bytes]:
            try:
                with suppress(httpx.HTTPError):
                    async for chunk in answer.aiter_raw():
                        yield chunk
            finally:
                await asyncio.shield(answer.aclose())

        response = StreamingResponse(body(), answer.status_code)
        response.raw_headers = list(_answer_headers(endpoint, answer, request.headers["host"]))
        return response

    async def _relay_socket(self, endpoint: Endpoint, browser: WebSocket) -> None:
        try:
            program = await unix_connect(
                str(endpoint.socket),
                f"ws://localhost:{endpoint.port}{self._target(browser.scope)}",
                additional_headers=list(self._headers(endpoint, browser)),
                subprotocols=browser.scope["subprotocols"] or None,
                user_agent_header=None,
                max_size=None,
                open_timeout=70,
                close_timeout=1,
            )
        except (OSError, ValueError, WebSocketException):
            raise HTTPException(502, f"Port {endpoint.port} did not take the WebSocket.") from None
        async with program:
            await browser.accept(program.subprotocol)
            await relay(browser, program)
            with suppress(RuntimeError, WebSocketDisconnect):
                await browser.close()


def _answer_headers(endpoint: Endpoint, answer: httpx.Response, host: str) -> Iterator[tuple[bytes, bytes]]:
    for raw_name, value in answer.headers.raw:
        name = raw_name.lower()
        if name == b"location":
            value = re.sub(rb"^http://(localhost|127\.0\.0\.1):%d\b" % endpoint.port, b"http://" + host.encode(), value)
        elif name == b"set-cookie":
            # A cookie must stay on this port's own host.
            value = re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value)
        if not (_ONE_HOP.fullmatch(name.decode()) or (name == b"set-cookie" and _COOKIE.encode() in value)):
            yield name, value


async def relay(browser: WebSocket, program: ClientConnection | Terminal) -> None:
    """Passes messages both ways until either side ends. An error only means that one side has gone."""

    async def to_program() -> None:
        while (message := await browser.receive())["type"] == "websocket.receive":
            await program.send(message["bytes"] if message.get("text") is None else message["text"])

    async def to_browser() -> None:
        async for data in program:
            await (browser.send_text(data) if isinstance(data, str) else browser.send_bytes(data))

    tasks = [asyncio.create_task(to_program()), asyncio.create_task(to_browser())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
