"""Preemption with a grace period, and a controller that misses a step's end."""

import time

import pytest

from tests.cluster import faults
from tests.cluster.faults import SUCCEEDED
from tests.cluster.harness import as_root, eventually, outcome

PREEMPTED = ("failed", "preempted", None)
# The grace period is longer than KillWait, and so is the time that it takes to save.
GRACE = "PartitionName=grace Nodes=n[2-4] PriorityTier=1 GraceTime=18"
LONG_GRACE = "PartitionName=long-grace Nodes=n1 PriorityTier=1 GraceTime=40"
WORK = """
[ $GATEWAY_JOB_ATTEMPT -gt ${TIMES:-1} ] || {
  trap "$ANSWER" ${SIGNAL:-TERM}
  echo >> up.$GATEWAY_JOB_NAME
  until [ -e stop.$GATEWAY_JOB_NAME ]; do sleep 0.3 & wait; done
}
echo $GATEWAY_JOB_NAME.$GATEWAY_JOB_FAILURE_COUNT >> done
"""
SAVE = "sleep $((13 * (RANK == WORLD_SIZE - 1))); echo $GATEWAY_JOB_NAME >> saved; exit 1"
# On n3 the job is still being signalled, as it often is for a moment when it has several nodes.
# On n1 the first look at the time limit waits until a grace period has begun, whose end Slurm then shows in its place.
SQUEUE = """
if [[ $SLURMD_NODENAME == n3 ]]; then "$real" "$@" | sed s/RUNNING/SIGNALING/; exit; fi
if [[ $SLURMD_NODENAME == n1 && -z $SLURM_RESTART_COUNT ]]; then
  echo >> {folder}/asked
  until "$real" -h -j "$SLURM_JOB_ID" -O preempttime | grep -q '[0-9]'; do sleep 0.3; done
fi
exec "$real" "$@"
"""


def job(name, answer="-", nodes="n4", variables=None, **fields):
    variables = {"ANSWER": answer, **(variables or {})}
    return {"name": name, "environment": variables, "slurm": {"nodelist": nodes}, **fields}


def preempt(node):
    as_root("sbatch", "-p", "urgent", "-w", node, "-c", "8", "-o", "/dev/null", "--wrap=true")


def lines(user, name):
    path = user.folder / name
    return path.read_text().splitlines() if path.exists() else []


def has_heard(user, name):
    return any(" preempted " in record.read_text() for record in user.home.glob(f"jobs/{name}-*/**/record"))


@pytest.mark.core
@pytest.mark.disruptive
def test_preemption_with_a_grace_period(alice):
    in_a_shell = {"image": "busybox", "command": "sh work.sh; exit $?"}
    two_workers = {"workers": 2, "checkpoint": {"signal": "USR1"}, "resources": {"timeout": "20m"}}
    jobs = [
        job("retries", retries=1),
        job("sweep", retries=1, matrix={"N": [0, 1]}),
        job("saves", SAVE, **in_a_shell),
        job("checkpoints", SAVE, "n[3-4]", {"SIGNAL": "USR1"}, **two_workers, **in_a_shell),
        job("finishes", ""),
        job("deaf", ""),
        job("often", nodes="n2", variables={"TIMES": "5"}),
        job("late", nodes="n1", queue="long-grace", matrix={"N": [0]}, pack=True, timeout="20m"),
    ]
    child = {"name": "child", "command": "echo child >> done", "depends_on": [each["name"] for each in jobs]}
    alice.write("work.sh", WORK)
    alice.wrap("squeue", SQUEUE.format(folder=alice.folder))
    defaults = {"image": "none", "queue": "grace", "command": "exec bash work.sh"}
    with faults.configured(GRACE, LONG_GRACE):
        alice.gateway("submit", alice.write("run.yaml", {"defaults": defaults, "jobs": [*jobs, child]}))
        alice.until_file("asked")
        preempt("n1")
        early = [f"up.{each['name']}" for each in jobs[:-1]]
        eventually(lambda: sum(len(lines(alice, name)) for name in early) == 9, "the programs to start")
        preempt("n4")
        eventually(lambda: has_heard(alice, "finishes"), "the grace period")
        alice.write("stop.finishes", "")
        for times in range(1, 6):
            eventually(lambda times=times: len(lines(alice, "up.often")) == times, f"start number {times}")
            preempt("n2")
        eventually(lambda: "child" in lines(alice, "done"), "the child, with no gateway command")
        faults.until_slurm_is_done(alice)
        found = {each["name"]: each for each in alice.json("status", *(each["name"] for each in jobs), "--tasks")}

    once = ["checkpoints", "checkpoints", "deaf", "finishes", "late", "often", "retries", "saves", "sweep", "sweep"]
    assert sorted(lines(alice, "done")) == sorted(["child", *(f"{name}.0" for name in once)])
    assert sorted(lines(alice, "saved")) == ["checkpoints", "checkpoints", "saves"]
    attempts = {name: (each["task_list"] or [each])[0]["attempts"] for name, each in found.items()}
    assert {name: list(map(outcome, each)) for name, each in attempts.items()} == {
        **{each["name"]: [PREEMPTED, SUCCEEDED] for each in jobs},
        "finishes": [SUCCEEDED],
        "often": [*[PREEMPTED] * 5, SUCCEEDED],
    }


@pytest.mark.disruptive
def test_exit_0_in_a_grace_period_means_done_only_without_a_term(alice):
    packed, contained = {"matrix": {"N": [0]}, "pack": True}, {"image": "busybox", "command": "sh work.sh"}
    scripts = {
        "step-stops": "srun bash work.sh",
        "no-step": "bash work.sh",
        "step-before": "srun true; sleep 2; bash work.sh",
    }
    for name, body in scripts.items():
        alice.write(f"{name}.sh", f"#!/bin/bash\n{body}\n")
    stop = [
        job("stops", "exit 0"),
        job("contained", "exit 0", **contained),
        job("child-dies", command="trap '' TERM; env --default-signal bash work.sh; true"),
        job("task", "exit 0", matrix={"N": [0]}),
        job("packed", "exit 0", **packed),
        job("unwarned", "exit 0", checkpoint={"signal": "USR1"}, timeout="20m"),
        job("step-stops", "exit 0", script="step-stops.sh"),
    ]
    finish = [
        job("deaf-in-a-shell", "", "n3", image="busybox", command="sh work.sh; exit $?"),
        job("deaf-packed", "", "n3", **packed),
        job("warned", "touch stop.warned", "n3", {"SIGNAL": "USR1"}, checkpoint={"signal": "USR1"}, timeout="20m"),
        job("no-step", nodes="n3", script="no-step.sh"),
        job("step-before", nodes="n3", script="step-before.sh"),
    ]
    names = [each["name"] for each in (*stop, *finish)]
    child = {"name": "child", "command": "cp done seen", "depends_on": names}
    alice.write("work.sh", WORK)
    run = {"defaults": {"image": "none", "queue": "grace", "command": "exec bash work.sh"}}
    with faults.configured("PartitionName=grace Nodes=n[3-4] PriorityTier=1 GraceTime=120"):
        alice.gateway("submit", alice.write("run.yaml", run | {"jobs": [*stop, *finish, child]}))
        eventually(lambda: all(lines(alice, f"up.{name}") for name in names), "the programs to start")
        preempt("n3")
        preempt("n4")
        eventually(lambda: all(has_heard(alice, name) for name in ("deaf-in-a-shell", "deaf-packed")), "the TERM")
        for each in finish:
            alice.write(f"stop.{each['name']}", "")
        seen = alice.until_file("seen")
        faults.until_slurm_is_done(alice)
        found = {each["name"]: each for each in alice.json("status", *names, "--tasks")}

    assert sorted(seen.split()) == sorted(f"{name}.0" for name in names)
    attempts = {name: (each["task_list"] or [each])[0]["attempts"] for name, each in found.items()}
    assert {name: list(map(outcome, each)) for name, each in attempts.items()} == {
        **{each["name"]: [PREEMPTED, SUCCEEDED] for each in stop},
        **{each["name"]: [SUCCEEDED] for each in finish},
    }
    assert [each[-1]["message"] for each in attempts.values()] == [None] * len(names)


@pytest.mark.disruptive
def test_a_job_that_fails_while_the_controller_is_down_ends(alice):
    """The controller never hears that the step has ended, and so keeps its CPUs from any later one."""
    command = f"{faults.UNTIL_GO}; exit 3"
    job_ids = [faults.submit(alice, command=command, workers=workers) for workers in (1, 2)]
    faults.until_started(alice, 3)
    records = [alice.home / "jobs" / job_id / "record" for job_id in job_ids]
    logs = [record.with_name("slurm.log") for record in records]
    with faults.stopped("slurmctld"):
        alice.write("go", "")
        eventually(lambda: all("Terminating StepId" in log.read_text() for log in logs), "the steps to end")
        time.sleep(11)  # Until Slurm gives up telling the controller.
    eventually(lambda: all(" ended " in record.read_text() for record in records), "the jobs to end")
    assert [outcome(alice.wait(job_id)) for job_id in job_ids] == [("failed", "exit_code", 3)] * 2
