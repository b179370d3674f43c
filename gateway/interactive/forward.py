"""A port on the login node's loopback that leads to a job's."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Callable
from functools import partial

from gateway.errors import InputError
from gateway.interactive.entrance import Entrance, find_entrance
from gateway.interactive.tunnel import Tunnel, is_own_connection
from gateway.lifecycle.states import State
from gateway.operations.context import Context
from gateway.operations.refresh import refresh

log = logging.getLogger("gateway")

_SECONDS_BETWEEN_LOOKS = 3


def listen_on_loopback(port: int, *, or_any: bool) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if or_any and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return listen_on_loopback(0, or_any=False)
        raise InputError(
            f"Port {port} cannot be used on this host ({os.strerror(error.errno or 0)}). Choose another."
        ) from None


def forward_port(
    context: Context,
    job_id: str,
    worker: int,
    task: int | None,
    port: int,
    local_port: int | None,
    ready: Callable[[int], None] | None,
) -> None:
    find = partial(find_entrance, context, job_id, worker, task)
    find().to_port(port)

    def has_ended() -> bool:
        refresh(context, [job_id], max_age=60)
        return State(context.load([job_id])[0].state).ended

    with listen_on_loopback(port if local_port is None else local_port, or_any=local_port is None) as listener:
        if ready:
            ready(listener.getsockname()[1])
        _serve(listener, find, port, has_ended)


def _serve(listener: socket.socket, find: Callable[[], Entrance], port: int, has_ended: Callable[[], bool]) -> None:
    """Serves this user's connections until the job ends."""

    async def serve() -> None:
        tunnel = Tunnel(find, port)

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if is_own_connection(writer):
                await tunnel.serve(reader, writer)
            else:
                log.warning("Refused a connection that is not yours.")
                writer.close()

        server = await asyncio.start_server(accept, sock=listener)
        try:
            while not await asyncio.to_thread(has_ended):
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            server.close()
            await tunnel.hang_up()

    asyncio.run(serve())
