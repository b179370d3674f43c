"""Turns rows into runs as a whole."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gateway.context import Context
from gateway.lifecycle.states import State, state_of_run
from gateway.reporting.costs import allocations, cost_of, total_of
from gateway.reporting.summaries import result_from
from gateway.results import Cost, Run
from gateway.store import queries
from gateway.store.history import load_allocations
from gateway.store.parents import skipped_among
from gateway.store.tables import AttemptRow, JobRow, RunRow


def describe_runs(context: Context, runs: Sequence[RunRow]) -> list[Run]:
    with context.database.transaction() as session:
        members = queries.jobs_of_runs(session, (run.id for run in runs))
        jobs = [job for group in members.values() for job in group]
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
        skipped = skipped_among(session, jobs)
        params = queries.params_of(session, (group[0].id for group in members.values()))
        running = {job.id: load_allocations(session, job) for job in jobs if job.layout.is_sweep and not job.confirmed}
    costs = {job.id: cost_of(job, allocations(job, attempts[job.id], running.get(job.id))) for job in jobs}
    return [_describe_run(run, members[run.id], skipped, costs, params) for run in runs if members[run.id]]


def _describe_run(
    run: RunRow,
    everyone: list[JobRow],
    skipped: Collection[str],
    costs: Mapping[str, Cost],
    params: Mapping[str, dict[str, str]],
) -> Run:
    """A job that was retried counts only towards the time and the cost."""
    jobs = queries.without_replaced(everyone)
    state = state_of_run([State(job.state) for job in jobs if job.id not in skipped])
    started_at = min((job.started_at for job in everyone if job.started_at), default=None)
    ended_at = max(job.ended_at or job.state_changed_at for job in jobs) if state.ended else None
    counts = Counter("skipped" if job.id in skipped else job.state for job in jobs)
    return result_from(
        Run,
        run,
        key=run.users_key,
        params=params[everyone[0].id],
        state=state,
        counts={name: counts[name] for name in (*map(str, State), "skipped") if counts[name]},
        failed=[job.name for job in jobs if job.state in (State.FAILED, State.LOST)],
        retried=len(everyone) - len(jobs),
        started_at=started_at,
        ended_at=ended_at,
        duration_seconds=started_at and max(0, round((ended_at or time.time()) - started_at)),
        cost=total_of([costs[job.id] for job in everyone]),
    )
