"""A job's state is right whichever source of evidence is missing or misleading."""

import pytest

from tests.cluster import faults
from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED, UNTIL_GO, starts, submit
from tests.cluster.harness import as_root, eventually, outcome


def running_job(user, **fields):
    job_id = user.submit(UNTIL_GO, **fields)
    faults.until_started(user)
    return user.until(job_id, state="running")


def assert_second_attempt_succeeds(user, job, reason):
    user.write("go", "")
    ended = user.wait(job["id"])
    assert (outcome(ended), ended["slurm_job_id"]) == (SUCCEEDED, job["slurm_job_id"])
    assert [(each["state"], each["reason"]) for each in ended["attempts"]] == [("failed", reason), ("succeeded", None)]
    assert starts(user) == [job["id"]] * 2
    for number in ("1", "2"):
        assert user.logs(job["id"], "--attempt", number).splitlines()[0] == f"attempt {number}"


def test_without_accounting(alice):
    faults.without_accounting(alice)
    job = alice.wait(submit(alice, command="exit 3"))
    assert (outcome(job), job["stale"], job["usage"]["cpu_seconds"]) == (("failed", "exit_code", 3), False, None)


@pytest.mark.disruptive
def test_accounting_that_was_down_adds_the_usage_later(alice):
    with faults.stopped("slurmdbd"):
        job_id = submit(alice, command="exit 3")
        job = alice.wait(job_id)
        assert (outcome(job), job["usage"]["cpu_seconds"]) == (("failed", "exit_code", 3), None)
    eventually(lambda: alice.status(job_id)["usage"]["cpu_seconds"] is not None, "the usage")
    assert outcome(alice.status(job_id)) == ("failed", "exit_code", 3)


@pytest.mark.core
@pytest.mark.disruptive
def test_jobs_that_the_controller_forgot(alice):
    with faults.configured(MinJobAge=2):
        ran, never_ran = submit(alice, command="exit 3"), submit(alice, **IN_AN_HOUR)
        slurm_id = as_root("squeue", "-ho", "%A", f"--name={never_ran}").strip()
        as_root("scancel", slurm_id)
        eventually(lambda: not alice.slurm_jobs(), "the controller to forget")
        eventually(lambda: "CANCELLED" in as_root("sacct", "-aXnj", slurm_id), "its account")
    faults.without_accounting(alice)
    assert outcome(alice.wait(ran)) == ("failed", "exit_code", 3)
    assert outcome(alice.wait(never_ran)) == ("lost", None, None)
    alice.gateway("wait", never_ran, expect=1)
    alice.unwrap("sacct")
    assert outcome(alice.until(never_ran, state="cancelled")) == ("cancelled", "by_admin", None)


@pytest.mark.core
@pytest.mark.disruptive
def test_a_reused_id_is_neither_believed_nor_cancelled(alice):
    job_id = submit(alice, **IN_AN_HOUR)
    ((slurm_id, _, _),) = alice.slurm_jobs()
    with faults.controller_wiped(next_id=slurm_id):
        assert alice.run("sbatch", "--parsable", "-J", "heir", "--hold", "--wrap=true").stdout.strip() == slurm_id
        faults.without_accounting(alice)
        assert outcome(alice.status(job_id)) == ("lost", None, None)
        # If accounting had heard of our job in time, the new controller has closed its row as cancelled.
        alice.wrap("sacct", f'"$real" "$@" | grep -v {job_id}')
        alice.run("scontrol", "release", slurm_id)
        eventually(lambda: "COMPLETED" in as_root("sacct", "-Xnj", slurm_id, "-o", "state"), "the heir's account")
        assert outcome(alice.status(job_id)) == ("lost", None, None)
    with faults.controller_wiped(next_id=slurm_id):
        alice.run("sbatch", "-J", "heir", "--hold", "--wrap=true")
        alice.gateway("cancel", job_id)
        assert alice.slurm_jobs() == [(slurm_id, "heir", "PENDING")]


@pytest.mark.core
def test_a_requeue_opens_a_new_attempt(alice):
    job = running_job(alice)
    alice.run("scontrol", "requeue", job["slurm_job_id"])
    assert_second_attempt_succeeds(alice, job, "requeued")


def test_a_requeue_revives_a_job_that_had_ended(alice):
    job_id = submit(alice, command=f"{faults.COUNTED}; [ -e go ]")
    job = alice.wait(job_id)
    faults.until_slurm_is_done(alice)
    alice.write("go", "")
    alice.run("scontrol", "requeue", job["slurm_job_id"])
    faults.until_slurm_is_done(alice)
    attempts = alice.wait(job_id)["attempts"]
    assert [outcome(each) for each in attempts] == [("failed", "exit_code", 1), SUCCEEDED]


@pytest.mark.core
@pytest.mark.disruptive
def test_preemption_opens_a_new_attempt(alice, bob):
    job = running_job(alice)
    bob.run("srun", "--partition=urgent", "--exclusive", f"--nodelist={job['nodes'][0]}", "true")
    assert_second_attempt_succeeds(alice, job, "preempted")


@pytest.mark.disruptive
def test_a_killed_node_opens_a_new_attempt(alice):
    job = running_job(alice)
    with faults.killed(job["nodes"][0]):
        assert alice.status(job["id"])["state"] == "running"
    assert_second_attempt_succeeds(alice, job, "node_failure")
