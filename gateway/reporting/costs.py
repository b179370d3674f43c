"""What a job has held over all its attempts, what that cost, and how much of it was used."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import ACTIVE, State
from gateway.reporting.efficiency import (
    Use,
    cpu_use,
    fitting_cpus,
    fitting_memory,
    fitting_timeout,
    memory_use,
    percentage,
)
from gateway.results import Cost, Sample, Usage
from gateway.site.tariff import Price, Resources
from gateway.spec.sections import Launcher
from gateway.store.measurements import gpu_utilization
from gateway.store.tables import AttemptRow, JobRow
from gateway.util.units import format_duration, format_size

AnyAttempt = AttemptRow | Outcome

_FAR_LESS = 25


@dataclass(frozen=True)
class Allocation:
    """An attempt held these resources. `seconds` is None when nobody saw it end."""

    attempt: AnyAttempt
    resources: Resources
    seconds: float | None
    per_hour: float | None
    slots: int = 1

    @property
    def tokens(self) -> float | None:
        return None if self.per_hour is None or self.seconds is None else self.per_hour * self.seconds / 3600

    def tokens_to_come(self, price: Price) -> float | None:
        limit = self.attempt.time_limit or price.time_limit
        if self.per_hour is None or limit is None:
            return None
        return self.per_hour * max(0, limit - (self.seconds or 0)) / 3600

    def cpu_use(self) -> Use:
        return cpu_use(self.attempt.cpu_seconds, self.resources["cpu"], self.seconds or 0)

    def memory_use(self) -> Use:
        """Accounting gives the peak of the largest process, which stands for each worker's, or each slot's."""
        peak = (self.attempt.peak_memory_mb or 0) * self.resources["node"] * self.slots
        return memory_use(peak, self.resources.get("mem"), self.seconds or 0)


def elapsed(attempt: AnyAttempt) -> float | None:
    """Prefers accounting's figure to the clock, since it leaves out the time suspended."""
    if attempt.elapsed is not None or attempt.started_at is None or attempt.state == State.LOST:
        return attempt.elapsed
    return max(0, round((attempt.ended_at or time.time()) - attempt.started_at))


def allocations(job: JobRow, attempts: Sequence[AnyAttempt], tasks: Mapping[int, Verdict] | None) -> list[Allocation]:
    """A sweep's one attempt sums up only the tasks that have ended, so the others need `tasks`."""
    if tasks:
        attempts = [attempt for verdict in tasks.values() for attempt in verdict.attempts]
    price, found = Price.from_dict(job.price), []
    for attempt in (each for each in attempts if each.started_at):
        # Accounting knows best what was allocated, then the job's own record, then the request.
        recorded = {"cpu": attempt.cpus, "mem": attempt.memory_mb}
        held = {
            **price.request,
            **{name: amount * price.request["node"] for name, amount in recorded.items() if amount},
            **(attempt.allocated or {}),
        }
        found.append(Allocation(attempt, held, elapsed(attempt), price.tariff.per_hour(held), price.slots))
    return found


def cost_of(job: JobRow, held: Sequence[Allocation]) -> Cost:
    price = Price.from_dict(job.price)
    spent = _sum(each.tokens for each in held)
    if job.has_ended:
        return Cost(spent=spent, estimated_total=spent)
    # A packer stays only for as long as there are tasks, so those say what is to come.
    running = [each for each in held if each.attempt.state in ACTIVE and not job.layout.is_packed]
    counts = job.tasks or {job.state: 1}
    waiting = sum(count for state, count in counts.items() if state in ACTIVE) - len(running)
    to_come = [*(each.tokens_to_come(price) for each in running), price.at_most(waiting) if waiting > 0 else 0]
    return Cost(spent=spent, estimated_total=None if job.layout.awaits_matches else _sum([spent, *to_come]))


def total_of(costs: Sequence[Cost]) -> Cost:
    return Cost(spent=_sum(each.spent for each in costs), estimated_total=_sum(each.estimated_total for each in costs))


def _sum(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else round(sum(filter(None, listed)), 6)


def usage_of(attempts: Iterable[AnyAttempt], held: Sequence[Allocation] = (), samples: Sequence[Sample] = ()) -> Usage:
    ran = [attempt for attempt in attempts if attempt.started_at]
    seconds = [each for each in map(elapsed, ran) if each is not None]
    cpu = [attempt.cpu_seconds for attempt in ran if attempt.cpu_seconds is not None]
    peaks = [attempt.peak_memory_mb for attempt in ran if attempt.peak_memory_mb]
    measured = {attempt.number for attempt in ran if attempt.peak_memory_mb}
    peaks += [sample.peak_memory_mb for sample in samples if sample.attempt not in measured]
    return Usage(
        elapsed_seconds=sum(seconds) if seconds else None,
        cpu_seconds=round(sum(cpu), 3) if cpu else None,
        peak_memory_mb=max(peaks, default=None),
        gpu_utilization=gpu_utilization(samples),
        cpu_efficiency=percentage(each.cpu_use() for each in held),
        memory_efficiency=percentage(each.memory_use() for each in held),
    )


def better_request(job: JobRow, spec: Mapping[str, Any], usage: Usage, held: Sequence[Allocation]) -> dict[str, Any]:
    """Returns the fields of `resources` of which a job that succeeded used far less than it asked."""
    # A script's size is only an estimate, and its fields are not where it would be changed.
    if job.state != State.SUCCEEDED or spec.get("script"):
        return {}
    asked, better = spec["resources"], {}
    processes = Launcher.model_construct(**spec["launcher"]).processes(asked["gpu"])
    # A packer's efficiency counts its idle slots, and so says little of a task.
    is_alone = not job.layout.is_packed or all(each.resources["cpu"] == asked["cpu"] for each in held)
    if usage.cpu_efficiency is not None and usage.cpu_efficiency < _FAR_LESS and asked["cpu"] and is_alone:
        better["cpu"] = max(processes, fitting_cpus(asked["cpu"] * usage.cpu_efficiency / 100))
    peak = (usage.peak_memory_mb or 0) * processes
    if peak and isinstance(asked["memory"], int) and 100 * peak / asked["memory"] < _FAR_LESS:
        better["memory"] = fitting_memory(peak)
    seconds = sum(each.seconds or 0 for each in held)
    if held and not job.layout.is_sweep and asked["timeout"] and 100 * seconds / asked["timeout"] < _FAR_LESS:
        better["timeout"] = fitting_timeout(seconds)
    spell: dict[str, Callable[[int], Any]] = {"cpu": int, "memory": format_size, "timeout": format_duration}
    return {name: spell[name](amount) for name, amount in better.items() if amount < asked[name]}
