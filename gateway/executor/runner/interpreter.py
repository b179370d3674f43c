"""The process that loads the function, runs the initializer, and makes the calls."""

import faulthandler
import os
import pickle
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import pickling
from .child import PROGRESS, Order, Phase, write_all
from .files import Outcome, about_the_calls, as_record, given
from .streams import Streams

Call = tuple[tuple[Any, ...], dict[str, Any]]


def main() -> int:
    orders, progress, stack = descriptors = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGTERM, stack, chain=True)
    os.register_at_fork(after_in_child=_stop_leaving_stacks)
    interpreter = Interpreter(progress, stack)
    with open(orders, "rb") as stream:
        while stream.peek(1):
            interpreter.run(pickle.load(stream))
    return 0


def _stop_leaving_stacks() -> None:
    """A pool ends its processes with TERM, and their stacks would pass for the call's."""
    faulthandler.unregister(signal.SIGTERM)
    faulthandler.enable(2)


class Interpreter:
    def __init__(self, progress: int, stack: int) -> None:
        self._progress, self._stack, self._pid = progress, stack, os.getpid()
        self._folder = os.getcwd()
        self._calls_file = os.open(given("calls"), os.O_RDONLY)
        self._program: pickling.Program | None = None
        self._streams: Streams | None = None
        self._replaced: dict[str, str | None] = {}
        sys.path[1:1] = [self._folder, *map(os.path.abspath, about_the_calls()["path"])]
        # The caller's main program goes here. A process that multiprocessing spawns gets it from that module.
        self._main, self._own_main = ModuleType("__main__"), sys.modules["__main__"]
        self._main.__spec__ = ModuleSpec(f"{__package__}.spawned", None)
        sys.modules["__main__"] = self._main

    def run(self, order: Order) -> None:
        self._set_variables(order.variables)
        file: int | None = None
        calls, size, failed = order.start, os.path.getsize(order.path) if order.start else 0, False

        def report(phase: Phase) -> None:
            os.write(self._progress, PROGRESS.pack(phase, calls, size, failed))

        def record(outcome: Outcome) -> None:
            nonlocal file, calls, size, failed
            if file is None:  # Only now, since a call may want its output folder empty, or empty it.
                file = os.open(order.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            try:
                write_all(file, data := as_record(outcome))
            except OSError as error:
                os.ftruncate(file, size)
                words = f"OSError: its result of {len(data):,} bytes could not be written: {error.strerror}.\n"
                write_all(file, data := as_record(outcome := (pickle.dumps(None), words)))
            calls, size, failed = calls + 1, size + len(data), failed or bool(outcome[1])

        try:
            os.chdir(self._folder)
            program = self._program or self._load(report)
            listed: list[Call] = pickling.loads(self._pickled_calls(order.task), program.definitions.__getitem__)
        except BaseException as error:  # The image may lack a module.
            failure = self._failure(error)
            for _ in range(order.start, order.stop):
                record(failure)
        else:
            for arguments, options in listed[order.start :]:
                report(Phase.CALLING)
                record(self._call(program, arguments, options))
                if self._streams:
                    self._streams.restore()
        if file is not None:
            os.close(file)
        report(Phase.DONE)

    def _set_variables(self, variables: dict[str, str]) -> None:
        for name in self._replaced.keys() - variables.keys():
            if (value := self._replaced.pop(name)) is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for name, value in variables.items():
            self._replaced.setdefault(name, os.environ.get(name))
            os.environ[name] = value

    def _load(self, report: Callable[[Phase], None]) -> pickling.Program:
        with open(given("function"), "rb") as file:
            program = pickling.load_program(file.read(), vars(self._main))
        if program.initializer is not None:
            report(Phase.INITIALIZING)
            try:
                program.initializer(*program.initargs)
            except BaseException as error:
                os.write(self._stack, _trace_of(error).encode(errors="replace"))
                os._exit(1)
            report(Phase.LOADING)
        self._program, self._folder, self._streams = program, os.getcwd(), Streams()
        return program

    def _pickled_calls(self, task: int) -> bytes:
        start, end = struct.unpack("<2Q", os.pread(self._calls_file, 16, 8 * task))
        with open(self._calls_file, "rb", closefd=False) as file:
            file.seek(start)
            return file.read(end - start)

    def _call(self, program: pickling.Program, arguments: tuple[Any, ...], options: dict[str, Any]) -> Outcome:
        try:
            os.chdir(self._folder)
            value = program.function(*arguments, **options)
            if os.getpid() != self._pid:  # The call has forked, and both have returned.
                os._exit(0)
            return pickling.dumps(value, program.numbers), ""
        except BaseException as error:
            if os.getpid() != self._pid:
                raise
            return self._failure(error)

    def _failure(self, error: BaseException) -> Outcome:
        trace = _trace_of(error)
        with suppress(Exception):
            sys.stderr.write(trace)
        if not isinstance(error, SystemExit):  # That would end the caller's program.
            with suppress(BaseException):
                return pickling.dumps_error(error, self._program.numbers if self._program else {}), trace
        return pickle.dumps(None), trace


def _trace_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))
