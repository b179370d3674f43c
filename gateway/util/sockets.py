"""Ports on this host's loopback."""

import errno
import os
import socket
import sys
from pathlib import Path

from gateway.errors import InputError, log


def admits(peer_address: tuple[str, int], own_address: tuple[str, int]) -> bool:
    """Admits only a connection that this user has opened. Everyone on a login node can reach its loopback."""
    if sys.platform != "linux":
        return True  # A Mac is one person's, and has no such table.
    peer, own = _as_the_kernel_lists(*peer_address), _as_the_kernel_lists(*own_address)
    tables = "".join(path.read_text() for path in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if path.exists())
    rows = (line.split() for line in tables.splitlines() if peer in line)
    # A socket that is closed and gone from its process has no inode, and no owner.
    owners = {int(row[7]) for row in rows if row[1].endswith(peer) and row[2].endswith(own) and row[9] != "0"}
    if owners == {os.getuid()}:
        return True
    log.warning("Refused a connection that is not yours.")
    return False


def _as_the_kernel_lists(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def listen_on_loopback(chosen: int | None, usual: int = 0) -> socket.socket:
    """If no port is chosen, takes the usual one, or else any that is free."""
    port = usual if chosen is None else chosen
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if chosen is None and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return listen_on_loopback(0)
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Port {port} cannot be used on this host ({cause}). Choose another.") from None
