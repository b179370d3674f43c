"""Runs a command in a running container, on this process's standard streams."""

import os
import select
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
    # srun would go on for ever once the reader of its output has gone.
    stdout = None if os.isatty(1) else subprocess.PIPE
    with subprocess.Popen(
        arguments, env=entrance.environment, cwd="/", stdout=stdout, stderr=subprocess.PIPE, process_group=own_group
    ) as srun:
        try:
            with _interrupts_to(srun if own_group == 0 else None):
                _copy_output(srun)
                status = srun.wait()
        except BaseException:
            srun.terminate()
            raise
    return 128 - status if status < 0 else status


def _copy_output(srun: subprocess.Popen[bytes]) -> None:
    streams = [stream for stream in (srun.stdout, srun.stderr) if stream]
    while streams:
        for stream in select.select(streams, [], [])[0]:
            if not (chunk := os.read(stream.fileno(), 1 << 16)):
                streams.remove(stream)
            elif stream is srun.stderr:
                with suppress(OSError):
                    os.write(2, without_exit_notice(chunk))
            else:
                with open(1, "wb", closefd=False) as out:
                    out.write(chunk)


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
