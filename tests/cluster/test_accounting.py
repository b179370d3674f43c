"""Costs, budgets and usage, against Slurm's own accounts. The partition "billed" has weights."""

import csv
import uuid

import pytest

from tests.cluster.harness import as_root, eventually, outcome, sacctmgr

SMALL = {"cpu": 2, "memory": "1G", "timeout": "10m"}
PER_HOUR = 2 * 60 + 15


@pytest.fixture
def account(alice, bob):
    """One of its own for each test, below a parent, with both users in it. The project "lab" charges it."""
    name = f"lab{uuid.uuid4().hex[:6]}"
    sacctmgr("add", "account", f"{name}-top")
    sacctmgr("add", "account", name, f"parent={name}-top")
    sacctmgr("add", "user", "alice,bob", f"account={name}")
    for user in (alice, bob):
        user.site(queues={"billed": {"defaults": {"image": "none"}}}, projects={"lab": {"account": name}})
    eventually(lambda: any(each["account"] == name for each in bob.json("balance")), "the controller to hear of it")
    return name


def set_budget(user, account, tokens):
    sacctmgr("modify", "account", account, "set", f"GrpTRESMins=billing={tokens * 60}")
    eventually(lambda: budget(user, account).get("limit") == tokens, "the budget")


def budget(user, account):
    return next((each for each in user.json("balance") if each["account"] == account), {})


def billed_by_sacct(job):
    rows = as_root("sacct", "-nPXD", "-j", job["slurm_job_id"], "-o", "ElapsedRaw,AllocTRES").split()
    return [int(row.split("|")[0]) * int(row.split("billing=")[1].split(",")[0]) / 3600 for row in rows]


@pytest.mark.core
def test_cost_agrees_with_sacct_over_two_attempts(alice, account):
    fields = {"project": "lab", "retries": 1, "workers": 2, "resources": SMALL | {"gpu": 1, "memory": "1100M"}}
    file = alice.job_file("sleep 2; [ $GATEWAY_JOB_ATTEMPT = 2 ]", image="none", **fields)
    # Slurm drops the fraction of a token that the memory adds.
    assert alice.json("submit", file, "--dry-run")[0]["cost"]["estimated_total"] == pytest.approx(1472 / 6)
    job = alice.settled(alice.gateway("submit", file).stdout.strip())
    charges = billed_by_sacct(job)
    assert (len(charges), job["account"]) == (2, account)
    eventually(lambda: alice.status("job")["cost"]["spent"] == pytest.approx(sum(billed_by_sacct(job))), "the cost")
    assert as_root("sacct", "-nPX", "-j", job["slurm_job_id"], "-o", "Account").strip() == account
    (row,) = alice.json("usage")
    assert (row["group"], row["jobs"], row["tokens"]) == ("lab", 1, pytest.approx(sum(billed_by_sacct(job))))
    assert row["cpu_hours"] == pytest.approx(2 * row["gpu_hours"], abs=1e-5)


def test_a_job_keeps_the_rates_that_it_was_submitted_with(alice):
    alice.site(queues={"batch": {"rates": {"cpu": 1800}}})
    resources = {"cpu": 2, "memory": "8G", "timeout": "2h"}
    job = alice.submit("until [ -e go ]; do sleep 1; done", image="none", name="=1+1", resources=resources)
    eventually(lambda: alice.status(job)["cost"]["spent"] >= 3, "some tokens to be spent")
    running = alice.status(job)
    assert (running["cost"]["estimated_total"], running["account"]) == (pytest.approx(7200), "research")
    alice.site(queues={"batch": {"rates": {"cpu": 5}}})
    alice.write("go", "")
    alice.wait(job)
    eventually(lambda: alice.status(job)["usage"]["cpu_efficiency"] is not None, "accounting")
    ended = alice.status(job)
    assert ended["cost"] == dict.fromkeys(("spent", "estimated_total"), ended["usage"]["elapsed_seconds"])
    assert "Try resources: {cpu: 1, memory: 1G, timeout: 10m}" in alice.gateway("status", job).stdout
    (row,) = csv.DictReader(alice.gateway("usage", "--by", "name", "--csv").stdout.splitlines())
    assert (row["name"], float(row["tokens"])) == ("'=1+1", ended["cost"]["spent"])


@pytest.mark.core
def test_a_job_that_a_budget_cannot_cover_is_refused_with_both_figures(alice, account):
    set_budget(alice, f"{account}-top", 30)
    file = alice.job_file("true", image="none", project="lab", resources=SMALL, matrix={"I": [1, 2]})
    for flags in ((), ("--dry-run",)):
        refusal = alice.gateway("submit", file, *flags, expect=2).stderr
        assert f'may cost {PER_HOUR // 3} tokens, but account "{account}-top" has 30 left of 30' in refusal
    assert alice.json("list") == []
    assert alice.json("submit", file, "--timeout", "5m", "--wait")[0]["state"] == "succeeded"
    assert alice.json("submit", file, "--project", "other", "--wait")[0]["account"] == "research"


def test_slurm_itself_stops_a_job_over_budget_and_holds_a_bare_sbatch(alice, bob, account):
    resources = {"cpu": 1, "gpu": 1, "timeout": "1h"}
    job = alice.submit("sleep 999", image="none", project="lab", resources=resources)
    alice.until(job, state="running")
    set_budget(alice, account, 1)
    stopped = alice.wait(job)
    assert outcome(stopped)[:2] == ("failed", "timeout")
    assert "a budget ran out" in stopped["message"]
    assert budget(bob, account)["balance"] == 0
    assert "has 0 left of 1" in bob.gateway("submit", bob.job_file("true", project="lab"), expect=2).stderr
    bare = bob.run("sbatch", "--parsable", "-A", account, "-p", "billed", "-t", "5", "--wrap", "true").stdout.strip()
    eventually(lambda: as_root("squeue", "-hj", bare, "-o", "%r").strip() == "AssocGrpBillingMinutes", "Slurm's hold")


def test_the_estimate_covers_whole_nodes_and_the_dearest_partition(alice):
    queues = {"whole": {"partition": "billed", "slurm": {"exclusive": ""}}, "either": {"partition": "short,billed"}}
    alice.site(queues=queues)
    file = alice.job_file("true", timeout="1h")
    costs = [alice.json("submit", file, "--dry-run", "--queue", name)[0]["cost"]["estimated_total"] for name in queues]
    assert costs == [8 * 60 + 2 * 15 + 2 * 600, 63]
