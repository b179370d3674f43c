"""Pipelines run on Slurm's dependencies alone."""

import pytest

from tests.cluster.harness import eventually, outcome


def pipeline(user, *jobs, **fields):
    return user.write("pipeline.yaml", {"defaults": {"image": "none"}, "jobs": list(jobs), **fields})


def step(name, command="true", after=(), **fields):
    return {"name": name, "command": f"echo {name} >> order; {command}", "depends_on": list(after), **fields}


def by_name(user, *arguments, **options):
    return {job["name"]: job for job in user.json(*arguments, **options)}


def order(user):
    return (user.folder / "order").read_text().split()


@pytest.mark.core
def test_a_graph_completes_with_no_gateway_running(alice):
    flaky = step("a", "[ $GATEWAY_JOB_ATTEMPT = 2 ]", retries=1)
    file = pipeline(alice, step("d", after="bc"), flaky, step("b", after="a"), step("c", after="a"))
    run = alice.json("submit", file)[0]["run_id"]
    eventually(lambda: {state for *_, state in alice.slurm_jobs()} == {"COMPLETED"}, "Slurm to finish the run")
    assert (order(alice)[:2], order(alice)[-1]) == (["a", "a"], "d")
    drawn = [line.split("succeeded")[0].rstrip() for line in alice.gateway("status", run).stdout.splitlines()]
    assert drawn == [f"{run}  pipeline", "  a", "  ├─ b", "  └─ c", "     └─ d"]


@pytest.mark.core
@pytest.mark.parametrize("site_forbids_kill", [False, True])
def test_descendants_of_a_failure_end_and_retry_reruns_only_those(alice, site_forbids_kill):
    if site_forbids_kill:
        refusal = "echo 'sbatch: error: Batch job submission failed: Access/permission denied' >&2; exit 1"
        alice.wrap("sbatch", f'case "$*" in *kill-on-invalid*) {refusal};; esac; exec $real "$@"')
    alarm = step("alarm", after=[{"job": "b", "when": "unsuccessful"}])
    file = pipeline(
        alice, step("a"), step("b", "[ -e mended ]", "a"), step("c", after="b"), step("d", after="c"), alarm
    )
    first = by_name(alice, "submit", file, "--wait", expect=1)
    for child, parent in ("cb", "dc"):
        assert outcome(first[child]) == ("cancelled", "dependency_failed", None)
        assert first[parent]["id"] in first[child]["message"]
    assert order(alice) == ["a", "b", "alarm"]

    alice.write("mended", "")
    run = first["a"]["run_id"]
    again = by_name(alice, "retry", run, "--wait")
    assert {name: job["run_id"] for name, job in again.items()} == dict.fromkeys("bcd", run)
    assert order(alice)[3:] == ["b", "c", "d"]
    assert len(alice.json("wait", run)) == 5
    assert alice.json("retry", run) == []


def test_parents_of_earlier_runs_are_resolved_from_the_record(alice):
    good, bad = (alice.wait(alice.submit(command, image="none"))["id"] for command in ("true", "false"))
    waiting = alice.submit("true", image="none", start_at="now+1h")
    alice.wrap("sbatch", 'echo "$*" >> ' + f'{alice.root}/calls; exec $real "$@"')
    assert alice.wait(alice.submit("true", "--depends-on", good, image="none"))["state"] == "succeeded"
    assert alice.wait(alice.submit("true", image="none", depends_on=[bad]))["reason"] == "dependency_failed"
    assert "--dependency" not in (alice.root / "calls").read_text()
    child = alice.submit("true", image="none", depends_on=[{"job": waiting, "when": "ended"}])
    alice.until(child, reason="dependency")
    alice.gateway("cancel", waiting)
    assert alice.wait(child)["state"] == "succeeded"


def test_a_run_is_rejected_whole(alice):
    file = pipeline(alice, step("a"), step("b", slurm={"account": "nobody"}))
    assert "b: Slurm rejected" in alice.gateway("submit", file, expect=2).stderr
    assert [state for *_, state in alice.slurm_jobs()] == ["CANCELLED"]
    assert not (alice.folder / "order").exists()


def test_logs_and_cancel_take_a_run(alice):
    cleanup = step("c", after=[{"job": "b", "when": "ended"}])
    file = pipeline(alice, step("a", "printf one"), step("b", "echo two; echo x > ready; sleep 600", "a"), cleanup)
    run = alice.json("submit", file)[0]["run_id"]
    alice.until_file("ready")
    assert alice.logs(run) == "[a] one\n[b] two\n"
    alice.gateway("cancel", run)
    assert [job["reason"] for job in alice.json("wait", run, expect=1)] == [None, "by_user", "by_user"]
    assert order(alice) == ["a", "b"]


@pytest.mark.parametrize("flags", [["--no-overlap"], ["--key", "tonight"]])
def test_runs_that_start_at_once_make_one(alice, flags):
    file = pipeline(alice, step("a", start_at="now+1h"), step("b", after="a"), name="nightly")
    processes = [alice.start("gateway", "submit", file, *flags) for _ in range(3)]
    printed = {process.communicate()[0] for process in processes} - {""}
    assert ([process.returncode for process in processes], len(printed)) == ([0, 0, 0], 1)
    assert len(alice.slurm_jobs()) == 2


def test_the_example_is_retried_after_one_task_failed(alice):
    alice.run("cp", "-r", "/src/examples/pipeline/.", ".")
    count = (alice.folder / "count.sh").read_text()
    alice.write("count.sh", "case $1 in *bsd*) exit 3;; esac\n" + count)
    alice.gateway("submit", "pipeline.yaml", "--wait", expect=1)
    run = alice.status("fetch")["run_id"]
    assert alice.status("count")["tasks"] == {"succeeded": 2, "failed": 1}

    alice.write("count.sh", count)
    assert by_name(alice, "retry", run, "--wait")["count"]["tasks"] == {"succeeded": 1}
    words = sum(len(text.read_bytes().split()) for text in (alice.folder / "source").iterdir())
    assert alice.logs("merge") == f"{words} words in 3 texts\n"


def test_retry_follows_a_retried_parent_in_another_run_which_prune_spares(alice):
    parent = alice.wait(alice.submit("[ -e mended ]", name="parent", image="none"))["id"]
    child = alice.submit("true", "--depends-on", parent, name="child", image="none")
    assert alice.json("retry", child) == []
    alice.write("mended", "")
    (mended,) = alice.json("retry", parent, "--wait")
    (again,) = alice.json("retry", child, "--wait")
    assert again["parents"] == [mended["id"]]
    alice.submit("true", "--depends-on", mended["id"], image="none", start_at="now+1h")
    assert {job["name"] for job in alice.json("prune", "--older-than", "0s")} == {"child"}
