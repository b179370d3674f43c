"""Ranks all jobs in Slurm's accounting by the tokens that they paid for and did not use."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any

from gateway.admin.accounting import Row, everyones_accounting, own_job_id
from gateway.errors import SlurmUnavailableError
from gateway.plan.allocation import slurm_tariff
from gateway.plan.draft import ClusterView
from gateway.reporting import efficiency
from gateway.reporting.efficiency import Use
from gateway.results import Waste
from gateway.site.tariff import Tariff
from gateway.slurm import values
from gateway.slurm.commands import CommandsBackend
from gateway.store.queries import in_batches
from gateway.store.ranking import ranked_groups

COLUMNS = (
    *("JobID", "User", "Account", "Partition", "QOS", "Start", "End", "ElapsedRaw", "TimelimitRaw", "AllocTRES"),
    *("State", "TotalCPU", "MaxRSS", "NTasks", "TRESUsageInTot", "WorkDir", "JobName"),
)
_DAY = 86400
_NO_LIMIT = 365 * _DAY  # An array's tasks have this in place of UNLIMITED.
_MEASURED = ("cpu", "mem", "gres/gpu", "time")
_RAN_OUT_OF = {"OUT_OF_MEMORY": "mem", "TIMEOUT": "time"}
_resources = lru_cache(maxsize=4096)(values.resources)


@dataclass(slots=True)
class Attempt:
    row: Row
    steps: list[Row] = field(default_factory=list)

    def uses(self) -> dict[str, Use]:
        """Accounting says 0, or nothing, of what it has not measured."""
        held, seconds = _resources(self.row["AllocTRES"]), int(self.row["ElapsedRaw"])
        limit = 60 * (values.number(self.row["TimelimitRaw"]) or 0)
        limit = 0 if limit == _NO_LIMIT else limit
        return {
            "cpu": efficiency.cpu_use(values.seconds(self.row["TotalCPU"]) or None, held.get("cpu", 0), seconds),
            "mem": efficiency.memory_use(self._peak_memory(), held.get("mem"), seconds),
            "gres/gpu": self._gpu_use(held.get("gres/gpu", 0) * seconds),
            "time": (min(seconds, limit), limit),
        }

    def _peak_memory(self) -> float:
        """Steps that overlap add up. Where a step has no total, its largest task stands for each of its tasks."""
        changes = []
        for step in self.steps:
            total = re.search(r"\bmem=([^,]+)", step["TRESUsageInTot"])
            peak = values.megabytes(total[1]) if total else None
            peak = peak or (values.megabytes(step["MaxRSS"]) or 0) * (values.number(step["NTasks"]) or 1)
            start = values.number(step["Start"]) or 0
            changes += [(start, peak), (max(values.number(step["End"]) or 0, start + 0.5), -peak)]
        return max(accumulate(change for _, change in sorted(changes)), default=0)

    def _gpu_use(self, held: float) -> Use:
        steps = [step for step in self.steps if "gres/gpuutil" in step["TRESUsageInTot"]] if held else []
        totals = ((values.resources(step["TRESUsageInTot"]), values.number(step["ElapsedRaw"]) or 0) for step in steps)
        used = sum(total.get("gres/gpuutil", 0) / 100 * seconds for total, seconds in totals)
        return (min(used, held), held) if steps else (0, 0)


def site_waste(cluster: str | None, by: str, since: float, limit: int) -> list[Waste]:
    slurm, settings = everyones_accounting(cluster)
    view = ClusterView(settings=settings)
    tariffs = {each.name: slurm_tariff(each, view) for each in slurm.partitions()}
    factors = {each.name: each.usage_factor for each in slurm.qos()}
    return rank(ended_since(slurm, since), by, tariffs, factors, limit)


def ended_since(slurm: CommandsBackend, since: float) -> Iterator[Attempt]:
    """Asks for a day at a time, since sacct holds all of its answer in memory. An empty stretch widens the next."""
    end, span = int(time.time()) + 1, _DAY
    while end > (since := max(int(since), 1_000_000_000)):
        start, is_empty, begun_before = max(end - span, since), True, set[tuple[str, str]]()
        period = (f"--starttime=uts{start - 1}", f"--endtime=uts{end}")
        try:
            for attempt in attempts_in(slurm.long_sacct(COLUMNS, "--allusers", *period)):
                is_empty, row = False, attempt.row
                if not start <= (values.number(row["End"]) or 0) < end:
                    continue
                if (values.number(row["Start"]) or 0) < start:
                    begun_before.add((row["JobID"], row["Start"]))
                else:
                    yield attempt
        except SlurmUnavailableError:
            if span == _DAY:
                raise
            span = _DAY  # The wide stretch has reached busy days, and taken too long.
            continue
        yield from _with_all_steps(slurm, begun_before)
        end, span = start, 2 * span if is_empty else _DAY


def _with_all_steps(slurm: CommandsBackend, wanted: set[tuple[str, str]]) -> Iterator[Attempt]:
    """Takes ids with their starts. Asked for a period, sacct leaves out the steps that ended before it."""
    for ids in in_batches({slurm_id for slurm_id, _ in wanted}):
        for attempt in attempts_in(slurm.long_sacct(COLUMNS, "--allusers", f"--jobs={','.join(ids)}")):
            if (key := (attempt.row["JobID"], attempt.row["Start"])) in wanted:
                wanted.remove(key)
                yield attempt


def attempts_in(rows: Iterable[Row]) -> Iterator[Attempt]:
    """A job's steps follow it. One that never ran is left out."""
    attempt = None
    for row in rows:
        if "." not in row["JobID"]:
            if attempt:
                yield attempt
            attempt = Attempt(row) if row["AllocTRES"] and values.number(row["ElapsedRaw"]) else None
        elif attempt:
            attempt.steps.append(row)
    if attempt:
        yield attempt


def rank(
    attempts: Iterable[Attempt], by: str, tariffs: Mapping[str, Tariff], factors: Mapping[str, float], limit: int
) -> list[Waste]:
    """Each job may have a name of its own, so the sums are made in a temporary file."""
    rows, pairs = (_as_row(attempt, by, tariffs, factors) for attempt in attempts), 2 * len(_MEASURED)
    return list(map(_waste, ranked_groups(rows, pairs, 1 + pairs, limit)))


def _as_row(attempt: Attempt, by: str, tariffs: Mapping[str, Tariff], factors: Mapping[str, float]) -> list[Any]:
    row, uses = attempt.row, attempt.uses()
    held, seconds = _resources(row["AllocTRES"]), int(row["ElapsedRaw"])
    tariff = tariffs.get(row["Partition"]) or Tariff({"cpu": 1}, "slurm")
    tokens = (tariff.per_hour(held) or 0) * factors.get(row["QOS"], 1) * seconds / 3600
    share = _unused_share(tariff, held, uses)
    group = _name_of(row) if by == "name" else row[by.title()]
    amounts = (amount for name in _MEASURED for amount in uses[name])
    sizes = _sizes(held, uses, seconds, _RAN_OUT_OF.get(row["State"]))
    return [group, share and tokens * share, tokens, *amounts, row["JobID"], *sizes]


def _name_of(row: Row) -> str:
    job_id = own_job_id(row)
    return job_id.rpartition("-")[0] if job_id else row["JobName"]


def _unused_share(tariff: Tariff, held: Mapping[str, float], uses: Mapping[str, Use]) -> float | None:
    """What is billed and not measured counts as used. With nothing measured that is billed, the share is unknown."""
    billed = [
        (weight * held[name], uses.get(name.partition(":")[0]))
        for name, weight in tariff.weights.items()
        if weight and held.get(name)
    ]
    if not any(use and use[1] for _, use in billed):
        return None
    total = max if tariff.largest_only else sum
    needed = total([cost * use[0] / use[1] if use and use[1] else cost for cost, use in billed])
    return 1 - needed / total([cost for cost, _ in billed])


def _sizes(
    held: Mapping[str, float], uses: Mapping[str, Use], seconds: int, ran_out: str | None
) -> Iterator[float | None]:
    """Yields what one node held and needed of each resource. What was not measured counts as needed."""
    nodes = held.get("node", 1)
    for name in _MEASURED:
        used, measured = uses[name]
        had = held.get(name, 0) / nodes
        had, needed = (measured, seconds) if name == "time" else (had, used / seconds / nodes if measured else had)
        yield from (had, None if name == ran_out else needed)


def _waste(row: Sequence[Any]) -> Waste:
    group, jobs, unused, tokens, *rest = row
    pairs, (most_unused, worst, *sizes) = rest[: 2 * len(_MEASURED)], rest[2 * len(_MEASURED) :]
    cpu, memory, gpu, of_limit = (efficiency.percentage([use]) for use in zip(pairs[::2], pairs[1::2], strict=True))
    fits = {
        "cpu": efficiency.fitting_cpus,
        "memory": efficiency.fitting_memory,
        "gpu": efficiency.fitting_gpus,
        "timeout": efficiency.fitting_timeout,
    }
    asked, fitted = dict[str, int](), dict[str, int]()
    for (name, fit), held, needed in zip(fits.items(), sizes[::2], sizes[1::2], strict=True):
        if most_unused and held:
            asked[name] = round(held)
            fitted |= {} if needed is None else {name: min(round(held), fit(needed))}
    totals = jobs, round(tokens, 6), unused and round(unused, 6)
    return Waste(group, *totals, cpu, memory, gpu, of_limit, worst if most_unused else None, asked, fitted)
