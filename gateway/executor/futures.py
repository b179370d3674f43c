"""The futures of jobs, and the one thread that settles them."""

import pickle
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from gateway.api import Gateway
from gateway.errors import GatewayError, JobError
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.results import Job, Task

T = TypeVar("T")

_SLEEP_PER_CPU_SECOND = 5
_SHORTEST_WATCH_SECONDS = 1


class JobCancelledError(JobError, CancelledError):
    """The call's job was cancelled, through its future or from outside."""


class RemoteTracebackError(Exception):
    """The cause of an exception that was raised in a job."""


class JobFuture(Future[T]):
    """A call that runs in the job `job_id`, and for `map` in its task `task`."""

    def __init__(self, poll: "Poll", job_id: str, task: int | None) -> None:
        super().__init__()
        self.job_id, self.task = job_id, task
        self._poll = poll
        self._on_nodes = False
        self._why_cancelled = "Cancelled by you."

    def cancel(self) -> bool:
        """Cancels its job or its task, also if that is running."""
        self._poll.cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        """Tells whether its job or its task was on a node at the last look."""
        return self._on_nodes and not self.done()

    def result(self, timeout: float | None = None) -> T:
        """Returns the function's value. Raises its exception, or a `JobError` if the job ended without either."""
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Returns what `result` would raise. Only a cancel is raised here too."""
        try:
            return super().exception(timeout)
        except CancelledError:
            message = f"{self._label} was cancelled. {self._why_cancelled}"
            raise JobCancelledError(message, self.job_id, self.task, Reason.BY_USER) from None

    @property
    def _label(self) -> str:
        return self.job_id if self.task is None else f"Task {self.task} of {self.job_id}"

    def _set_cancelled(self, why: str | None = None) -> None:
        with self._condition:
            if self.done():
                return
            self._why_cancelled = why or self._why_cancelled
        if Future.cancel(self):
            with suppress(RuntimeError):  # Another thread has told the waiters.
                self.set_running_or_notify_cancel()

    def _set_outcome(self, pickled: bytes, trace: str) -> None:
        try:
            value = pickle.loads(pickled)
        except Exception as error:
            if not trace:
                self._fail(f"succeeded, but its result cannot be loaded here ({error!r}). Return plain data.")
                return
            value = None
        if not trace:
            self.set_result(value)
            return
        if value is None:
            value = JobError(f"{self._label} raised {trace.splitlines()[-1]}", self.job_id, self.task)
        value.__cause__ = RemoteTracebackError(f"in {self._label}\n{trace.rstrip()}")
        self.set_exception(value)

    def _fail(self, words: str, reason: str | None = None) -> None:
        self.set_exception(JobError(f"{self._label} {words}", self.job_id, self.task, reason))


class Poll:
    """Watches the jobs of any number of futures, in a thread that lives while one of them is open."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._lock = gateway, threading.Lock()
        self._open: dict[str, dict[int | None, list[JobFuture[Any]]]] = {}
        self._thread: threading.Thread | None = None

    def futures_of(self, job_id: str, count: int, chunksize: int | None) -> list[JobFuture[Any]]:
        """Only a sweep has a `chunksize`."""
        futures = [JobFuture[Any](self, job_id, call // chunksize if chunksize else None) for call in range(count)]
        by_task: dict[int | None, list[JobFuture[Any]]] = {}
        for future in futures:
            by_task.setdefault(future.task, []).append(future)
        with self._lock:
            self._open[job_id] = by_task
            if self._thread is None:
                # The jobs go on if the program exits.
                self._thread = threading.Thread(target=self._run, name="gateway-futures", daemon=True)
                self._thread.start()
        return futures

    def cancel(self, futures: Iterable[JobFuture[Any]]) -> None:
        tasks: dict[str, set[int | None]] = {}
        for future in futures:
            if not future.done():
                tasks.setdefault(future.job_id, set()).add(future.task)
        for job_id, chosen in tasks.items():
            job = self._gateway.cancel(job_id, tasks=[task for task in chosen if task is not None] or None)
            for task, part in self._parts(job, chosen):
                if part.state not in (State.SUCCEEDED, State.FAILED):  # One that ended first has a result.
                    for future in self._open.get(job_id, {}).get(task, ()):
                        future._set_cancelled()

    def _parts(self, job: Job, tasks: Collection[int | None]) -> list[tuple[int | None, Job | Task]]:
        """Finds those tasks of a sweep. None stands for a job that is no sweep."""
        if None in tasks:
            return [(None, job)]
        return [(task.index, task) for task in self._gateway.tasks(job) if task.index in tasks]

    def _run(self) -> None:
        while True:
            with self._lock:
                if not (job_ids := list(self._open)):
                    self._thread = None
                    return
            try:
                self._watch(job_ids)
            except Exception as error:
                for job_id in job_ids:
                    for future in chain.from_iterable(self._open.pop(job_id, {}).values()):
                        with suppress(InvalidStateError):
                            future._fail(f"could not be followed, and Executor.attach can try again. {error}")

    def _watch(self, job_ids: Sequence[str]) -> None:
        """Returns when these jobs have ended, or others have come."""
        began, seen = time.monotonic(), dict[str, Job]()
        for jobs in self._gateway._watch(list(job_ids)):
            looked_at = time.thread_time()
            for job in jobs:
                if job.id in self._open and job != seen.get(job.id):
                    seen[job.id] = job
                    self._settle(job)
            time.sleep(_SLEEP_PER_CPU_SECOND * min(time.thread_time() - looked_at, 1))
            if time.monotonic() - began > _SHORTEST_WATCH_SECONDS and not set(job_ids).issuperset(list(self._open)):
                return
        if pruned := set(job_ids) - seen.keys():
            raise GatewayError(f"{min(pruned)} has been pruned.")

    def _settle(self, job: Job) -> None:
        by_task = self._open[job.id]
        for index, part in self._parts(job, by_task):
            for future in by_task[index]:
                future._on_nodes = part.state in ON_NODES
            if part.state.ended:
                self._resolve(by_task[index], part)
                del by_task[index]
        if not by_task:
            del self._open[job.id]

    def _resolve(self, futures: Sequence[JobFuture[Any]], part: Job | Task) -> None:
        job_id, task = futures[0].job_id, futures[0].task
        returned = part.state is State.SUCCEEDED or part.reason is Reason.EXIT_CODE
        folder = "" if task is None else f"tasks/{task}/"
        result = self._gateway._read(job_id, f"{folder}outputs/result.pickle") if returned else None
        outcomes: list[tuple[bytes, str]] = pickle.loads(result) if result else []
        if part.state is not State.SUCCEEDED and not any(trace for _, trace in outcomes):
            outcomes = []  # Another worker has failed.
        tail = "" if outcomes or part.state is State.CANCELLED else self._last_lines(job_id, task)
        for position, future in enumerate(futures):
            with suppress(InvalidStateError):  # It was cancelled meanwhile.
                if outcomes:
                    future._set_outcome(*outcomes[position])
                elif part.state is State.CANCELLED:
                    future._set_cancelled(part.message)
                else:
                    words = part.message or "It left no result."
                    future._fail(f"ended as {part.state}. {words}\n{tail}".rstrip(), part.reason)

    def _last_lines(self, job_id: str, task: int | None) -> str:
        with suppress(GatewayError):
            return "".join(self._gateway.logs(job_id, task=task, tail=5))[-2000:]
        return ""
