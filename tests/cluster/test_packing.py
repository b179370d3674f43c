"""Packed sweeps, and those that get their tasks from a parent."""

import json
from pathlib import Path

import pytest

from tests.cluster import faults
from tests.cluster.faults import SUCCEEDED, starts, with_limit
from tests.cluster.harness import as_root, eventually, outcome

BARE = {"image": "none"}
UNTIL_GO = "until [ -e go ]; do sleep 0.2; done"


def tasks(user, job):
    return user.json("status", job, "--tasks")[0]["task_list"]


def numbers(count):
    return {"matrix": {"N": {"range": [0, count]}}}


def submit_run(user, *jobs, **defaults):
    user.gateway("submit", user.write("run.yaml", {"defaults": defaults, "jobs": list(jobs)}))


def ends(user):
    return {job["name"]: outcome(job) for job in user.json("wait", "run", expect=None)}


@pytest.mark.core
@pytest.mark.usefixtures("memory_limits")
def test_each_task_has_its_own_fate_and_retry_mends_the_rest(alice):
    command = """echo $N >> starts; [ ! -e mended ] || exit 0
        case $N in
          1) exit 3;;
          2) tail /dev/zero;;
          3) sleep 100;;
          4) [ $GATEWAY_JOB_ATTEMPT = 2 ] || exit 75;;
          5) echo spoke;;
        esac"""
    sweep = {"name": "sweep", "command": command, "pack": True, "max_parallel": 2, **numbers(8)}
    sweep |= {"retries": {"job": 1, "exit_codes": [75]}, "resources": {"memory": "150M", "timeout": 20}}
    child = {"name": "child", "depends_on": ["sweep"], "command": "echo child >> starts"}
    alarm = {"name": "alarm", "depends_on": [{"job": "sweep", "when": "unsuccessful"}], "command": "true"}
    alice.keep_images()
    submit_run(alice, sweep, child, alarm, image="busybox")
    faults.until_slurm_is_done(alice)
    job, listed = alice.status("sweep"), tasks(alice, "sweep")
    failures = {1: ("failed", "exit_code", 3), 2: ("failed", "out_of_memory", 137), 3: ("failed", "timeout", None)}
    assert list(map(outcome, listed)) == [failures.get(index, SUCCEEDED) for index in range(8)]
    assert (sorted(starts(alice)), len(listed[4]["attempts"])) == (list("012344567"), 2)
    assert (ends(alice)["child"][1], ends(alice)["alarm"]) == ("dependency_failed", SUCCEEDED)
    assert alice.logs("sweep", "--task", "5") == "spoke\n"
    assert [path.name for path in Path(job["folder"], "tasks/7").iterdir()] == ["record"]
    assert len(as_root("sacct", "-nPX", "-j", job["slurm_job_id"], "-o", "JobID").split()) == 2
    assert [each["index"] for each in alice.json("status", "sweep", "--state", "failed")[0]["task_list"]] == [1, 2, 3]

    alice.write("mended", "")
    alice.gateway("retry", "run", "--wait")
    assert (sorted(starts(alice)[9:-1]), starts(alice)[-1]) == (list("123"), "child")


def test_a_large_sweep_and_its_child_fit_under_a_limit_with_no_further_command(bob):
    sweep = {"name": "sweep", "command": "echo $N >> starts", "pack": True, **numbers(150)}
    child = {"name": "child", "depends_on": ["sweep"], "command": "echo child >> starts"}
    submit_run(bob, sweep, child, **BARE, **with_limit(bob, "MaxSubmitJobs=4"))
    faults.until_slurm_is_done(bob)
    assert (sorted(map(int, starts(bob)[:-1])), starts(bob)[-1]) == (list(range(150)), "child")
    before = bob.status("sweep")
    (bob.home / "gateway.db").unlink()
    assert (before["tasks"], bob.status("sweep")["cost"]) == ({"succeeded": 150}, before["cost"])


def test_a_cancel_stops_one_task_or_all(alice):
    job = alice.submit("echo $N >> starts; sleep 300", pack=True, max_parallel=1, **numbers(4), **BARE)
    alice.until_file("starts")
    alice.gateway("cancel", job, "--task", "0", "--task", "1")
    eventually(lambda: starts(alice) == ["0", "2"], "the third task")
    assert [each["state"] for each in tasks(alice, job)] == ["cancelled", "cancelled", "running", "queued"]
    alice.gateway("cancel", job)
    assert outcome(alice.wait(job)) == ("cancelled", "by_user", None)
    assert {outcome(each) for each in tasks(alice, job)} == {("cancelled", "by_user", None)}


@pytest.mark.parametrize("fate", ["requeue", pytest.param("kill", marks=pytest.mark.core)])
def test_a_packer_that_is_taken_away_hands_its_task_on(alice, fate):
    command = f"echo $N >> starts; [ $N = 0 ] || {{ {UNTIL_GO}; }}; echo $N >> ends"
    job = alice.status(alice.submit(command, pack=True, max_parallel=2, **numbers(4), **BARE))
    eventually(lambda: len(starts(alice)) == 3, "both packers to be busy")
    packer = f"{job['slurm_job_id']}_0"
    if fate == "requeue":
        as_root("scontrol", "requeue", packer)
    else:  # As on a lost node that the site does not requeue from, it has no last word.
        as_root("scancel", "--signal=KILL", "--full", packer)
    first_run = ["RUNNING", "0"], ["COMPLETING", "0"], ["COMPLETING", "1"]
    eventually(lambda: as_root("squeue", "-hj", packer, "-O", "state,restartcnt").split() not in first_run, "it to go")
    alice.write("go", "")
    assert alice.wait(job["id"])["tasks"] == {"succeeded": 4}
    assert sorted((alice.folder / "ends").read_text().split()) == list("0123")
    assert sorted(len(each["attempts"]) for each in tasks(alice, job["id"])) == [1, 1, 1, 2]


def test_a_packer_that_nears_its_time_limit_comes_back(alice):
    alice.site(queues={"brief": {"partition": "batch", "limits": {"timeout": "1m"}}})
    sweep = {"name": "sweep", "command": "sleep 9; echo $N >> starts", "pack": True, "max_parallel": 1, **numbers(4)}
    child = {"name": "child", "depends_on": ["sweep"], "command": "echo child >> starts"}
    submit_run(alice, sweep | {"timeout": "30s"}, child, **BARE)
    faults.until_slurm_is_done(alice)
    assert starts(alice) == [*"0123", "child"]
    assert {len(each["attempts"]) for each in tasks(alice, "sweep")} == {1}
    assert "REQUEUED" in as_root("sacct", "-nPXD", "-j", alice.status("sweep")["slurm_job_id"], "-o", "State")


@pytest.mark.parametrize("pack", [pytest.param(False, marks=pytest.mark.core), True])
def test_each_sample_goes_its_own_way_and_a_bad_one_stops_only_itself(alice, pack):
    odd = 'a "b"\t$(c)\\'
    alice.write("samples.jsonl", "".join(json.dumps({"S": each}) + "\n" for each in (odd, "bad", "slow")))
    align = f'case $S in bad) [ -e mended ] || exit 3;; slow) {UNTIL_GO};; esac; printf %s "$S" > /output/bam'
    first = {"name": "align", "matrix": "samples.jsonl", "pack": pack, "command": align}
    first |= {"outputs": [{"name": "bam", "path": "/output/bam"}]}
    second = {"name": "call", "depends_on": [{"job": "align", "each": True}], "max_parallel": 1}
    second |= {"inputs": [{"job": "align", "output": "bam", "mount": "/bam"}]}
    second |= {"command": '[ "$(cat /bam)" = "$S" ] && echo $GATEWAY_JOB_TASK_INDEX >> starts'}
    last = {"name": "gather", "depends_on": [{"job": "align", "when": "ended"}]}
    last |= {"inputs": [{"job": "align", "output": "bam", "mount": "/in"}]}
    alice.keep_images()
    submit_run(alice, first, second, last | {"command": "ls /in >&2; cat /gateway/values/in.jsonl"}, image="busybox")
    assert alice.until_file("starts") == "0\n"
    alice.write("go", "")
    assert ends(alice)["gather"] == SUCCEEDED
    assert list(map(outcome, tasks(alice, "call"))) == [SUCCEEDED, ("cancelled", "dependency_failed", None), SUCCEEDED]
    folder = Path(alice.status("gather")["folder"])
    values = list(map(json.loads, (folder / "1.0.out").read_text().splitlines()))
    assert values == [{"task": 0, "values": {"S": odd}}, {"task": 2, "values": {"S": "slow"}}]
    assert (folder / "1.0.err").read_text() == "0\n2\n"

    alice.write("mended", "")
    alice.gateway("retry", "run", "--wait")
    assert starts(alice) == ["0", "2", "1"]


def test_a_glob_is_matched_once_its_parent_has_ended(alice):
    late = {"depends_on": ["fetch"], "max_parallel": 2, "command": 'echo "$F$N" >> starts'}
    submit_run(
        alice,
        {"name": "fetch", "command": "mkdir raw; touch raw/b.csv 'raw/a $(x).csv' raw/c.txt"},
        {"name": "each", "matrix": {"F": {"glob": "raw/*.csv", "when": "start"}, "N": [1, 2]}, **late},
        {"name": "none", "matrix": {"F": {"glob": "raw/*.bam", "when": "start"}}, **late},
        {"name": "look", "depends_on": ["none"], "image": "busybox", "mounts": ["raw:/in"], "command": "ls /in/c.txt"},
        **BARE,
    )
    assert set(ends(alice).values()) == {SUCCEEDED}
    values = [each["values"]["F"] + each["values"]["N"] for each in tasks(alice, "each")]
    assert values == ["raw/a $(x).csv1", "raw/a $(x).csv2", "raw/b.csv1", "raw/b.csv2"]
    assert (sorted((alice.folder / "starts").read_text().splitlines()), tasks(alice, "none")) == (values, [])


def test_status_draws_metrics_and_progress(alice):
    lines = ['{"loss": 4, "progress": 0.1}', "broken", '{"loss": 1, "progress": 0.5}']
    job = alice.submit(f"sleep 2; printf '%s\\n' {' '.join(map(repr, lines))} >> $GATEWAY_JOB_METRICS; sleep 300")
    shown = eventually(lambda: "50%" in (text := alice.gateway("status", job).stdout) and text, "the metrics")
    assert all(words in shown for words in ("█▁", "█░", " left", "Skipped 1 broken line"))
