"""Adds up what the recorded jobs held and cost."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gateway.context import Context
from gateway.errors import InputError, suggest
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.costs import Holding, attempts_to_count, cpu_use, holdings, memory_use, percentage
from gateway.results import UsageRow
from gateway.site.tariff import Price
from gateway.store import queries
from gateway.store.history import load_allocations
from gateway.store.tables import AttemptRow, JobRow

GROUPINGS = ("project", "queue", "name", "day")


@dataclass
class _Tally:
    jobs: set[str] = field(default_factory=set)
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, job: JobRow, holding: Holding, share: float) -> None:
        hours = (holding.seconds or 0) / 3600
        amounts = {
            "cpu_hours": holding.resources["cpu"] * hours,
            "gpu_hours": holding.resources.get("gres/gpu", 0) * hours,
            "tokens": holding.tokens or 0,
            **dict(zip(("cpu_used", "cpu_held"), cpu_use(holding), strict=True)),
            **dict(zip(("memory_used", "memory_held"), memory_use(holding), strict=True)),
        }
        self.jobs.add(job.id)
        for name, amount in amounts.items():
            self.sums[name] += amount * share

    def row(self, group: str | None) -> UsageRow:
        sums = self.sums
        return UsageRow(
            group=group,
            jobs=len(self.jobs),
            cpu_hours=round(sums["cpu_hours"], 6),
            gpu_hours=round(sums["gpu_hours"], 6),
            tokens=round(sums["tokens"], 6),
            cpu_efficiency=percentage([(sums["cpu_used"], sums["cpu_held"])]),
            memory_efficiency=percentage([(sums["memory_used"], sums["memory_held"])]),
        )


def usage(
    context: Context, by: str, since: float, until: float = math.inf, project: str | None = None
) -> list[UsageRow]:
    """Days in order, and other groups the dearest first."""
    if by not in GROUPINGS:
        raise InputError(f'Usage cannot be grouped by "{by}". {suggest(by, GROUPINGS)}')
    refresh(context, ask=Ask.IF_UNSETTLED)
    tallies: dict[str | None, _Tally] = defaultdict(_Tally)
    for job, holding in (pair for pair in _holdings_since(context, since) if project in (None, pair[0].project)):
        start = holding.attempt.started_at or 0
        end = holding.attempt.ended_at or (start if holding.seconds is None else time.time())
        for day, share in shares_by_day(start, end, since, until):
            tallies[day if by == "day" else getattr(job, by)].add(job, holding, share)
    rows = [tally.row(group) for group, tally in tallies.items()]
    return sorted(rows, key=lambda row: (0 if by == "day" else -row.tokens, row.group or ""))


def shares_by_day(start: float, end: float, since: float, until: float = math.inf) -> Iterator[tuple[str, float]]:
    """How much of a span falls on each local day, between `since` and `until`."""
    end = max(end, start + 0.001)
    at = max(start, since)
    while at < min(end, until):
        day = datetime.fromtimestamp(at).date()  # noqa: DTZ006
        stop = min(end, until, time.mktime((day + timedelta(days=1)).timetuple()))
        yield day.isoformat(), (stop - at) / (end - start)
        at = stop


def _holdings_since(context: Context, since: float) -> Iterator[tuple[JobRow, Holding]]:
    """In batches, which keeps both memory and each transaction small."""
    with context.database.transaction() as session:
        job_ids = queries.ids_that_ran_since(session, since)
    for batch in queries.in_batches(job_ids):
        with context.database.transaction() as session:
            jobs, attempts = queries.jobs_by_id(session, batch), queries.rows_of(session, AttemptRow, batch)
        for job in jobs:
            tasks = None
            if job.layout.is_sweep:
                with context.database.transaction() as session:
                    tasks = load_allocations(session, job)
            counted = attempts_to_count(attempts[job.id], tasks)
            yield from ((job, holding) for holding in holdings(Price.from_dict(job.price), counted))
