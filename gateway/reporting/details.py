"""Turns rows and job folders into jobs in full."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from gateway.context import Context
from gateway.images.cache import origin_of
from gateway.lifecycle.nodes import describe_suspects
from gateway.lifecycle.states import ON_NODES, State
from gateway.reporting.costs import allocations, better_request, cost_of, usage_of
from gateway.reporting.outputs import outputs_in, written_base
from gateway.reporting.summaries import StoredSummaries, result_from
from gateway.results import Attempt, Event, Job, JobDetail
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.history import load_allocations
from gateway.store.measurements import read_samples
from gateway.store.parents import parents_of
from gateway.store.source import source_in
from gateway.store.tables import AttemptRow, EventRow, JobRow

WENT_WRONG = (State.FAILED, State.LOST)


def details(context: Context, job_ids: Sequence[str], trouble: str | None) -> list[JobDetail]:
    return context.read(StoredDetails, job_ids).describe(context, trouble)


class StoredDetails:
    """Reads what the database holds of some jobs. `describe` reads their files later, outside the transaction."""

    def __init__(self, session: Session, job_ids: Sequence[str]) -> None:
        self.job_ids = job_ids
        jobs = queries.jobs_by_id(session, job_ids)
        self._summaries = StoredSummaries(session, jobs)
        self._runs = queries.runs_by_id(session, (job.run_id for job in jobs))
        self._submissions = queries.some_of_submissions(session, job_ids, "spec", "image_path", "snapshot")
        self._attempts = queries.rows_of(session, AttemptRow, job_ids)
        self._events = queries.rows_of(session, EventRow, job_ids)
        self._parents = parents_of(session, job_ids)
        active_sweeps = (job for job in jobs if job.layout.is_sweep and not job.ended_at)
        self._tasks = {job.id: load_allocations(session, job) for job in active_sweeps}
        self._written_base = cache(written_base)  # The jobs of a run share one.

    def describe(self, context: Context, trouble: str | None) -> list[JobDetail]:
        return list(map(self._detail, self._summaries.jobs, self._summaries.describe(context, trouble)))

    def _detail(self, job: JobRow, summary: Job) -> JobDetail:
        submission = self._submissions[job.id]
        attempts = self._attempts[job.id]
        folder = Path(job.folder)
        held = allocations(job, attempts, self._tasks.get(job.id))
        samples = [sample for worker in read_samples(folder).values() for sample in worker]
        usage = usage_of((each.attempt for each in held), held, samples)
        if job.state == State.RUNNING and submission.spec.get("keep_alive") and not summary.message:
            summary = replace(summary, message=_command_has_ended(job, attempts))
        if job.layout.is_sweep and (suspects := describe_suspects(job.files.node_histories())):
            summary = replace(summary, message=f"{summary.message or ''} {suspects}".lstrip())
        source = origin_of(Path(submission.image_path))[1] if submission.image_path else None
        events = sorted(self._events[job.id], key=lambda row: int(row.time))
        base = self._written_base(submission.snapshot)
        return JobDetail(
            **vars(summary),
            registry=(source or "").partition("://")[2].partition("/")[0] or None,
            source=source_in(folder.with_name(job.reused_from or folder.name)),
            key=self._runs[job.run_id].users_key,
            spec=submission.spec,
            attempts=[] if job.layout.is_sweep else [result_from(Attempt, row) for row in attempts],
            events=[result_from(Event, row) for row in events],
            outputs=outputs_in(folder.with_name(job.reused_from or folder.name), base=base),
            usage=usage,
            cost=cost_of(job, held),
            suggested_resources=better_request(job, submission.spec, usage, held),
            account=job.account,
            qos=job.qos or None,
            estimated_end=_estimated_end(job, attempts),
            parents=list(dict.fromkeys(parent.id for parent, _ in self._parents[job.id])),
            folder=job.folder,
            log_tail=_log_tail(job, attempts),
        )


def _estimated_end(job: JobRow, attempts: Sequence[AttemptRow]) -> datetime | None:
    if job.layout.is_sweep or not attempts or job.has_ended:
        return None
    start = attempts[-1].started_at if job.state in ON_NODES else job.estimated_start
    limit = attempts[-1].time_limit or job.price["time_limit"]
    return datetime.fromtimestamp(start + limit, UTC) if start and limit else None


def _log_tail(job: JobRow, attempts: Sequence[AttemptRow]) -> list[str]:
    if not attempts or job.state not in WENT_WRONG:
        return []
    from gateway.reporting.log_excerpts import tail_of_job

    return tail_of_job(job, attempts[-1])


def _command_has_ended(job: JobRow, attempts: Sequence[AttemptRow]) -> str | None:
    """The wrapper of `keep_alive` leaves the command's exit code in a file."""
    with suppress(OSError, ValueError, IndexError):
        code = int(Path(job.folder, f"checkpoint/.command-ended.{attempts[-1].number}.0").read_text())
        return f"Its command has ended with exit code {code}, and keep_alive holds the container."
    return None
