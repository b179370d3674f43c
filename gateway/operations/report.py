"""A job in full, and a sweep's tasks, from their rows and folders."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gateway.jobs import Attempt, Event, JobDetail, Task, Usage
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.operations.context import Context
from gateway.operations.costs import Holding, attempts_to_count, cost_of, holdings
from gateway.operations.efficiency import better_request, cpu_use, memory_use, percentage
from gateway.operations.logs import last_lines
from gateway.operations.parents import parents_of
from gateway.operations.summary import moment, reason_of, summary_fields
from gateway.plan.sweep import values_of
from gateway.store import queries
from gateway.store.folders import JobFolder, log_files
from gateway.store.log_folders import log_folders
from gateway.store.outputs import outputs_in
from gateway.store.samples import gpu_utilization, read_samples
from gateway.store.tables import AttemptRow, EventRow, JobRow, SubmissionRow
from gateway.store.tasks import load_tasks
from gateway.tariff import Price

_TAIL_LINES = 15


def details(context: Context, job_ids: Sequence[str], trouble: str | None) -> list[JobDetail]:
    with context.database.transaction() as session:
        jobs = queries.jobs_by_id(session, job_ids)
        submissions = queries.submissions_of(session, job_ids)
        attempts = queries.rows_of(session, AttemptRow, job_ids)
        events = queries.rows_of(session, EventRow, job_ids)
        parents = parents_of(session, job_ids)
        tasks = {job.id: load_tasks(session, job.id) for job in jobs if job.arrays and not job.ended_at}
    return [
        _detail(
            summary_fields(context, job, trouble)
            | {"parents": list(dict.fromkeys(each.id for each, _ in parents[job.id]))},
            job,
            submissions[job.id],
            attempts[job.id],
            events[job.id],
            tasks.get(job.id),
        )
        for job in jobs
    ]


def tasks_of(context: Context, job_id: str) -> list[Task]:
    with context.database.transaction() as session:
        job, matrix = session.get_one(JobRow, job_id), session.get_one(SubmissionRow, job_id).matrix
        known, own = load_tasks(session, job_id), set(job.task_indexes())
        # A retry takes over the tasks that succeeded before it.
        earlier = [each for each in queries.tries_of(session, job) if each.created_at < job.created_at]
        known |= {
            index: task for each in earlier for index, task in load_tasks(session, each.id).items() if index not in own
        }
    unrun = Outcome(1, State(job.state) if job.slurm_job_id is None else State.QUEUED)
    tasks = []
    for index in sorted(own | known.keys()):
        attempts = [_attempt(outcome) for outcome in (known[index].attempts if index in known else [unrun])]
        last = {name: value for name, value in vars(attempts[-1]).items() if name not in ("number", "worker")}
        tasks.append(Task(index=index, values=values_of(matrix, index), attempts=attempts, **last))
    return tasks


def _detail(
    summary: dict[str, Any],
    job: JobRow,
    submission: SubmissionRow,
    attempts: list[AttemptRow],
    events: list[EventRow],
    tasks: dict[int, Verdict] | None,
) -> JobDetail:
    counted = attempts_to_count(attempts, tasks)
    held = holdings(Price.from_dict(job.price), counted)
    usage = _usage(held, Path(job.folder))
    succeeded = job.state == State.SUCCEEDED
    return JobDetail(
        **summary,
        spec=submission.spec,
        attempts=[] if job.arrays else [_attempt(row) for row in attempts],
        events=[
            Event(time=datetime.fromtimestamp(row.time, UTC), kind=row.kind, attempt=row.attempt, message=row.message)
            for row in sorted(events, key=lambda row: int(row.time))
        ],
        outputs=outputs_in(Path(job.folder)),
        usage=usage,
        cost=cost_of(job, counted),
        suggested_resources=better_request(submission.spec, usage, held, sweep=bool(job.arrays)) if succeeded else {},
        account=job.account,
        estimated_end=_estimated_end(job, attempts),
        folder=job.folder,
        log_tail=_log_tail(job, attempts[-1]) if attempts and job.state in (State.FAILED, State.LOST) else [],
    )


def _estimated_end(job: JobRow, attempts: Sequence[AttemptRow]) -> datetime | None:
    if job.arrays or not attempts or State(job.state).ended:
        return None
    start = attempts[-1].started_at if job.state in ON_NODES else job.estimated_start
    limit = attempts[-1].time_limit or job.price["time_limit"]
    return moment(start + limit) if start and limit else None


def _attempt(row: AttemptRow | Outcome) -> Attempt:
    return Attempt(
        number=row.number,
        state=State(row.state),
        reason=reason_of(row.reason),
        message=row.message,
        exit_code=row.exit_code,
        worker=row.worker,
        nodes=list(row.nodes),
        started_at=moment(row.started_at),
        ended_at=moment(row.ended_at),
    )


def _usage(held: Sequence[Holding], folder: Path) -> Usage:
    attempts = [each.attempt for each in held]
    seconds = [each.seconds for each in held if each.seconds is not None]
    cpu = [attempt.cpu_seconds for attempt in attempts if attempt.cpu_seconds is not None]
    samples = [sample for worker in read_samples(folder).values() for sample in worker]
    peaks = [attempt.peak_memory_mb for attempt in attempts if attempt.peak_memory_mb]
    measured = {attempt.number for attempt in attempts if attempt.peak_memory_mb}
    peaks += [sample.peak_memory_mb for sample in samples if sample.attempt not in measured]
    return Usage(
        elapsed_seconds=sum(seconds) if seconds else None,
        cpu_seconds=round(sum(cpu), 3) if cpu else None,
        peak_memory_mb=max(peaks, default=None),
        gpu_utilization=gpu_utilization(samples),
        cpu_efficiency=percentage(map(cpu_use, held)),
        memory_efficiency=percentage(map(memory_use, held)),
    )


def _log_tail(job: JobRow, attempt: AttemptRow) -> list[str]:
    files = [file for folder in log_folders(job) for file in log_files(folder)]
    record = JobFolder(Path(job.folder)).record().get(attempt.number)
    failures = (entry for entry in (record.entries if record else ()) if entry.kind == "failed")
    process = next((entry.number("process") for entry in failures if entry.number("worker") == attempt.worker), 0)
    culprit = (attempt.number, attempt.worker or 0, process or 0)
    paths = [file.path for file in files if (file.attempt, file.worker, file.process) == culprit]
    return last_lines(paths, _TAIL_LINES) or (
        last_lines([JobFolder(Path(job.folder)).slurm_log], _TAIL_LINES) if job.reason == Reason.LAUNCH_FAILED else []
    )
