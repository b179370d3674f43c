"""A packed task, from its record and the verdicts on the packers."""

import pytest

from gateway.lifecycle.evidence import Evidence, Outcome, Verdict, parse_record
from gateway.lifecycle.packed import judge_task, left_over
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import sum_up

STARTED = "@ 10 1 started nodes=n1 packer=0 run=1\n"
HANDED_ON = STARTED + "@ 11 1 ended reason=preempted exit= next=resume\n"
RUNNING, WAITING = Outcome(1, State.RUNNING), Outcome(2, State.QUEUED)
LOST_NODE = Outcome(1, State.FAILED, Reason.NODE_FAILURE, ended_at=20)
NO_START = Outcome(2, State.FAILED, Reason.LAUNCH_FAILED, ended_at=25)
KILLED = Outcome(1, State.FAILED, Reason.EXIT_CODE, exit_code=137, ended_at=20)
SAW_A_FAILURE = Outcome(1, State.FAILED, Reason.EXIT_CODE, exit_code=1, ended_at=20)
DONE = Outcome(1, State.SUCCEEDED, ended_at=20)


@pytest.mark.parametrize(
    ("record", "attempts", "expected"),
    [
        ("", [RUNNING], None),
        (STARTED, [RUNNING], ["running"]),
        (STARTED + "@ 11 1 ended exit=0\n", [LOST_NODE], ["succeeded"]),
        (STARTED, [LOST_NODE, WAITING], ["node_failure", "queued"]),
        (STARTED, [LOST_NODE], ["node_failure"]),
        (STARTED, [LOST_NODE, NO_START], ["node_failure", "launch_failed"]),
        (HANDED_ON, [RUNNING], ["preempted", "queued"]),
        (HANDED_ON, [LOST_NODE], ["preempted", "node_failure"]),
        ("", [LOST_NODE], ["node_failure"]),
        ("", [KILLED], ["exit_code"]),
        (STARTED, [KILLED], ["exit_code"]),
        # The record may be late over NFS, and a packer's success says nothing of one task.
        ("", [DONE], ["lost"]),
        (STARTED, [DONE], ["lost"]),
        ("", [SAW_A_FAILURE], ["lost"]),
        (STARTED, [SAW_A_FAILURE], ["lost"]),
    ],
)
def test_attempts(record, attempts, expected):
    over = attempts[-1].state.ended
    packers, evidence = {0: Verdict(tuple(attempts), confirmed=over, settled=over)}, Evidence(30, 1)
    default_end = left_over(packers, sum_up(packers, 1, WAITING, cancelled=False), evidence)
    verdict = judge_task(Evidence(30, 1, record=parse_record(record)), packers, default_end)
    assert (verdict and [each.reason or each.state for each in verdict.attempts]) == expected
    assert not verdict or verdict.settled == verdict.current.end_is_known


def test_an_interrupted_task_is_not_given_another_packers_end():
    ends = Outcome(1, State.CANCELLED, Reason.BY_ADMIN, ended_at=5), LOST_NODE
    packers = {number: Verdict((end,), confirmed=True, settled=True) for number, end in enumerate(ends)}
    default_end = left_over(packers, sum_up(packers, 2, WAITING, cancelled=False), Evidence(30, 1))
    record = parse_record(STARTED.replace("packer=0", "packer=1"))
    verdict = judge_task(Evidence(30, 1, record=record), packers, default_end)
    assert [each.reason for each in verdict.attempts] == ["node_failure"]
