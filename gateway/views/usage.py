"""Adds up what the recorded jobs held and cost."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from gateway.context import Context
from gateway.errors import InputError, suggest
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.costs import Allocation, allocations
from gateway.reporting.efficiency import percentage
from gateway.results import UsageRow
from gateway.store import queries
from gateway.store.history import load_allocations
from gateway.store.tables import AttemptRow, JobRow

GROUPINGS = ("project", "queue", "name", "day")


def usage(context: Context, by: str, since: float, until: float, project: str | None) -> list[UsageRow]:
    """Days come in order, and other groups with the dearest first."""
    if by not in GROUPINGS:
        raise InputError(f'Usage cannot be grouped by "{by}". {suggest(by, GROUPINGS)}')
    refresh(context, ask=Ask.IF_UNSETTLED)
    jobs: dict[str | None, set[str]] = defaultdict(set)
    sums: dict[str | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for job, allocation in _allocations_since(context, since, project):
        start = allocation.attempt.started_at or 0
        end = allocation.attempt.ended_at or (start if allocation.seconds is None else time.time())
        for day, share in shares_by_day(start, end, since, until):
            group = day if by == "day" else getattr(job, by)
            jobs[group].add(job.id)
            for name, amount in _amounts(allocation).items():
                sums[group][name] += amount * share
    rows = [_row(group, len(jobs[group]), sums[group]) for group in jobs]
    return sorted(rows, key=lambda row: (0 if by == "day" else -row.tokens, row.group or ""))


def _amounts(allocation: Allocation) -> dict[str, float]:
    hours = (allocation.seconds or 0) / 3600
    amounts = {name: allocation.resources.get(name, 0) * hours for name in ("cpu", "gres/gpu")}
    amounts["cpu_used"], amounts["cpu_held"] = allocation.cpu_use()
    amounts["memory_used"], amounts["memory_held"] = allocation.memory_use()
    return amounts | {"tokens": allocation.tokens or 0}


def _row(group: str | None, jobs: int, sums: dict[str, float]) -> UsageRow:
    return UsageRow(
        group=group,
        jobs=jobs,
        cpu_hours=round(sums["cpu"], 6),
        gpu_hours=round(sums["gres/gpu"], 6),
        tokens=round(sums["tokens"], 6),
        cpu_efficiency=percentage([(sums["cpu_used"], sums["cpu_held"])]),
        memory_efficiency=percentage([(sums["memory_used"], sums["memory_held"])]),
    )


def shares_by_day(start: float, end: float, since: float, until: float = math.inf) -> Iterator[tuple[str, float]]:
    """Yields how much of a span falls on each local day, between `since` and `until`."""
    end = max(end, start + 0.001)
    at = max(start, since)
    while at < min(end, until):
        day = datetime.fromtimestamp(at).date()  # noqa: DTZ006
        stop = min(end, until, time.mktime((day + timedelta(days=1)).timetuple()))
        yield day.isoformat(), (stop - at) / (end - start)
        at = stop


def _allocations_since(context: Context, since: float, project: str | None) -> Iterator[tuple[JobRow, Allocation]]:
    """Reads in batches, which keeps both memory and each transaction small."""
    for batch in queries.in_batches(context.read(queries.ids_that_ran_since, since)):
        with context.database.transaction() as session:
            jobs = queries.jobs_by_id(session, batch)
            attempts = queries.rows_of(session, AttemptRow, batch)
        for job in (each for each in jobs if project in (None, each.project)):
            tasks = context.read(load_allocations, job) if job.layout.is_sweep else None
            for allocation in allocations(job, attempts[job.id], tasks):
                yield job, allocation
