"""Finishes the submissions that were cut short."""

from gateway.lifecycle.states import Reason, State
from gateway.operations.context import Context
from gateway.operations.dispatch import Dispatch
from gateway.slurm.sbatch import Doubtful
from gateway.store import queries
from gateway.store.tables import JobRow


def catch_up(context: Context, *, held_back: bool) -> None:
    """With `held_back`, also those that a submit limit stopped."""
    with context.database.transaction() as session:
        jobs = queries.jobs_where(session, JobRow.state == State.CREATED, JobRow.cluster == context.cluster)
    due = (
        job for job in jobs if held_back or job.in_doubt or job.cancel_requested or job.reason != Reason.SUBMIT_LIMIT
    )
    first_jobs: dict[str, JobRow] = {}
    for job in due:
        first_jobs.setdefault(job.run_id, job)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, str | None]] = set()
    for job in first_jobs.values():
        lock = context.database.lock(job.run_id)
        if ((job.queue, job.project) in full and not job.in_doubt) or not lock.try_acquire():
            continue
        try:
            obstacle = Dispatch(context, job.run_id).complete()
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add((job.queue, job.project))
