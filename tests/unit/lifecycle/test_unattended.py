"""What is said of silences, of the node that failed, and of a sweep that has given up."""

from dataclasses import replace

import pytest

from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.nodes import NodeHistory, describe_suspects, suspects
from gateway.lifecycle.states import State
from gateway.lifecycle.sweep import sum_up
from tests.unit.lifecycle.sources import GONE, ME, RAN, account, live, seen

ON_THREE = ("1 started nodes=n[1-3] node=n1 time_limit=60", "1 running")


@pytest.mark.parametrize(
    ("lines", "since"),
    [
        ((), None),
        (("1 silent for=300",), 700),
        (("1 silent for=300", "1 heard after=310"), None),
        (("1 silent for=300", "1 ended exit=0"), None),
        (("1 silent for=300", "1 ended reason=stalled next=retry", "2 started nodes=n1", "2 running"), None),
    ],
)
def test_only_a_job_that_runs_and_is_still_silent_reads_so(lines, since):
    assert judge(Verdict(), seen(live("RUNNING"), lines=(*RAN, *lines))).silent_since == since


@pytest.mark.parametrize(("others", "since"), [(None, None), (900, 900)])
def test_a_sweep_names_its_silent_tasks_and_is_silent_when_all_are(others, since):
    running = Verdict((Outcome(1, State.RUNNING),))
    tasks = {3: replace(running, silent_since=700), 4: replace(running, silent_since=others)}
    whole = sum_up(tasks, 9, Outcome(1, State.QUEUED), cancelled=False)
    assert (whole.silent_since, whole.current.message.split(":")[0]) == (since, "Tasks 3, 4" if others else "Task 3")


@pytest.mark.parametrize(
    ("ending", "node", "words"),
    [
        ("reason=exit_code exit=1 worker=2", "n3", "Worker 2 exited with code 1. It ran on n3."),
        ("reason=exit_code exit=1 worker=4", "n2", "It ran on n2."),
        ("reason=out_of_memory worker=1", "n2", "It ran on n2."),
        ("reason=stalled", None, "The job has stalled. It ran on n1, n2, n3."),
        ("reason=launch_failed worker=1 -- /data does not exist on n2.", "n2", "started. /data does not exist on n2."),
    ],
)
def test_a_failure_names_its_node(ending, node, words):
    end = judge(Verdict(), seen(GONE, lines=(*ON_THREE, f"1 ended {ending}"))).current
    assert (end.node, end.message.endswith(words)) == (node, True)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ((), ("cancelled", "max_failures")),
        ((*RAN, "1 stopped reason=cancelled"), ("cancelled", "max_failures")),
        ((*RAN, "1 ended reason=exit_code exit=3 next=retry"), ("cancelled", "max_failures")),
        ((*RAN, "1 ended reason=exit_code exit=3"), ("failed", "exit_code")),
        ((*RAN, "1 ended exit=0"), ("succeeded", None)),
    ],
)
@pytest.mark.parametrize("accounts", [GONE, [account("CANCELLED", cancelled_by=ME)]])
def test_a_sweep_that_gives_up_cancels_only_what_had_not_ended(lines, expected, accounts):
    end = judge(Verdict(), replace(seen(GONE, accounts, lines, cancel=True), given_up=True)).current
    assert (end.state, end.reason) == expected


@pytest.mark.parametrize(
    ("counts", "found"),
    [
        ([(8, 8), (0, 60), (0, 60)], ["n0"]),
        ([(8, 8), (9, 9), (3, 60)], ["n1", "n0"]),
        ([(3, 3), (0, 1)], ["n0"]),
        ([(12, 500), (1, 1500)], ["n0"]),
        ([(2, 2), (0, 60)], []),
        ([(8, 8)], []),
        ([(50, 50), (50, 50)], []),
        ([(8, 8), (7, 14), (6, 12)], []),
        ([(5, 50), (4, 50), (6, 50)], []),
        ([(3, 1000), (0, 2)], []),
        ([(12, 20), (11, 20), (12, 20), (0, 1)], []),
    ],
)
def test_failures_gather_where_far_more_fail_than_elsewhere(counts, found):
    assert suspects({f"n{number}": NodeHistory(*each) for number, each in enumerate(counts)}) == found


def test_the_words_give_both_rates():
    words = describe_suspects({"n1": NodeHistory(1, 1200), "n2": NodeHistory(8, 8)})
    assert words.startswith("Failures gather on n2 (8 of 8 attempts), against 1 of 1,200 elsewhere.")
