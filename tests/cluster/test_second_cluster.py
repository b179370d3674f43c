"""Another cluster under the same Slurm database."""

import pytest

from tests.cluster.faults import IN_AN_HOUR, SUCCEEDED
from tests.cluster.harness import as_root, outcome

WHERE = {"command": "echo $SLURM_CLUSTER_NAME", "image": "none"}


@pytest.fixture(autouse=True)
def _other(_inside_the_cluster):
    as_root("clusterctl", "start", "other")


@pytest.mark.core
def test_the_whole_lifecycle_follows_a_job_there(alice):
    alice.keep_images(queues={"near": {"partition": "batch"}, "far": {"cluster": "other"}}, default_queue="near")
    job = alice.wait(alice.submit('[ "$GATEWAY_JOB_ATTEMPT" = 2 ]', queue="far", retries=1, timeout="1h"))
    assert list(map(outcome, job["attempts"])) == [("failed", "exit_code", 1), SUCCEEDED]
    assert (job["cluster"], job["partition"], job["stale"]) == ("other", "far", False)
    assert job["id"] in as_root("sacct", "-M", "other", "-nPX", "-j", job["slurm_job_id"], "-o", "JobName")
    waiting = alice.submit("true", queue="far", timeout="1h", **IN_AN_HOUR)
    assert alice.status(waiting)["cost"]["estimated_total"] == 7
    assert alice.json("hold", waiting)[0]["reason"] == "held"
    (alice.home / "gateway.db").unlink()
    assert outcome(alice.json("cancel", waiting)[0]) == ("cancelled", "by_user", None)
    assert [(each["name"], each["cluster"], each["total"]["nodes"] == 1) for each in alice.json("queues")] == [
        ("near", "test", False),
        ("far", "other", True),
    ]
    alice.gateway("admin", "check", "--cluster", "other")


def test_a_run_may_span_clusters_but_a_dependency_may_not(alice):
    sweep = {"name": "sweep", "cluster": "other", "matrix": {"N": {"range": [0, 6]}}}
    jobs = [{"name": "here"}, sweep, {"name": "there", "cluster": "other", "depends_on": ["sweep"]}]
    alice.gateway("run", alice.write("run.yaml", {"defaults": WHERE, "jobs": jobs}))
    assert [alice.logs(name) for name in ("here", "there")] == ["test\n", "other\n"]
    assert {job["name"] for job in alice.json("list", "--cluster", "other")} == {"sweep", "there"}
    jobs[2]["depends_on"] = ["here"]
    refusals = [alice.gateway("submit", alice.write("run.yaml", {"defaults": WHERE, "jobs": jobs}), expect=2)]
    waiting = alice.submit(**WHERE, cluster="other", **IN_AN_HOUR)
    refusals += [alice.gateway("submit", alice.job_file(**WHERE), "--depends-on", waiting, expect=2)]
    assert ["runs on another cluster" in each.stderr for each in refusals] == [True, True]
    alice.gateway("cancel", waiting)
    assert 'Did you mean "other"?' in alice.gateway("submit", "job.yaml", "--cluster", "othre", expect=2).stderr


def test_a_default_a_script_a_retry_and_exec_go_there_too(alice):
    command = "[ -e mended ] && sleep 300"
    first = alice.gateway("submit", alice.job_file(command, image="none"), env={"GATEWAY_CLUSTER": "other"})
    assert outcome(alice.wait(first.stdout.strip())) == ("failed", "exit_code", 1)
    alice.write("mended", "")
    (again,) = alice.json("retry", "job")
    alice.until(again["id"], state="running")
    assert alice.gateway("exec", "job", "--", "sh", "-c", WHERE["command"]).stdout == "other\n"
    alice.gateway("cancel", "job")
    script = alice.write("job.sh", f"#!/bin/sh\n#SBATCH -M other -p far\nsrun {WHERE['command']}\n")
    assert alice.gateway("run", script).stdout == "other\n"
