"""Serves the dashboard on loopback or on a Unix socket."""

import os
import secrets
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from gateway.api import Gateway
from gateway.errors import InputError
from gateway.interactive.forward import listen_on_loopback
from gateway.web.app import create_app
from gateway.web.guard import MAX_BODY

USUAL_PORT = 8470


def serve(gateway: Gateway, port: int | None, socket_file: str | None, ready: Callable[[str, int, str], None]) -> None:
    """`ready` is told the address, its port, and where an ssh tunnel should lead."""
    token = secrets.token_urlsafe(32)
    config = uvicorn.Config(
        create_app(gateway, token),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        ws="websockets-sansio",
        ws_max_size=MAX_BODY,
        timeout_graceful_shutdown=2,
    )
    wanted = USUAL_PORT if port is None else port
    path = Path(os.path.abspath(os.path.expanduser(socket_file))) if socket_file else None
    with _listen_on_file(path) if path else listen_on_loopback(wanted, or_any=port is None) as listener:
        local = wanted or USUAL_PORT if path else listener.getsockname()[1]
        ready(f"http://127.0.0.1:{local}/?token={token}", local, str(path or f"127.0.0.1:{local}"))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


@contextmanager
def _listen_on_file(path: Path) -> Iterator[socket.socket]:
    _remove_if_dead(path)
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


def _remove_if_dead(path: Path) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(path.lstat().st_mode) and probe.connect_ex(str(path)):
            path.unlink()
