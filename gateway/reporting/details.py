"""Turns rows into what users see: a job in a list, a job in full, and a sweep's tasks."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.plan.sweep import values_of
from gateway.reporting.costs import (
    Holding,
    attempts_to_count,
    better_request,
    cost_of,
    cpu_use,
    holdings,
    memory_use,
    percentage,
)
from gateway.reporting.log_files import last_lines
from gateway.reporting.outputs import outputs_in
from gateway.results import Attempt, Event, Job, JobDetail, Task, Usage
from gateway.site.tariff import Price
from gateway.store import queries
from gateway.store.folders import JobFolder, log_files
from gateway.store.history import load_tasks
from gateway.store.log_folders import log_folders
from gateway.store.samples import gpu_utilization, read_samples
from gateway.store.tables import AttemptRow, EventRow, JobRow, SubmissionRow
from gateway.submission.parents import parents_of

COPIED = (
    *("id", "run_id", "name", "user", "cluster", "project", "message", "exit_code", "queue", "partition"),
    *("slurm_job_id", "slurm_state", "image", "image_digest", "nodes"),
)
TIMES = ("created_at", "started_at", "ended_at", "state_changed_at", "estimated_start")


def summaries(context: Context, jobs: Sequence[JobRow], trouble: str | None = None) -> list[Job]:
    return [Job(**summary_fields(context, job, trouble)) for job in jobs]


def summary_fields(context: Context, job: JobRow, trouble: str | None) -> dict[str, Any]:
    state = State(job.state)
    unsure = not state.ended and (job.missing_since is not None or job.cluster != context.cluster_if_known)
    return {
        **{name: getattr(job, name) for name in COPIED},
        **{name: moment(getattr(job, name)) for name in TIMES},
        "state": state,
        "reason": reason_of(job.reason),
        "stale": unsure or (trouble is not None and (not state.ended or state is State.LOST)),
        "tasks": job.tasks,
    }


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def reason_of(name: str | None) -> Reason | None:
    return Reason(name) if name else None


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
