"""The future of a call."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gateway.executor.errors import JobCancelledError
from gateway.lifecycle.states import Reason

T = TypeVar("T")


class JobFuture(Future[T]):
    """A call that runs in the job `job_id`, and for `map` in its task `task`."""

    def __init__(self, job_id: str, task: int | None, cancel: Callable[[list["JobFuture[Any]"]], None]) -> None:
        super().__init__()
        self.job_id, self.task = job_id, task
        self._cancel = cancel
        self._on_nodes = False
        self._why_cancelled = "Cancelled by you."
        super().add_done_callback(_tell_waiters)

    def cancel(self) -> bool:
        """Cancels its job or its task, also if that is running."""
        self._cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        """Tells whether its job or its task was on a node at the last look."""
        return self._on_nodes and not self.done()

    def result(self, timeout: float | None = None) -> T:
        """Returns the function's value. Raises its exception, or a `JobError` if the job ended without either."""
        if (error := self.exception(timeout)) is None:
            return super().result()
        try:
            raise error
        finally:
            del self, error  # Its traceback holds this frame.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Returns what `result` would raise. Only a cancel is raised here too."""
        try:
            return super().exception(timeout)
        except CancelledError:
            message = f"{label(self.job_id, self.task)} was cancelled. {self._why_cancelled}"
            raise JobCancelledError(message, self.job_id, self.task, Reason.BY_USER) from None

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        """Has `fn` called with this future once it is done. Whatever `fn` raises is logged."""
        super().add_done_callback(partial(_call_back, fn))

    def _set_cancelled(self, why: str | None = None) -> None:
        with self._condition:
            if self.done():
                return
            self._why_cancelled = why or self._why_cancelled
        Future.cancel(self)


def label(job_id: str, task: int | None) -> str:
    return job_id if task is None else f"Task {task} of {job_id}"


def _tell_waiters(future: Future[Any]) -> None:
    """`wait` and `as_completed` hear of a cancel only through this. It comes first, since a callback may block."""
    if future.cancelled():
        with suppress(RuntimeError):  # Its holder has told them.
            future.set_running_or_notify_cancel()


def _call_back(callback: Callable[[Future[T]], object], future: Future[T]) -> None:
    """`Future` logs an `Exception` and goes on to the next callback, but any other would end the thread."""
    try:
        callback(future)
    except BaseException as error:
        if isinstance(error, Exception) or threading.current_thread() is threading.main_thread():
            raise
        raise RuntimeError(f"A callback raised {error!r}.") from error
