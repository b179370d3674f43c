"""The interpreter that runs the calls, as its parent sees it, and the messages between the two."""

import os
import pickle
import select
import signal
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from .files import given, pairs_in

_PIPE_BYTES = 1 << 20  # No pipe holds more.


class Order(NamedTuple):
    """Asks for a task's calls from `start` to before `stop`. Their outcomes are appended to the file `path`."""

    variables: dict[str, str]
    task: int
    start: int
    stop: int
    path: str


class Phase(IntEnum):
    LOADING = 0
    INITIALIZING = 1
    CALLING = 2
    DONE = 3


class Progress(NamedTuple):
    """The first `size` bytes of the file hold the outcomes of so many `calls`."""

    phase: int = Phase.LOADING
    calls: int = 0
    size: int = 0
    failed: bool = False


PROGRESS = struct.Struct("<BQQ?")


class Child:
    """It starts when it is made. With `piped`, all that it prints goes through this process."""

    def __init__(self, signals: int, *, piped: bool) -> None:
        """The descriptor `signals` becomes readable when this process gets one."""
        self.status: int | None = None
        self.was_interrupted = False
        """Somebody has stopped and continued this process during the order, as a slot does to end a task."""
        orders, self._orders = os.pipe()
        (self._progress, progress), (self._stack, stack) = os.pipe(), os.pipe()
        streams = {number: os.pipe() for number in (1, 2) if piped}
        self._streams = {ours: number for number, (ours, _) in streams.items()}
        for descriptor in (orders, progress, stack):
            os.set_inheritable(descriptor, True)
        os.set_blocking(stack, False)  # Nobody reads it before the child is dead.
        os.set_blocking(self._stack, False)
        self._pid = os.posix_spawn(
            sys.executable,
            [sys.executable, sys.argv[0], *map(str, (orders, progress, stack))],
            _environment(),
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                *((os.POSIX_SPAWN_DUP2, theirs, number) for number, (_, theirs) in streams.items()),
            ],
            setsigdef=(signal.SIGTERM, signal.SIGINT),
        )
        for descriptor in (orders, progress, stack, *(theirs for _, theirs in streams.values())):
            os.close(descriptor)
        # What it has forked holds its pipes too, so only SIGCHLD tells of its death.
        self._signals, self._poll = signals, select.poll()
        for descriptor in (signals, self._progress, *self._streams):
            self._poll.register(descriptor, select.POLLIN)
        self._latest = Progress()

    def is_alive(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self.status = code if code >= 0 else 128 - code
        return self.status is None

    def run(self, order: Order, size: int, streams: Mapping[int, int]) -> Progress:
        """Returns once it has done the calls, or has died. `streams` has descriptors for its 1 and 2."""
        self._latest, self.was_interrupted = Progress(Phase.LOADING, order.start, size), False
        with suppress(BrokenPipeError):
            write_all(self._orders, pickle.dumps(order))
        while self._latest.phase != Phase.DONE and self.status is None:
            self._listen(streams, None)
        self._listen(streams, 0)
        return self._latest

    def close(self, streams: Mapping[int, int]) -> str:
        """Lets it exit, unless it has. Returns the stack that it has left, if any."""
        os.close(self._orders)
        while self.is_alive():
            self._listen(streams, None)
        self._listen(streams, 0)
        stack = b""
        with suppress(BlockingIOError):
            stack = os.read(self._stack, _PIPE_BYTES)
        for descriptor in (self._progress, self._stack, *self._streams):
            os.close(descriptor)
        return stack.decode(errors="replace")

    def _listen(self, streams: Mapping[int, int], timeout: int | None) -> None:
        for descriptor, _ in self._poll.poll(timeout):
            if not (data := os.read(descriptor, _PIPE_BYTES)):
                self._poll.unregister(descriptor)
            elif descriptor == self._signals:
                self.was_interrupted |= signal.SIGCONT in data
                self.is_alive()
            elif descriptor == self._progress:  # A pipe never splits so short a message.
                self._latest = Progress(*PROGRESS.unpack(data[-PROGRESS.size :]))
            else:
                write_all(streams[self._streams[descriptor]], data)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _environment() -> dict[str, str]:
    """The caller's variables lie below the job's. The child starts with them, so they count for the loader too."""
    variables = dict(os.environ)
    if os.path.exists(given("environment")):
        # Python has added an LC_CTYPE to its own, which would beat the caller's LANG.
        with open(given("environment"), "rb") as callers, open("/proc/self/environ", "rb") as jobs:
            variables = pairs_in(callers.read()) | pairs_in(jobs.read())
    variables.pop("GATEWAY_PIPES", None)
    return variables
