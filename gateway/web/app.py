"""Puts the dashboard's parts together, and serves it on loopback or on a Unix socket."""

import asyncio
import os
import socket
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from gateway import __version__
from gateway.errors import GatewayError, InputError, Problem, SlurmUnavailableError, StorageError, UnknownJobError
from gateway.results import plain
from gateway.util.files import storage_error
from gateway.util.sockets import listen_on_loopback
from gateway.web import actions, api, file_pages, job_pages, new_job, pages
from gateway.web.board import Board
from gateway.web.guard import MAX_BODY, Guard
from gateway.web.ports import Proxy
from gateway.web.rendering import page

_STATUSES = {UnknownJobError: 404, InputError: 422, SlurmUnavailableError: 503, StorageError: 500, GatewayError: 409}


def create_app(token: str) -> ASGIApp:
    board = Board()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        syncing = asyncio.create_task(board.keep_in_sync())
        yield
        syncing.cancel()
        await board.ports.close_all()

    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(
        title="slurm-gateway",
        version=__version__,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.board = board
    app.include_router(api.router)
    for module in (pages, job_pages, file_pages, new_job, actions):  # The last one has the widest address.
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (GatewayError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return Guard(app, token, Proxy(board.ports, token))


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = InputError(*(Problem("", str(each["loc"][-1]), f"{each['msg']}.") for each in error.errors()))
    elif isinstance(error, OSError):
        error = storage_error(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        message = str(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message, "problems": plain(getattr(error, "problems", ()))}, status)
    return page(request, "error.html", status, message=message)


def serve(
    port: int | None, usual_port: int, socket_file: str | None, token: str, ready: Callable[[int, str], None]
) -> None:
    """`ready` is told the port, and where an ssh tunnel should lead."""
    config = uvicorn.Config(
        create_app(token),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        ws="websockets-sansio",
        ws_max_size=MAX_BODY,
        timeout_graceful_shutdown=2,
    )
    path = Path(os.path.abspath(os.path.expanduser(socket_file))) if socket_file else None
    with _listen_on_file(path) if path else listen_on_loopback(port, usual_port) as listener:
        local = port or usual_port if path else listener.getsockname()[1]
        ready(local, str(path or f"127.0.0.1:{local}"))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


@contextmanager
def _listen_on_file(path: Path) -> Iterator[socket.socket]:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(path.lstat().st_mode) and probe.connect_ex(str(path)):
            path.unlink()  # Nobody listens there any more.
    with socket.socket(socket.AF_UNIX) as listener:
        umask = os.umask(0o177)
        try:
            listener.bind(str(path))
        except OSError as error:
            raise InputError(f"{path} cannot be a socket ({error.strerror or error}). Choose another path.") from None
        finally:
            os.umask(umask)
        try:
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)
