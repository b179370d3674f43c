"""The record survives shared homes, moves and its own loss."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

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


@pytest.mark.parametrize("damage", ["deleted", "one byte", pytest.param("corrupt", marks=pytest.mark.core)])
def test_rebuild_restores_jobs_and_keys(alice, damage):
    failed = submit(alice, command="echo kept; exit 3")
    alice.wait(failed)
    running = submit(alice, "--key", "k", command=UNTIL_GO)
    faults.until_started(alice)
    database = alice.home / "gateway.db"
    if damage == "deleted":
        database.unlink()
    elif damage == "one byte":
        os.truncate(database, 1)
    else:
        database.write_bytes(b"no database " * 1000)
        assert "gateway doctor --rebuild" in alice.gateway("list", expect=1).stderr
    command = ["list"] if damage == "one byte" else ["doctor", "--rebuild"]
    assert "Restored 2 jobs" in alice.gateway(*command).stderr
    assert {job["id"]: outcome(job) for job in alice.json("list")} == {
        failed: ("failed", "exit_code", 3),
        running: ("running", None, None),
    }
    assert alice.logs(failed) == "kept\n"
    assert submit(alice, "--key", "k", command=UNTIL_GO) == running
    alice.write("go", "")
    assert outcome(alice.wait(running)) == SUCCEEDED
    assert starts(alice) == [running]


def test_a_key_holds_after_an_older_database_is_put_back(alice):
    submit(alice, name="first", **IN_AN_HOUR)
    older = (alice.home / "gateway.db").read_bytes()
    job_id = submit(alice, "--key", "k", "--wait")
    (alice.home / "gateway.db").write_bytes(older)
    assert submit(alice, "--key", "k", "--wait") == job_id
    assert starts(alice) == [job_id]


def test_an_older_database_hides_no_job_that_needs_something(alice):
    parent = alice.wait(alice.submit("echo > data", image="none", outputs=[{"name": "data", "path": "data"}]))["id"]
    submit(alice, name="train", **IN_AN_HOUR)
    older = (database := alice.home / "gateway.db").read_bytes()
    inputs = [{"job": parent, "output": "data", "mount": "/data"}]
    newer = alice.submit("true", name="train", inputs=inputs, volumes={"cache": "/cache"}, **IN_AN_HOUR)
    for command, status in ((["volume", "remove", "cache"], 2), (["remove", parent], 1), (["cancel", "train"], 2)):
        database.write_bytes(older)
        assert newer in alice.gateway(*command, expect=status).stderr
    assert copies(alice).count("PENDING") == 2


def test_a_moved_home_keeps_its_logs_and_outputs(alice):
    command = "echo task $N; echo $N > $GATEWAY_JOB_OUTPUT_DIR/n; [ $N = 0 -o -e mended ]"
    submit(alice, "--wait", command=command, matrix={"N": [0, 1]}, expect=1)
    alice.write("mended", "")
    job_id = alice.gateway("retry", "job", "--wait").stdout.strip()
    shutil.move(alice.home, alice.root / "moved")
    alice.environment["GATEWAY_HOME"] = str(alice.root / "moved")
    assert [alice.logs(job_id, "--task", task) for task in "01"] == ["task 0\n", "task 1\n"]
    assert [Path(each["path"]).read_text() for each in alice.json("outputs", job_id)] == ["0\n", "1\n"]
    assert not alice.home.exists()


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


def test_remove_deletes_one_ended_job_that_no_other_needs(alice):
    parent = alice.wait(alice.submit("echo > data", image="none", outputs=[{"name": "data", "path": "data"}]))["id"]
    child = alice.submit("true", inputs=[{"job": parent, "output": "data", "mount": "/data"}], start_at="now+1h")
    assert "End it first" in alice.gateway("remove", child, expect=1).stderr
    assert f"{child} may need" in alice.gateway("remove", parent, expect=1).stderr
    alice.gateway("cancel", child)
    alice.wait(child)
    assert "Remove both" in alice.gateway("remove", parent, expect=1).stderr
    assert [job["id"] for job in alice.json("remove", child)] == [child]
    assert [job["id"] for job in alice.json("list")] == [parent]
    assert [(alice.home / "jobs" / job).exists() for job in (parent, child)] == [True, False]


def test_prune_spares_a_job_that_was_requeued_after_its_end(alice):
    job = alice.wait(submit(alice))
    faults.until_slurm_is_done(alice)
    alice.gateway("sync")
    alice.run("scontrol", "requeuehold", job["slurm_job_id"])
    assert alice.gateway("prune", "--older-than", "0s").stdout == ""
    assert alice.status(job["id"])["state"] == "queued"
