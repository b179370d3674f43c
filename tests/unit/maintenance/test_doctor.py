import errno
import json
import os
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.maintenance.doctor.examine import mount_of
from gateway.store.database import Database
from tests.unit.cli.test_app import run


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir(mode=0o700)
    return tmp_path / "state"


@pytest.fixture
def doctor(site_file, tmp_path):
    """The checks by name, on a host without Slurm."""

    def examine(*, run=False, **site):
        site_file.write_text(json.dumps({"slurm": {"bin_dir": str(tmp_path)}, **site}))
        checks = Gateway().doctor(run=run)
        assert all(check.cure for check in checks if check.status in ("failed", "warning"))
        return {check.name: check for check in checks}

    return examine


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def test_without_slurm_the_rest_is_still_checked(doctor):
    checks = doctor(run=True)
    statuses = [checks[name].status for name in ("slurm commands", "controller", "locks", "trial job")]
    assert statuses == ["failed", "skipped", "ok", "skipped"]


def test_broken_files_are_findings(site_file, personal_file, tmp_path):
    site_file.write_text("qeues: {}")
    personal_file.write_text("workers: 0\nregistries: [{name: a}]")
    # Keeps any Slurm on this machine out of it.
    (stand_in := tmp_path / "scontrol").write_text("#!/bin/sh\nexit 1")
    stand_in.chmod(0o755)
    result = run("doctor", "--json", PATH=str(tmp_path))
    site, personal, *_ = json.loads(result.stdout)
    assert (result.returncode, site["status"], personal["status"]) == (1, "failed", "failed")
    assert site["detail"].startswith(f"{site_file}:1: qeues:")
    assert [line.split(": ")[1] for line in personal["detail"].splitlines()] == ["workers", "registries[0].host"]


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("echo apptainer version 1.4.5-1.el9", "ok"),
        ("echo singularity-ce version 3.9.9", "failed"),
        ("echo broken >&2; exit 1", "warning"),
        (None, "warning"),
    ],
)
def test_apptainer(doctor, tmp_path, script, status):
    program = tmp_path / "program"
    if script:
        program.write_text(f"#!/bin/sh\n{script}")
        program.chmod(0o755)
    assert doctor(apptainer={"path": str(program)})["apptainer"].status == status


@pytest.mark.parametrize(("mode", "status"), [(0o755, "warning"), (0o770, "failed")])
def test_a_state_folder_that_is_not_private(doctor, state, monkeypatch, mode, status):
    monkeypatch.setattr("gateway.maintenance.doctor.examine.mount_of", lambda _: ("nfs", set()))
    state.chmod(mode)
    check = doctor()["state folder"]
    assert (check.status, check.cure) == (status, f"chmod 700 {state}")


def test_a_full_quota(doctor, monkeypatch):
    monkeypatch.setattr(os, "fsync", refusing(errno.EDQUOT))
    checks = doctor()
    assert "gateway prune" in checks["state folder"].cure
    assert checks["database"].status == "skipped"


def test_a_moved_folder_that_cannot_be_made(doctor, site_file):
    check = doctor(paths={"jobs": f"{site_file}/jobs"})["job folder"]
    assert check.status == "failed"
    assert "paths.jobs" in check.cure


def test_only_the_gateways_own_locks_are_needed(doctor, monkeypatch):
    monkeypatch.setattr("fcntl.lockf", refusing(errno.ENOSYS))
    check = doctor()["locks"]
    assert (check.status, "are refused" in check.detail) == ("ok", True)
    monkeypatch.setattr(os, "symlink", refusing(errno.EPERM))
    assert doctor()["locks"].status == "failed"


def test_the_database_is_neither_made_nor_mended(doctor, state):
    database = Database(state)
    assert (doctor()["database"].status, database.path.exists()) == ("ok", False)
    with database.transaction():
        pass
    assert doctor()["database"].detail.endswith("is sound, with 0 jobs")
    database.path.write_text("rubbish" * 1000)
    assert "--rebuild" in doctor()["database"].cure
    assert database.path.read_text() == "rubbish" * 1000


def test_the_innermost_mount_counts(tmp_path):
    (table := tmp_path / "mounts").write_text(
        "a / ext4 rw 0 0\nb /my\\040homes nfs rw,nolock 0 0\nc /my tmpfs rw 0 0\n"
    )
    assert mount_of(Path("/my homes/ana"), table) == ("nfs", {"rw", "nolock"})


@pytest.mark.parametrize("arguments", [["--queue", "gpu"], ["--run", "--rebuild"]])
def test_usage_errors(arguments):
    assert run("doctor", *arguments).returncode == 2
