"""Leads a port of the laptop to one on the login node. Each connection is an `ssh -W` over the shared one."""

import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from gateway.errors import log
from gateway.remote.ssh import Connection
from gateway.util.sockets import is_own_connection, listen_on_loopback


class Forwarder:
    def __init__(self, connection: Connection, port: int, *, or_any: bool, ready: Callable[[int], None] | None) -> None:
        self._connection, self._ready = connection, ready
        self._listener = listen_on_loopback(port, or_any=or_any)
        self._far_port = 0
        self._carriers: set[subprocess.Popen[bytes]] = set()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for ssh in list(self._carriers):
            ssh.kill()

    def lead_to(self, far_port: int) -> None:
        """It is called again after each reconnection."""
        is_first, self._far_port = not self._far_port, far_port
        if is_first:
            threading.Thread(target=self._accept, daemon=True).start()
            if self._ready:
                self._ready(self._listener.getsockname()[1])

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept(), daemon=True).start()

    def _carry(self, client: socket.socket, peer: tuple[str, int]) -> None:
        with client:
            if not is_own_connection(peer, client.getsockname()):
                log.warning("Refused a connection that is not yours.")
                return
            command = self._connection.command("-W", f"127.0.0.1:{self._far_port}")
            ssh = subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.PIPE)
        self._carriers.add(ssh)
        said = ssh.communicate()[1].decode(errors="replace")
        self._carriers.discard(ssh)
        if "prohibited" in said or "refused by peer" in said:
            name = self._connection.cluster.name
            log.warning("%s does not let ssh reach the port. Its admin may have set AllowTcpForwarding no.", name)
