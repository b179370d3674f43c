"""Each task gets the right file, and the right task of its parents."""

import json

import pytest

from tests.cluster.faults import SUCCEEDED
from tests.cluster.harness import outcome
from tests.cluster.test_packing import BARE, ends, submit_run, tasks

LATIN_1 = "caf\udce9 'é'.fq"


@pytest.mark.core
def test_each_pairs_by_values_in_every_way_to_run_a_job(alice):
    def parent(name, matrix):
        output = {"name": "out", "path": "/output/out"}
        return {"name": name, "matrix": matrix, "command": "echo $S > /output/out", "outputs": [output], "reuse": reuse}

    def lines(job="call"):
        return [line.partition("] ")[2] for line in alice.logs(job).splitlines()]

    reuse = {"watch": []}
    call = {"name": "call", "matrix": "samples.csv", "max_parallel": 1}
    call |= {"depends_on": [{"job": name, "each": True} for name in ("align", "index")]}
    call |= {"inputs": [{"job": name, "output": "out", "mount": f"/{name}"} for name in ("align", "index")]}
    call |= {"command": "[ $N = 1 ] || [ -e mended ] || exit 3; echo $S$N $(cat /align /index)"}
    alice.write("samples.csv", "S,N\nb,1\na,1\nb,2\n")
    alice.keep_images()
    submit_run(alice, parent("align", {"S": ["a", "b"]}), parent("index", {"S": ["b", "a"]}), call, image="busybox")
    assert ends(alice)["call"] == ("failed", "exit_code", 3)
    alice.write("mended", "")
    alice.gateway("retry", "call", "--wait")
    assert lines() == ["b1 b b", "a1 a a", "b2 b b"]
    assert alice.gateway("shell", "call", "--task", "2", stdin="cat /align /index").stdout == "b\nb\n"

    alice.write("samples.csv", "S,N\na,1\n")
    assert [job["reason"] for job in alice.json("submit", "run.yaml", "--wait")] == ["reused", "reused", None]
    assert lines() == ["a1 a a"]
    alice.write("samples.csv", "S,N\nb,3\n")
    alice.gateway("submit", "run.yaml", "--from", "call", "--wait")
    (clone,) = alice.json("clone", "call", "--wait")
    assert lines() == lines(clone["id"]) == ["b3 b b"]
    alice.write("samples.csv", "S,N\nc,1\n")
    assert "has no task with S='c'" in alice.gateway("submit", "run.yaml", "--only", "call", expect=2).stderr


def test_a_glob_after_a_parent_finds_its_files_and_a_missing_folder_is_a_failure(alice):
    after = {"depends_on": ["fetch"], "max_parallel": 1, "command": "true"}
    submit_run(
        alice,
        {"name": "fetch", "command": "mkdir raw; touch raw/a raw/b"},
        {"name": "found", "matrix": {"F": {"glob": "raw/[^a]"}}, **after},
        {"name": "typo", "matrix": {"F": {"glob": "rwa/*"}}, **after},
        {"name": "next", "depends_on": ["found"], "command": "true"},
        {"name": "never", "depends_on": ["typo"], "command": "true"},
        **BARE,
    )
    reasons = {name: reason for name, (_, reason, _) in ends(alice).items() if reason}
    assert reasons == {"typo": "launch_failed", "never": "dependency_failed"}
    assert [each["values"] for each in tasks(alice, "found")] == [{"F": "raw/b"}]
    assert "rwa/, which does not exist" in alice.status("typo")["message"]


@pytest.mark.parametrize("when", ["submit", pytest.param("start", marks=pytest.mark.core)])
def test_a_files_name_passes_byte_for_byte(alice, laptop, when):
    alice.write(LATIN_1, "content")
    sweep = {"name": "sweep", "matrix": {"F": {"glob": "*.fq", "when": when}}, "max_parallel": 1}
    sweep |= {"command": '[ -e mended ] && cp "$F" /output/out', "outputs": [{"name": "out", "path": "/output/out"}]}
    gather = {"name": "gather", "inputs": [{"job": "sweep", "output": "out", "mount": "/in"}]}
    submit_run(alice, sweep, gather | {"command": "cat /gateway/values/in.jsonl"}, image="busybox")
    assert ends(alice)["sweep"] == ("failed", "exit_code", 1)
    alice.write("mended", "")
    assert list(map(outcome, laptop.json("retry", "run", "--wait"))) == [SUCCEEDED] * 2
    shown = json.loads(alice.logs("gather")), tasks(alice, "sweep")[0], laptop.json("results", "sweep")[0]
    assert [each["values"] for each in shown] == [{"F": LATIN_1}] * 3
    assert "caf\\xe9 'é'.fq" in alice.gateway("status", "sweep", "--tasks").stdout
    table = alice.gateway("results", "sweep", "--csv", errors="surrogateescape").stdout
    assert LATIN_1 in table
