"""What a job has held and what that cost, over all its attempts."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gateway.jobs import Cost
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import ACTIVE, State
from gateway.store.tables import AttemptRow, JobRow
from gateway.tariff import Price, Resources

AnyAttempt = AttemptRow | Outcome


@dataclass(frozen=True)
class Holding:
    """One attempt's resources. `seconds` is None when nobody saw it end."""

    attempt: AnyAttempt
    resources: Resources
    seconds: float | None
    per_hour: float | None

    @property
    def tokens(self) -> float | None:
        return None if self.per_hour is None or self.seconds is None else self.per_hour * self.seconds / 3600


def elapsed(attempt: AnyAttempt) -> float | None:
    """Accounting's figure, which leaves out time suspended; else by the clock."""
    if attempt.elapsed is not None or attempt.started_at is None or attempt.state == State.LOST:
        return attempt.elapsed
    return max(0, round((attempt.ended_at or time.time()) - attempt.started_at))


def holdings(price: Price, attempts: Iterable[AnyAttempt]) -> list[Holding]:
    """Accounting knows best what was allocated, then the job's own record, then the request."""
    found = []
    for attempt in (each for each in attempts if each.started_at):
        recorded = {"cpu": attempt.cpus, "mem": attempt.memory_mb}
        held = {
            **price.request,
            **{name: amount * price.request["node"] for name, amount in recorded.items() if amount},
            **(attempt.allocated or {}),
        }
        found.append(Holding(attempt, held, elapsed(attempt), price.tariff.per_hour(held)))
    return found


def attempts_to_count(attempts: Sequence[AttemptRow], tasks: Mapping[int, Verdict] | None) -> Sequence[AnyAttempt]:
    """A sweep's one attempt sums up only the tasks that have ended, so the others need `tasks`."""
    return [attempt for verdict in tasks.values() for attempt in verdict.attempts] if tasks else attempts


def cost_of(job: JobRow, attempts: Sequence[AnyAttempt]) -> Cost:
    price = Price.from_dict(job.price)
    held = holdings(price, attempts)
    spent = _sum(each.tokens for each in held)
    if State(job.state).ended:
        return Cost(spent=spent, estimated_total=spent)
    running = [each for each in held if each.attempt.state in ACTIVE]
    waiting = sum(count for state, count in (job.tasks or {job.state: 1}).items() if state in ACTIVE) - len(running)
    to_come = [*(_until_limit(each, price) for each in running), price.at_most(waiting) if waiting > 0 else 0]
    return Cost(spent=spent, estimated_total=_sum([spent, *to_come]))


def _until_limit(holding: Holding, price: Price) -> float | None:
    limit = holding.attempt.time_limit or price.time_limit
    if holding.per_hour is None or limit is None:
        return None
    return holding.per_hour * max(0, limit - (holding.seconds or 0)) / 3600


def _sum(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else round(sum(filter(None, listed)), 6)
