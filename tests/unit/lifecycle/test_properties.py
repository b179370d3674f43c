from dataclasses import replace
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from gateway.lifecycle.evidence import Missing, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.states import SLURM_STATES, State
from tests.unit.lifecycle.sources import DOWN, GONE, ME, NOW, RAN, account, live, seen
from tests.unit.properties import examples

ENTRIES = (
    *("started nodes=n1", "running", "ended exit=0", "ended reason=exit_code exit=3"),
    *("ended reason=out_of_memory exit=137 next=retry", "ended reason=requeued next=continue"),
    *(f"stopped reason={why}" for why in ("timeout", "cancelled", "preempted", "unknown")),
)
states = st.sampled_from(["COMPLETED", "FAILED", "OUT_OF_ME+", "NEW", *SLURM_STATES])
missing = st.sampled_from(Missing)
nodes = st.sampled_from([(), ("n1",)])
controllers = missing | st.builds(live, states, restarts=st.integers(0, 1), nodes=nodes)
accounts = st.builds(
    account, states, nodes=nodes, step_out_of_memory=st.booleans(), cancelled_by=st.sampled_from([None, 0, ME])
)
lines = st.lists(st.sampled_from([f"{number} {entry}" for number in (1, 2) for entry in ENTRIES]), max_size=3)
looks = st.builds(seen, controllers, missing | st.lists(accounts, min_size=1, max_size=2), lines, cancel=st.booleans())
histories = st.lists(looks, min_size=1, max_size=3)


def endings(verdict):
    return [(one.state, one.reason, one.exit_code) if one.state.ended else None for one in verdict.attempts]


@examples(200)
@given(histories)
def test_unavailable_sources_change_nothing(history):
    known = reduce(judge, history, Verdict())
    silence = replace(history[-1], controller=DOWN, accounting=DOWN, now=NOW + 10**6)
    assert judge(known, replace(silence, record={})).current == known.current
    assert endings(judge(known, silence))[-1] == endings(known)[-1] or not known.current.state.ended


@examples(200)
@given(histories)
def test_the_same_evidence_again_changes_nothing(history):
    known = reduce(judge, history, Verdict())
    assert judge(known, history[-1]) == known


@examples(150)
@given(histories)
def test_attempts_never_shrink_and_only_the_last_is_open(history):
    known = Verdict()
    for look in history:
        before, known = known, judge(known, look)
        assert len(known.attempts) >= len(before.attempts)
        assert [attempt.number for attempt in known.attempts] == list(range(1, len(known.attempts) + 1))
        assert all(attempt.state.ended for attempt in known.attempts[:-1])
        assert known.settled <= known.confirmed <= known.current.state.ended


def speaks_of_success(look):
    rows = [look.controller, *([] if isinstance(look.accounting, Missing) else look.accounting)]
    entries = [entry for record in look.record.values() for entry in record.entries]
    return any(getattr(row, "state", "") == "COMPLETED" for row in rows) or any(
        entry.fields == {"exit": "0"} for entry in entries
    )


@examples(150)
@given(st.lists(looks.filter(lambda look: not speaks_of_success(look)), max_size=3))
def test_no_success_without_evidence(history):
    assert State.SUCCEEDED not in [attempt.state for attempt in reduce(judge, history, Verdict()).attempts]


@examples(50)
@given(st.text("ABCDEFLO_", min_size=1).filter(lambda name: name not in SLURM_STATES), nodes, st.booleans())
def test_an_unknown_state_is_never_final(state, placed, cancel):
    for controller in (live(state, nodes=placed, exit_code=0), DOWN):
        look = seen(controller, [account(state, exit_code=0, end=NOW)], RAN, cancel=cancel)
        assert not judge(Verdict(), look).current.state.ended


@examples(60)
@given(st.lists(st.builds(seen, missing, missing, st.just(RAN)), max_size=3), st.integers(0, 255), st.booleans())
def test_lost_is_corrected_later(meanwhile, code, by_record):
    lost = reduce(judge, [seen(GONE, GONE, RAN), *meanwhile], Verdict())
    assert (lost.current.state, lost.settled) == (State.LOST, False)
    if by_record:
        news = seen(GONE, GONE, (*RAN, f"1 ended {'reason=exit_code ' if code else ''}exit={code}"))
    else:
        news = seen(GONE, [account("FAILED" if code else "COMPLETED", exit_code=code)], RAN)
    assert endings(judge(lost, news)) == [("failed", "exit_code", code) if code else ("succeeded", None, 0)]
