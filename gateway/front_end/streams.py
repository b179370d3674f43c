"""The dashboard's ways into a running job: a tunnel to a port, and a terminal."""

import asyncio
import json
import os
import signal
import termios
import tty
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from gateway.front_end.dashboard import DashboardGateway
from gateway.interactive.forward import Tunnel, end_step, start_step


class PortTunnel(Tunnel):
    def __init__(self, gateway: DashboardGateway, job: str, worker: int, task: int | None, port: int) -> None:
        super().__init__(partial(gateway.entrance, job, worker, task), port)


@dataclass
class Terminal:
    """It speaks as a WebSocket does. Bytes are keys and output, and text gives the size."""

    _output: asyncio.StreamReader
    _keys: asyncio.WriteTransport
    _master: int
    _srun: Process
    errors: bytes = b""
    """Once the terminal is closed, this is what srun had to say."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._output.read(1 << 16):
            yield chunk

    async def send(self, message: str | bytes) -> None:
        if isinstance(message, bytes):
            self._keys.write(message)
        else:
            size = json.loads(message)
            _set_size(self._master, int(size["rows"]), int(size["columns"]))
            self._srun.send_signal(signal.SIGWINCH)


@asynccontextmanager
async def open_terminal(
    gateway: DashboardGateway, job: str, worker: int, task: int | None, rows: int, columns: int
) -> AsyncIterator[Terminal]:
    entrance = await asyncio.to_thread(gateway.entrance, job, worker, task)
    loop, output = asyncio.get_running_loop(), asyncio.StreamReader()
    master, slave = os.openpty()
    with ExitStack() as files:
        ours = files.enter_context(open(master, "r+b", buffering=0))
        with open(slave, "r+b", buffering=0) as theirs:
            tty.setraw(slave)
            _set_size(master, rows, columns)
            environment = entrance.environment | {"TERM": "xterm-256color"}
            srun = await start_step(entrance.to_command((), terminal=True), environment, theirs)
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), ours)
        keys, _ = await loop.connect_write_pipe(asyncio.Protocol, open(os.dup(master), "wb", buffering=0))  # noqa: SIM115
        files.callback(reading.close)
        files.callback(keys.close)
        terminal = Terminal(output, keys, master, srun)
        try:
            yield terminal
        finally:
            terminal.errors = await end_step(srun)


def _set_size(master: int, rows: int, columns: int) -> None:
    termios.tcsetwinsize(master, (min(max(rows, 1), 1000), min(max(columns, 1), 1000)))
