"""Puts the dashboard's parts together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from gateway import __version__
from gateway.api import Gateway
from gateway.errors import GatewayError, InputError, Problem, SlurmUnavailableError, StorageError, UnknownJobError
from gateway.results import plain
from gateway.util.files import storage_error
from gateway.web import api, new_job, pages, terminal
from gateway.web.board import Board
from gateway.web.guard import Guard
from gateway.web.proxy import Proxy
from gateway.web.rendering import page

_STATUSES = {UnknownJobError: 404, InputError: 422, SlurmUnavailableError: 503, StorageError: 500, GatewayError: 409}


def create_app(gateway: Gateway, token: str) -> ASGIApp:
    board = Board(gateway)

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
    for module in (pages, new_job, terminal):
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
        status, message = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message, "problems": plain(list(getattr(error, "problems", ())))}, status)
    return page(request, "error.html", status, message=message)
