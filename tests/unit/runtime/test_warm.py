"""The tasks of a slot start from one runner, and none can tell that others came before it."""

import json
import os
import random

import pytest

from gateway import Gateway
from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, lines, until_up

EITHER = pytest.mark.parametrize("contained", [False, True], ids=["bare", "contained"])


def sweep(cluster, command, tasks, **fields):
    return cluster.submit(command, pack=True, max_parallel=1, matrix={"N": list(range(tasks))}, **fields)


def container_starts(job):
    return sum("gateway-started" in call for call in job.calls)


def keep_the_stage_in_place(cluster):
    """The stand-in's mounts do not follow a move, which a busy machine would bring about."""
    cluster.wrap("mv", "[[ $* != *metrics.0 ]] || exit 0")


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_one_container_serves_tasks_that_succeed_and_tasks_that_fail(cluster):
    job = sweep(cluster, "exit $((N % 2))", 6, contained=True)
    assert (job.run(0), container_starts(job)) == (1, 1)
    assert [job.ends(task) for task in range(6)] == [[SUCCEEDED], [("exit_code", 1)]] * 3


def test_tasks_start_cold_where_the_plan_says_so(cluster):
    job = sweep(cluster, "true", 3, contained=True, retries={"replica": 1})
    assert (job.run(0), container_starts(job)) == (0, 3)


def test_tasks_start_cold_in_an_image_with_no_shell(cluster):
    job = sweep(cluster, ["true"], 3, contained=True)
    cluster.wrap("apptainer", '[[ $* != *"/bin/sh -s" ]] || { echo >> "$CONTROLLER/../refused"; exit 255; }')
    assert (job.run(0), container_starts(job), len(lines(cluster.root / "refused"))) == (0, 3, 1)


def test_a_program_that_is_missing_is_a_failure_to_launch(cluster):
    job = sweep(cluster, ["nowhere"], 1, contained=True)
    cluster.wrap("apptainer", '[[ $* != *"/bin/sh -s" ]] || set -- "${@/gateway-started/elsewhere}"')
    assert (job.run(0), job.ends(0)) == (1, [("launch_failed", None)])


@EITHER
def test_values_arrive_as_they_are(cluster, contained):
    chance = random.Random(23)
    pieces = ["'", '"', "\\", "\n", "\r", "$(x)", "`x`", "&", " ", "é", "\x01", "\x7f", "*", "=", "a"]
    values = ["".join(chance.choices(pieces, k=6)) for _ in range(150)]
    command = ["sh", "-c", 'printf "%s\\0" "$V" >> seen']
    job = cluster.submit(command, pack=True, max_parallel=1, matrix={"V": values}, contained=contained)
    with open("seen", "w+", newline="") as seen:
        assert (job.run(0), seen.read().split("\0")[:-1]) == (0, values)


@EITHER
def test_each_task_has_only_its_own_logs_outputs_and_metrics(cluster, contained):
    command = """ls -A $GATEWAY_JOB_OUTPUT_DIR; cat $GATEWAY_JOB_METRICS 2>/dev/null; [ $N != 1 ] || exit 0
        echo out $N; echo err $N >/dev/stderr; echo "{\\"n\\": $N}" >> $GATEWAY_JOB_METRICS
        mkdir $GATEWAY_JOB_OUTPUT_DIR/d; touch $GATEWAY_JOB_OUTPUT_DIR/d/$N $GATEWAY_JOB_CHECKPOINT_DIR/.$N"""
    job = sweep(cluster, command, 3, contained=contained)
    keep_the_stage_in_place(cluster)
    assert (job.run(0), files(job.here(1))) == (0, ["record"])
    for task in (0, 2):
        own = ["1.0.err", "1.0.out", f"checkpoint/.{task}", "metrics.0", f"outputs/d/{task}", "record"]
        assert [name for name in files(job.here(task)) if name != "1.0.times"] == own
        assert (job.log(task=task), job.log("1.0.err", task)) == (f"out {task}\n", f"err {task}\n")
        assert json.loads(job.log("metrics.0", task)) == {"n": task}


@EITHER
def test_a_log_that_is_larger_than_a_pipe_is_whole(cluster, contained):
    job = sweep(cluster, "seq $((N * 100000 + 1))", 3, contained=contained)
    assert (job.run(0), [len(job.log(task=task).split()) for task in range(3)]) == (0, [1, 100001, 200001])


@EITHER
@pytest.mark.parametrize("lasts", [0, 1.2])
def test_what_a_task_leaves_writing_may_finish(cluster, contained, lasts):
    job = sweep(cluster, f"sleep {lasts}; echo $N > >(sleep 0.5; tee -a late)", 2, contained=contained)
    assert (job.run(0), lines("late"), job.log(task=0), job.log(task=1)) == (0, ["0", "1"], "0\n", "1\n")


def test_a_secret_that_is_set_anew_reaches_the_next_task_and_no_log(cluster):
    Gateway().set_secret("token", "first-secret")
    job = sweep(cluster, f"{UNTIL_GO}; echo $TOKEN | tee -a seen", 2, secrets={"TOKEN": "token"})
    packer = job.start(0)
    until_up()
    Gateway().set_secret("token", "second-secret")
    go()
    assert (packer.wait(), lines("seen")) == (0, ["first-secret", "second-secret"])
    assert [job.log(task=task) for task in range(2)] == ["***\n"] * 2


def test_a_task_whose_files_cannot_be_moved_fails_alone(cluster):
    job = sweep(cluster, "touch $GATEWAY_JOB_OUTPUT_DIR/$N", 2, contained=True)
    cluster.wrap("mv", '[[ $* != *metrics.0 ]] || exit 0; [[ $* != */outputs/0 ]] || { echo "mv: Odd" >&2; exit 1; }')
    assert (job.run(0), job.ends(0), job.ends(1)) == (1, [("missing_output", None)], [SUCCEEDED])
    assert files(job.here(1)) == ["outputs/1", "record"]


def test_a_short_task_does_not_log_a_secret(cluster):
    Gateway().set_secret("token", "very-secret")
    job = sweep(cluster, "echo $TOKEN", 2, secrets={"TOKEN": "token"})
    assert (job.run(0), job.log(task=1)) == (0, "***\n")


@pytest.mark.parametrize(
    "mess", ["mkdir -p .a/b; chmod 500 .a", "chmod 500 .", "rmdir $(pwd -P)", "rm $TMPDIR", "ln -s / root"]
)
def test_each_task_finds_an_empty_tmp(cluster, mess):
    job = sweep(cluster, f"set -e; cd $TMPDIR/; ls -A; touch probe; rm probe; {mess}", 3)
    assert (job.run(0), [files(job.here(task)) for task in range(3)]) == (0, [["record"]] * 3)
    assert not list((cluster.root / "scratch").iterdir())


def test_a_link_into_tmp_is_kept_before_that_is_emptied(cluster):
    job = sweep(cluster, "echo $N > $TMPDIR/a; ln -s $TMPDIR/a $GATEWAY_JOB_OUTPUT_DIR/a", 2)
    assert (job.run(0), [job.log("outputs/a", task) for task in range(2)]) == (0, ["0\n", "1\n"])


@EITHER
@pytest.mark.parametrize("start", ["", "setsid", "env -i"])
@pytest.mark.parametrize("ending", ["true", "false"])
def test_no_process_outlives_its_task(cluster, contained, start, ending):
    leave = (
        f"{start} sh -c 'echo $$ > left; exec tail -f /dev/null' &>/dev/null & until [ -s left ]; do :; done; {ending}"
    )
    job = sweep(cluster, f"if [ $N = 0 ]; then {leave}; else {UNTIL_GO}; fi", 2, contained=contained)
    job.start(0)
    until_up()
    assert not os.path.exists(f"/proc/{lines('left')[0]}/exe")


@pytest.mark.parametrize(("deed", "status"), [("kill 0", 143), ("kill -KILL $PPID; sleep 0.3", 137)])
def test_a_task_that_hits_its_runner_fails_alone(cluster, deed, status):
    job = sweep(cluster, f"[ $N != 1 ] || {{ {deed}; }}", 3)
    assert (job.run(0), [job.ends(task) for task in range(3)]) == (
        1,
        [[SUCCEEDED], [("exit_code", status)], [SUCCEEDED]],
    )


def test_a_task_that_lasts_has_its_files_in_its_own_folder(cluster):
    job = sweep(cluster, f"echo $N > $GATEWAY_JOB_CHECKPOINT_DIR/last; {UNTIL_GO}", 1, contained=True)
    packer = job.start(0)
    eventually(lambda: lines(job.here(0) / "checkpoint/last") == ["0"])
    go()
    assert (packer.wait(), files(job.here(0)), container_starts(job)) == (0, ["checkpoint/last", "record"], 1)


def test_a_long_task_keeps_its_folders_and_the_next_gets_a_new_container(cluster):
    job = sweep(cluster, "true", 2, contained=True)
    script = job.folder / "job.sbatch"
    script.write_text(script.read_text().replace("\nmain ", "\ngw_long_task_seconds=0\nmain "))
    assert (job.run(0), container_starts(job), files(job.here(1))) == (0, 2, ["record"])


def test_a_retry_finds_what_its_first_attempt_left(cluster):
    command = "cd $GATEWAY_JOB_CHECKPOINT_DIR; ls; touch $N.$GATEWAY_JOB_ATTEMPT; [ $GATEWAY_JOB_FAILURE_COUNT = 1 ]"
    job = sweep(cluster, command, 2, contained=True, retries={"job": 1})
    keep_the_stage_in_place(cluster)
    assert (job.run(0), [job.log("2.0.out", task) for task in range(2)]) == (0, ["0.1\n", "1.1\n"])
