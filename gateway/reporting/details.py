"""Turns rows into what users see: a job in a list, a job in full, and a sweep's tasks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import overload

from gateway.context import Context
from gateway.images.cache import origin_of
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.reporting.costs import AnyAttempt, attempts_to_count, better_request, cost_of, holdings, usage_of
from gateway.reporting.log_files import Folder, LogFolders
from gateway.reporting.log_tail import last_lines
from gateway.reporting.outputs import outputs_in, written_base
from gateway.results import Attempt, Event, Job, JobDetail, Task
from gateway.site.tariff import Price
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.folders import JobFolder, LogFile
from gateway.store.history import load_allocations, load_tasks
from gateway.store.log_folders import log_folders
from gateway.store.parents import Parents, parents_of, skipped_among
from gateway.store.samples import read_samples
from gateway.store.tables import AttemptRow, EventRow, JobRow, SubmissionRow

_TAIL_LINES = 15
_WENT_WRONG = (State.FAILED, State.LOST)


def summaries(context: Context, jobs: Sequence[JobRow]) -> list[Job]:
    with context.database.transaction() as session:
        stored = StoredSummaries(session, jobs)
    return stored.describe(context, None)


class StoredSummaries:
    """What the database holds for a list of jobs."""

    def __init__(self, session: Session, jobs: Sequence[JobRow]) -> None:
        self.jobs = jobs
        self._run_names = queries.run_names(session, (job.run_id for job in jobs))
        self._skipped = skipped_among(session, jobs)

    def describe(self, context: Context, trouble: str | None) -> list[Job]:
        known_as = context.config.known_as
        return [
            summary_of(
                job,
                self._run_names.get(job.run_id),
                stale=_is_stale(context, job, trouble),
                skipped=job.id in self._skipped,
                known_as=known_as if known_as and job.cluster == context.cluster_if_known else None,
            )
            for job in self.jobs
        ]


def _is_stale(context: Context, job: JobRow, trouble: str | None) -> bool:
    if State(job.state).ended:
        return trouble is not None and job.state == State.LOST
    return trouble is not None or job.missing_since is not None or job.cluster != context.cluster_if_known


def summary_of(
    job: JobRow, run_name: str | None = None, *, stale: bool, skipped: bool = False, known_as: str | None = None
) -> Job:
    return Job(
        id=job.id,
        run_id=job.run_id,
        name=job.name,
        user=job.user,
        cluster=job.routed_to or known_as or job.cluster,
        project=job.project,
        state=State(job.state),
        reason=Reason(job.reason) if job.reason else None,
        message=job.message,
        exit_code=job.exit_code,
        stale=stale,
        queue=job.queue,
        partition=job.partition,
        slurm_job_id=job.slurm_job_id,
        slurm_state=job.slurm_state,
        image=job.image,
        image_digest=job.image_digest,
        nodes=job.nodes,
        tasks=job.tasks,
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        started_at=moment(job.started_at),
        ended_at=moment(job.ended_at),
        state_changed_at=datetime.fromtimestamp(job.state_changed_at, UTC),
        estimated_start=moment(job.estimated_start),
        run_name=run_name,
        skipped=skipped,
        reused_from=job.reused_from,
    )


@overload
def moment(seconds: float) -> datetime: ...
@overload
def moment(seconds: float | None) -> datetime | None: ...
def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def details(context: Context, job_ids: Sequence[str], trouble: str | None) -> list[JobDetail]:
    with context.database.transaction() as session:
        stored = StoredDetails(session, job_ids)
    return stored.describe(context, trouble)


class StoredDetails:
    """What the database holds of some jobs. Their files are read later, outside the transaction."""

    def __init__(self, session: Session, job_ids: Sequence[str]) -> None:
        self.job_ids, jobs = job_ids, queries.jobs_by_id(session, job_ids)
        self._summaries = StoredSummaries(session, jobs)
        self._submissions = queries.submissions_of(session, job_ids)
        self._attempts = queries.rows_of(session, AttemptRow, job_ids)
        self._events = queries.rows_of(session, EventRow, job_ids)
        self._parents = parents_of(session, job_ids)
        active_sweeps = (job for job in jobs if job.layout.is_sweep and not job.ended_at)
        self._tasks = {job.id: load_allocations(session, job) for job in active_sweeps}

    def describe(self, context: Context, trouble: str | None) -> list[JobDetail]:
        base_of = cache(written_base)  # The jobs of a run share one.
        summaries = self._summaries.describe(context, trouble)
        return [
            _detail(
                summary,
                job,
                self._submissions[job.id],
                self._attempts[job.id],
                self._events[job.id],
                self._parents[job.id],
                self._tasks.get(job.id),
                base_of(self._submissions[job.id].snapshot),
            )
            for job, summary in zip(self._summaries.jobs, summaries, strict=True)
        ]


def tasks_of(context: Context, job_id: str) -> list[Task]:
    with context.database.transaction() as session:
        job, submission = queries.result_of(session, job_id)
        known, own = load_tasks(session, job.id), set(job.layout.tasks())
        # A retry takes over the tasks that succeeded before it.
        earlier = [each for each in queries.tries_of(session, job) if each.created_at < job.created_at]
        known |= {
            index: task for each in earlier for index, task in load_tasks(session, each.id).items() if index not in own
        }
    unrun = Outcome(1, State.QUEUED)
    if job.slurm_job_id is None:
        unrun = Outcome(1, State(job.state), Reason(job.reason) if job.reason else None, job.message)
    tasks, matrix = [], submission.sweep
    for index in sorted(own | known.keys()):
        attempts = [attempt_of(outcome) for outcome in (known[index].attempts if index in known else [unrun])]
        last = {name: value for name, value in vars(attempts[-1]).items() if name not in ("number", "worker")}
        tasks.append(Task(index=index, values=matrix.values_of(index), attempts=attempts, **last))
    return tasks


def _detail(
    summary: Job,
    job: JobRow,
    submission: SubmissionRow,
    attempts: list[AttemptRow],
    events: list[EventRow],
    parents: Parents,
    tasks: dict[int, Verdict] | None,
    base: Path | None,
) -> JobDetail:
    counted = attempts_to_count(attempts, tasks)
    held = holdings(Price.from_dict(job.price), counted)
    folder, succeeded = Path(job.folder), job.state == State.SUCCEEDED
    usage = usage_of(counted, held, [sample for worker in read_samples(folder).values() for sample in worker])
    tail = log_tail(job, attempts, Folder(folder), map(Folder, log_folders(job)))
    if not tail and attempts and job.reason == Reason.LAUNCH_FAILED and job.state == State.FAILED:
        tail = last_lines(
            LogFolders([Folder(folder)]), [LogFile(1, 0, 0, False, JobFolder(folder).slurm_log)], _TAIL_LINES
        )
    is_kept = job.state == State.RUNNING and submission.spec.get("keep_alive")
    source = origin_of(Path(submission.image_path))[1] if submission.image_path else None
    return JobDetail(
        **vars(replace(summary, message=summary.message or _command_has_ended(job, attempts)) if is_kept else summary),
        registry=(source or "").partition("://")[2].partition("/")[0] or None,
        spec=submission.spec,
        attempts=[] if job.layout.is_sweep else [attempt_of(row) for row in attempts],
        events=[
            Event(time=datetime.fromtimestamp(row.time, UTC), kind=row.kind, attempt=row.attempt, message=row.message)
            for row in sorted(events, key=lambda row: int(row.time))
        ],
        outputs=outputs_in(folder.with_name(job.reused_from or folder.name), base=base),
        usage=usage,
        cost=cost_of(job, counted),
        suggested_resources=better_request(submission.spec, usage, held, sweep=job.layout.is_sweep)
        if succeeded
        else {},
        account=job.account,
        qos=job.qos or None,
        estimated_end=_estimated_end(job, attempts),
        parents=list(dict.fromkeys(parent.id for parent, _ in parents)),
        folder=job.folder,
        log_tail=tail,
    )


def _estimated_end(job: JobRow, attempts: Sequence[AttemptRow]) -> datetime | None:
    if job.layout.is_sweep or not attempts or State(job.state).ended:
        return None
    start = attempts[-1].started_at if job.state in ON_NODES else job.estimated_start
    limit = attempts[-1].time_limit or job.price["time_limit"]
    return moment(start + limit) if start and limit else None


def attempt_of(row: AnyAttempt) -> Attempt:
    return Attempt(
        number=row.number,
        state=State(row.state),
        reason=Reason(row.reason) if row.reason else None,
        message=row.message,
        exit_code=row.exit_code,
        worker=row.worker,
        nodes=list(row.nodes),
        started_at=moment(row.started_at),
        ended_at=moment(row.ended_at),
    )


def log_tail(job: JobRow, attempts: Sequence[AnyAttempt], records: Folder, folders: Iterable[Folder]) -> list[str]:
    return (
        tail_of_first_failure(attempts[-1], records, LogFolders(list(folders)))
        if attempts and job.state in _WENT_WRONG
        else []
    )


def tail_of_first_failure(attempt: AnyAttempt | Attempt, records: Folder, logs: LogFolders) -> list[str]:
    """The last lines of the process that failed first."""
    source = attempt.number, *first_to_fail(attempt, records)
    return last_lines(
        logs, [each for each in logs.files() if (each.attempt, each.worker, each.process) == source], _TAIL_LINES
    )


def first_to_fail(attempt: AnyAttempt | Attempt, records: Folder) -> tuple[int, int]:
    """The worker, and the process on it."""
    record = records.record().get(attempt.number)
    failures = (entry for entry in (record.entries if record else ()) if entry.kind == "failed")
    process = next((entry.number("process") for entry in failures if entry.number("worker") == attempt.worker), 0)
    return attempt.worker or 0, process or 0


def _command_has_ended(job: JobRow, attempts: Sequence[AttemptRow]) -> str | None:
    """For `keep_alive`, whose wrapper leaves the exit code."""
    with suppress(OSError, ValueError, IndexError):
        code = int(Path(job.folder, f"checkpoint/.command-ended.{attempts[-1].number}.0").read_text())
        return f"Its command has ended with exit code {code}, and keep_alive holds the container."
    return None
