"""Datasets, outputs, inputs and snapshots."""

import re
from pathlib import Path

import pytest

from tests.cluster.harness import outcome


def declared(**paths):
    return [{"name": name, "path": path} for name, path in paths.items()]


@pytest.mark.core
def test_outputs_are_kept_wherever_they_are_written(alice):
    alice.write("corpus/text", "words\n")
    alice.site(datasets={"corpus": {"path": str(alice.folder / "corpus")}})
    command = (
        "cat /output/in/text > /output/model.pt; ! touch /output/in/x || exit 1; echo 1 > /plots/a; echo 22 > /tmp/t;"
        "echo 333 > local.txt; echo 4444 > $GATEWAY_JOB_OUTPUT_DIR/extra"
    )
    outputs = declared(model="/output/model.pt", plots="/plots", scratch="/tmp/t", local="local.txt")
    outputs.append({"name": "absent", "path": "/absent/", "optional": True})
    job = alice.wait(alice.submit(command, outputs=outputs, datasets=[{"name": "corpus", "mount": "/output/in"}]))
    assert outcome(job) == ("succeeded", None, 0), job
    sizes = {"local": 4, "model": 6, "plots": 2, "scratch": 3, "extra": 5}
    assert [each["name"] for each in job["outputs"]] == list(sizes)
    assert {each["name"]: each["size_bytes"] for each in alice.json("outputs", "job", "--to", "copy")} == sizes
    assert (alice.folder / "copy/model").read_text() == "words\n"
    assert (alice.folder / "copy/plots/a").read_text() == "1\n"


def test_a_missing_output_fails_the_job_and_the_rest_is_kept(alice):
    alice.write("old.txt", "from an earlier job")
    outputs = declared(a="/output/a", b="/output/b", old="old.txt")
    job = alice.wait(alice.submit("echo kept > /output/a", "--set", "start_at=now+2s", outputs=outputs))
    assert outcome(job) == ("failed", "missing_output", None)
    assert job["message"].endswith(f"Missing: b (/output/b), old ({alice.folder}/old.txt).")
    assert [Path(each["path"]).read_text() for each in job["outputs"]] == ["kept\n"]


def test_an_output_may_not_hide_the_image(alice):
    file = alice.job_file("true", outputs=declared(a="/.singularity.d/x", b="/bin/x.txt"))
    assert len(alice.gateway("submit", file, expect=2).stderr.splitlines()) == 2
    alice.run("apptainer", "--quiet", "build", "--sandbox", "box", "docker://busybox")
    alice.write("box/app/main.sh", "true")
    file = alice.job_file("true", image="./box", outputs=declared(a="/app/result.txt"))
    assert 'the output "a" needs /app to be writable' in alice.gateway("submit", file, expect=2).stderr


def test_a_snapshot_outlasts_edits_and_goes_with_its_last_job(alice):
    alice.write("code", "first\n")
    alice.write(".gitignore", "*.big\n")
    alice.write("data.big", "")
    first = alice.submit("cat code; ls", "--set", "start_at=now+2s", base="snapshot")
    alice.write("code", "second\n")
    second = alice.gateway("clone", first).stdout.strip()
    for job in (first, second):
        alice.settled(job)
        assert alice.logs(job) == "first\ncode\njob.yaml\n"
    snapshots = alice.home / f"jobs/.snapshots.{alice.account.pw_uid}"
    assert len(list(snapshots.iterdir())) == 2
    alice.gateway("prune", "--older-than", "0s")
    assert list(snapshots.iterdir()) == []


def test_inputs_show_the_outputs_of_a_job_and_of_a_sweep(alice):
    outputs = declared(text="/output/text")
    jobs = [
        {"name": "one", "command": "echo one > /output/text", "outputs": outputs},
        {"name": "many", "command": "echo $N > /output/text", "outputs": outputs, "matrix": {"N": ["a", "b"]}},
        {
            "name": "merge",
            "command": "cat /one /many/0/text /many/1/text; ! touch /many/x 2>/dev/null",
            "inputs": [{"job": name, "output": "text", "mount": f"/{name}"} for name in ("one", "many")],
        },
    ]
    alice.gateway("submit", alice.write("pipeline.yaml", {"jobs": [job | {"image": "busybox"} for job in jobs]}))
    assert outcome(alice.wait("merge")) == ("succeeded", None, 0)
    assert alice.logs("merge") == "one\na\nb\n"


def test_outputs_that_are_links_are_kept_with_their_content(alice):
    command = "cd /output; echo 7 > 7.pt; ln -s 7.pt near; ln -s /output/7.pt far; ln -s /output/7.pt /plots/best"
    outputs = declared(near="/output/near", far="/output/far", plots="/plots")
    assert outcome(alice.wait(alice.submit(command, outputs=outputs))) == ("succeeded", None, 0)
    paths = {each["name"]: Path(each["path"]) for each in alice.json("outputs", "job")}
    assert (paths["plots"] / "best").read_text() == "7\n"
    alice.gateway("outputs", "job", "--to", "copy")
    assert [(alice.folder / "copy" / name).read_text() for name in ("near", "far")] == ["7\n", "7\n"]


def test_a_sweep_refuses_a_shared_output_and_a_clone_files_that_its_snapshot_lacks(alice):
    alice.write(".gitignore", "*.csv")
    alice.write("a.csv", "ignored\n")
    matrix = {"FILE": {"glob": "*.csv"}}
    file = alice.job_file("true", matrix=matrix, outputs=declared(r="r.txt"))
    assert "shared by all tasks" in alice.gateway("submit", file, expect=2).stderr
    assert "ignored" in alice.output_of("cat $FILE", matrix=matrix, base="snapshot")
    alice.write("b.csv", "")
    assert "b.csv is not in the snapshot" in alice.gateway("clone", "job", expect=2).stderr


@pytest.mark.parametrize("fields", [{}, {"matrix": {"N": [0]}}], ids=["job", "sweep"])
def test_a_child_never_runs_on_an_input_that_has_vanished(alice, fields):
    outputs = [{"name": "data", "path": "/out/"}]
    parent = alice.submit("mkdir /out/a; echo 1 > /out/a/file", "--wait", outputs=outputs, **fields)
    inputs = [{"job": parent, "output": "data", "mount": "/in"}]
    child = alice.submit("touch ran", name="child", inputs=inputs, start_at="now+1h")
    for file in list((alice.home / "jobs" / parent).rglob("file")):  # As a purge of old files does.
        file.unlink()
    assert "is gone from" in alice.gateway("submit", "job.yaml", expect=2).stderr
    alice.run("scontrol", "update", f"JobId={alice.status(child)['slurm_job_id']}", "StartTime=now")
    job = alice.wait(child)
    assert (outcome(job), "is gone, or part of it" in job["message"]) == (("failed", "launch_failed", None), True)
    assert not (alice.folder / "ran").exists()


def test_a_killed_attempts_output_counts_only_once_it_is_written_again(alice):
    outputs = [{"name": "left", "path": "/out/left"}, {"name": "again", "path": "/out/again"}]
    outputs += [{"name": "in_base", "path": "in_base"}]
    first = "touch /out/left /out/again in_base; kill -KILL $$"
    command = f"if [ $GATEWAY_JOB_ATTEMPT = 1 ]; then {first}; else echo whole >> /out/again; fi"
    job = alice.wait(alice.submit(command, outputs=outputs, retries=1))
    assert outcome(job) == ("failed", "missing_output", None)
    assert re.findall(r"killed wrote (\w+)", job["message"]) == ["left", "in_base"]
    assert [path.name for path in Path(job["folder"], "collected").glob("[a-z]*")] == ["again"]
