"""A job notices its own silence, and stops itself."""

import sys
from pathlib import Path

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, until_up

STALLED = ("stalled", None)
HANGS_ONCE = f'[ "$GATEWAY_JOB_ATTEMPT" = 2 ] || {{ {UNTIL_GO}; }}'
DEADLOCK = """
import threading
def hangs_here():
    lock = threading.Lock()
    lock.acquire()
    open("up", "a").write("\\n")
    lock.acquire()
hangs_here()
"""
# The watcher looks once a second, so each sign has to outlast several looks.
SIX_SECONDS_OF = "for step in $(seq 30); do {}; command -p sleep 0.2; done"


@pytest.fixture
def python():
    Path("hang.py").write_text(DEADLOCK)
    return f"{sys.executable} hang.py"


@pytest.mark.parametrize("kind", ["workers", "task", "packed", "script", "prepare"])
def test_a_silent_attempt_is_stopped_and_retried(cluster, kind):
    fields = {"stall_timeout": "3s", "retries": {"job": 1, "exit_codes": [75]}}
    index = 0 if kind in ("task", "packed") else None
    fields |= {"workers": 2} if kind == "workers" else {} if index is None else {"matrix": {"N": [1]}}
    if kind == "script":
        job = cluster.submit_script(HANGS_ONCE, **fields)
    elif kind == "prepare":
        job = cluster.submit("true", prepare=HANGS_ONCE, **fields)
    else:
        job = cluster.submit(HANGS_ONCE, pack=kind == "packed", **fields)
    assert (job.run(index), job.ends(index)) == (0, [STALLED, SUCCEEDED])
    assert "no sign of life for 3s" in job.entries("ended", index)[0].text


@pytest.mark.parametrize(
    ("sign", "fields"),
    [
        ("echo", {}),
        ("echo >&2", {}),
        ("echo", {"logs": {"collect": False}}),
        ("echo >&2", {"logs": {"collect": False}}),
        ("echo {} >> $GATEWAY_JOB_METRICS", {}),
        ("mkdir -p $GATEWAY_JOB_CHECKPOINT_DIR/a; echo > $GATEWAY_JOB_CHECKPOINT_DIR/a/b", {}),
        ("echo > $GATEWAY_JOB_OUTPUT_DIR/a", {}),
        ("echo > model", {"outputs": [{"name": "model", "path": "model"}]}),
        ("[ $RANK = 0 ] || echo", {"workers": 2}),
    ],
)
def test_each_sign_of_life_keeps_it_running(cluster, sign, fields):
    job = cluster.submit(SIX_SECONDS_OF.format(sign), stall_timeout="3s", **fields)
    assert (job.run(), job.ends()) == (0, [SUCCEEDED])


def test_a_busy_cpu_is_no_sign_of_life(cluster):
    job = cluster.submit("while :; do :; done", stall_timeout="2s")
    assert (job.run(), job.ends()) == (125, [STALLED])


@pytest.mark.parametrize("redirect", ["", "2> own.log", "2>&1 | cat", "2> /dev/stdout"])
def test_the_log_has_the_line_that_hung(cluster, python, redirect):
    job = cluster.submit(f"{python} {redirect}; touch went-on", stall_timeout="5s")
    assert (job.run(), job.ends()) == (125, [STALLED])
    assert (job.log("1.0.out") + job.log("1.0.err")).count("line 7 in hangs_here") == 1
    assert not Path("went-on").exists()


def test_each_process_of_each_worker_leaves_its_stack(cluster, python):
    job = cluster.submit(f"{python} & {python}", workers=2, stall_timeout="5s", retries={"replica": 1})
    assert (job.run(), job.ends(), job.entries("restarted")) == (125, [STALLED], [])
    assert [job.log(f"1.{worker}.err").count("in hangs_here") for worker in (0, 1)] == [2, 2]


def test_an_unusual_silence_is_recorded_and_stops_nothing(cluster):
    cluster.set_up("gw_least_unusual_silence=1", "gw_choose_pause() { pause=1; }")
    job = cluster.submit(f"echo; {UNTIL_GO}; echo; until [ -e end ]; do sleep 0.02; done")
    attempt = job.start()
    eventually(lambda: job.entries("silent"))
    assert job.entries("silent")[0].number("for") == 4
    go()
    eventually(lambda: job.entries("heard"))
    Path("end").touch()
    assert (attempt.wait(), job.ends()) == (0, [SUCCEEDED])


def until_its_limit(job, restarts):
    attempt = job.start(restarts=restarts)
    until_up(restarts + 1)
    attempt.leave(5)
    attempt.wait()
    return attempt


def test_a_job_that_has_stopped_saving_gets_no_more_continuations(cluster, python):
    command = f"[ $GATEWAY_JOB_ATTEMPT != 1 ] || touch $GATEWAY_JOB_CHECKPOINT_DIR/state; {python}"
    job = cluster.submit(command, timeout="1h", checkpoint={"before": "15s"}, retries=3)
    assert [until_its_limit(job, restarts).requeued for restarts in range(3)] == [True, True, False]
    assert job.ends() == [("requeued", None), ("requeued", None), STALLED]
    assert "in hangs_here" in job.log("3.0.err")


@pytest.mark.parametrize("saves", ["false", "[ $((GATEWAY_JOB_ATTEMPT % 2)) = 1 ]"])
def test_one_that_saves_now_and_then_or_elsewhere_continues(cluster, saves):
    command = f"! {saves} || echo > $GATEWAY_JOB_CHECKPOINT_DIR/state; {UNTIL_GO}"
    job = cluster.submit(command, timeout="1h", checkpoint={"before": "15s"})
    assert [until_its_limit(job, restarts).requeued for restarts in range(4)] == [True] * 4
