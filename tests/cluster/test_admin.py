import json
import re
import shlex
import uuid

import pytest

from tests.cluster.harness import as_root, eventually, outcome, sacctmgr

pytestmark = pytest.mark.core


@pytest.fixture
def account():
    """With bob in it, but not as his default."""
    name = f"admin{uuid.uuid4().hex[:8]}"
    sacctmgr("add", "account", name)
    sacctmgr("add", "user", "bob", f"account={name}")
    eventually(lambda: f"Account={name} UserName=bob" in as_root("scontrol", "show", "assoc_mgr"), "the account")
    yield name
    sacctmgr("delete", "account", name)


def test_from_a_bare_cluster_to_a_job_in_a_shape(alice):
    alice.site(queues="broken")
    proposed = alice.write("site.yaml", alice.gateway("admin", "init").stdout.replace("# rates:", "rates:"))
    assert alice.json("admin", "check", proposed) == []
    alice.gateway("admin", "check", expect=2)
    alice.environment["GATEWAY_SITE_CONFIG"] = str(proposed)
    job = alice.wait(alice.submit("true", image="none", resources={"shape": "short.quarter"}))
    assert (*outcome(job), job["partition"]) == ("succeeded", None, 0, "short")


def test_check_lists_every_mismatch_at_its_line(alice):
    lines = {
        "queues:": None,
        "  gone: {partition: bach}": "queues.gone.partition",
        "  short: {limits: {timeout: 1h}}": "queues.short.limits.timeout",
        "  urgent: {account: research, qos: nothing}": "queues.urgent.qos",
        "  batch: {gpu_type: h100, qos: normal}": "queues.batch.gpu_type",
        "  billed: {rates: {cpu: 60, memory_gb: 15, gpu: 1}}": "queues.billed.rates",
        "shapes: {large: {queue: billed, gpu: 3}}": "shapes.large.gpu",
        "projects: {ml: nobody}": "projects.ml.account",
    }
    file = alice.write("site.yaml", "\n".join(lines))
    printed = alice.gateway("admin", "check", file, expect=1).stdout
    expected = [[f"{file}:{number}", field] for number, field in enumerate(lines.values(), 1) if field]
    assert [line.split(": ")[:2] for line in printed.splitlines()] == expected
    assert 'TRESBillingWeights="CPU=60,Mem=15G,GRES/gpu=1"' in printed


def test_budgets(account, bob):
    def limits():
        return [(each["user"], each["limit"]) for each in bob.json("admin", "budget", "vision")]

    def apply(*arguments):
        return as_root("gateway", "admin", "budget", account, *arguments, "--apply")

    bob.site(projects={"vision": account})
    command = bob.gateway("admin", "budget", "vision", "2.5").stdout
    assert "does not let bob" in bob.gateway("admin", "budget", "vision", "9", "--apply", expect=1).stderr
    assert limits() == [(None, None), ("bob", None)]
    as_root(*shlex.split(command))
    apply("1", "--user", "bob")
    assert limits() == [(None, 2.5), ("bob", 1)]
    apply("2.5")
    apply("none")
    apply("none")
    assert limits() == [(None, None), ("bob", 1)]


def test_waste_covers_plain_sbatch_and_gateway_jobs(bob):
    name = bob.root.name
    busy = "timeout 3 sh -c 'while :; do :; done'; true"
    bob.run("sbatch", "--wait", f"--job-name={name}.busy", "--wrap", busy)
    size = {"cpu": 4, "gpu": 1, "memory": "4G", "timeout": "8h"}
    idle = bob.settled(bob.submit("sleep 4", name=f"{name}-idle", image="none", resources=size))

    def rows():
        found = json.loads(as_root("gateway", "admin", "waste", "--by=name", "--since=1h", "--limit=0", "--json"))
        return [row for row in found if row["group"].startswith(name)]

    first, second = eventually(lambda: (found := rows())[1:] and found, "accounting to have both")
    assert (first["group"], first["worst_job"], second["group"]) == (
        f"{name}-idle",
        idle["slurm_job_id"],
        f"{name}.busy",
    )
    assert (first["asked"]["timeout"], first["fitted"]["timeout"], first["fitted"]["cpu"]) == (8 * 3600, 600, 1)
    assert (first["gpu_used"], first["unused_tokens"] > 0.8 * first["tokens"]) == (None, True)
    assert f'"{name}-idle",1,' in as_root("gateway", "admin", "waste", "--by=name", "--limit=0", "--csv")
    assert "WOULD FIT" in as_root("gateway", "admin", "waste")


def test_a_report_has_what_support_needs_and_no_value(alice):
    alice.gateway("secret", "set", "token", stdin="canary-secret")
    alice.environment |= {"https_proxy": "http://ana:canary-proxy@proxy", "INHERITED": "canary-inherited"}
    says = "echo $TOKEN $PLAIN $https_proxy $INHERITED $X $P; SHORT=ab; echo gave up; exit 3"
    variables = {"PLAIN": "canary-plain\ncanary's second line", "N": "77"}
    fields = {"environment": variables, "params": {"P": "canary-param"}}
    script = alice.write("job.sh", f"#!/bin/sh\nexport OWN='canary own'; echo $OWN\n{says}\n")
    jobs = [
        alice.submit(says, secrets={"TOKEN": "token"}, **fields),
        alice.submit(says, secrets={"TOKEN": "token"}, matrix={"X": ["canary-task"]}, **fields),
        alice.submit(says, secrets={"TOKEN": "token"}, matrix=[{"X": "canary-row"}], **fields),
        alice.submit(says, secrets={"TOKEN": "token"}, matrix=str(alice.write("t.csv", "X,Y\ncanary-cell,1\n"))),
        alice.gateway("submit", "--export=ALL,X=canary-export", script).stdout.strip(),
    ]
    for job in jobs:
        slurm_id = alice.settled(job)["slurm_job_id"]
        text = alice.gateway("report", slurm_id).stdout
        assert not re.search(r"canary|SHORT=ab|N(=|: '?)77|Time=1[0-9]{9}", text), text
        for expected in ("slurm-gateway 0.", "apptainer version", "#SBATCH --job-name", f"JobName={job}", "\ngave up"):
            assert expected in text
