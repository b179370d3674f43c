"""Runs the ssh that logs in. It may ask questions on the terminal, and leave a jump host's ssh running behind it."""

import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

_VERBOSE = re.compile(rb"debug\d: |OpenSSH_|Authenticated to |Transferred: |Bytes per second")


def log_in(command: Sequence[str], *, through_proxy: bool) -> tuple[int, str]:
    """Returns its exit code and what it said, which a terminal is shown too."""
    # A proxy outlives this command, so it must not be in the group that Ctrl-C and Ctrl-Z reach.
    is_apart = through_proxy and _foreground() in (None, os.getpgrp())
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(command, process_group=0 if is_apart else None, **streams) as ssh,  # type: ignore[call-overload]
        _holding_the_terminal(ssh.pid if is_apart else None),
    ):
        said = b""
        try:
            for line in (line for line in _lines(ssh, is_apart) if not _VERBOSE.match(line)):
                said += line
                if sys.stderr.isatty():
                    os.write(sys.stderr.fileno(), line)
        finally:
            ssh.terminate()
    if ssh.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return ssh.returncode, said.decode(errors="replace")


def _lines(ssh: subprocess.Popen[bytes], is_apart: bool) -> Iterator[bytes]:
    """They end with the process, since the shared connection that it leaves may hold the pipe."""
    assert ssh.stderr
    rest = b""
    while True:
        has_ended = ssh.poll() is not None
        if select.select([ssh.stderr], [], [], 0 if has_ended else 0.02)[0] and (
            new := os.read(ssh.stderr.fileno(), 4096)
        ):
            *lines, rest = (rest + new).split(b"\n")
            yield from (line + b"\n" for line in lines)
        elif has_ended:
            yield rest
            return
        elif is_apart:  # It is stopped if it asks before it has the terminal, and no shell knows of it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(ssh.pid, signal.SIGCONT)


def _foreground() -> int | None:
    """Returns the process group that has the terminal, if there is one."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


@contextmanager
def _holding_the_terminal(group: int | None) -> Iterator[None]:
    if group is None or _foreground() is None:
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # Or we would be stopped for taking it back.
    with open("/dev/tty", "rb", buffering=0) as terminal:
        try:
            with suppress(OSError):  # It has ended already.
                os.tcsetpgrp(terminal.fileno(), group)
            yield
        finally:
            os.tcsetpgrp(terminal.fileno(), os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
