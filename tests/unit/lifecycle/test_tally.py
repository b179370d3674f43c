"""A tally that is kept up to date look by look says what all the verdicts would."""

import random

import pytest

from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import count_states, standing
from gateway.lifecycle.tally import Tally

WAITING = Outcome(1, State.QUEUED, Reason.PRIORITY)
ENDS = [State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST]


def any_verdict(draw, states):
    state = draw.choice(states)
    reason = draw.choice([None, Reason.EXIT_CODE, Reason.DEPENDENCY_FAILED])
    message = draw.choice([None, None, f"Note {draw.random()}."])
    last = Outcome(1, state, reason, message, draw.randrange(9), ended_at=draw.choice([None, draw.randrange(999)]))
    earlier = [Outcome(1, State.FAILED, Reason.PREEMPTED)] * (draw.random() < 0.05)
    confirmed = state.ended and draw.random() < 0.98
    return Verdict((*earlier, last), confirmed=confirmed, settled=confirmed and draw.random() < 0.7)


@pytest.mark.parametrize("seed", range(100))
def test_it_gives_the_same_verdict_as_all_the_tasks(seed):
    draw = random.Random(seed)
    tasks = sorted(draw.sample(range(100), draw.randint(1, 60)))
    states = [*draw.sample(ENDS, draw.randint(1, 3)) * 5, State.RUNNING, State.QUEUED]
    tally, everything = Tally(tasks), {}
    while unsettled := [index for index in tasks if not everything.get(index, Verdict()).settled]:
        assert tally.unsettled == set(unsettled)
        changed = {index: any_verdict(draw, states) for index in draw.choices(unsettled, k=draw.randint(1, 20))}
        tally, everything = tally.updated(changed), everything | changed
        counts = count_states(everything, len(tasks))
        assert tally.counts == counts
        for cancelled in (False, True):
            whole = standing(everything, counts, WAITING, cancelled, own=True)
            assert standing(tally.verdicts, counts, WAITING, cancelled, own=True) == whole
        requeued = [any(each.attempts[1:] for each in known.values()) for known in (tally.verdicts, everything)]
        assert requeued[0] == requeued[1]
    assert len(tally.verdicts) <= 13
