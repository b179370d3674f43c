"""Runs a command in a running container, on this process's standard streams."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gateway.interactive.entrance import Entrance, without_exit_notice


def execute(entrance: Entrance, command: Sequence[str]) -> int:
    """Returns the command's exit code. It gets a terminal if this process has one."""
    arguments = entrance.to_command(command, terminal=os.isatty(0) and os.isatty(1))
    # Outside a terminal's process group, srun hears of Ctrl-C once, from us.
    own_group = None if os.isatty(0) else 0
    with subprocess.Popen(
        arguments, env=entrance.environment, cwd="/", stderr=subprocess.PIPE, process_group=own_group
    ) as srun:
        assert srun.stderr
        try:
            with _interrupts_to(srun if own_group == 0 else None):
                while chunk := os.read(srun.stderr.fileno(), 1 << 16):
                    with suppress(OSError):
                        os.write(2, without_exit_notice(chunk))
                status = srun.wait()
        except BaseException:
            srun.terminate()
            raise
    return 128 - status if status < 0 else status


@contextmanager
def _interrupts_to(process: subprocess.Popen[bytes] | None) -> Iterator[None]:
    """Ctrl-C is for the command. Without `process`, it hears of it from the terminal."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: process.send_signal(signal.SIGINT) if process else None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
