"""A public folder and a Slurm made of scripts. A job that is not in the reader's own record counts as another's."""

import json
import os
import time

import pytest

from gateway.slurm.commands import ACCOUNTING_COLUMNS, OWNED_QUEUE_COLUMNS
from gateway.util.programs import user_name

JOB = "train-aaaaaaaa"

# Prints the rows in the file beside it, with the separator that it was asked for.
TABLE = r"""#!/bin/bash
echo "${0##*/}" >>"${0%/*}/calls"
[[ $* =~ \|[0-9a-f]{8}\| && -e $0.rows ]] || exit 1
sed "s/;/${BASH_REMATCH[0]}/g" "$0.rows"
"""


class FakeSlurm:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in ("squeue", "sacct", "sbatch"):
            (folder / name).write_text(TABLE)
            (folder / name).chmod(0o755)
        self.lists()
        self.accounts()

    def lists(self, *rows):
        usual = {"ArrayJobID": 7, "Name": JOB, "UserID": os.getuid(), "State": "RUNNING"}
        self._write("squeue", OWNED_QUEUE_COLUMNS, [usual | row for row in rows])

    def accounts(self, *rows):
        usual = {"JobID": 7, "JobName": JOB, "UID": os.getuid(), "State": "COMPLETED", "ExitCode": "0:0"}
        self._write("sacct", ACCOUNTING_COLUMNS, [usual | row for row in rows])

    def stop(self):
        for rows in self.folder.glob("*.rows"):
            rows.unlink()

    def calls(self):
        return (self.folder / "calls").read_text().split()

    def _write(self, command, columns, rows):
        lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
        (self.folder / f"{command}.rows").write_text("".join(";".join(line) + "\n" for line in lines))


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (tmp_path / "slurm.conf").write_text("ClusterName=test\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    return FakeSlurm(tmp_path / "bin")


@pytest.fixture
def public(tmp_path, site_file, slurm):
    (root := tmp_path / "public").mkdir()
    root.chmod(0o1777)
    site_file.write_text(f"paths: {{public: {root}}}\nslurm: {{bin_dir: {slurm.folder}, patience: 1s}}\n")
    return root


@pytest.fixture
def publish(public):
    """Writes a queued job's status, with these fields changed, and returns its folder."""

    def write(job_id=JOB, **changes):
        unset = "project queue partition image_digest last_task reason message exit_code tasks started_at ended_at"
        status = {
            **dict.fromkeys([*unset.split(), "estimated_start", "tokens", "slurm_state"]),
            **{name: [] for name in ("parents", "nodes", "attempts", "events", "first_tasks")},
            "format": 1,
            "id": job_id,
            "run_id": "run-aaaaaaaa",
            "position": 0,
            "name": "train",
            "user": user_name(),
            "cluster": "test",
            "image": "busybox",
            "workers": 1,
            "parameter_servers": 0,
            "keeps_logs": True,
            "state": "queued",
            "created_at": time.time() - 60,
            "state_changed_at": 1,
            "usage": {},
            "slurm_ids": [7],
            "routed": False,
            "cancel_requested": False,
            "resources": dict.fromkeys(("cpu", "memory", "gpu", "gpu_type", "disk", "shm", "shape", "timeout")),
        }
        (folder := public / job_id).mkdir(exist_ok=True)
        (folder / "status.json").write_text(json.dumps(status | changes))
        return folder

    return write
