"""Public and private jobs, as a second user sees them."""

import shutil
from pathlib import Path

import pytest

from tests.cluster.harness import as_root, eventually, outcome


@pytest.fixture
def public(alice, bob):
    root = Path("/home") / f"public-{alice.root.name}"
    as_root("install", "-d", "-m", "1777", root)
    for user in (alice, bob):
        user.site(paths={"public": str(root)})
    yield root
    shutil.rmtree(root)


@pytest.mark.core
def test_a_colleague_follows_a_job_whose_owner_is_away(alice, bob, public):
    alice.gateway("secret", "set", "hush", stdin="hush")
    command = "echo begun; until [ -e go ]; do sleep 0.2; done; echo done >&2; exit 3"
    file = alice.job_file(command, image="none", visibility="public", secrets={"HUSH": "hush"})
    job = alice.gateway("submit", file, umask=0o077).stdout.strip()

    assert bob.until(job[-8:], state="running", stale=False)["user"] == "alice"
    assert bob.gateway("list", "--all-users").stdout.splitlines()[1].split()[:3] == [job, "alice", "running"]
    assert "belongs to alice" in bob.gateway("cancel", job, expect=2).stderr
    with bob.start("gateway", "logs", job, "--follow") as follower:
        first = follower.stdout.readline()
        alice.write("go", "")
        assert (first, follower.communicate(timeout=120)[0]) == ("begun\n", "done\n")
    ended = bob.wait(job)
    assert (outcome(ended), ended["log_tail"]) == (("failed", "exit_code", 3), ["begun", "done"])
    assert "Permission denied" in bob.run("ls", alice.home / "jobs" / job, expect=2).stderr

    assert alice.logs(job) == "begun\ndone\n"
    alice.wait(job)
    bob.run("grep", "-ri", "hush", public, expect=1)
    alice.gateway("prune", "--older-than", "0s")
    assert list(public.iterdir()) == []


def test_slurm_speaks_for_a_sweep_and_for_a_job_that_never_ran(alice, bob, public):
    file = alice.job_file("echo $N; exit $N", image="none", visibility="public", matrix={"N": [0, 1]})
    sweep = alice.gateway("submit", file, umask=0o077).stdout.strip()
    waiting = alice.submit("true", image="none", visibility="public", start_at="now+1h")
    alice.run("scancel", "--name", waiting)

    assert bob.wait(sweep)["tasks"] == {"succeeded": 1, "failed": 1}
    assert bob.status(sweep)["message"].startswith("1 of 2 tasks did not succeed. Task 1: ")
    assert bob.logs(sweep) == "[task 0] 0\n[task 1] 1\n"
    # Bob's record under the id of her Slurm job gets none of its evidence, and spoils nothing.
    copy = "copy-aaaaaaaa"
    forged = (public / sweep / "status.json").read_text().replace(sweep, copy).replace('"alice"', '"bob"')
    bob.write(public / copy / "status.json", forged.replace('"slurm_ids":[', '"slurm_ids":[4294967280,2147483648,'))
    bob.wrap("squeue", '"$real" "$@" | head -n 1')  # As when the controller has forgotten them.
    expected = {sweep: ("failed", False), waiting: ("cancelled", False), copy: ("queued", True)}

    def listed():
        return {job["id"]: (job["state"], job["stale"]) for job in bob.json("list", "--all-users")}

    eventually(lambda: listed() == expected, "accounting to speak for her jobs alone")


def test_a_job_runs_when_its_public_folder_has_been_taken(alice, bob, public):
    job = alice.submit("echo hello", image="none", visibility="public", start_at="now+1h")
    shutil.rmtree(public / job)
    bob.run("mkdir", "-m", "777", public / job)
    as_root("scontrol", "update", f"JobId={alice.slurm_jobs()[0][0]}", "StartTime=now")
    assert alice.wait(job)["state"] == "succeeded"
    assert alice.logs(job) == "hello\n"
    assert list((public / job).iterdir()) == []
