"""Goes on with the runs that a kill, an outage or a submit limit has stopped on their way to Slurm."""

from collections import defaultdict

from gateway.context import Context
from gateway.lifecycle.states import Reason, State
from gateway.reconcile.driver import Driver, Obstacle
from gateway.slurm.sbatch import Doubtful
from gateway.store import archive, queries
from gateway.store.database import Session
from gateway.store.tables import JobRow


def resume(context: Context, run_id: str) -> Obstacle | None:
    """Goes on with a run that was cut short. The caller holds its lock."""
    with context.database.transaction() as session:
        records = archive.finish_records(context.config.home, run_id)
        if not (run := queries.run_by_id(session, run_id)):
            return None
        driver = Driver(context, session, run)
    driver.drive()
    for file in records:
        file.unlink(missing_ok=True)
    with context.database.transaction() as session:
        driver.record(session)
    return driver.obstacle


def runs_to_resume(session: Session, cluster: str, *, held_back: bool) -> list[list[JobRow]]:
    """Returns the unfinished jobs of each run that was cut short, or with `held_back` stopped by a submit limit."""
    runs: dict[str, list[JobRow]] = defaultdict(list)
    for job in queries.jobs_in_state(session, [State.CREATED], cluster):
        if held_back or _has_loose_end(job) or job.reason not in (Reason.SUBMIT_LIMIT, Reason.HELD, Reason.BLOCKED):
            runs[job.run_id].append(job)
    return list(runs.values())


def catch_up(context: Context, *, held_back: bool) -> None:
    by_age = context.read(runs_to_resume, context.cluster, held_back=held_back)
    # One refusal speaks for the other runs in the same queue and project.
    full: set[tuple[str | None, ...]] = set()
    # A run that sbatch never confirms goes to the back, and so does a sweep that has had its turn at a limit.
    by_doubt = sorted(by_age, key=lambda run: max((job.watch_until or 0, len(job.claims)) for job in run))
    # A child that went before its parent gets another turn.
    for run in by_doubt if by_doubt == by_age else by_doubt + by_age:
        first = run[0]
        lock = context.database.lock(first.run_id)
        place = (first.routed_to, first.queue, first.project)
        if (place in full and not any(map(_has_loose_end, run))) or not lock.try_acquire():
            continue
        try:
            obstacle = resume(context, first.run_id)
        finally:
            lock.release()
        if isinstance(obstacle, Doubtful):
            return
        if obstacle:
            full.add(place)


def _has_loose_end(job: JobRow) -> bool:
    """Its held copy may be the very job that fills the limit."""
    return job.in_doubt or job.cancel_requested or job.is_given_up or len(job.claims) > job.released
