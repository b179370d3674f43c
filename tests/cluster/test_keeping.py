"""What a job has made is kept without being asked for: its checkpoint, its home, and its writes in a snapshot."""

from pathlib import Path

import pytest

from tests.cluster.harness import outcome


def content(folder):
    return {str(path.relative_to(folder)): path.read_text().strip() for path in folder.rglob("*") if path.is_file()}


def fetched(user, job):
    user.gateway("outputs", job, "--to", f"got/{job}")
    return content(user.folder / "got" / job)


@pytest.mark.core
def test_the_home_and_what_links_lead_to_outlive_scratch(alice):
    hub = "mkdir -p ~/.cache/blobs ~/.cache/rev; echo 2 > ~/.cache/blobs/x; ln -s ../blobs/x ~/.cache/rev/weights"
    circle = "mkdir $T/a $T/b; echo 4 > $T/b/f; ln -s $T/b $T/a/b; ln -s $T/a $T/b/a; ln -s $T/a $T/now"
    out = "$GATEWAY_JOB_OUTPUT_DIR"
    jobs = {
        "links": {
            "command": f"T=/tmp; echo 1 > ~/model.pt; {hub}; ln -s ~/.cache/rev /out/hub; echo 3 > /dev/shm/s; "
            f"ln -s /dev/shm/s {out}/s; {circle}; ln -s /tmp/now/b/f /tmp/far; ln -s /tmp/a /out/a; "
            "ln -s ~/model.pt in-base; echo 5 > ~/data/in-volume",
            "outputs": [
                {"name": name, "path": path} for name, path in (("m", "/out/"), ("far", "/tmp/far"), ("b", "in-base"))
            ],
            "volumes": {"data": "~/data"},
        },
        "bare": {"image": "none", "command": f"echo 1 > $TMPDIR/x; ln -s $TMPDIR/x {out}/x"},
        "writable": {
            "writable": True,
            "command": f"mkdir -p ~ /opt; echo 1 > ~/a; echo 2 > /opt/b; ln -s /opt/b {out}/b",
        },
        "workers": {"workers": 2, "command": "echo $RANK > ~/same; echo $RANK > ~/part.$RANK"},
        "packed": {"pack": True, "matrix": {"N": [7]}, "command": "echo $N > ~/n"},
        "nothing": {"command": "mkdir ~/empty; touch ~/.netrc"},
    }
    pipeline = {"defaults": {"image": "busybox"}, "jobs": [{"name": name, **job} for name, job in jobs.items()]}
    alice.gateway("submit", alice.write("all.yaml", pipeline), "--wait")
    assert {name: fetched(alice, name) for name in jobs} == {
        "links": {"home/model.pt": "1", "m/hub/weights": "2", "s": "3", "m/a/b/f": "4", "far": "4", "b": "1"},
        "bare": {"x": "1"},
        "writable": {"home/a": "1", "b": "2"},
        "workers": {"home/same": "0", "home/part.0": "0", "home/part.1": "1", "home.worker-1/same": "1"},
        "packed": {"home/0/n": "7"},
        "nothing": {},
    }


@pytest.mark.parametrize("fields", [{}, {"pack": True, "matrix": {"N": [0]}}], ids=["job", "packed"])
def test_a_home_that_cannot_be_kept_fails_the_job(alice, fields):
    job = alice.wait(alice.submit("echo 1 > ~/model.pt; chmod 0 ~/model.pt", **fields))
    (ended,) = alice.json("status", job["id"], "--tasks")[0]["task_list"] if fields else [job]
    assert (job["state"], ended["reason"]) == ("failed", "missing_output")
    assert "its home could not be kept: Permission denied" in ended["message"]


@pytest.mark.core
def test_a_retry_resumes_and_a_half_written_output_does_not_count(alice):
    command = """step=$(cat $GATEWAY_JOB_CHECKPOINT_DIR/step || echo 0); echo "from $step"
        echo $((step + 5)) | tee $GATEWAY_JOB_CHECKPOINT_DIR/step >> /out/steps
        case $step in 0) echo half > /out/model; kill -KILL $$ ;; 10) echo whole > /out/model ;; esac"""
    outputs = [{"name": name, "path": f"/out/{name}"} for name in ("steps", "model")]
    first = alice.wait(alice.submit(command, outputs=outputs))["id"]
    copied = alice.gateway("outputs", first, "--to", "failed")
    assert "failed, and may not be whole: model, steps, checkpoint" in copied.stderr
    (second,) = alice.json("retry", first, "--wait", expect=1)
    assert (outcome(second), "killed wrote model" in second["message"]) == (("failed", "missing_output", None), True)
    alice.gateway("retry", first, "--wait")
    assert fetched(alice, "job") == {"steps": "5\n10\n15", "model": "whole", "checkpoint/step": "15"}
    assert fetched(alice, first)["checkpoint/step"] == "5"


def test_a_retry_brings_a_report_up_to_date(alice):
    vcf = [{"name": "vcf", "path": "/output/vcf"}]
    reads = {
        "depends_on": [{"job": "call", "when": "ended"}],
        "inputs": [{"job": "call", "output": "vcf", "mount": "/v"}],
    }
    jobs = [
        {
            "name": "call",
            "matrix": {"S": ["a", "b"]},
            "command": "[ $S = a -o -e ok ] && echo $S > /output/vcf",
            "outputs": vcf,
        },
        {"name": "report", "command": "cat /v/*/vcf", **reads},
        {
            "name": "plot",
            "command": "cp $F ~/vcf",
            "matrix": {"F": {"glob": "/v/*/vcf", "when": "start"}},
            "max_parallel": 1,
            **reads,
        },
    ]
    alice.gateway("submit", alice.write("p.yaml", {"defaults": {"image": "busybox"}, "jobs": jobs}), "--wait", expect=1)
    assert alice.logs("report") == "a\n"
    alice.write("ok", "")
    alice.gateway("retry", "p", "--wait")
    assert (alice.logs("report"), fetched(alice, "plot")) == ("a\nb\n", {"home/0/vcf": "a", "home/1/vcf": "b"})


def test_a_laptop_sends_what_is_tracked_or_named_and_fetches_each_runs_writes(laptop):
    files = {".gitignore": "big*\ndata/\n", "src/data/start": "0\n", "big.log": "", "refs/big.fa": "ref\n"}
    for name, text in (files | {f"raw/{name}.fq": f"{name}\n" for name in ("a", "big")}).items():
        laptop.write(name, text)
    laptop.write("run.sh", "ls big.log; cat /refs/* $S; echo $(($(cat $S.n || cat src/data/start) + 10)) | tee $S.n")
    laptop.run("sh", "-c", "git init --quiet && git add --force src")
    laptop.job_file(
        "sh run.sh 2>/dev/null; ln -s $PWD/$S.n $GATEWAY_JOB_OUTPUT_DIR/n",
        matrix={"S": {"glob": "raw/*.fq"}},
        mounts=["refs:/refs"],
    )
    (first,) = laptop.json("submit", "job.yaml", "--wait")
    (clone,) = laptop.json("clone", "job", "--wait")
    laptop.write("got/base/notes", "mine")
    for job in (first, clone):
        assert laptop.logs(job["id"], "--task", "1") == "ref\nbig\n10\n"
        laptop.gateway("outputs", job["id"], "--to", "got")
        (aside,) = Path(laptop.folder, "got").glob(".base.before-*")
        results = dict.fromkeys(["base/raw/a.fq.n", "base/raw/big.fq.n", "n/0/n", "n/1/n"], "10")
        assert content(aside.parent) == results | {f"{aside.name}/notes": "mine"}


def test_a_glob_in_a_snapshot_matches_ignored_files_and_those_that_a_parent_wrote(alice):
    alice.write(".gitignore", "raw/")
    alice.write("raw/given.fq", "given")
    jobs = [
        {"name": "fetch", "command": "echo made > raw/made.fq"},
        {
            "name": "align",
            "depends_on": ["fetch"],
            "matrix": {"F": {"glob": "raw/*.fq"}},
            "command": "cp $F ~/f",
            "max_parallel": 2,
        },
    ]
    defaults = {"image": "busybox", "base": "snapshot"}
    alice.gateway("submit", alice.write("p.yaml", {"defaults": defaults, "jobs": jobs}), "--wait")
    assert fetched(alice, "align") == {"base/raw/made.fq": "made", "home/0/f": "given", "home/1/f": "made"}


def test_a_step_that_runs_again_finds_the_snapshot_as_its_parent_left_it(alice):
    for name in ("table", "outlier"):
        alice.write(name, "raw\n")
    clean = {"name": "clean", "command": "echo clean > table; rm outlier; mkdir plots", "reuse": {"watch": []}}
    fit = {
        "name": "fit",
        "depends_on": ["clean"],
        "command": "echo $(cat table; ls -d outlier plots 2>&-); $THEN table",
    }
    reasons = []
    for then in ("rm", "true", "rm"):
        fit["environment"] = {"THEN": then}
        file = alice.write("p.yaml", {"defaults": {"image": "busybox", "base": "snapshot"}, "jobs": [clean, fit]})
        reasons.append(alice.json("submit", file, "--wait")[0]["reason"])
        assert alice.logs("fit") == "clean plots\n"
        if len(reasons) == 1:
            assert "a parent wrote table" in alice.gateway("clone", "fit", expect=2).stderr
    assert reasons == [None, None, "reused"]


def test_a_link_to_an_input_or_from_a_snapshot_is_replaced_too(alice):
    command = "ln -s /in /out/best; echo 2 > /tmp/t; ln -s /tmp/t latest; ln -s latest near; chmod 555 /out"
    pick = {"name": "pick", "command": command, "outputs": [{"name": "out", "path": "/out/"}], "base": "snapshot"}
    pick["inputs"] = [{"job": "train", "output": "model", "mount": "/in"}]
    train = {"name": "train", "command": "echo 1 > /out/model", "outputs": [{"name": "model", "path": "/out/model"}]}
    alice.gateway("submit", alice.write("p.yaml", {"defaults": {"image": "busybox"}, "jobs": [train, pick]}), "--wait")
    assert fetched(alice, "pick") == {"out/best": "1", "base/latest": "2", "base/near": "2"}
