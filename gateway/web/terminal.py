"""A shell in a job's container, over a WebSocket. Binary messages are keys and output; text ones give the size."""

import json
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from gateway.errors import GatewayError
from gateway.front_end.streams import Terminal, open_terminal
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
        async with open_terminal(board.gateway, job, worker, task, rows, columns) as shell:
            await until_either_ends(_show(shell, socket), _type(socket, shell))
        errors = shell.errors
    except GatewayError as error:
        errors = f"{error}\n".encode()
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.send_bytes(errors.replace(b"\n", b"\r\n"))
        await socket.close()


async def _show(shell: Terminal, socket: WebSocket) -> None:
    while chunk := await shell.output.read(1 << 16):
        await socket.send_bytes(chunk)


async def _type(socket: WebSocket, shell: Terminal) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("text") is None:
            shell.keys.write(message["bytes"])
        else:
            size = json.loads(message["text"])
            shell.resize(int(size["rows"]), int(size["columns"]))
