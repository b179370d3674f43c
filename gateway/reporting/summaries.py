"""Turns rows into jobs as a list shows them. It reads no file, so that `submit` and `list` load little."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import overload

from gateway.context import Context
from gateway.lifecycle.states import Reason, State
from gateway.results import Job
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.parents import skipped_among
from gateway.store.tables import JobRow


def summaries(context: Context, jobs: Sequence[JobRow]) -> list[Job]:
    stored = context.read(StoredSummaries, jobs)
    return stored.describe(context)


class StoredSummaries:
    """Reads what a list of these jobs needs from the database, in a transaction that the caller has open anyway."""

    def __init__(self, session: Session, jobs: Sequence[JobRow]) -> None:
        self.jobs = jobs
        self._run_names = queries.run_names(session, (job.run_id for job in jobs))
        self._skipped = skipped_among(session, jobs)

    def describe(self, context: Context, trouble: str | None = None) -> list[Job]:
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
    if job.has_ended:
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
        created_at=moment(job.created_at),
        started_at=moment(job.started_at),
        ended_at=moment(job.ended_at),
        state_changed_at=moment(job.state_changed_at),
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
