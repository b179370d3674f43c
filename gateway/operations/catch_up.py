"""Finishes the submissions that were cut short."""

from collections import defaultdict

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
    runs: dict[str, list[JobRow]] = defaultdict(list)
    for job in jobs:
        if held_back or _has_loose_end(job) or job.reason != Reason.SUBMIT_LIMIT:
            runs[job.run_id].append(job)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, str | None]] = set()
    by_age = list(runs.values())
    by_doubt = sorted(by_age, key=_last_doubted)
    # A child that went before its parent gets another turn.
    for run in by_doubt if by_doubt == by_age else by_doubt + by_age:
        first = run[0]
        lock, place = context.database.lock(first.run_id), (first.queue, first.project)
        if (place in full and not any(map(_has_loose_end, run))) or not lock.try_acquire():
            continue
        try:
            obstacle = Dispatch(context, first.run_id).complete()
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add(place)


def _has_loose_end(job: JobRow) -> bool:
    """Its held copy may be the very job that fills the limit."""
    return job.in_doubt or job.cancel_requested or len(job.claims) > job.released


def _last_doubted(run: list[JobRow]) -> float:
    """A run that sbatch never confirms goes to the back, so that it keeps no other waiting."""
    return max(job.watch_until or 0 for job in run)
