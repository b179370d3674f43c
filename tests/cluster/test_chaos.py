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
    assert set(report["misses"].values()) == {0}
    assert report["run"]["calls_that_crashed"] > 0
    assert report["run"]["attempts_preempted"] > 0
    # The limit may keep a submission from sbatch or the release, and a kill races with the command's end.
    assert sum(report["faults_that_hit"].values()) >= 9
