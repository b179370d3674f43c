"""A job's row as what a list shows of it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from gateway.jobs import Job
from gateway.lifecycle.states import Reason, State
from gateway.operations.context import Context
from gateway.store.tables import JobRow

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
