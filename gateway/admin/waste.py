"""Ranks all jobs in Slurm's accounting by the tokens that they paid for and did not use."""

import heapq
import time
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

from gateway.admin.accounting import Row, everyones_accounting
from gateway.plan.allocation import slurm_tariff
from gateway.plan.draft import ClusterView
from gateway.reporting import efficiency
from gateway.reporting.efficiency import Use
from gateway.results import Waste
from gateway.site.tariff import Tariff
from gateway.slurm import values
from gateway.slurm.commands import CommandsBackend
from gateway.util.ids import JOB_ID, job_of_part

COLUMNS = (
    *("JobID", "User", "Account", "Partition", "QOS", "Start", "End", "ElapsedRaw", "TimelimitRaw", "AllocTRES"),
    *("TotalCPU", "MaxRSS", "NTasks", "TRESUsageInTot", "WorkDir", "JobName"),
)
_DAY = 86400
_MEASURED = ("cpu", "mem", "gres/gpu", "time")
_resources = lru_cache(maxsize=4096)(values.resources)


@dataclass(slots=True)
class Attempt:
    row: Row
    steps: list[Row] = field(default_factory=list)

    def uses(self) -> dict[str, Use]:
        """Accounting says 0, or nothing, of what it has not measured."""
        held, seconds = _resources(self.row["AllocTRES"]), int(self.row["ElapsedRaw"])
        limit = 60 * (values.number(self.row["TimelimitRaw"]) or 0)
        return {
            "cpu": efficiency.cpu_use(values.seconds(self.row["TotalCPU"]) or None, held.get("cpu", 0), seconds),
            "mem": efficiency.memory_use(self._peak_memory(), held.get("mem"), seconds),
            "gres/gpu": self._gpu_use(held.get("gres/gpu", 0) * seconds),
            "time": (min(seconds, limit), limit),
        }

    def _peak_memory(self) -> float:
        """A step's largest task stands for each of its tasks, and steps that overlap add up."""
        changes = []
        for step in self.steps:
            peak = (values.megabytes(step["MaxRSS"]) or 0) * (values.number(step["NTasks"]) or 1)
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
    return rank(_ended_since(slurm, since), by, tariffs, factors, limit)


def _ended_since(slurm: CommandsBackend, since: float) -> Iterator[Attempt]:
    """Asks for a day at a time, since sacct holds all of its answer in memory. An empty stretch widens the next."""
    end, span = int(time.time()) + 1, _DAY
    while end > (since := max(int(since), 1_000_000_000)):
        start, is_empty = max(end - span, since), True
        period = (f"--starttime=uts{start - 1}", f"--endtime=uts{end}")
        for attempt in attempts_in(slurm.long_sacct(COLUMNS, "--allusers", *period)):
            is_empty = False
            if start <= (values.number(attempt.row["End"]) or 0) < end:
                yield attempt
        end, span = start, 2 * span if is_empty else _DAY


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
    # Each job may have a name of its own, so a group is one flat array: see `_sums_of`.
    sums: dict[str, array[float]] = {}
    worst: dict[str, tuple[float, str, array[float]]] = {}
    for attempt in attempts:
        row, uses = attempt.row, attempt.uses()
        held, seconds = _resources(row["AllocTRES"]), int(row["ElapsedRaw"])
        tariff = tariffs.get(row["Partition"]) or Tariff({"cpu": 1}, "slurm")
        tokens = (tariff.per_hour(held) or 0) * factors.get(row["QOS"], 1) * seconds / 3600
        share = _unused_share(tariff, held, uses)
        group = _name_of(row) if by == "name" else row[by.title()]
        own = _sums_of(tokens, share, uses)
        sums[group] = array("d", map(float.__add__, sums[group], own)) if group in sums else own
        if share and tokens * share > worst.get(group, (0,))[0]:
            worst[group] = tokens * share, row["JobID"], _sizes(held, uses, seconds)
    first = heapq.nsmallest(limit or len(sums), sums, key=lambda group: (-sums[group][3], -sums[group][1], group))
    return [_waste(group, sums[group], worst.get(group)) for group in first]


def _name_of(row: Row) -> str:
    """Slurm knows a gateway job by its id, which is also the name of its folder."""
    job_id = job_of_part(row["JobName"])
    is_ours = JOB_ID.fullmatch(job_id) and row["WorkDir"].endswith(f"/{job_id}")
    return job_id.rpartition("-")[0] if is_ours else row["JobName"]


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


def _sums_of(tokens: float, share: float | None, uses: Mapping[str, Use]) -> "array[float]":
    """Returns the jobs, the tokens, the jobs that were measured, the unused tokens, and each use."""
    pairs = (amount for name in _MEASURED for amount in uses[name])
    return array("d", (1, tokens, share is not None, tokens * (share or 0), *pairs))


def _sizes(held: Mapping[str, float], uses: Mapping[str, Use], seconds: int) -> "array[float]":
    """Returns what one node held and used of each resource. What was not measured counts as used."""
    nodes, sizes = held.get("node", 1), array("f")
    for name in _MEASURED[:-1]:
        used, measured = uses[name]
        sizes.extend((held.get(name, 0) / nodes, (used / seconds if measured else held.get(name, 0)) / nodes))
    sizes.extend((uses["time"][1], seconds))
    return sizes


def _waste(group: str, sums: Sequence[float], worst: tuple[float, str, Sequence[float]] | None) -> Waste:
    jobs, tokens, measured, unused, *pairs = sums
    cpu, memory, gpu, of_limit = (efficiency.percentage([use]) for use in zip(pairs[::2], pairs[1::2], strict=True))
    asked, fitted = dict[str, int](), dict[str, int]()
    if worst:
        fits = {
            "cpu": efficiency.fitting_cpus,
            "memory": efficiency.fitting_memory,
            "gpu": efficiency.fitting_gpus,
            "timeout": efficiency.fitting_timeout,
        }
        for (name, fit), held, used in zip(fits.items(), worst[2][::2], worst[2][1::2], strict=True):
            if held:
                asked[name], fitted[name] = round(held), min(round(held), fit(used))
    totals = int(jobs), round(tokens, 6), round(unused, 6) if measured else None
    return Waste(group, *totals, cpu, memory, gpu, of_limit, worst[1] if worst else None, asked, fitted)
