"""Pipelines run only what is new, publish their results, and can say where those came from."""

from pathlib import Path

from tests.cluster import faults
from tests.cluster.harness import eventually, outcome

HEADING = "sample,reads,gc\n"


def test_a_nightly_pipeline_runs_from_cron_and_then_only_what_has_changed(bob):
    bob.keep_images()
    bob.run("cp", "-r", "/src/examples/nightly/.", ".")
    bob.gateway("image", "pull", "python:3")
    variables = " ".join(f"{name}={bob.environment[name]}" for name in ("GATEWAY_HOME", "GATEWAY_SITE_CONFIG"))
    command = f"{variables} /usr/local/bin/gateway submit --key once --param RESULTS=out {bob.folder}/nightly.yaml"
    crontab, report = Path("/etc/cron.d", bob.root.name), bob.folder / "out/report.csv"
    crontab.write_text(f"* * * * * bob {command}\n")
    try:
        eventually(lambda: len({name for _, name, _ in bob.slurm_jobs()}) == 4, "cron to submit")
    finally:
        crontab.unlink()
    faults.until_slurm_is_done(bob)
    assert report.read_text() == f"{HEADING}liver,2,0.54\nlung,2,0.21\n"

    heading, *rows = (bob.folder / "sheet.csv").read_text().splitlines()
    bob.write("sheet.csv", "\n".join([heading, "skin,1,raw/skin.fq", rows[2], *rows[:2]]))
    for name in ("skin", "lung_1"):
        bob.write(f"raw/{name}.fq", "@r\nGGGA\n+\nIIII\n")
    again = ("nightly.yaml", "--param", "RESULTS=out")
    assert "2 of 4 tasks would run, because 1 task is new; for 1 raw/lung_1.fq has changed." in (
        bob.gateway("submit", *again, "--dry-run").stdout
    )
    assert [job["tasks_reused"] for job in bob.json("run", *again)] == [2, 1, 1, 0]
    assert report.read_text() == f"{HEADING}skin,1,0.75\nlung,1,0.75\nliver,2,0.54\n"
    lowest = bob.json("results", "measure", "--sort", "gc")[0]
    assert (lowest["values"], lowest["metrics"]["gc"]) == ({"SAMPLE": "liver"}, 0.54)
    assert [(job["reason"], job["slurm_job_id"]) for job in bob.json("run", *again)] == [("reused", None)] * 4

    assert len(bob.json("prune", "--older-than", "0")) == 12
    merge, *lanes = bob.json("why", "out/liver.txt")["steps"]
    assert (merge["values"], [lane["values"]["LANE"] for lane in lanes]) == ({"SAMPLE": "liver"}, ["1", "2"])
    assert "raw/liver_2.fq (sha256:" in bob.gateway("why", "out/report.csv").stdout


def test_a_reused_task_has_its_logs_and_outputs(alice):
    fields = {"reuse": {"watch": []}, "outputs": [{"name": "out", "path": "/output/", "publish": "r/${{ N }}"}]}
    for values in (["a", "b"], ["b", "c"], ["c", "a"]):
        job = alice.wait(alice.submit("echo of $N | tee /output/x", matrix={"N": values}, **fields))
        assert [alice.logs(job["id"], "--task", task) for task in "01"] == [f"of {each}\n" for each in values]
    assert (outcome(job), job["slurm_job_id"]) == (("succeeded", "reused", 0), None)
    alice.gateway("outputs", "job", "--task", "1", "--to", "copy")
    assert [file.read_text() for file in alice.folder.glob("copy/*/*/x")] == ["of a\n"]
    assert (alice.folder / "r/b/x").read_text() == "of b\n"


def test_packed_tasks_grow_in_memory_and_time(alice, memory_limits):
    command = """case $N in
        big) head -c 150m /dev/zero | tail -n 1 >/dev/null;;
        slow) sleep $((GATEWAY_JOB_FAILURE_COUNT ? 15 : 600));; esac"""
    retries = {"job": 2, "memory_factor": 8, "timeout_factor": 4}
    fields = {"matrix": {"N": ["big", "slow", "small"]}, "pack": True, "max_parallel": 2, "retries": retries}
    job = alice.wait(alice.submit(command, resources={"memory": "64M", "timeout": "10s"}, **fields))
    reasons = [
        [each["reason"] for each in task["attempts"]] for task in alice.json("status", "job", "--tasks")[0]["task_list"]
    ]
    assert (job["state"], reasons) == ("succeeded", [["out_of_memory", None], ["timeout", None], [None]])


def test_a_laptop_sends_its_commit_and_a_clone_builds_from_the_jobs_own_files(laptop):
    laptop.write("Dockerfile", "FROM busybox\nCOPY version /\n")
    laptop.write("version", "first")
    laptop.run("sh", "-c", "git init && git add . && git -c user.name=A -c user.email=a@example.org commit -m Work")
    laptop.write("version", "second")
    job = laptop.wait(laptop.submit("cat /version", image=None, build={"dockerfile": "Dockerfile"}))
    assert job["source"] == {"commit": laptop.run("git", "rev-parse", "HEAD").stdout.strip(), "dirty": True}
    laptop.write("version", "third")
    laptop.gateway("validate", "job.yaml")
    laptop.gateway("clone", job["id"], "--rebuild-image", "--wait")
    assert laptop.logs("job") == "second"


def test_an_exact_clone_has_the_old_code_and_the_data_that_git_ignores(alice):
    for name, text in {".gitignore": "data/\n*.txt", "data/a": "a", "b.txt": "b", "say.sh": "cat data/a b.txt"}.items():
        alice.write(name, text)
    alice.run("sh", "-c", "git init && git add . && git -c user.name=A -c user.email=a@example.org commit -m Work")
    job = alice.wait(alice.submit("sh say.sh"))
    alice.write("say.sh", "echo today")
    alice.gateway("clone", job["id"], "--exact", "--wait")
    assert alice.logs("job") == "ab"
