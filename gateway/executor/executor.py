"""`Executor`: `submit` makes a job of a call, and `map` a sweep."""

import concurrent.futures
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import index
from typing import Any, ParamSpec, TypeVar

from gateway.api import Gateway
from gateway.errors import InputError, Problem
from gateway.executor import bundle
from gateway.executor.bundle import Call, Work
from gateway.executor.errors import BadTypeError, BadValueError, InitializerError, ShutDownError
from gateway.executor.futures import JobFuture
from gateway.executor.lanes import Lanes, jobs_ahead
from gateway.executor.outcomes import JobCalls
from gateway.executor.poll import Poll
from gateway.executor.runner.files import as_words
from gateway.results import Job, JobRef
from gateway.spec.batch_script import callers_variables
from gateway.spec.document import Document, Files
from gateway.spec.job import NO_IMAGE
from gateway.spec.request import read_request
from gateway.spec.sections import MAX_TASKS

P = ParamSpec("P")
T = TypeVar("T")

_OUR_FIELDS = ("command", "args", "script", "matrix", "keep_alive", "reuse", "jobs")
_FOR_SWEEPS = ("pack", "max_parallel", "max_failures")


class Executor(concurrent.futures.Executor):
    """Runs Python functions as jobs with these fields: in `image`, or without one under this interpreter.

    At most `max_workers` calls run at once. Each worker calls `initializer(*initargs)` before its first call.
    `jobs` lists what it has submitted. They go on if this program dies.

    >>> with Executor(image="python:3.13", resources={"cpu": 2}, max_workers=8) as executor:
    ...     squares = list(executor.map(pow, range(100), [2] * 100))
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        gateway: Gateway | None = None,
        **job_fields: Any,
    ) -> None:
        max_workers = None if max_workers is None else _at_least_one("max_workers", max_workers)
        if not (initializer is None or callable(initializer)):
            raise BadTypeError("initializer must be a callable. Pass its arguments as initargs.")
        if not isinstance(initargs, Iterable):
            raise BadTypeError("initargs must be a tuple, like (path,).")
        self._initializer, self._initargs = initializer, tuple(initargs)
        bundle.check_initializer(initializer, self._initargs)
        self._gateway, self._fields = gateway or Gateway(), _checked(job_fields)
        self._poll, self._is_shut_down = Poll(self._gateway), False
        self._lanes = Lanes(max_workers, self._poll.is_open) if max_workers else None
        self._lanes_lock = threading.Lock()
        self.jobs: list[Job] = []

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Runs `fn(*args, **kwargs)` as a job of its own."""
        return self._submit(Work(fn, [(args, kwargs)]))[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submits a packed sweep, with a task for every `chunksize` calls, and gives the results in order.

        The sweep goes on if one call raises, or if the results are not read. With `buffersize`, at most so many tasks
        are submitted and unread, in one sweep after another.
        """
        chunksize = _at_least_one("chunksize", chunksize, BadValueError)
        most_unread = sys.maxsize if buffersize is None else _at_least_one("buffersize", buffersize) * chunksize
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[Call] = ((arguments, {}) for arguments in zip(*iterables, strict=False))
        unread, submitted = deque[JobFuture[list[T]]](), 0

        def fill() -> None:
            nonlocal submitted
            while listed := list(islice(calls, min(most_unread - len(unread), MAX_TASKS * chunksize, sys.maxsize))):
                unread.extend(self._submit(Work(fn, listed, chunksize, submitted)))
                submitted += len(listed)

        def results() -> Iterator[T]:
            while unread:
                yield unread.popleft().result(None if deadline is None else deadline - time.monotonic()).pop()
                if buffersize and len(unread) <= most_unread / 2:  # A sweep for each call would be slow.
                    fill()

        fill()
        return results()

    @staticmethod
    def attach(job: JobRef, *, gateway: Gateway | None = None) -> list[JobFuture[Any]]:
        """Returns the futures of an executor's job, in the order of its calls. A name means its latest job."""
        gateway = gateway or Gateway()
        found = gateway.status(job)
        if (about := gateway._read(found, "given/calls.json")) is None:
            raise InputError(f"{found.id} was not submitted by an Executor, so it has no futures.")
        calls = JobCalls(gateway, found.id, json.loads(about))
        return Poll(gateway).futures_of(calls, is_sweep=found.tasks is not None)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels all that have not ended, also those that are running."""
        self._is_shut_down = True
        if cancel_futures:
            self._poll.cancel(self._poll.open_futures())
        if wait:
            self._poll.join()

    def _submit(self, work: Work) -> list[JobFuture[Any]]:
        if self._poll.why_broken:
            raise InitializerError(f"This executor takes no more calls. {self._poll.why_broken}")
        if self._is_shut_down:
            raise ShutDownError("This executor has been shut down. Make a new one.")
        if not callable(work.function):
            raise BadTypeError(f"{work.function!r:.40} is not a function. Pass the function, and then its arguments.")
        fields, files, definitions = self._as_job(work)
        is_sweep = work.chunksize is not None

        def start(fields: dict[str, Any]) -> list[JobFuture[Any]]:
            job = self._submit_packed(fields, files) if is_sweep else self._submit_job(fields, files)
            self.jobs.append(job)
            calls = JobCalls(self._gateway, job.id, json.loads(files["calls.json"]), definitions, boxed=is_sweep)
            return self._poll.futures_of(calls, is_sweep=is_sweep)

        if self._lanes is None:
            return start(fields)
        with self._lanes_lock:
            lanes = self._lanes.choose(min(work.tasks, fields.get("max_parallel") or work.tasks))
            if ahead := [{"job": job_id, "when": "ended"} for job_id in jobs_ahead(lanes)]:
                fields["depends_on"] = [*fields.get("depends_on", ()), *ahead]
            futures = start(fields | ({"max_parallel": len(lanes)} if is_sweep else {}))
            self._lanes.add(futures[0].job_id, lanes)
        return futures

    def _as_job(self, work: Work) -> tuple[dict[str, Any], Files, list[Any]]:
        """Returns its fields, its files, and the definitions that its results will name."""
        fields, defaults = {"name": work.name, **self._fields}, self._gateway._config.personal.data
        if defaults.get("reuse"):  # It cannot tell one call from another.
            fields["reuse"] = False
        if work.chunksize:
            fields["matrix"] = list(work.values) or {"GATEWAY_CALL": {"range": [0, work.tasks]}}
        else:
            fields = {name: value for name, value in fields.items() if name not in _FOR_SWEEPS}
        contained = fields.get("image") != NO_IMAGE
        is_remote = self._gateway._remote(fields.get("cluster")) is not None
        fields["command"] = bundle.command(contained=contained, is_remote=is_remote)
        is_like_here = not (contained or is_remote)
        files, definitions = bundle.as_files(work, self._initializer, self._initargs, shares_our_files=is_like_here)
        if is_like_here:
            unwanted = fields.get("unset", defaults.get("unset", ()))
            variables = {name: value for name, value in callers_variables().items() if name not in unwanted}
            files["environment"] = as_words(variables)
            if "PYTHONHOME" in variables:  # The process that reads that file may not start without it.
                fields["environment"] = {"PYTHONHOME": os.environ["PYTHONHOME"], **fields.get("environment", {})}
        return fields, files, definitions

    def _submit_packed(self, fields: dict[str, Any], files: Files) -> Job:
        """Only the plan knows what rules packing out, since the user's defaults and the site have a say."""
        if "pack" not in fields and "pack" not in self._gateway._config.personal.data:
            try:
                return self._submit_job(packed := fields | {"pack": True}, files)
            except InputError:
                if self._can_be_planned(packed):  # Slurm has refused it.
                    raise
        return self._submit_job(fields, files)

    def _can_be_planned(self, fields: dict[str, Any]) -> bool:
        try:
            self._gateway.validate(Document(fields, "Executor"))
        except InputError:
            return False
        return True

    def _submit_job(self, fields: dict[str, Any], files: Files) -> Job:
        (job,) = self._gateway.submit(Document(fields, "Executor", files=files))
        return job


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the job's fields in their full form."""
    if ours := [name for name in _OUR_FIELDS if name in fields]:
        raise InputError(*(Problem("Executor", name, "cannot be used with functions. Remove it.") for name in ours))
    if not (fields.get("image") or fields.get("build")):
        fields["image"] = NO_IMAGE
    request = read_request(Document(fields, "Executor"))
    if request.all_problems:
        raise InputError(*request.all_problems)
    return request.jobs[0].data


def _at_least_one(name: str, value: Any, not_whole: type[InputError] = BadTypeError) -> int:
    try:
        number = index(value)
    except TypeError:
        raise not_whole(f"{name} must be an integer, and cannot be {value!r:.40}.") from None
    if number < 1:
        raise BadValueError(f"{name} must be greater than 0.")
    return number
