from functools import reduce

import pytest

from gateway.lifecycle.evidence import Verdict
from gateway.lifecycle.judge import EVIDENCE_GRACE, judge
from tests.unit.lifecycle.sources import DOWN, GONE, ME, NOW, RAN, account, live, seen

OK = (*RAN, "1 ended exit=0")
BAD = (*RAN, "1 ended reason=exit_code exit=3")
RETRY = (*RAN, "1 ended reason=exit_code exit=3 next=retry", "1 ended reason=exit_code exit=3 next=retry -- More.")
CONTINUE = (*RAN, "1 ended reason=requeued next=continue")
AGAIN = live("PENDING", reason="BeginTime", restarts=1)
LATER = NOW + EVIDENCE_GRACE

# What each attempt reads after the looks that follow, as STATE [REASON] [EXIT CODE].
CASES = {
    "accounting lags": ("succeeded 0", seen(live("COMPLETED"), [account("RUNNING")])),
    "accounting is down": ("failed exit_code 3", seen(GONE, DOWN, BAD)),
    "there is no accounting": ("succeeded 0", seen(GONE, GONE, OK)),
    "only accounting remembers": ("failed exit_code 4", seen(GONE, [account("FAILED", exit_code=4)])),
    "nobody remembers": ("lost", seen(GONE, GONE, RAN)),
    "accounting gets time": ("running", seen(live("RUNNING"), DOWN, RAN), seen(GONE, DOWN, RAN, now=LATER)),
    "but not for ever": ("lost", seen(GONE, DOWN, RAN), seen(GONE, DOWN, RAN, now=LATER)),
    "accounting is stuck": ("lost", seen(GONE, [account("RUNNING")]), seen(GONE, [account("RUNNING")], now=LATER)),
    "an outage is no loss": ("running", seen(DOWN, GONE, RAN), seen(DOWN, GONE, RAN, now=LATER)),
    "an end is remembered": ("failed timeout", seen(live("TIMEOUT")), seen(GONE, GONE)),
    "cancelled by me": ("cancelled by_user", seen(GONE, [account("CANCELLED", cancelled_by=ME)])),
    "cancelled by root": ("cancelled by_admin", seen(GONE, [account("CANCELLED", cancelled_by=0)])),
    "cancelled by who knows": ("cancelled", seen(GONE, GONE, (*RAN, "1 stopped reason=cancelled"))),
    "cancelled too late": ("succeeded 0", seen(live("CANCELLED"), DOWN, OK, cancel=True)),
    "a state cut short": ("failed out_of_memory 137", seen(GONE, [account("OUT_OF_ME+")])),
    "a state cut too short": ("queued", seen(DOWN, [account("COMPLET+")])),
    "a new state": ("running", seen(live("HIBERNATING", nodes=("n1",)))),
    "completing": ("terminating", seen(live("COMPLETING", exit_code=0), DOWN, RAN)),
    "suspended": ("queued suspended", seen(live("SUSPENDED"), DOWN, RAN), seen(DOWN, DOWN, RAN)),
    "can never start": ("queued blocked", seen(live("PENDING", reason="PartitionTimeLimit"))),
    "a requeue may follow preemption": ("running", seen(DOWN, [account("PREEMPTED")], RAN)),
    "a requeue may follow node failure": ("running", seen(DOWN, [account("NODE_FAIL")], RAN)),
    "none followed": ("failed node_failure", seen(GONE, [account("NODE_FAIL")], RAN)),
    "preempted after its end": ("succeeded 0", seen(AGAIN, [account("PREEMPTED", end=1001)], OK)),
    "preempted after its failure": (
        "failed exit_code 3",
        seen(AGAIN, DOWN, BAD),
        seen(AGAIN, DOWN, (*BAD, "2 repeated")),
    ),
    "requeued after its end, with no accounting": ("succeeded 0", seen(AGAIN, GONE, OK)),
    "requeued by hand": ("succeeded 0, queued start_time", seen(AGAIN, [account("REQUEUED", end=1001)], OK)),
    "the site cancels what it preempts": (
        "failed preempted",
        seen(GONE, GONE, (*RAN, "1 ended reason=preempted next=resume")),
    ),
    "requeued too often": (
        "queued blocked",
        seen(live("REQUEUE_HOLD", reason="launch failure limit exceeded requeued held")),
    ),
    "requeued and held": ("queued held", seen(live("REQUEUE_HOLD", reason="job requeued in held state"))),
    "one followed": ("failed preempted, queued start_time", seen(AGAIN, [account("PREEMPTED")], RAN)),
    "one followed late": ("failed preempted, queued start_time", seen(live("PREEMPTED")), seen(AGAIN)),
    "clearing up after a requeue": ("failed requeued, queued priority", seen(live("COMPLETING", restarts=1))),
    "a node turned the restart away": (
        "failed requeued, failed launch_failed",
        seen(live("FAILED", restarts=1, exit_code=1), DOWN, RAN),
    ),
    "the restart's record came late": (
        "failed requeued, failed exit_code 1",
        seen(live("FAILED", restarts=1, exit_code=1), DOWN, RAN),
        seen(GONE, DOWN, (*RAN, "2 started", "2 ended reason=exit_code exit=1")),
    ),
    "attempts in accounting": (
        "failed node_failure, succeeded 0",
        seen(GONE, [account("NODE_FAIL"), account("RESIZING"), account("COMPLETED")]),
    ),
    "the script starts again": ("succeeded 0, running", seen(DOWN, DOWN, (*OK, "2 started", "2 running"))),
    "only the step ran out": ("failed out_of_memory 137", seen(GONE, [account("FAILED", step_out_of_memory=True)])),
    "a parent hid the kill": (
        "failed out_of_memory 137",
        seen(live("COMPLETED"), [account("COMPLETED", step_out_of_memory=True)], OK),
        seen(GONE, DOWN, OK),
    ),
    "the record is late": ("failed exit_code 3", seen(live("FAILED", exit_code=1)), seen(GONE, DOWN, BAD)),
    "the record is ahead": ("succeeded 0", seen(live("RUNNING"), DOWN, OK)),
    "a kill claims no exit code": ("failed timeout", seen(GONE, GONE, (*RAN, "1 stopped reason=timeout"))),
    "a kill of unknown cause": ("lost", seen(GONE, GONE, (*RAN, "1 stopped reason=unknown"))),
    "exit 0 with a reason": ("failed missing_output 0", seen(GONE, GONE, ["1 ended reason=missing_output exit=0"])),
    "Slurm's word stands": (
        "failed exit_code 143",
        seen(live("FAILED", exit_code=143), DOWN, (*RAN, "1 stopped reason=unknown")),
        seen(DOWN, DOWN, (*RAN, "1 stopped reason=unknown"), cancel=True),
    ),
    "the script never started": (
        "failed launch_failed",
        seen(live("FAILED", reason="JobLaunchFailure")),
        seen(GONE, [account("FAILED", exit_code=1)]),
    ),
    "the script was killed": (
        "failed exit_code 137",
        seen(live("FAILED", reason="JobLaunchFailure", signal=9), DOWN, RAN),
    ),
    "about to retry": ("terminating", seen(live("RUNNING"), DOWN, RETRY)),
    "about to retry, unseen": ("terminating", seen(DOWN, [account("REQUEUED")], RETRY)),
    "retried": ("failed exit_code 3, queued start_time", seen(AGAIN, DOWN, RETRY)),
    "the requeue failed": ("failed exit_code 3", seen(live("RUNNING"), DOWN, (*RETRY, BAD[-1]))),
    "cancelled before the retry": ("cancelled by_user", seen(live("CANCELLED"), DOWN, RETRY, cancel=True)),
    "the retry left no trace": ("lost", seen(GONE, GONE, RETRY)),
    "continued": ("failed requeued, succeeded 0", seen(GONE, GONE, (*CONTINUE, "2 started", "2 ended exit=0"))),
}


def words(outcome):
    return " ".join(str(part) for part in (outcome.state, outcome.reason, outcome.exit_code) if part is not None)


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    expected, *looks = CASES[case]
    assert ", ".join(map(words, reduce(judge, looks, Verdict()).attempts)) == expected


@pytest.mark.parametrize(
    ("evidence", "confirmed", "settled"),
    [
        (seen(live("RUNNING"), DOWN, OK), False, False),
        (seen(live("COMPLETED"), DOWN, OK), True, False),
        (seen(live("COMPLETED"), [account("COMPLETED")], OK), True, True),
        (seen(live("FAILED", end=NOW), [account("FAILED")], RAN), True, False),
        (seen(GONE, GONE, RAN), True, False),
    ],
)
def test_a_job_is_settled_only_when_no_source_can_add_to_it(evidence, confirmed, settled):
    verdict = judge(Verdict(), evidence)
    assert (verdict.confirmed, verdict.settled) == (confirmed, settled)
