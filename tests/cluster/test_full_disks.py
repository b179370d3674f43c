"""A home that cannot be written: full, out of inodes, read-only, or held by a suspended command."""

import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.cluster import faults
from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED, TIMED_OUT, copies, recorded, starts, submit
from tests.cluster.harness import as_root, outcome
from tests.cluster.test_record import folders

IN_A_TRANSACTION = """
import os, signal, sys, pathlib
from gateway.store.database import Database
database = Database(pathlib.Path(os.environ["GATEWAY_HOME"]))
with database.lock("refresh.test"), database.transaction():
    print("in", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("free_bytes", [0, 4096])
@pytest.mark.parametrize("full", ["home", "jobs"])
def test_a_full_disk_leaves_no_half_made_job(alice, full, free_bytes):
    jobs = alice.root / "jobs"
    alice.site(paths={"jobs": str(jobs)})
    with faults.small_disk(alice, alice.home if full == "home" else jobs) as fill:
        first = submit(alice, **IN_AN_HOUR)
        filler = fill(leaving=free_bytes)
        result = alice.gateway("submit", "job.yaml", "--key", "k", expect=1)
        assert result.stdout == ""
        assert "quota" in result.stderr
        filler.unlink()
        alice.gateway("sync")
        assert recorded(alice) == folders(jobs) == [first]
        assert copies(alice) == ["PENDING"]
        submit(alice, "--key", "k", **IN_AN_HOUR)
        assert copies(alice) == ["PENDING"] * 2


@pytest.mark.parametrize("lack", ["blocks", "inodes"])
@pytest.mark.pulls
def test_with_no_room_jobs_are_shown_stopped_and_pruned(alice, lack):
    with faults.small_disk(alice, alice.home) as fill:
        job_id = submit(alice, **IN_AN_HOUR)
        (alice.home / "jobs" / job_id / "1.0.out").write_text("line\n" * 200_000)
        alice.wrap("sbatch", TIMED_OUT)
        unsent = submit(alice, name="unsent", expect=75)
        alice.unwrap("sbatch")
        for number in range(20):
            (alice.home / "jobs" / job_id / f"file{number}").touch()
        fill() if lack == "blocks" else faults.use_up_inodes(alice.home)
        listed = {job["id"]: (job["state"], job["stale"]) for job in alice.json("list")}
        assert listed == {job_id: ("queued", False), unsent: ("created", False)}
        assert alice.logs(job_id, "--tail", "1") == "line\n"
        assert "quota" in alice.gateway("cancel", job_id, unsent).stderr
        assert outcome(alice.wait(job_id)) == ("cancelled", "by_user", None)
        assert alice.gateway("prune", "--older-than", "0s").stdout.split() == [job_id]
        alice.gateway("sync")
        assert (recorded(alice), folders(alice.home / "jobs"), copies(alice)) == ([unsent], [unsent], ["CANCELLED"])
        assert outcome(alice.status(unsent)) == ("cancelled", "by_user", None)


def test_with_a_read_only_home_jobs_are_shown_and_stopped(alice):
    ended, waiting = submit(alice, command="echo kept"), submit(alice, **IN_AN_HOUR)
    faults.eventually(lambda: "COMPLETED" in copies(alice), "the first job's end")
    alice.run("chmod", "-R", "a-w", alice.home)
    assert (outcome(alice.status(ended)), alice.logs(ended, "--follow")) == (SUCCEEDED, "kept\n")
    alice.gateway("cancel", waiting)
    assert copies(alice) == ["CANCELLED", "COMPLETED"]
    assert "permissions" in alice.gateway("submit", "job.yaml", expect=1).stderr


def test_a_suspended_command_does_not_block_a_cancel(alice):
    job_id = submit(alice, **IN_AN_HOUR)
    with alice.start("/opt/gateway/bin/python", "-c", IN_A_TRANSACTION) as holder:
        try:
            holder.stdout.readline()
            assert "suspended" in alice.gateway("cancel", job_id).stderr
            assert copies(alice) == ["CANCELLED"]
        finally:
            holder.send_signal(signal.SIGCONT)
    job = alice.status(job_id)
    assert outcome(job) == ("cancelled", "by_user", None)
    assert "cancel_requested" in [event["kind"] for event in job["events"]]


def test_a_job_says_what_a_full_disk_cost_it(alice):
    """The only test that runs beside others and fills the disk that all hosts share."""
    home = Path(tempfile.mkdtemp(dir="/srv/small"))
    as_root("chown", "alice", home)
    alice.environment["GATEWAY_HOME"] = str(home)
    fill = f"dd if=/dev/zero of={home}/filler bs=1M 2>/dev/null"
    room = {"resources": {"memory": "1G"}}
    try:
        logged = f"until [ -s {home}/jobs/$GATEWAY_JOB_ID/1.0.out ]; do sleep 0.1; done"
        command = f"echo first; {logged}; {fill}; seq 99999; rm {home}/filler; echo last; {faults.COUNTED}"
        job = alice.wait(submit(alice, command=command, **room))
        lines = alice.logs(job["id"]).splitlines()
        assert (outcome(job), job["message"]) == (SUCCEEDED, "Its log lost lines to a full disk.")
        assert (lines[0], lines[-1], starts(alice)) == ("first", "last", [job["id"]])
        assert "[gateway: lines are missing here, because the disk was full]" in lines

        outputs = [{"name": "big", "path": "big"}]
        job = alice.wait(submit(alice, command="head -c 300M /dev/zero > big", outputs=outputs, **room))
        assert outcome(job) == ("failed", "missing_output", None)
        assert job["message"].endswith("/big) could not be copied: No space left on device.")
    finally:
        shutil.rmtree(home)
        (alice.folder / "big").unlink(missing_ok=True)
