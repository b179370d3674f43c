"""What the commands print about a run that has ended, against the Slurm in memory."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.app import gateway as app
from tests.unit.model.test_runs import User

JOBS = [{"name": "fetch"}, {"name": "sweep", "depends_on": ["fetch"], "matrix": {"A": ["x", "y"]}}]


@pytest.fixture
def printed(tmp_path):
    user = User(tmp_path)
    user.write(JOBS)
    user.go(failing="sweep")
    fetch = user.status("fetch")
    Path(fetch.folder, "samples.0").write_text("50 1 10 99 2048 3072 100 0 1024 3:75:900\n")

    def run(line):
        return user._process.run(lambda _: CliRunner().invoke(app, line.split(), catch_exceptions=False)).output

    return run


def test_a_named_run_is_a_tree_and_its_named_jobs_are_shown_in_full(printed):
    tree, jobs = printed("status nightly"), printed("status fetch sweep")
    assert re.search(r"^  └─ sweep +failed \(2 failed\)", tree, re.MULTILINE)
    assert "Folder" not in tree
    assert re.findall(r"^  Name +(\w+)", jobs, re.MULTILINE) == ["fetch", "sweep"]


def test_status_draws_what_a_worker_used(printed):
    graphs = re.findall(r"^  (\w+(?: \d)?) +[▁-█]+ +(.*)", printed("status fetch"), re.MULTILINE)
    assert graphs == [
        ("CPU", "mean 99%"),
        ("Memory", "peak 3M"),
        ("Scratch", "peak 1M"),
        ("GPU 3", "mean 75%, peak 900M"),
    ]


def test_tasks_are_listed_on_request(printed):
    assert re.search(r"^1 +failed \(exit 3\) .* y$", printed("status sweep --tasks"), re.MULTILINE)
    assert json.loads(printed("status sweep --state running --json"))[0]["task_list"] == []
    assert "task_list" not in json.loads(printed("status sweep --json"))[0]


def test_two_formats_are_refused(printed):
    assert "Give --csv or --json, not both." in printed("runs --csv --json")
