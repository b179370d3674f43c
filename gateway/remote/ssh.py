"""The system's ssh: one shared connection to each cluster, and the channels and ports that go over it."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from gateway import __version__
from gateway.errors import ClusterUnreachableError, GatewayError, log
from gateway.remote.login import log_in
from gateway.remote.wire import MARK, PROTOCOL, Message, as_line, read_message
from gateway.site.clusters import SshCluster
from gateway.util.files import make_folder
from gateway.util.sockets import admits

_SSH_FAILED, _NOT_FOUND = 255, (126, 127)
# For each setting: what `ssh -G` says where the user has not set it, and what we then set.
_UNLESS_SET = {
    "controlmaster": ("false", "auto"),
    "controlpersist": ("no", "30m"),
    "connecttimeout": ("none", "15"),
    "serveraliveinterval": ("0", "10"),
}
_HOW_TO_INSTALL = (
    'Log in there, and in a clone of slurm-gateway run "pip install --user ." with Python 3.11 or later. '
    'If it is installed, give its path: "gateway cluster add {name} {ssh} --gateway PATH".'
)
_REFUSAL = re.compile("Permission denied|Host key|Too many authentication failures")
_prompting = threading.Lock()


class DidNotStartError(GatewayError):
    """The far shell has ended, and no gateway has spoken."""


class LoginRefusedError(ClusterUnreachableError):
    """The user's key or the host's was not accepted, so trying again is of no use."""


class Connection:
    def __init__(self, cluster: SshCluster) -> None:
        self.cluster = cluster
        self.logs_in = True
        """It turns false once the login shell has ended without our command, as when its profile ends in "exec zsh"."""

    @cached_property
    def _program(self) -> str:
        if not (program := shutil.which("ssh") or shutil.which("ssh", path=os.defpath)):
            raise ClusterUnreachableError(f"{self.cluster.name} is reached with ssh, which is not on PATH. Install it.")
        return program

    @cached_property
    def _users_settings(self) -> dict[str, str]:
        said = _quietly([self._program, "-G", "--", self.cluster.ssh]).stdout.decode(errors="replace")
        return {name: value for name, _, value in (line.partition(" ") for line in said.splitlines())}

    @property
    def _has_proxy(self) -> bool:
        return any(self._users_settings.get(name, "none") != "none" for name in ("proxyjump", "proxycommand"))

    @cached_property
    def _ssh(self) -> list[str]:
        theirs = self._users_settings
        ours = {name: value for name, (unset, value) in _UNLESS_SET.items() if theirs.get(name) == unset}
        if self._has_proxy:  # The time would run while a jump host asks for a code.
            ours.pop("connecttimeout", None)
        if "controlpath" not in theirs:
            # Short enough for a socket, and on a local disk.
            make_folder(sockets := Path(f"/tmp/gateway-ssh.{os.getuid()}"), 0o700)
            ours["controlpath"] = f"{sockets}/%C"
        return [self._program, "-oRemoteCommand=none", *(f"-o{name}={value}" for name, value in ours.items())]

    def command(self, *options: str, far: str | None = None) -> list[str]:
        """Uses the shared connection, and never asks a question."""
        quiet = ("-oControlMaster=no", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oLogLevel=ERROR")
        return [self._ssh[0], *quiet, *self._ssh[1:], *options, "--", self.cluster.ssh, *filter(None, [far])]

    def is_open(self) -> bool:
        return _quietly(self.command("-O", "check")).returncode == 0

    def open(self) -> None:
        """On a terminal, ssh may ask for a password, and show the words that come with the question."""
        with _prompting:
            if self.is_open():
                return
            # Only under -v does ssh let a jump host say that it has refused the login.
            command = [*self._ssh, *["-v"] * self._has_proxy, "-T", "--", self.cluster.ssh, "true"]
            code, said = log_in(command, through_proxy=self._has_proxy)
        if code == _SSH_FAILED:
            refusals = [line for line in said.splitlines() if _REFUSAL.search(line)]
            raise self.unreachable(_last_line("\n".join(refusals) or said) or "ssh failed.")

    def unreachable(self, words: str) -> ClusterUnreachableError:
        kind = LoginRefusedError if _REFUSAL.search(words) else ClusterUnreachableError
        return kind(f'{self.cluster.name} is unreachable: {words} Try "ssh {self.cluster.ssh}".')

    def serve_line(self, words: Sequence[str] = ()) -> str:
        """The line suits any shell. A login shell, which gets no input, finds Slurm and the record as usual."""
        coded = base64.b16encode(json.dumps(list(words)).encode()).decode() if words else ""
        inner = f"PATH=\\$PATH:\\$HOME/.local/bin; exec {self.cluster.gateway} serve {coded} <&3 3<&-"
        return f"""sh -c 'exec bash {"-lc" if self.logs_in else "-c"} "{inner}" 3<&0 </dev/null'"""

    def run_command(self, words: Sequence[str], *, terminal: bool) -> int:
        """Runs a gateway command there, on our standard streams."""
        self.open()
        if terminal:
            return subprocess.call(self.command("-t", "-oLogLevel=QUIET", far=self.serve_line(words)))
        command = self.command("-T", far=self.serve_line(words))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as ssh:
            try:
                errors = threading.Thread(target=_copy_after_mark, args=(ssh.stderr, 2), daemon=True)
                errors.start()
                _copy_after_mark(ssh.stdout, 1)
                errors.join()
                if ssh.wait() == _SSH_FAILED and not self.is_open():
                    raise self.unreachable("the connection dropped.")
                return ssh.returncode
            finally:
                ssh.terminate()


class Channel:
    """Talks to one gateway process at the far end, which answers one call after another."""

    def __init__(self, connection: Connection) -> None:
        """Returns at once, while the far end starts."""
        self._connection, self.greeting = connection, Message()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 - `close` does.
        # Out of the terminal's reach, so that Ctrl-C is ours to pass on.
        self._ssh = subprocess.Popen(
            connection.command("-T", far=connection.serve_line()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._said,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _end, self._ssh, self._said)

    def greet(self) -> None:
        if self.greeting:
            return
        name, greeting = self._connection.cluster.name, self.receive()
        theirs, ours = _release(greeting["protocol"], greeting["version"]), _release(PROTOCOL, __version__)
        if theirs != ours:
            age, which = ("newer", "this one") if theirs > ours else ("older", "that one")
            raise GatewayError(
                f"The gateway on {name} (version {greeting['version']}, protocol {greeting['protocol']}) is {age} than "
                f"this one (version {__version__}, protocol {PROTOCOL}), and both must be the same. Upgrade {which}."
            )
        self.greeting = greeting

    def send(self, message: Message) -> None:
        assert self._ssh.stdin
        try:
            self._ssh.stdin.write(as_line(message))
            self._ssh.stdin.flush()
        except OSError:
            raise self._why_closed() from None

    def receive(self) -> Message:
        assert self._ssh.stdout
        if (message := read_message(self._ssh.stdout)) is None:
            raise self._why_closed()
        return message

    def _why_closed(self) -> GatewayError:
        cluster, code = self._connection.cluster, self._ssh.wait()
        self._said.seek(0)
        words = _last_line(self._said.read().decode(errors="replace"))
        if self.greeting:
            return self._connection.unreachable("the connection dropped.")
        if not 0 <= code < 128:
            return self._connection.unreachable(words or "the connection dropped.")
        if code in _NOT_FOUND:
            return GatewayError(f"{cluster.name} has no gateway: {words} {_HOW_TO_INSTALL.format(**vars(cluster))}")
        if "No such command" in words:
            return GatewayError(f"The gateway on {cluster.name} is too old to be used over ssh. Upgrade that one.")
        cure = f"Check that this works: ssh {cluster.ssh} \"bash -lc '{cluster.gateway} --version'\""
        return DidNotStartError(f"The gateway on {cluster.name} did not start. {words} {cure}")


class Forwarder:
    """Leads a port of the laptop to one on the login node. Each connection is an `ssh -W` over the shared one."""

    def __init__(self, connection: Connection, listener: socket.socket, ready: Callable[[int], None] | None) -> None:
        self._connection, self._listener, self._ready = connection, listener, ready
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
            if not admits(peer, client.getsockname()):
                return
            command = self._connection.command("-W", f"127.0.0.1:{self._far_port}")
            ssh = subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.PIPE)
        self._carriers.add(ssh)
        said = ssh.communicate()[1].decode(errors="replace")
        self._carriers.discard(ssh)
        if "prohibited" in said or "refused by peer" in said:
            name = self._connection.cluster.name
            log.warning("%s does not let ssh reach the port. Its admin may have set AllowTcpForwarding no.", name)


def _release(protocol: int, version: str) -> list[int]:
    return [protocol, *map(int, re.findall("[0-9]+", version))]


def _end(ssh: subprocess.Popen[bytes], said: IO[bytes]) -> None:
    ssh.kill()
    with suppress(OSError), ssh, said:
        pass


def _quietly(command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _last_line(said: str) -> str:
    lines = said.strip().splitlines()
    return f"{lines[-1][:300].rstrip('.')}." if lines else ""


def _copy_after_mark(source: IO[bytes] | None, descriptor: int) -> None:
    """What comes before the mark is from the far shell's start-up files. With no mark, it says what went wrong."""
    assert source
    noise = b""
    while (line := source.readline()) and MARK not in line:
        noise = line
    with open(descriptor, "wb", closefd=False) as target:
        target.write(b"" if line else noise)
        while chunk := source.read1():  # type: ignore[attr-defined]
            target.write(chunk)
            target.flush()
