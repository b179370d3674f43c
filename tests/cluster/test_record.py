"""The record survives shared homes, full disks and its own loss."""

import sqlite3
from contextlib import closing

import pytest

from tests.cluster import faults
from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED, UNTIL_GO, bare_job, copies, recorded, starts, submit
from tests.cluster.harness import outcome


def ask_database(user, statement):
    with closing(sqlite3.connect(user.home / "gateway.db")) as connection:
        return connection.execute(statement).fetchall()


def folders(parent):
    return sorted(path.name for path in parent.glob("*") if path.is_dir())


def test_one_home_used_from_several_hosts_at_once(alice):
    command = ("/opt/gateway/bin/gateway", "submit", bare_job(alice), "--key")
    hosts = ((), ("srun", "--chdir=/", "--nodes=2", "--mem=500M"))
    processes = [(key, alice.start(*host, *command, key)) for key in "abc" for host in hosts]
    printed = {key: [] for key in "abc"}
    for key, process in processes:
        out, err = process.communicate()
        assert process.returncode == 0, err
        printed[key] += out.split()
    job_ids = [ids[0] for ids in printed.values()]
    assert list(printed.values()) == [[job_id] * 3 for job_id in job_ids]
    alice.gateway("wait", *job_ids)
    assert sorted(starts(alice)) == recorded(alice) == sorted(job_ids)
    faults.until_slurm_is_done(alice)
    assert copies(alice) == ["COMPLETED"] * 3
    assert ask_database(alice, "PRAGMA integrity_check") == [("ok",)]


def test_another_cluster_leaves_this_ones_jobs_alone(alice):
    job_id = submit(alice, "--key", "k", **IN_AN_HOUR)
    elsewhere = {"SLURM_CONF": str(alice.write("other.conf", faults.edited_conf(ClusterName="other")))}
    calls = faults.Calls(alice)
    (job,) = alice.json("list", env=elsewhere)
    assert (job["cluster"], job["state"], job["stale"]) == ("test", "queued", True)
    alice.gateway("sync", env=elsewhere)
    for command in ("cancel", "wait"):
        assert 'is on the cluster "test"' in alice.gateway(command, job_id, env=elsewhere, expect=2).stderr
    assert calls.take() == {}
    # There is one controller only, so the other cluster's sbatch gets no further than this.
    alice.wrap("sbatch", faults.TIMED_OUT)
    other = alice.gateway("submit", "job.yaml", "--key", "k", env=elsewhere, expect=75).stdout.strip()
    alice.unwrap("sbatch")
    assert {job["id"]: job["cluster"] for job in alice.json("list")} == {job_id: "test", other: "other"}
    assert copies(alice) == ["PENDING"]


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


def test_a_job_can_be_listed_and_stopped_on_a_full_disk(alice):
    with faults.small_disk(alice, alice.home) as fill:
        job_id = submit(alice, **IN_AN_HOUR)
        filler = fill()
        assert [(job["id"], job["stale"]) for job in alice.json("list")] == [(job_id, True)]
        assert "quota" in alice.gateway("cancel", job_id, expect=1).stderr
        assert copies(alice) == ["CANCELLED"]
        filler.unlink()
        assert alice.status(job_id)["state"] == "cancelled"


@pytest.mark.parametrize("damage", ["deleted", pytest.param("corrupt", marks=pytest.mark.core)])
def test_rebuild_restores_jobs_and_keys(alice, damage):
    failed = submit(alice, command="echo kept; exit 3")
    alice.wait(failed)
    running = submit(alice, "--key", "k", command=UNTIL_GO)
    faults.until_started(alice)
    database = alice.home / "gateway.db"
    if damage == "deleted":
        database.unlink()
    else:
        database.write_bytes(b"no database " * 1000)
        assert "gateway doctor --rebuild" in alice.gateway("list", expect=1).stderr
    assert "Restored 2 jobs" in alice.gateway("doctor", "--rebuild").stderr
    assert {job["id"]: outcome(job) for job in alice.json("list")} == {
        failed: ("failed", "exit_code", 3),
        running: ("running", None, None),
    }
    assert alice.logs(failed) == "kept\n"
    assert submit(alice, "--key", "k", command=UNTIL_GO) == running
    alice.write("go", "")
    assert outcome(alice.wait(running)) == SUCCEEDED
    assert starts(alice) == [running]


def test_a_newer_database_is_refused_and_kept(alice):
    submit(alice, **IN_AN_HOUR)
    ask_database(alice, "PRAGMA user_version = 999")
    for command in (["list"], ["submit", "job.yaml"], ["doctor", "--rebuild"]):
        assert "newer" in alice.gateway(*command, expect=1).stderr
    assert ask_database(alice, "PRAGMA user_version") == [(999,)]
    assert copies(alice) == ["PENDING"]


def test_prune_removes_old_jobs_and_no_active_one(alice):
    ended = submit(alice, command="mkdir $GATEWAY_JOB_OUTPUT_DIR/a; cd $GATEWAY_JOB_OUTPUT_DIR/a; touch b; chmod 500 .")
    assert outcome(alice.wait(ended)) == SUCCEEDED
    active = sorted([submit(alice, command=UNTIL_GO), submit(alice, **IN_AN_HOUR)])
    faults.until_started(alice)
    assert alice.gateway("prune", "--older-than", "1h").stdout == ""
    assert alice.gateway("prune", "--older-than", "0s", "--dry-run").stdout == f"{ended}\n"
    assert alice.gateway("prune", "--older-than", "0s").stdout == f"{ended}\n"
    alice.gateway("doctor", "--rebuild")
    assert recorded(alice) == folders(alice.home / "jobs") == active


def test_prune_spares_a_job_that_was_requeued_after_its_end(alice):
    job = alice.wait(submit(alice))
    faults.until_slurm_is_done(alice)
    alice.gateway("sync")
    alice.run("scontrol", "requeuehold", job["slurm_job_id"])
    assert alice.gateway("prune", "--older-than", "0s").stdout == ""
    assert alice.status(job["id"])["state"] == "queued"
