"""A shell in a job's container, over a WebSocket. Binary messages are keys and output; text ones give the size."""

from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from gateway.errors import GatewayError
from gateway.front_end.dashboard import open_terminal
from gateway.web.board import TheBoard
from gateway.web.ports import relay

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
        async with open_terminal(lambda: board.gateway.entrance(job, worker, task), rows, columns) as shell:
            await relay(socket, shell)
        errors = shell.errors
    except GatewayError as error:
        errors = f"{error}\n".encode()
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.send_bytes(errors.replace(b"\n", b"\r\n"))
        await socket.close()
