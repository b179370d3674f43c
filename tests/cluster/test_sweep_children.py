"""A sweep's children follow its verdict, with no command running, whatever Slurm makes of its Slurm jobs."""

import pytest

from tests.cluster import faults
from tests.cluster.faults import starts
from tests.cluster.harness import as_root, eventually, outcome
from tests.cluster.test_packing import BARE, UNTIL_GO, numbers, submit_run, tasks
from tests.cluster.test_sweeps import small_arrays

RULED_OUT = ("cancelled", "dependency_failed", None)


def child(name, when, parent="sweep", **fields):
    return {"name": name, "depends_on": [{"job": parent, "when": when}], "command": f"echo {name} >> ran", **fields}


def submit_sweep(user, *children, count=2, **fields):
    """Returns the Slurm id of its first array."""
    sweep = {"name": "sweep", "command": f"echo $N >> starts; {UNTIL_GO}", **numbers(count), **fields}
    submit_run(user, sweep, *children, **BARE)
    return user.status("sweep")["slurm_job_id"]


def kill(packer):
    as_root("scancel", "--signal=KILL", "--batch", packer)
    eventually(lambda: not as_root("squeue", "-hj", packer, "-t", "RUNNING,COMPLETING"), "the packer to go")


def what_ran(user):
    faults.until_slurm_is_done(user)
    return sorted((user.folder / "ran").read_text().split())


def never_ran(job):
    return (outcome(job), job["started_at"]) == (RULED_OUT, None)


@pytest.mark.core
def test_a_sweep_that_gets_over_a_dead_and_a_held_packer_starts_its_child_and_no_alarm(alice):
    # The alarm would not get a node for an hour, so it is the sweep that cancels it.
    children = child("next", "succeeded"), child("always", "ended"), child("alarm", "unsuccessful", start_at="now+1h")
    array = submit_sweep(alice, *children, count=3, pack=True, max_parallel=3, start_at="now+1h")
    alice.run("scontrol", "hold", f"{array}_2")
    alice.run("scontrol", "update", f"JobId={array}", "StartTime=now")
    eventually(lambda: len(starts(alice)) == 2, "two packers to be busy")
    kill(f"{array}_0")
    alice.write("go", "")
    assert what_ran(alice) == ["always", "next"]
    sweep, *_, alarm = alice.json("wait", "run")
    assert (sweep["tasks"], never_ran(alarm), alarm["skipped"]) == ({"succeeded": 3}, True, True)


@pytest.mark.core
def test_a_sweep_whose_packers_all_die_fails_and_only_its_alarm_runs(alice):
    children = child("next", "succeeded"), child("array", "succeeded", **numbers(2)), child("alarm", "unsuccessful")
    children += (child("packed", "succeeded", pack=True, **numbers(2)),)
    later = child("later", "succeeded", "next"), child("fallback", "unsuccessful", "next")
    array = submit_sweep(alice, *children, *later, pack=True, max_parallel=1)
    alice.until_file("starts")
    kill(f"{array}_0")
    assert what_ran(alice) == ["alarm", "fallback"]
    jobs = {job["name"]: job for job in alice.json("wait", "run", expect=1)}
    assert (jobs["sweep"]["state"], jobs["sweep"]["tasks"]) == ("failed", {"failed": 2})
    for name in ("next", "array", "packed", "later"):
        assert (never_ran(jobs[name]), jobs[name]["skipped"]) == (True, False), name
    assert list(map(outcome, tasks(alice, "array") + tasks(alice, "packed"))) == [RULED_OUT] * 4


@pytest.mark.core
def test_a_waiting_task_that_is_cancelled_in_one_of_several_arrays_counts(alice):
    small_arrays(alice)
    alice.write("go", "")
    children = child("next", "succeeded"), child("alarm", "unsuccessful")
    first = submit_sweep(alice, *children, count=3, start_at="now+1h")
    alice.run("scancel", f"{first}_0")
    for slurm_id in (slurm_id for slurm_id, name, _ in alice.slurm_jobs() if name.startswith("sweep")):
        alice.run("scontrol", "update", f"JobId={slurm_id}", "StartTime=now", expect=None)
    assert what_ran(alice) == ["alarm"]
    assert (alice.status("sweep")["state"], never_ran(alice.status("next"))) == ("cancelled", True)


def test_the_alarm_of_a_retried_array_is_skipped(alice):
    job = alice.wait(alice.submit("[ $N != 1 ]", name="sweep", **numbers(3), **BARE))
    (again,) = alice.json("retry", job["id"], "--command", UNTIL_GO)
    children = child("next", "succeeded", again["id"]), child("alarm", "unsuccessful", again["id"], start_at="now+1h")
    submit_run(alice, *children, **BARE)
    alice.write("go", "")
    assert (what_ran(alice), alice.status("alarm")["skipped"]) == (["next"], True)
