"""Who may reach each of a job's ports through the dashboard."""

import asyncio
import secrets
import shutil
import tempfile
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import httpx

from gateway.context import Context
from gateway.errors import InputError
from gateway.interactive.entrance import find_entrance
from gateway.interactive.forward import Tunnel
from gateway.results import JobDetail
from gateway.util.ids import suffix_of

Access = Literal["private", "public", "closed"]
TOKEN_PARAMETER = "gateway_token"


@dataclass
class Door:
    """One port of one worker. It has a host name, and so an origin, of its own."""

    label: str
    port: int
    tunnel: Tunnel
    socket: Path
    access: Access = "private"
    owners_token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    public_token: str | None = None
    _server: asyncio.Future[asyncio.Server] | None = None

    def link(self, dashboard_port: int | None, token: str) -> str:
        return f"http://{self.label}.localhost:{dashboard_port or 80}/?{TOKEN_PARAMETER}={token}"

    async def set_access(self, access: Access) -> None:
        """Going public again makes a new link, and those who lose access lose their connections too."""
        if access != self.access:
            self.access, self.public_token = access, secrets.token_urlsafe(24) if access == "public" else None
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
    """Kept in memory: a dashboard starts with every port private."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.doors: dict[str, Door] = {}

    @cached_property
    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="gateway-ui."))

    def door(self, job: JobDetail, port: int, worker: int = 0, task: int | None = None) -> Door:
        if port not in job.spec["ports"] or not 0 <= worker < job.spec["workers"]:
            raise InputError(f'{job.id} has no port {port} on worker {worker}. List it under "ports" in the job.')
        if (task is None) == bool(job.tasks):
            raise InputError(f'{job.id} is {"a" if job.tasks else "no"} sweep. Give "task" for a sweep only.')
        label = (
            f"{suffix_of(job.id)}-{port}" + (f"-w{worker}" if worker else "") + ("" if task is None else f"-t{task}")
        )
        tunnel = Tunnel(partial(find_entrance, self._context, job.id, worker, task), port)
        return self.doors.setdefault(label, Door(label, port, tunnel, self._folder / label))

    async def close_all(self) -> None:
        await asyncio.gather(*(door.set_access("closed") for door in self.doors.values()))
        if self.doors:
            shutil.rmtree(self._folder, ignore_errors=True)
