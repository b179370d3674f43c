"""Reads in bulk how the tasks of an executor's job stand, with the results of those that have ended."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gateway.context import Context
from gateway.lifecycle.evidence import Outcome
from gateway.lifecycle.states import Reason, State
from gateway.reporting.log_excerpts import tail_of_job
from gateway.store import history, queries
from gateway.store.database import Session
from gateway.store.tables import AttemptRow, JobRow

_RESULT = "result.pickle"
_MAY_HAVE_A_RESULT = (Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.TIMEOUT)
_BATCH_BYTES, _BATCH_TASKS = 4 << 20, 1000

Standing = dict[int | None, Outcome]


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
    """A task of which nothing is known is left out. For a job that is no sweep there is one report."""
    job, standing = context.read(_standing, job_id, tasks)
    return _in_batches(_report(job, task, outcome, with_results) for task, outcome in standing.items())


def _standing(session: Session, job_id: str, tasks: Sequence[int]) -> tuple[JobRow, Standing]:
    (job,) = queries.jobs_by_id(session, [job_id])
    attempts = queries.rows_of(session, AttemptRow, [job_id])[job_id]
    whole = Outcome(len(attempts) or 1, State(job.state), Reason(job.reason) if job.reason else None, job.message)
    if not job.layout.is_sweep:
        return job, {None: history.known_verdict(job, attempts).current if job.slurm_job_id and attempts else whole}
    found: Standing = {}
    # A retry takes over the tasks that succeeded before it.
    own, wanted = set(job.layout.tasks()), set(tasks)
    for each in queries.tries_of(session, job):
        if each.created_at <= job.created_at and (chosen := wanted & own if each.id == job.id else wanted - own):
            found |= {
                task: known.current for task, known in history.load_tasks(session, each.id).items() if task in chosen
            }
    if job.has_ended and job.slurm_job_id is None:
        found = dict.fromkeys(tasks, whole) | found
    return job, found


def _report(job: JobRow, task: int | None, outcome: Outcome, with_results: bool) -> CallReport:
    result, last_lines = None, ""
    if with_results and outcome.state.ended:
        outputs = "outputs" if task is None else f"tasks/{task}/outputs"
        if outcome.state is State.SUCCEEDED or outcome.reason in _MAY_HAVE_A_RESULT:
            result = _read(job, f"{outputs}/{_RESULT}")
        if result is None and outcome.started_at:
            with suppress(OSError):  # The runner removes these itself, unless it is killed too.
                for half_written in (job.files.path / outputs).glob(f"{_RESULT}.*"):
                    half_written.unlink()
        has_a_log = task is None or outcome.started_at
        if has_a_log and outcome.state in (State.FAILED, State.LOST) and not (result and job.layout.is_packed):
            last_lines = "\n".join(tail_of_job(job, outcome, task))
    return CallReport(task, outcome.state, outcome.reason, outcome.message, result, last_lines)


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
