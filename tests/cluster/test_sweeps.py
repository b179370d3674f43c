"""A matrix runs as Slurm arrays, and each task is a job of its own."""

import pytest

from tests.cluster.harness import as_root, outcome


def tasks_of(user, job):
    return user.json("status", job, "--tasks")[0]["task_list"]


def small_arrays(user):
    user.wrap(
        "scontrol",
        '[ "$*" != "show config" ] || { $real "$@" | sed "/^MaxArraySize/s/=.*/= 2/"; exit; }; exec $real "$@"',
    )


@pytest.mark.core
def test_each_task_has_its_values_state_logs_and_retries(alice):
    alice.write("in/a b.txt", "")
    alice.write("in/$(c).txt", "")
    command = """echo "$GATEWAY_JOB_TASK_INDEX $FILE $N"; echo $GATEWAY_JOB_TASK_INDEX >> ran
        case $GATEWAY_JOB_TASK_INDEX.$GATEWAY_JOB_ATTEMPT in 1.1|3.*) [ -e mended ] || exit 6;; esac"""
    job = alice.wait(alice.submit(command, matrix={"FILE": {"glob": "in/*"}, "N": ["007", "x"]}, retries=1))
    assert (outcome(job), job["tasks"]) == (("failed", "exit_code", 6), {"succeeded": 3, "failed": 1})
    tasks = tasks_of(alice, job["id"])
    assert [len(task["attempts"]) for task in tasks] == [1, 2, 1, 2]
    assert tasks[2]["values"] == {"FILE": "in/a b.txt", "N": "007"}
    assert alice.logs("job", "--task", "1") == "1 in/$(c).txt x\n"
    assert alice.logs("job").splitlines()[2] == "[task 2] 2 in/a b.txt 007"

    alice.write("mended", "")
    (again,) = alice.json("retry", job["id"], "--wait")
    assert again["tasks"] == {"succeeded": 1}
    assert [task["state"] for task in tasks_of(alice, again["id"])] == ["succeeded"] * 4
    assert alice.logs(again["id"]).splitlines()[2:] == ["[task 2] 2 in/a b.txt 007", "[task 3] 3 in/a b.txt x"]
    assert [event["kind"] for event in job["events"]].count("requeued") == 1
    assert sorted((alice.folder / "ran").read_text().split()) == list("0112333")


def test_max_parallel_holds_across_arrays_and_a_child_waits_for_all(alice):
    small_arrays(alice)
    sweep = {"name": "sweep", "command": "mkdir alone && sleep 0.5 && echo $I >> ran && rmdir alone", "max_parallel": 1}
    jobs = [
        sweep | {"matrix": {"I": {"range": [10, 15]}}},
        {"name": "after", "command": "cat ran", "depends_on": "sweep"},
    ]
    alice.gateway("submit", alice.write("p.yaml", {"defaults": {"image": "none"}, "jobs": jobs}), "--wait")
    assert sorted(alice.logs("after").split()) == ["10", "11", "12", "13", "14"]
    assert len({name for _, name, _ in alice.slurm_jobs()}) == 4


@pytest.mark.core
def test_a_task_starts_without_a_run_of_the_login_profile(alice):
    small_arrays(alice)
    output = alice.output_of("echo $I ${SLURM_GET_USER_ENV:-no}", image="none", matrix={"I": list("abc")})
    assert sorted(output.splitlines()) == ["[task 0] a no", "[task 1] b no", "[task 2] c no"]


def test_a_sweep_runs_behind_a_wrapper_that_drops_variables(alice):
    small_arrays(alice)
    alice.wrap("sbatch", 'exec env -i PATH="$PATH" $real "$@"')
    job = alice.submit("echo $I >> ran", image="none", matrix={"I": [1, 2, 3]})
    assert alice.wait(job)["tasks"] == {"succeeded": 3}
    assert sorted((alice.folder / "ran").read_text().split()) == list("123")


def test_one_task_can_be_cancelled(alice):
    small_arrays(alice)
    job = alice.submit("until [ -e go ]; do sleep 0.2; done", image="none", matrix={"I": [1, 2, 3]})
    alice.until(job, tasks={"running": 3})
    alice.gateway("cancel", job, "--task", "2")
    alice.until(job, tasks={"running": 2, "cancelled": 1})
    alice.write("go", "")
    assert alice.wait(job)["state"] == "cancelled"
    assert [task["reason"] for task in tasks_of(alice, job)] == [None, None, "by_user"]


def test_a_sweep_cut_short_between_arrays_is_completed_once(alice):
    small_arrays(alice)
    alice.wrap("sbatch", '$real "$@"; case "$*" in *GATEWAY_ARRAY=1*) kill -9 $PPID;; esac')
    alice.submit("echo $I >> ran", image="none", matrix={"I": {"range": [0, 5]}}, expect=-9)
    alice.unwrap("sbatch")
    assert alice.wait("job")["tasks"] == {"succeeded": 5}
    assert sorted((alice.folder / "ran").read_text().split()) == list("01234")


@pytest.mark.core
def test_2500_tasks_are_submitted_counted_and_cancelled(alice):
    job = alice.submit("sleep 600", image="none", matrix={"I": {"range": [0, 2500]}}, max_parallel=2)
    alice.until(job, tasks={"queued": 2498, "running": 2})
    names = as_root("squeue", "-hr", "-o", "%j").split()
    assert [names.count(name) for name in (job, f"{job}.1", f"{job}.2")] == [1001, 1001, 498]
    alice.gateway("cancel", job)
    ended = alice.wait(job)
    assert (ended["state"], ended["tasks"]) == ("cancelled", {"cancelled": 2500})
    assert job not in as_root("squeue", "-h", "-t", "PD,R", "-o", "%j")


def test_a_child_is_handed_over_although_slurm_forgot_an_early_array(alice):
    small_arrays(alice)
    command = "[ $I != 2 ] || until [ -e go ]; do sleep 0.2; done"
    sweep = alice.submit(command, image="none", matrix={"I": [0, 1, 2]})
    first = alice.until(sweep, tasks={"running": 1, "succeeded": 2})["slurm_job_id"]
    alice.wrap("squeue", f'$real "$@" | grep -v "^{first}\\b"')
    child = alice.submit("true", "--depends-on", sweep, name="child", image="none")
    alice.until(child, state="queued", reason="dependency")
    alice.write("go", "")
    assert alice.wait(child)["state"] == "succeeded"


@pytest.mark.core
def test_a_waiting_task_that_scancel_removes_is_cancelled(alice):
    job = alice.status(alice.submit("true", image="none", matrix={"N": [0, 1, 2]}, start_at="now+1h"))
    alice.run("scancel", f"{job['slurm_job_id']}_1")
    assert alice.status(job["id"])["tasks"] == {"queued": 2, "cancelled": 1}
    alice.run("scontrol", "update", f"JobId={job['slurm_job_id']}", "StartTime=now")
    assert alice.wait(job["id"])["tasks"] == {"succeeded": 2, "cancelled": 1}
