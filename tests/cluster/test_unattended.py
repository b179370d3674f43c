"""Hangs, bad nodes and sweeps that give up, with no gateway command running meanwhile."""

from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome

PROGRAMS = Path(__file__).with_name("programs")
SUCCEEDED = ("succeeded", None, 0)
DEADLOCK = """
import os, threading
def hangs_here():
    if os.environ["GATEWAY_JOB_ATTEMPT"] == "1":
        threading.Event().wait()
    return "done"
"""
FAILS_ON_N2 = '[ "$(hostname)" != n2 ]'


def left_alone(user, job_id):
    """Waits until Slurm is done with it, and only then asks the gateway."""
    active = {"PENDING", "RUNNING", "COMPLETING", "REQUEUED", "CONFIGURING"}
    eventually(lambda: active.isdisjoint(state for *_, state in user.slurm_jobs()), "Slurm to finish")
    return user.wait(job_id)


def reasons(job):
    return [attempt["reason"] for attempt in job["attempts"]]


def tasks_of(user, job_id):
    return user.json("status", job_id, "--tasks")[0]["task_list"]


@pytest.mark.core
def test_a_hung_job_leaves_its_stacks_and_is_retried(alice):
    alice.write("hang.py", f"{DEADLOCK}hangs_here()")
    job_id = alice.submit("python3 hang.py", image="none", workers=2, stall_timeout="15s", retries=1)
    assert reasons(left_alone(alice, job_id)) == ["stalled", None]
    assert alice.logs(job_id, "--attempt", "1").count("line 5 in hangs_here") == 2


def test_a_scripts_steps_leave_their_stacks_on_every_node(alice):
    alice.write("hang.py", f"{DEADLOCK}hangs_here()")
    alice.write("job.sh", "#!/bin/bash\n#SBATCH --nodes=2\nsrun python3 hang.py & python3 hang.py\ntouch went-on\n")
    job_id = alice.gateway("submit", "job.sh", "--set", "stall_timeout=15s").stdout.strip()
    assert outcome(left_alone(alice, job_id)) == ("failed", "stalled", None)
    assert alice.logs(job_id).count("line 5 in hangs_here") == 3
    assert alice.logs(job_id).count("[gateway: the job has stalled") == 3
    assert not (alice.folder / "went-on").exists()


def test_a_script_whose_python_prints_is_alive(alice):
    alice.write("slow.py", "import time\nfor epoch in range(14): print(epoch); time.sleep(1)")
    alice.write("job.sh", "#!/bin/bash\npython3 slow.py\n")
    job_id = alice.gateway("submit", "job.sh", "--set", "stall_timeout=8s").stdout.strip()
    assert outcome(alice.wait(job_id)) == SUCCEEDED


def test_warm_tasks_and_functions_stall_too(alice):
    alice.keep_images(queues={"batch": {"defaults": {"stall_timeout": "15s"}}})
    alice.write("hang.py", DEADLOCK)
    command = "python -c 'import hang; hang.hangs_here()'"
    job_id = alice.submit(command, image="python:3", matrix={"N": [1]}, pack=True, retries=1)
    program = """if True:
        import gateway, hang
        with gateway.Executor(name="calls") as executor:
            one, many = executor.submit(hang.hangs_here), executor.map(lambda _: hang.hangs_here(), [1])
            try:
                list(many)
            except gateway.JobError as error:
                print(error.reason, "in hangs_here" in str(error))
            print(one.exception().reason, "in hangs_here" in str(one.exception()))
    """
    assert alice.run("/opt/gateway/bin/python", "-c", program).stdout == "stalled True\n" * 2
    assert outcome(alice.wait(job_id)) == SUCCEEDED
    assert reasons(tasks_of(alice, job_id)[0]) == ["stalled", None]
    assert "in hangs_here" in alice.logs(job_id, "--task", "0", "--attempt", "1")


def test_an_unusual_silence_shows_in_place_of_the_time_left(alice):
    command = (
        """echo '{"progress": 0.35}' >> $GATEWAY_JOB_METRICS; until [ -e go ]; do sleep 1; done; echo; sleep 600"""
    )
    job_id = alice.submit(command)
    eventually(lambda: alice.status(job_id)["silent_since"], "the silence to be noticed")
    status = alice.gateway("status", job_id).stdout
    assert ("silent for" in status, "35%\n" in status, "silent for" in alice.gateway("list").stdout) == (True,) * 3
    alice.write("go", "")
    alice.until(job_id, state="running", silent_since=None)


@pytest.mark.core
def test_a_retry_keeps_off_the_node_that_failed_and_names_it(alice):
    job_id = alice.submit("hostname >> nodes; false", image="none", retries=2, slurm={"exclude": "n1,n2"})
    job = left_alone(alice, job_id)
    first, second, third = (alice.folder / "nodes").read_text().split()
    assert ({first, second}, third) == ({"n3", "n4"}, first)
    assert [attempt["node"] for attempt in job["attempts"]] == [first, second, third]
    assert job["message"] == f"The command exited with code 1. It ran on {third}."
    (retried,) = alice.json("retry", job_id, "--retries", "0")
    assert (alice.wait(retried["id"])["nodes"], alice.status(retried["id"])["spec"]["slurm"]) == (
        [second],
        {"exclude": "n1,n2"},
    )


def test_a_job_that_fits_one_node_is_retried_there(alice):
    job_id = alice.submit("false", image="none", retries=1, slurm={"nodelist": "n3"})
    assert reasons(left_alone(alice, job_id)) == ["exit_code"] * 2
    (retried,) = alice.json("retry", job_id, "--retries", "0")
    assert alice.wait(retried["id"])["nodes"] == ["n3"]


def test_a_node_whose_gpus_fail_is_left_without_a_retry(alice):
    broken = "mkdir ../first 2>/dev/null && hostname > ../first/node; [ $(cat ../first/node) != $(hostname) ] || exit 9"
    alice.write(alice.bin / "nvidia-smi", f"#!/bin/sh\ncd {alice.folder}\n{broken}\necho 'GPU 0: A100'\n", 0o755)
    job = left_alone(alice, alice.submit("true", resources={"gpu": 1}))
    assert reasons(job) == ["launch_failed", None]
    assert f"nvidia-smi fails on {job['attempts'][0]['node']}" in job["attempts"][0]["message"]


@pytest.mark.disruptive
@pytest.mark.parametrize(("retries", "most_failed"), [(1, 0), (0, 40)])
def test_one_bad_node_in_four_costs_a_packed_sweep_little(alice, retries, most_failed):
    matrix, whole_nodes = {"N": {"range": [0, 2000]}}, {"exclusive": True}
    fields = {"pack": True, "max_parallel": 32, "resources": {"cpu": 1}, "slurm": whole_nodes, "retries": retries}
    job = left_alone(alice, alice.submit(f"{FAILS_ON_N2} && sleep 0.1", image="none", matrix=matrix, **fields))
    assert job["tasks"]["succeeded"] >= 2000 - most_failed
    assert "Failures gather on n2 " in job["message"]


def test_a_sweep_that_fails_everywhere_ends(alice):
    job_id = alice.submit(
        "echo >> ran; false", image="none", matrix={"N": {"range": [0, 150]}}, pack=True, max_parallel=2
    )
    job = left_alone(alice, job_id)
    assert (job["tasks"], "gather" in job["message"]) == ({"failed": 150}, False)
    assert (alice.folder / "ran").read_text() == "\n" * 150


@pytest.mark.core
@pytest.mark.parametrize("pack", [False, True])
def test_a_sweep_gives_up_at_its_max_failures_and_a_retry_takes_up_the_rest(alice, pack):
    command = "[ -e mended ] || case $N in 0) ;; 2) sleep 600 ;; *) exit 3 ;; esac"
    fields = {"matrix": {"N": list(range(8))}, "max_parallel": 2, "max_failures": "25%", "pack": pack}
    job = left_alone(alice, alice.submit(command, image="none", **fields))
    assert (outcome(job), "max_failures" in job["message"]) == (("failed", "exit_code", 3), True)
    ends = [(task["state"], task["reason"]) for task in tasks_of(alice, job["id"])]
    assert (ends.count(("failed", "exit_code")), ends.count(("cancelled", "max_failures"))) == (2, 5)
    alice.write("mended", "")
    (retried,) = alice.json("retry", job["id"])
    assert alice.wait(retried["id"])["tasks"] == {"succeeded": 7}


@pytest.mark.core
def test_all_ranks_restart_within_the_allocation(alice):
    command = """
        [ $GATEWAY_JOB_FAILURE_COUNT = 0 ] || exec cat /tmp/staged
        [ $RANK = 3 ] && exit 1
        sleep 600
    """
    launcher = {"type": "torch", "processes_per_node": 2}
    job_id = alice.submit(
        command, prepare="echo data > /tmp/staged", workers=2, launcher=launcher, retries={"replica": 1}
    )
    job = left_alone(alice, job_id)
    assert (reasons(job), alice.logs(job_id).count("data")) == ([None], 4)
    assert "Restarts=0" in as_root("scontrol", "show", "job", job["slurm_job_id"])


@pytest.mark.parametrize(("ranks", "fields"), [(1, {}), (2, {}), (2, {"writable": True, "user": "root"})])
def test_a_nodes_ranks_and_exec_can_read_each_others_memory(alice, ranks, fields):
    alice.keep_images()
    alice.write("read.py", (PROGRAMS / "read_neighbour.py").read_text())
    launcher = {"type": "torch", "processes_per_node": ranks}
    job_id = alice.submit("python read.py", image="python:3", launcher=launcher, **fields)
    alice.until(job_id, state="running")
    eventually(lambda: len(alice.logs(job_id).splitlines()) >= ranks, "the ranks to read")
    assert sorted(alice.logs(job_id).splitlines()) == [f"rank {rank}" for rank in range(ranks)]
    assert alice.gateway("exec", job_id, "--", "python", "read.py", "0").stdout == "rank 0\n"
    alice.write("go", "")
    assert outcome(alice.wait(job_id)) == SUCCEEDED


def test_ranks_outlive_the_first_and_start_apart_where_they_cannot_share(alice):
    command = "readlink /proc/self/ns/user; [ $RANK = 0 ] || { sleep 3; ls -R /bin > /dev/null; }"
    launcher = {"type": "torch", "processes_per_node": 2}
    assert len(set(alice.output_of(command, launcher=launcher).split())) == 1
    alice.wrap(
        "apptainer",
        '[ "$1" != buildcfg ] || { $real buildcfg | sed s/SUID_INSTALL=0/SUID_INSTALL=1/; exit; }; exec $real "$@"',
    )
    assert len(set(alice.output_of(f"{command}; sleep 2", launcher=launcher).split())) == 2
