"""`Executor`: `submit` makes a job of a call, and `map` a sweep. `runner.py` is the other end."""

import concurrent.futures
import io
import json
import math
import os
import struct
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from gateway.api import Gateway
from gateway.errors import GatewayError, InputError, Problem
from gateway.executor.futures import JobFuture, Poll
from gateway.results import Job, JobRef
from gateway.spec.document import Document
from gateway.spec.job import NO_IMAGE
from gateway.spec.sections import MAX_TASKS

P = ParamSpec("P")
T = TypeVar("T")
Call = tuple[Sequence[Any], Mapping[str, Any]]

_OUR_FIELDS = ("command", "args", "script", "matrix", "keep_alive", "reuse")
_FOR_SWEEPS = ("pack", "max_parallel")
# Any Python can read this, and code is pickled in a form that changes with every minor version.
_MAIN = """import sys
if sys.version_info[:2] != ({0}, {1}):
    sys.exit("gateway: the job has Python %d.%d, and the function comes from {0}.{1}. " % sys.version_info[:2]
        + "Use an image like python:{0}.{1}.")
import gateway_runner
sys.exit(gateway_runner.main())
"""
_FIND_PYTHON = (
    'for p; do command -v "$p" >/dev/null && exec "$p" "$GATEWAY_GIVEN/runner.zip"; done; echo "$0" >&2; exit 127'
)


class ShutDownError(GatewayError, RuntimeError):
    """It is a `RuntimeError`, as `concurrent.futures` asks."""


class Executor(concurrent.futures.Executor):
    """Runs Python functions as jobs with these fields: in `image`, or without one under this interpreter.

    `jobs` lists what it has submitted. They go on if this program dies.

    >>> with Executor(image="python:3.13", resources={"cpu": 2}, pack=True) as executor:
    ...     squares = list(executor.map(pow, range(100), [2] * 100))
    """

    def __init__(self, *, gateway: Gateway | None = None, **job_fields: Any) -> None:
        if ours := [name for name in _OUR_FIELDS if name in job_fields]:
            raise InputError(*(Problem("Executor", name, "cannot be used with functions. Remove it.") for name in ours))
        if "max_workers" in job_fields:
            raise InputError(Problem("Executor", "max_workers", "is called max_parallel here, and limits a map."))
        if not (job_fields.get("image") or job_fields.get("build")):
            job_fields["image"] = NO_IMAGE
        self._gateway, self._fields = gateway or Gateway(), job_fields
        self._contained = job_fields.get("image") != NO_IMAGE
        self._poll, self._is_shut_down = Poll(self._gateway), False
        self._futures: set[JobFuture[Any]] = set()
        self.jobs: list[Job] = []

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Runs `fn(*args, **kwargs)` as a job of its own."""
        return self._submit(fn, [(args, kwargs)], None)[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Submits one sweep, with a task for every `chunksize` calls, and gives the results in order.

        The sweep goes on if one call raises, or if the results are not read.
        """
        if not (isinstance(chunksize, int) and chunksize >= 1):
            raise InputError(Problem("", "chunksize", "must be a whole number, 1 or more."))
        deadline = None if timeout is None else time.monotonic() + timeout
        listed: list[Call] = [(arguments, {}) for arguments in zip(*iterables, strict=False)]
        futures = self._submit(fn, listed, chunksize) if listed else []
        return (future.result(deadline and deadline - time.monotonic()) for future in futures)

    @staticmethod
    def attach(job: JobRef, *, gateway: Gateway | None = None) -> list[JobFuture[Any]]:
        """Returns the futures of an executor's job, in the order of its calls. A name means its latest job."""
        gateway = gateway or Gateway()
        found = gateway.status(job)
        if (about := gateway._read(found, "given/calls.json")) is None:
            raise InputError(f"{found.id} was not submitted by an Executor, so it has no futures.")
        counts = json.loads(about)
        return Poll(gateway).futures_of(found.id, counts["calls"], None if found.tasks is None else counts["chunksize"])

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels all that have not ended, also those that are running."""
        self._is_shut_down = True
        if cancel_futures:
            self._poll.cancel(list(self._futures))
        if wait:
            concurrent.futures.wait(list(self._futures))

    def _submit(self, fn: Callable[..., T], listed: Sequence[Call], chunksize: int | None) -> list[JobFuture[T]]:
        """With `chunksize`, the calls become a sweep."""
        if self._is_shut_down:
            raise ShutDownError("This executor has been shut down. Make a new one.")
        if not callable(fn):
            raise InputError(f"{fn!r:.40} is not a function. Pass the function, and then its arguments.")
        fields = {"name": getattr(fn, "__name__", "call").strip("<>"), **self._fields}
        if chunksize and len(listed) > MAX_TASKS * chunksize:
            least = math.ceil(len(listed) / MAX_TASKS)
            raise InputError(Problem("", "chunksize", f"would make over {MAX_TASKS:,} tasks. Use {least} or more."))
        if chunksize:
            fields["matrix"] = {"GATEWAY_CALL": {"range": [0, math.ceil(len(listed) / chunksize)]}}
        else:
            fields = {name: value for name, value in fields.items() if name not in _FOR_SWEEPS}
        is_remote = self._gateway._remote(self._fields.get("cluster")) is not None
        files = _as_files(fn, listed, chunksize or 1, contained=self._contained or is_remote)
        fields["command"] = _command(contained=self._contained, is_remote=is_remote)
        (job,) = self._gateway.submit(Document(fields, "Executor", files=files))
        self.jobs.append(job)
        futures = self._poll.futures_of(job.id, len(listed), chunksize)
        self._futures.update(futures)
        for future in futures:
            future.add_done_callback(self._futures.discard)
        return futures


def _command(*, contained: bool, is_remote: bool) -> list[str]:
    pythons = ["python3", "python"]
    if contained:
        missing = "the image has no Python. Use one that has."
    elif is_remote:
        missing = "the node has no Python. Set modules."
    else:
        missing = f"the node cannot see {sys.executable}. Keep your Python on a shared file system, or use an image."
        pythons = [sys.executable]
    return ["/bin/sh", "-c", _FIND_PYTHON, f"gateway: {missing}", *pythons]


def _as_files(
    function: Callable[..., Any], calls: Sequence[Call], chunksize: int, *, contained: bool
) -> dict[str, bytes]:
    try:
        chunks = (calls[start : start + chunksize] for start in range(0, len(calls), chunksize))
        pieces = list(map(cloudpickle.dumps, (function, *chunks)))
    except Exception as error:
        cure = "Pass plain data, and open files and connections inside the function."
        raise InputError(f"The function or an argument cannot be pickled ({error}). {cure}") from error
    tasks = len(pieces) - 1
    starts = list(accumulate(map(len, pieces[:-1]), initial=8 * tasks))[1:]
    about = {"calls": len(calls), "chunksize": chunksize, "tasks": tasks, "path": list(_import_path(contained))}
    return {
        "runner.zip": _runner(),
        "calls.json": json.dumps(about).encode(),
        "calls": b"".join([struct.pack(f"<{tasks}Q", *starts), *pieces]),
    }


def _import_path(contained: bool) -> Iterator[str]:
    for folder in (Path(each).absolute() for each in sys.path):
        is_installed = "site-packages" in str(folder) or folder.is_relative_to(Path(sys.base_prefix, sys.platlibdir))
        if folder.is_relative_to(Path.cwd()) and not is_installed:
            yield os.path.relpath(folder)  # The base folder may be at another path by then.
        elif not contained:  # An image has packages of its own, and sees only the base folder.
            yield str(folder)


@cache
def _runner() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN.format(*sys.version_info))
        archive.writestr(zipfile.ZipInfo("gateway_runner.py"), Path(__file__).with_name("runner.py").read_bytes())
        for file in sorted(Path(cloudpickle.__file__).parent.glob("*.py")):
            archive.writestr(zipfile.ZipInfo(f"cloudpickle/{file.name}"), file.read_bytes())
    return buffer.getvalue()
