"""A shell in a job's container, over a WebSocket. Binary messages are keys and output; text ones give the size."""

import asyncio
import json
import os
import signal
import termios
import tty
from asyncio.subprocess import PIPE, Process
from contextlib import ExitStack, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from gateway.errors import GatewayError
from gateway.interactive.entrance import Entrance
from gateway.interactive.forward import end_step
from gateway.web.board import TheBoard
from gateway.web.ports import until_either_ends

router = APIRouter()


@router.websocket("/api/v1/jobs/{job}/terminal")
async def terminal(
    socket: WebSocket,
    board: TheBoard,
    job: str,
    worker: int = 0,
    task: int | None = None,
    rows: int = 24,
    columns: int = 80,
) -> None:
    await socket.accept()
    try:
        entrance = await asyncio.to_thread(board.gateway.entrance, job, worker, task)
        last_words = await _converse(socket, entrance, rows, columns)
    except GatewayError as error:
        last_words = f"{error}\n".encode()
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.send_bytes(last_words.replace(b"\n", b"\r\n"))
        await socket.close()


async def _converse(socket: WebSocket, entrance: Entrance, rows: int, columns: int) -> bytes:
    """Returns what srun had to say."""
    loop, output = asyncio.get_running_loop(), asyncio.StreamReader()
    master, slave = os.openpty()
    with ExitStack() as files:
        ours = files.enter_context(open(master, "r+b", buffering=0))
        with open(slave, "r+b", buffering=0) as theirs:
            tty.setraw(slave)
            _resize(master, rows, columns)
            srun = await asyncio.create_subprocess_exec(
                *entrance.to_command((), terminal=True),
                stdin=theirs,
                stdout=theirs,
                stderr=PIPE,
                env=entrance.environment | {"TERM": "xterm-256color"},
                cwd="/",
                start_new_session=True,
            )
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), ours)
        keys, _ = await loop.connect_write_pipe(asyncio.Protocol, open(os.dup(master), "wb", buffering=0))  # noqa: SIM115
        files.callback(reading.close)
        files.callback(keys.close)
        try:
            await until_either_ends(_show(output, socket), _type(socket, keys, master, srun))
        finally:
            said = await end_step(srun)
    return said


async def _show(output: asyncio.StreamReader, socket: WebSocket) -> None:
    while chunk := await output.read(1 << 16):
        await socket.send_bytes(chunk)


async def _type(socket: WebSocket, keys: asyncio.WriteTransport, master: int, srun: Process) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("text") is None:
            keys.write(message["bytes"])
        else:
            size = json.loads(message["text"])
            _resize(master, int(size["rows"]), int(size["columns"]))
            srun.send_signal(signal.SIGWINCH)


def _resize(master: int, rows: int, columns: int) -> None:
    termios.tcsetwinsize(master, (min(max(rows, 1), 1000), min(max(columns, 1), 1000)))
