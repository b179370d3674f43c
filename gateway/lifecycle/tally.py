"""The tasks of a packed sweep in brief, so that a look at it need not go through those that are over."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.lifecycle.evidence import Verdict, Verdicts
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import count_states


@dataclass(frozen=True)
class Tally:
    """Each task is in one of its three fields. Slurm cannot requeue a packed task, so a settled verdict is final."""

    unseen: Sequence[int]
    """These tasks have no verdict yet."""
    verdicts: Verdicts = field(default_factory=dict)
    """It has all that are not settled, and the few settled ones that may speak for the sweep."""
    others: Counter[State] = field(default_factory=Counter)
    """The rest are only counted."""

    @property
    def counts(self) -> dict[str, int]:
        return count_states(self.verdicts, len(self.unseen) + len(self.verdicts), self.others)

    @property
    def unsettled(self) -> set[int]:
        return {*self.unseen, *(index for index, verdict in self.verdicts.items() if not verdict.settled)}

    def updated(self, changed: Verdicts) -> "Tally":
        if not changed:
            return self
        verdicts = {**self.verdicts, **changed}
        speakers = _speakers(verdicts)
        kept = {index: each for index, each in verdicts.items() if index in speakers or not each.settled}
        others = Counter(each.current.state for index, each in verdicts.items() if index not in kept)
        return Tally([index for index in self.unseen if index not in changed], kept, self.others + others)


def _speakers(verdicts: Verdicts) -> set[int]:
    """Returns the settled task that ended last, and the first of each kind that a sweep's verdict or events name."""
    settled = sorted(index for index, verdict in verdicts.items() if verdict.settled)
    firsts = {_kind(verdicts[index]): index for index in reversed(settled)}
    last = [max(settled, key=lambda index: verdicts[index].current.ended_at or 0)] if settled else []
    return {*firsts.values(), *last}


def _kind(verdict: Verdict) -> tuple[State, bool, bool, bool]:
    end = verdict.current
    return end.state, bool(end.message), len(verdict.attempts) > 1, end.reason is Reason.MAX_FAILURES
