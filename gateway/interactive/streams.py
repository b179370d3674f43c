"""Carries bytes to and from a running job: connections to one of its ports, and a terminal for the dashboard."""

import asyncio
import json
import os
import signal
import socket
import termios
import time
import tty
from asyncio import StreamReader, StreamWriter
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import IO

from gateway.context import Context
from gateway.errors import GatewayError, InputError, log
from gateway.interactive.entrance import Entrance, without_exit_notice
from gateway.reconcile.refresh import refresh
from gateway.util.sockets import admits, listen_on_loopback

_MOST_CONNECTIONS = 64
_CONNECTING_SECONDS = 60
_SILENCE_AFTER_EOF = 5
_SECONDS_BETWEEN_LOOKS = 3
_CHUNK = 1 << 16


class Tunnel:
    """`find` is asked again after a failure, since a requeue moves the job."""

    def __init__(self, find: Callable[[], Entrance], port: int) -> None:
        self._find, self._port = find, port
        self._entrance: Entrance | None = None
        self._slots = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._connections: set[asyncio.Task[object]] = set()
        self.trouble: str | None = None
        """It says why the last connection failed."""

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        """This is a callback for `asyncio.start_server`."""
        task = asyncio.current_task()
        assert task
        self._connections.add(task)
        try:
            async with self._slots:
                await self._carry(reader, writer)
        except GatewayError as error:
            if str(error) != self.trouble:
                log.warning("%s", error)
            self._entrance, self.trouble = None, str(error)
        except (OSError, asyncio.CancelledError):
            pass  # Either side hung up.
        finally:
            self._connections.discard(task)
            writer.close()

    async def hang_up(self) -> None:
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def _carry(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._entrance = entrance = self._entrance or await asyncio.to_thread(self._find)
        srun = await _start_step(entrance.to_port(self._port), entrance.environment, PIPE)
        try:
            await _connected(srun)
            self.trouble = None
            await _exchange(reader, writer, srun)
        finally:
            await _end_step(srun)


async def _connected(srun: Process) -> None:
    assert srun.stdout
    assert srun.stderr
    try:
        async with asyncio.timeout(_CONNECTING_SECONDS):
            # A site's prolog may print first.
            while line := await srun.stdout.readline():
                if line == b"connected\n":
                    return
            said = without_exit_notice(await srun.stderr.read()).decode(errors="replace").strip()
    except TimeoutError:
        said = f"srun did not reach the node within {_CONNECTING_SECONDS} seconds."
    raise GatewayError(said.removeprefix("gateway: ") or "The job's node closed the connection.")


async def _exchange(reader: StreamReader, writer: StreamWriter, srun: Process) -> None:
    last_heard = time.monotonic()

    async def copy(source: StreamReader, target: StreamWriter) -> None:
        nonlocal last_heard
        with suppress(OSError):
            while chunk := await source.read(_CHUNK):
                target.write(chunk)
                await target.drain()
                last_heard = time.monotonic()
        last_heard = time.monotonic()

    assert srun.stdin
    assert srun.stdout
    up, down = asyncio.create_task(copy(reader, srun.stdin)), asyncio.create_task(copy(srun.stdout, writer))
    try:
        await asyncio.wait((up, down), return_when=asyncio.FIRST_COMPLETED)
        # A client that has finished sending may still be waiting for its answer.
        while not down.done() and (left := last_heard + _SILENCE_AFTER_EOF - time.monotonic()) > 0:
            await asyncio.wait((down,), timeout=left)
    finally:
        up.cancel()
        down.cancel()
        writer.close()
        await asyncio.gather(up, down, return_exceptions=True)


def forward_port(
    context: Context, find: Callable[[], Entrance], port: int, local: int | None, ready: Callable[[int], None] | None
) -> None:
    """Serves this user's connections until the job ends."""
    if not 0 < port < 2**16:
        raise InputError(f"{port} is not a port. Give one from 1 to 65535.")
    entrance, tunnel = find(), Tunnel(find, port)

    def has_ended() -> bool:
        refresh(context, [entrance.job_id], max_age=60)
        return context.load([entrance.job_id])[0].has_ended

    with listen_on_loopback(local, port) as listener:
        if ready:
            ready(listener.getsockname()[1])
        asyncio.run(_serve(listener, tunnel, has_ended))


async def _serve(listener: socket.socket, tunnel: Tunnel, has_ended: Callable[[], bool]) -> None:
    async def accept(reader: StreamReader, writer: StreamWriter) -> None:
        if admits(writer.get_extra_info("peername"), writer.get_extra_info("sockname")):
            await tunnel.serve(reader, writer)
        writer.close()

    server = await asyncio.start_server(accept, sock=listener)
    try:
        while not await asyncio.to_thread(has_ended):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    finally:
        server.close()
        await tunnel.hang_up()


@dataclass
class Terminal:
    """It speaks as a WebSocket does. Bytes are keys and output, and text gives the size."""

    _output: StreamReader
    _keys: asyncio.WriteTransport
    _master: int
    _srun: Process
    errors: bytes = b""
    """Once the terminal is closed, this is what srun had to say."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._output.read(_CHUNK):
            yield chunk

    async def send(self, message: str | bytes) -> None:
        if isinstance(message, bytes):
            self._keys.write(message)
        else:
            size = json.loads(message)
            _set_size(self._master, int(size["rows"]), int(size["columns"]))
            self._srun.send_signal(signal.SIGWINCH)


@asynccontextmanager
async def open_terminal(find: Callable[[], Entrance], rows: int, columns: int) -> AsyncIterator[Terminal]:
    entrance = await asyncio.to_thread(find)
    loop, output = asyncio.get_running_loop(), StreamReader()
    master, slave = os.openpty()
    with ExitStack() as files:
        ours = files.enter_context(open(master, "r+b", buffering=0))
        with open(slave, "r+b", buffering=0) as theirs:
            tty.setraw(slave)
            _set_size(master, rows, columns)
            environment = entrance.environment | {"TERM": "xterm-256color"}
            srun = await _start_step(entrance.to_command((), terminal=True), environment, theirs)
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), ours)
        keys, _ = await loop.connect_write_pipe(asyncio.Protocol, open(os.dup(master), "wb", buffering=0))  # noqa: SIM115
        files.callback(reading.close)
        files.callback(keys.close)
        terminal = Terminal(output, keys, master, srun)
        try:
            yield terminal
        finally:
            terminal.errors = await _end_step(srun)


def _set_size(master: int, rows: int, columns: int) -> None:
    termios.tcsetwinsize(master, (min(max(rows, 1), 1000), min(max(columns, 1), 1000)))


async def _start_step(command: list[str], environment: Mapping[str, str], streams: int | IO[bytes]) -> Process:
    """`streams` becomes both its standard input and its standard output."""
    return await asyncio.create_subprocess_exec(
        *command, stdin=streams, stdout=streams, stderr=PIPE, env=environment, cwd="/", start_new_session=True
    )


async def _end_step(srun: Process) -> bytes:
    """TERM makes srun kill its step, and leaves the job alone. Returns srun's standard error."""
    with suppress(ProcessLookupError):
        srun.terminate()
    try:
        return without_exit_notice((await asyncio.wait_for(srun.communicate(), 5))[1])
    except (TimeoutError, RuntimeError):
        with suppress(ProcessLookupError):
            srun.kill()
        return b""
