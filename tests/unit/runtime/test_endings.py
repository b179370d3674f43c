"""A program's end is recorded alike, whether it is a job, a task of an array or of a packer, or a script."""

import signal
from pathlib import Path

import pytest

from tests.unit.runtime.harness import SUCCEEDED, UNTIL_GO, eventually, go, lines, until_up

# The fields of each kind of job, and the index of its one task.
KINDS = {
    "job": ({}, None),
    "contained": ({"contained": True}, None),
    "array": ({"matrix": {"N": [0]}}, 0),
    "packed": ({"matrix": {"N": [0]}, "pack": True}, 0),
}
COMMANDS = pytest.mark.parametrize("kind", KINDS)
ALL = pytest.mark.parametrize("kind", [*KINDS, "script"])


def submit(cluster, kind, command, **fields):
    if kind == "script":
        return cluster.submit_script(command, **fields), None
    own, task = KINDS[kind]
    return cluster.submit(command, **own, **fields), task


@ALL
def test_success_keeps_the_logs_and_leaves_no_scratch(cluster, kind):
    job, task = submit(cluster, kind, "echo out")
    assert (job.run(task), job.ends(task), job.log(task=task)) == (0, [SUCCEEDED], "out\n")
    assert list((cluster.root / "scratch").iterdir()) == []
    assert cluster.attempts[0].log.read_text() == ""


@ALL
@pytest.mark.parametrize("code", [7, 137, 255])
def test_an_exit_code_is_the_programs_own(cluster, kind, code):
    job, task = submit(cluster, kind, f"exit {code}")
    assert (job.run(task), job.ends(task)) == (1 if kind == "packed" else code, [("exit_code", code)])


def test_a_program_that_is_not_in_the_image_fails_to_launch(cluster):
    job = cluster.submit(["no-such-program"], contained=True)
    assert (job.run(), job.ends()) == (125, [("launch_failed", None)])
    assert "no-such-program" in job.entries("ended")[0].text


@COMMANDS
def test_a_failure_of_prepare_keeps_the_command_from_running(cluster, kind):
    job, task = submit(cluster, kind, "echo command >> ran", prepare="echo prepare >> ran; exit 4")
    job.run(task)
    assert (job.ends(task), lines("ran")) == ([("prepare_failed", 4)], ["prepare"])


@pytest.mark.parametrize("kind", ["job", "packed", "script"])
def test_a_program_may_signal_its_own_group_and_does_not_ignore_int(cluster, kind):
    job, task = submit(cluster, kind, "trap '' TERM; trap 'echo INT' INT; kill 0; kill -INT $$")
    assert (job.run(task), job.ends(task), job.log(task=task)) == (0, [SUCCEEDED], "INT\n")


@pytest.mark.parametrize("kind", ["job", "array", "packed"])
def test_an_output_is_collected_and_a_missing_one_fails_the_attempt(cluster, kind):
    outputs = [{"name": name, "path": f"/gateway/output/{name}"} for name in ("made", "forgotten")]
    command = 'echo 1 > "$GATEWAY_JOB_OUTPUT_DIR/made"'
    whole, task = submit(cluster, kind, command, contained=True, outputs=outputs[:1])
    assert (whole.run(task), whole.ends(task)) == (0, [SUCCEEDED])
    assert lines(whole.folder / ("collected/made" if task is None else "collected/made/0/made")) == ["1"]
    half, task = submit(cluster, kind, command, contained=True, outputs=outputs)
    half.run(task)
    assert half.ends(task) == [("missing_output", None)]
    assert "Missing: forgotten" in half.entries("ended", task)[0].text


@pytest.mark.parametrize(
    ("why", "reason"),
    [("", "cancelled"), ("DUE TO TIME LIMIT", "timeout"), ("DUE TO JOB REQUEUE", "requeued")],
)
@pytest.mark.parametrize("kind", ["job", "contained", "script"])
def test_when_slurm_stops_a_job_its_program_cleans_up_and_no_end_is_claimed(cluster, kind, why, reason):
    job, _ = submit(cluster, kind, f"trap 'echo cleaned; exit 0' TERM; {UNTIL_GO}", retries=1)
    attempt = job.start()
    until_up()
    attempt.stop(why)
    assert (attempt.wait(), attempt.requeued, job.ends()) == (143, False, [])
    assert [entry.fields["reason"] for entry in job.entries("stopped")] == [reason]
    assert "cleaned\n" in job.log()


@COMMANDS
def test_a_preempted_program_runs_again_and_spends_no_retry(cluster, kind):
    command = f"trap 'exit 0' TERM; echo $GATEWAY_JOB_FAILURE_COUNT >> ran; {UNTIL_GO}"
    job, task = submit(cluster, kind, command, retries=1)
    attempt = job.start(task)
    until_up()
    attempt.preempt()
    attempt.wait()
    go()
    assert (attempt.requeued, job.run(task, restarts=1)) == (True, 0)
    assert (job.ends(task), lines("ran")) == ([("preempted", None), SUCCEEDED], ["0", "0"])


@pytest.mark.parametrize("kind", ["job", "packed"])
def test_a_program_that_ignores_term_may_finish_in_its_grace_period(cluster, kind):
    job, task = submit(cluster, kind, f"trap '' TERM; {UNTIL_GO}")
    attempt = job.start(task)
    until_up()
    attempt.preempt()
    eventually(lambda: job.entries("preempted", task))
    go()
    attempt.wait()
    assert job.ends(task) == [SUCCEEDED]


def test_a_job_that_slurm_requeues_after_its_end_does_not_run_again(cluster):
    job = cluster.submit("echo >> ran")
    assert (job.run(), job.run(restarts=1), len(lines("ran"))) == (0, 0, 1)


def test_a_spare_copy_does_not_run(cluster):
    job = cluster.submit("echo >> ran")
    assert (job.run(SLURM_JOB_ID="99"), job.entries("started"), lines("ran")) == (125, [], [])


def test_a_job_that_is_marked_as_cancelled_cancels_itself(cluster):
    job = cluster.submit("echo >> ran")
    (job.folder / "cancelled").touch()
    assert (job.run(), job.calls, lines("ran")) == (143, [f"scancel {job.slurm_id}"], [])


def test_a_script_gets_the_signals_of_the_batch_script(cluster):
    job = cluster.submit_script(f"trap 'exit 9' USR1; {UNTIL_GO}")
    attempt = job.start()
    until_up()
    attempt.process.send_signal(signal.SIGUSR1)
    assert (attempt.wait(), job.ends()) == (9, [("exit_code", 9)])


def test_the_first_worker_to_fail_is_blamed(cluster):
    job = cluster.submit(f"[ $RANK = 0 ] || {{ until [ -e up ]; do sleep 0.02; done; exit 5; }}; {UNTIL_GO}", workers=2)
    assert (job.run(), job.ends(), job.entries("ended")[0].number("worker")) == (5, [("exit_code", 5)], 1)


def test_the_leaders_end_stops_the_other_workers(cluster):
    command = f"if [ $RANK = 0 ]; then until [ -e up ]; do sleep 0.02; done; else {UNTIL_GO}; fi"
    job = cluster.submit(command, workers=2, launcher={"type": "plain", "until": "leader"})
    assert (job.run(), job.ends()) == (0, [SUCCEEDED])


def test_srun_is_tried_again_only_while_it_gets_no_step(cluster):
    no = Path("no").absolute()
    refuse = f'echo "srun: error: Unable to create step for job 1: $(<{no})" >&2; rm {no}; exit 1'
    cluster.wrap("srun", f"if [ -e {no} ]; then {refuse}; fi")
    no.write_text("Requested nodes are busy")
    assert cluster.submit("true").run() == 0
    no.write_text("Bad request")
    job = cluster.submit("true")
    assert (job.run(), job.ends()) == (125, [("launch_failed", None)])
    assert job.entries("ended")[0].text == "srun said: Unable to create step for job 1: Bad request"
