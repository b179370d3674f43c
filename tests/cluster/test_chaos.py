"""A short run of benchmarks/chaos.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CHAOS = Path(__file__).parents[2] / "benchmarks" / "chaos.py"


@pytest.mark.disruptive
@pytest.mark.timeout(600)  # Beyond the run's own limits, so that it always reports.
def test_every_job_runs_once_through_kills_timeouts_and_a_restart():
    command = [sys.executable, CHAOS, "--submissions=32", "--time-limit=150", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert report["misses"] == {
        "lost": 0,
        "run_twice": 0,
        "wrong_final_states": 0,
        "spare_copies_left": 0,
        "failed_submissions": 0,
        "integrity_problems": 0,
    }
    # These two race with the command, which may end first.
    never_hit = {kind for kind, count in report["faults_that_hit"].items() if count == 0}
    assert never_hit - {"kill_at_random", "kill_in_transaction"} == set()
