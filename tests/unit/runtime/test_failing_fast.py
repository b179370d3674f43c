"""A sweep gives up at its max_failures, and workers restart within their allocation."""

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, lines, until_up


def cancels(job):
    return [call for call in job.calls if call.startswith("scancel") and job.folder.name in call]


@pytest.mark.parametrize("most", [2, "20%", "10.01%"])
def test_the_array_task_that_reaches_the_limit_cancels_the_sweep(cluster, most):
    job = cluster.submit("echo $N >> starts; [ $N = 1 ]", matrix={"N": list(range(10))}, max_failures=most, retries=1)
    assert ([job.run(0), job.run(1)], cancels(job)) == ([1, 0], [])
    assert (job.run(2), len(cancels(job))) == (1, len(list(job.folder.glob("slurm-id*"))))
    job.run(3)
    assert lines("starts") == list("00122")


def test_a_packer_starts_nothing_after_the_limit(cluster):
    job = cluster.submit("echo $N >> starts; [ $N -lt 3 ]", matrix={"N": list(range(40))}, pack=True, max_failures=2)
    job.run(0)
    assert (lines("starts"), len(cancels(job))) == (list("01234"), 1)


def test_a_task_that_slurm_times_out_counts(cluster):
    job = cluster.submit(UNTIL_GO, matrix={"N": [0, 1]}, max_failures=1)
    attempt = job.start(0)
    until_up()
    attempt.stop("DUE TO TIME LIMIT")
    attempt.wait()
    assert len(cancels(job)) == 1


@pytest.mark.parametrize("launcher", ["torch", "jax", "lightning"])
def test_all_workers_restart_in_the_same_attempt_with_their_scratch_space(cluster, launcher):
    command = f"""
        echo $NODE_RANK $GATEWAY_JOB_FAILURE_COUNT $(cat $TMPDIR/staged) >> starts
        [ $GATEWAY_JOB_FAILURE_COUNT = 0 ] || exit 0
        [ $NODE_RANK = 1 ] || {{ {UNTIL_GO}; }}
        until [ -e up ]; do sleep 0.02; done; exit 3
    """
    prepare = "echo >> prepared; echo data > $TMPDIR/staged"
    job = cluster.submit(command, prepare=prepare, workers=2, launcher=launcher, retries={"replica": 1})
    assert (job.start().wait(), job.ends(), len(lines("prepared"))) == (0, [SUCCEEDED], 2)
    assert sorted(lines("starts")) == ["0 0 data", "0 1 data", "1 0 data", "1 1 data"]
    assert job.entries("ended")[0].text == "Restarts in place: 1, the last after a failure on n2."
    assert list((cluster.root / "scratch").glob("gateway.*")) == []


def test_with_no_restart_left_the_last_failure_counts_and_the_job_is_retried(cluster):
    command = "[ $GATEWAY_JOB_ATTEMPT = 2 ] || exit $((GATEWAY_JOB_FAILURE_COUNT + 3))"
    job = cluster.submit(command, launcher="torch", retries={"replica": 2, "job": 1})
    assert (job.run(), job.ends()) == (0, [("exit_code", 5), SUCCEEDED])


def test_an_exit_code_that_is_not_retried_restarts_nothing(cluster):
    job = cluster.submit("echo >> starts; exit 3", launcher="torch", retries={"replica": 2, "exit_codes": [75]})
    assert (job.run(), len(lines("starts"))) == (3, 1)


def test_a_restart_whose_delay_would_pass_the_time_limit_becomes_a_retry(cluster):
    retries = {"job": 1, "replica": 1, "delay": "10m"}
    job = cluster.submit(
        "[ $GATEWAY_JOB_ATTEMPT = 2 ]", launcher="torch", checkpoint=True, timeout="1h", retries=retries
    )
    assert (job.run(seconds_left=600), job.entries("restarted"), len(job.ends())) == (0, [], 2)
