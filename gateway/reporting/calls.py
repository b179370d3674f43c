"""Reads in bulk how the tasks of an executor's job stand, with the results of those that have ended."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gateway.context import Context
from gateway.lifecycle.states import Reason, State
from gateway.reporting.details import WENT_WRONG, details
from gateway.reporting.log_excerpts import tail_of_job
from gateway.reporting.tasks import tasks_of
from gateway.results import Task
from gateway.store.tables import JobRow

_RESULT = "result.pickle"
_MAY_HAVE_A_RESULT = (Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.TIMEOUT)
_BATCH_BYTES, _BATCH_TASKS = 4 << 20, 1000


@dataclass(frozen=True)
class CallReport:
    """It says how a task of an executor's job stands, or a job that is no sweep."""

    task: int | None
    state: State
    reason: Reason | None
    message: str | None
    result: bytes | None
    last_lines: str


def call_reports(context: Context, job_id: str, tasks: Sequence[int], with_results: bool) -> Iterator[list[CallReport]]:
    """A task that has only waited is left out. For a job that is no sweep there is one report."""
    (job,) = context.load([job_id])
    if job.reused_from:
        (job,) = context.load([job.reused_from])
    parts: Sequence[JobRow | Task] = tasks_of(context, job.id, tasks, waiting=False) if job.layout.is_sweep else [job]
    return _in_batches(_report(context, job, part, with_results) for part in parts)


def _report(context: Context, job: JobRow, part: JobRow | Task, with_results: bool) -> CallReport:
    task = part.index if isinstance(part, Task) else None
    state, reason = State(part.state), Reason(part.reason) if part.reason else None
    result, last_lines = None, ""
    if with_results and state.ended:
        outputs = "outputs" if task is None else f"tasks/{task}/outputs"
        if state is State.SUCCEEDED or reason in _MAY_HAVE_A_RESULT:
            result = _read(job, f"{outputs}/{_RESULT}")
        if result is None and part.started_at:
            with suppress(OSError):  # The runner removes these itself, unless it is killed too.
                for half_written in (job.files.path / outputs).glob(f"{_RESULT}.*"):
                    half_written.unlink()
        if state in WENT_WRONG and not (result and job.layout.is_packed):
            last_lines = "\n".join(_tail(context, job, part))
    return CallReport(task, state, reason, part.message, result, last_lines)


def _tail(context: Context, job: JobRow, part: JobRow | Task) -> list[str]:
    if isinstance(part, Task):
        return tail_of_job(job, part.attempts[-1], part.index) if part.started_at else []
    return details(context, [job.id], None)[0].log_tail


def _read(job: JobRow, name: str) -> bytes | None:
    try:
        with open(f"{job.folder}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        return job.files.read(name)  # That makes NFS look again.


def _in_batches(reports: Iterable[CallReport]) -> Iterator[list[CallReport]]:
    batch, size = [], 0
    for report in reports:
        batch.append(report)
        size += len(report.result or b"")
        if size > _BATCH_BYTES or len(batch) == _BATCH_TASKS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
