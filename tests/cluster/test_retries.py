"""Retries and continuations happen with no gateway command running."""

import pytest

from tests.cluster.harness import as_root, eventually, outcome


def outcomes(job):
    return [outcome(attempt) for attempt in job["attempts"]]


def test_a_timeout_is_retried_with_more_time(alice):
    command = '[ "$GATEWAY_JOB_ATTEMPT" = 2 ] || sleep 600'
    alice.site(queues={"batch": {"limits": {"timeout": "3m"}}})
    job = alice.wait(alice.submit(command, timeout="1m", retries={"job": 1, "timeout_factor": 5}))
    assert outcomes(job) == [("failed", "timeout", None), ("succeeded", None, 0)]
    assert "It gets 3 minutes" in job["attempts"][0]["message"]
    assert as_root("squeue", "-ht", "all", "-j", job["slurm_job_id"], "-o", "%l") == "3:00\n"


@pytest.mark.core
def test_retries_need_nobody_and_keep_each_attempts_log(alice):
    command = "echo $GATEWAY_JOB_ATTEMPT $GATEWAY_JOB_FAILURE_COUNT | tee -a ran; exit $((GATEWAY_JOB_ATTEMPT + 2))"
    job_id = alice.submit(command, retries=1)
    eventually(lambda: [state for *_, state in alice.slurm_jobs()] == ["FAILED"], "Slurm to finish the job")
    job = alice.wait(job_id)
    assert outcomes(job) == [("failed", "exit_code", 3), ("failed", "exit_code", 4)]
    assert [event["kind"] for event in job["events"]][2:] == ["started", "requeued", "started", "failed"]
    assert (alice.folder / "ran").read_text() == "1 0\n2 1\n"
    assert (alice.logs(job_id, "--attempt", "1"), alice.logs(job_id)) == ("1 0\n", "2 1\n")


def test_exit_codes_limit_retries_and_delay_holds(alice):
    command = "date +%s >> times; exit $((GATEWAY_JOB_ATTEMPT == 1 ? 75 : 1))"
    job = alice.wait(alice.submit(command, retries={"job": 5, "exit_codes": [75], "delay": "20s"}))
    assert [code for *_, code in outcomes(job)] == [75, 1]
    first, second = map(int, (alice.folder / "times").read_text().split())
    assert second - first >= 20


@pytest.mark.core
@pytest.mark.usefixtures("memory_limits")
def test_memory_grows_up_to_the_queues_limit(alice):
    alice.site(queues={"batch": {"limits": {"memory": "500M"}}})
    command = "head -c 300000000 /dev/zero > /dev/shm/big"
    job = alice.wait(alice.submit(command, resources={"memory": "150M"}, retries={"job": 1, "memory_factor": 8}))
    assert outcomes(job) == [("failed", "out_of_memory", 137), ("succeeded", None, 0)]
    assert "It gets 500M of memory" in job["attempts"][0]["message"]


@pytest.mark.usefixtures("memory_limits")
def test_a_refusal_by_the_site_is_recorded(alice):
    alice.wrap("scontrol", '[ "$1" != update ] || { echo "Access/permission denied" >&2; exit 1; }; exec $real "$@"')
    job = alice.wait(
        alice.submit("tail /dev/zero", resources={"memory": "150M"}, retries={"job": 1, "memory_factor": 2})
    )
    assert outcomes(job) == [("failed", "out_of_memory", 137)] * 2
    assert "The site refused 300M of memory: Access/permission denied" in job["attempts"][0]["message"]


def test_a_change_is_made_where_the_requeues_term_reaches_every_process(alice):
    alice.wrap("scontrol", '[ "$1" != update ] || { kill -TERM $PPID $$; sleep 0.5; }; exec $real "$@"')
    job = alice.wait(alice.submit("[ $GATEWAY_JOB_ATTEMPT = 2 ]", image="none", retries={"job": 1, "delay": "6s"}))
    assert outcomes(job) == [("failed", "exit_code", 1), ("succeeded", None, 0)]
    assert "It gets a delay of 6 seconds" in job["attempts"][0]["message"]


@pytest.mark.core
def test_a_cancel_just_before_the_requeue_is_not_undone(alice):
    alice.wrap("scontrol", '[ "$1" != requeue ] || { scancel "$3"; sleep 1; }; exec $real "$@"')
    job = alice.wait(alice.submit("echo x >> ran; exit 1", retries=3))
    assert (job["state"], len(job["attempts"])) == ("cancelled", 1)
    eventually(lambda: [state for *_, state in alice.slurm_jobs()] == ["CANCELLED"], "Slurm to finish the job")
    assert (alice.folder / "ran").read_text() == "x\n"


def test_a_requeue_spends_no_retries(alice):
    job_id = alice.submit(
        "echo $GATEWAY_JOB_FAILURE_COUNT >> ran; [ $GATEWAY_JOB_ATTEMPT != 1 ] || sleep 600; exit 1", retries=1
    )
    alice.until_file("ran")
    alice.run("scontrol", "requeue", alice.status(job_id)["slurm_job_id"])
    assert [reason for _, reason, _ in outcomes(alice.wait(job_id))] == ["requeued", "exit_code", "exit_code"]
    assert (alice.folder / "ran").read_text().split() == ["0", "0", "1"]


@pytest.mark.core
def test_the_checkpoint_signal_reaches_a_program_under_a_shell(alice):
    program = """
        saved=$GATEWAY_JOB_CHECKPOINT_DIR/$RANK
        [ ! -e $saved ] || exec cat $saved
        trap 'sleep $((RANK * 2)); echo "state of $RANK" > $saved; exit 1' USR2
        while :; do sleep 0.2; done
    """
    alice.write("train.sh", program)
    command = "sh train.sh | cat"
    job = alice.wait(alice.submit(command, workers=2, timeout="1m", checkpoint={"signal": "SIGUSR2", "before": "42s"}))
    assert outcomes(job) == [("failed", "requeued", None), ("succeeded", None, 0)]
    assert alice.logs("job") == "[0] state of 0\n[1] state of 1\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [(0, [("succeeded", None, 0)]), (1, [("failed", "requeued", None), ("failed", "timeout", None)])],
)
def test_continuations_end_at_exit_0_or_at_their_limit(alice, code, expected):
    command = f"trap 'exit {code}' USR1; while :; do sleep 0.2; done"
    job = alice.wait(alice.submit(command, timeout="1m", checkpoint={"before": "42s", "max_continuations": 1}))
    assert outcomes(job) == expected


def test_a_program_that_does_not_handle_the_warning_runs_on(alice):
    job = alice.wait(alice.submit("sleep 24", timeout="1m", checkpoint={"before": "42s"}))
    assert outcomes(job) == [("succeeded", None, 0)]


@pytest.mark.parametrize("slow", ["batch", "worker"])
def test_a_warning_that_comes_before_the_program_has_started_is_kept_for_it(alice, slow):
    alice.site(apptainer={"setup": f'[ "$role" != {slow} ] || sleep 22'})
    command = "trap 'exit 0' USR1; while :; do sleep 0.2; done"
    job = alice.wait(alice.submit(command, timeout="2m", checkpoint={"before": "102s", "max_continuations": 0}))
    assert outcomes(job) == [("succeeded", None, 0)]
