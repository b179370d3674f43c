"""Turns the end of a task into the value or the error of each of its calls."""

from __future__ import annotations

import io
import json
import pickle
import signal
import sys
from contextlib import suppress
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from gateway.api import Gateway
from gateway.errors import GatewayError, JobError
from gateway.executor.errors import RemoteTracebackError
from gateway.executor.futures import JobFuture, label
from gateway.executor.runner import pickling
from gateway.executor.runner.files import Outcome, describe_death
from gateway.lifecycle.states import Reason, State

if TYPE_CHECKING:
    from gateway.reporting.calls import CallReport

_STOPPED = (128 + signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGABRT)


def outcomes_in(report: CallReport) -> list[Outcome]:
    """Returns them from the task's first call on, as far as they can be believed."""
    outcomes: list[Outcome] = []
    stream = io.BytesIO(report.result or b"")
    with suppress(Exception):  # It ends there, or has been cut short.
        while stream.tell() < len(report.result or b""):
            outcomes += pickle.load(stream)
    if report.state is State.SUCCEEDED or any(not isinstance(value, bytes) for value, _ in outcomes):
        return outcomes
    # If no call has failed, another worker has, or the job's end has a cause that the calls did not see.
    return outcomes if report.reason is Reason.EXIT_CODE and any(trace for _, trace in outcomes) else []


class JobCalls:
    """The calls of one job. What only an error or `attach` needs is read from its folder when that first happens."""

    def __init__(
        self, gateway: Gateway, job_id: str, about: Any, definitions: list[Any] | None = None, *, boxed: bool = False
    ) -> None:
        """`about` is what "calls.json" holds.

        A `boxed` value comes in a list. Whoever takes it out has the only reference, whatever still holds the future.
        """
        self._gateway, self.job_id, self._boxed = gateway, job_id, boxed
        self.count: int = about["calls"]
        self.chunksize: int = about["chunksize"]
        self._name, self._first = about.get("name", "call"), about.get("first", 0)
        if definitions is not None:
            self._definitions = definitions

    def settle(self, future: JobFuture[Any], offset: int, report: CallReport, outcome: Outcome | None) -> None:
        """`offset` counts from the first call of the future's task."""

        def error(words: str, reason: Reason | None = None) -> JobError:
            return JobError(f"{self._place(report.task, offset)} {words}".rstrip(), self.job_id, report.task, reason)

        if report.state is State.CANCELLED:
            future._set_cancelled(report.message)
            return
        ended = f"ended as {report.state}. {report.message or 'It left no result.'}"
        value, text = outcome or (None, "")
        if value is None:
            future.set_exception(error(f"{ended}\n{report.last_lines}", report.reason))
        elif isinstance(value, int) and value in _STOPPED and report.reason is not Reason.EXIT_CODE:
            future.set_exception(error(f"{ended}\n{_own_frames(text)}", report.reason))
        elif isinstance(value, int):
            future.set_exception(error(f"{describe_death(value)}.\n{_own_frames(text)}", Reason.EXIT_CODE))
        elif text:
            raised = self._exception_in(value)
            if raised is None:
                raised = error(f"raised {text.splitlines()[-1]}")
            cause = RemoteTracebackError(f"in {self._place(report.task, offset)}\n{text.rstrip()}")
            object.__setattr__(raised, "__cause__", cause)  # It may be a frozen dataclass.
            future.set_exception(raised)
        else:
            try:
                box = [pickling.loads(value, self._definition)]
            except BaseException as why:
                cure = "Return plain data."
                future.set_exception(error(f"succeeded, but its result cannot be loaded here ({why!r}). {cure}"))
            else:
                future.set_result(box if self._boxed else box.pop())

    def why_broken(self, report: CallReport, outcomes: list[Outcome]) -> str | None:
        """Says why the initializer has failed in this task, if it has."""
        if not outcomes or outcomes[-1][0] is not None:
            return None
        words, _, stack = outcomes[-1][1].partition("\n")
        if report.reason is not Reason.EXIT_CODE:
            words = f"did not finish. {report.message}"
        return f"{label(self.job_id, report.task)}: the initializer {words}\n{_own_frames(stack)}".rstrip()

    def _place(self, task: int | None, offset: int) -> str:
        position = (task or 0) * self.chunksize + offset
        call = f"{self._name}({self._items[position]})" if self._items else self._name
        item = call if task is None else f"item {self._first + position}, {call}"
        return f"{label(self.job_id, task)} ({item})"

    def _exception_in(self, pickled: bytes) -> BaseException | None:
        with suppress(BaseException):
            if isinstance(raised := pickling.loads(pickled, self._definition), BaseException):
                return raised
        return None

    def _definition(self, number: int) -> Any:
        return self._definitions[number]

    @cached_property
    def _definitions(self) -> list[Any]:
        """After `attach`, this program's own class of the same name stands for the job's, as with pickle."""

        def ours(definition: Any) -> Any:
            with suppress(AttributeError):
                return reduce(getattr, definition.__qualname__.split("."), sys.modules["__main__"])
            return definition

        program = self._gateway._read(self.job_id, "given/function") or b""
        return list(map(ours, pickling.load_program(program, {"__name__": "__main__"}).definitions))

    @cached_property
    def _items(self) -> list[str]:
        with suppress(GatewayError):
            return list(json.loads(self._gateway._read(self.job_id, "given/items.json") or "[]"))
        return []


def _own_frames(stack: str) -> str:
    """Leaves out the frames of the runner, and the list of modules with which faulthandler ends."""
    if stack.startswith("Traceback"):
        return stack
    hidden = ("/runner.zip/", '"<frozen runpy>"', "Extension modules:")
    lines = [line for line in stack.splitlines() if line and not any(each in line for each in hidden)]
    return "\n".join(lines)
