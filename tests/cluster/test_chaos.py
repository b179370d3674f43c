"""A short run of benchmarks/chaos."""

import json
import subprocess
import sys

import pytest


@pytest.mark.disruptive
def test_every_job_completes_once_under_every_fault():
    sizes = ["--submissions=16", "--largest-sweep=8", "--submit-limit=9", "--pause=0", "--time-limit=400"]
    command = [sys.executable, "-m", "benchmarks.chaos", *sizes, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    kinds = ("lost", "completed_twice", "wrong_states", "wrong_futures", "left_waiting", "failed_submissions")
    assert report["misses"] == dict.fromkeys((*kinds, "integrity_problems"), 0)
    assert report["run"]["calls_that_crashed"] > 0
    assert report["run"]["attempts_preempted"] > 0
    assert report["run"]["attempts_stalled"] > 0
    assert report["faults_that_hit"]["bad_node"] > 0
    # The limit may keep a submission from sbatch or the release, and a kill races with the command's end.
    assert sum(report["faults_that_hit"].values()) >= 10
