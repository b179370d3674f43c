"""A job retries and continues by itself."""

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, lines, until_up

SECOND_SUCCEEDS = '[ "$GATEWAY_JOB_ATTEMPT" = 2 ]'


def changes(job):
    return [call.split(maxsplit=3)[3] for call in job.calls if call.startswith("scontrol update")]


def test_each_attempt_has_its_number_and_its_log(cluster):
    job = cluster.submit(
        "echo $GATEWAY_JOB_ATTEMPT $GATEWAY_JOB_FAILURE_COUNT; exit $((GATEWAY_JOB_ATTEMPT + 2))", retries=1
    )
    assert (job.run(), job.ends()) == (4, [("exit_code", 3), ("exit_code", 4)])
    assert (job.log("1.0.out"), job.log("2.0.out")) == ("1 0\n", "2 1\n")


def test_an_array_task_requeues_only_itself(cluster):
    job = cluster.submit(f"echo $N; {SECOND_SUCCEEDS}", matrix={"N": ["a", "b"]}, retries=1)
    assert (job.run(1), job.ends(1), job.log(task=1)) == (0, [("exit_code", 1), SUCCEEDED], "b\n")
    assert f"scontrol requeue Incomplete {job.slurm_id}_1" in job.calls


def test_exit_codes_limit_retries_and_slurm_is_asked_for_the_delay(cluster):
    retries = {"job": 5, "exit_codes": [75], "delay": "20s"}
    job = cluster.submit("exit $((GATEWAY_JOB_ATTEMPT == 1 ? 75 : 1))", retries=retries)
    assert (job.run(), job.ends()) == (1, [("exit_code", 75), ("exit_code", 1)])
    (change,) = changes(job)
    assert int(change.removeprefix("StartTime=uts")) >= job.entries("failed")[0].time + 20


def test_a_requeue_from_outside_spends_no_retry(cluster):
    job = cluster.submit(f"echo $GATEWAY_JOB_FAILURE_COUNT >> ran; {UNTIL_GO}; exit 1", retries=1)
    attempt = job.start()
    until_up()
    attempt.stop("DUE TO JOB REQUEUE")
    attempt.wait()
    go()
    assert (job.run(restarts=1), job.ends(), lines("ran")) == (1, [("exit_code", 1)] * 2, ["0", "0", "1"])
    assert job.entries("stopped")[0].reason == "requeued"


def test_where_requeues_are_forbidden_it_retries_in_place(cluster):
    cluster.wrap("scontrol", '[ "$1" != requeue ] || { echo "Requested operation is presently disabled"; exit 1; }')
    job = cluster.submit(SECOND_SUCCEEDS, retries=1)
    assert (job.start().wait(), job.ends()) == (0, [("exit_code", 1), SUCCEEDED])


def test_a_worker_restarts_without_a_requeue(cluster):
    job = cluster.submit("[ $GATEWAY_JOB_FAILURE_COUNT = 1 ]", retries={"replica": 1, "delay": "2s"})
    assert (job.run(), job.ends(), len(job.entries("restarted"))) == (0, [SUCCEEDED], 1)


@pytest.mark.parametrize("refused", [False, True])
def test_a_step_that_ran_out_of_memory_is_retried_with_more(cluster, refused):
    cluster.wrap("srun", 'echo "srun: error: n1: task 0: Out Of Memory" >&2; exit 1')
    if refused:
        cluster.wrap("scontrol", '[ "$1" != update ] || { echo "Access/permission denied" >&2; exit 1; }')
    job = cluster.submit("true", resources={"memory": "100M"}, retries={"job": 1, "memory_factor": 3})
    assert (job.run(), job.ends()) == (137, [("out_of_memory", 137)] * 2)
    said = "The site refused 300M of memory: Access/permission denied" if refused else "It gets 300M of memory"
    assert said in job.entries("ended")[0].text
    assert changes(job) == ([] if refused else ["MinMemoryNode=300"])


@pytest.mark.parametrize("where", ["command", "prepare", "script"])
def test_a_timeout_is_retried_with_more_time(cluster, where):
    fields = {"timeout": "1h", "retries": {"job": 1, "timeout_factor": 2}}
    if where == "script":
        job = cluster.submit_script(UNTIL_GO, **fields)
    else:
        job = cluster.submit(**{"command": "true", where: UNTIL_GO}, **fields)
    attempt = job.start()
    until_up()
    attempt.leave(5)
    attempt.wait()
    go()
    assert (attempt.requeued, job.run(restarts=1)) == (True, 0)
    assert (job.ends(), changes(job)) == ([("timeout", None), SUCCEEDED], ["TimeLimit=120"])


def test_a_limit_that_was_raised_during_prepare_holds_for_the_command(cluster):
    job = cluster.submit(UNTIL_GO, prepare="true", timeout="1h", retries={"job": 1, "timeout_factor": 2})
    # Slurm's first answer is that the time is up, and the batch script remembers only that one.
    first = 'mkdir "$CONTROLLER/asked" 2>/dev/null && { echo 1 2 N/A; exit; }'
    cluster.wrap("squeue", f'if [[ $* == *endtime* ]]; then echo >> "{cluster.root}/asks"; {first}; fi')
    attempt = job.start()
    until_up()
    asks = len(lines(cluster.root / "asks"))
    eventually(lambda: len(lines(cluster.root / "asks")) > asks)
    go()
    assert (attempt.wait(), job.ends()) == (0, [SUCCEEDED])


@pytest.mark.parametrize(("code", "ends"), [(0, [SUCCEEDED]), (1, [("requeued", None), ("timeout", None)])])
def test_continuations_end_at_exit_0_or_at_their_limit(cluster, code, ends):
    checkpoint = {"before": "5m", "max_continuations": 1}
    job = cluster.submit(f"trap 'exit {code}' USR1; {UNTIL_GO}", timeout="1h", checkpoint=checkpoint)
    for restarts in range(len(ends)):
        attempt = job.start(restarts=restarts)
        until_up(restarts + 1)
        attempt.leave(200)
        attempt.wait()
    assert (job.ends(), attempt.requeued) == (ends, False)


def test_a_program_that_does_not_handle_the_warning_runs_to_its_limit(cluster):
    job = cluster.submit(UNTIL_GO, timeout="1h", checkpoint={"before": "5m"})
    attempt = job.start()
    until_up()
    attempt.leave(5)
    attempt.wait()
    assert (job.ends(), attempt.requeued) == ([("requeued", None)], True)
    assert "Nothing handled SIGUSR1" in job.entries("ended")[0].text


def test_a_warning_that_comes_before_the_program_has_started_is_kept_for_it(cluster):
    # The worker gives the program three seconds to set its trap.
    cluster.wrap("sleep", f'[ "$1" != 3 ] || until [ -e "{cluster.root}/work/up" ]; do "$real" 0.02; done')
    command = ["sh", "-c", f"trap 'exit 0' USR1; {UNTIL_GO}"]
    job = cluster.submit(command, timeout="1h", checkpoint={"before": "5m"})
    assert (job.run(seconds_left=200), job.ends()) == (0, [SUCCEEDED])
