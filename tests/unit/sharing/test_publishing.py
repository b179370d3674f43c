import json
import os
import shutil
from datetime import timedelta

import pytest

from gateway import Gateway
from gateway.slurm.commands import QUEUE_COLUMNS
from tests.unit.model.test_runs import User

PUBLIC = "visibility: public"
SBATCH = f"""
for script; do folder=${{script%/*}}; done
echo "7;;${{folder##*/}};PENDING{";" * len(QUEUE_COLUMNS)}" >>"${{0%/*}}/squeue.rows"
echo 7
"""


@pytest.fixture
def submit(public, slurm, job_file):
    """Slurm takes every job as number 7."""
    for name, script in {"sbatch": SBATCH, "scontrol": "true", "scancel": "true"}.items():
        (slurm.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (slurm.folder / name).chmod(0o755)
    return lambda text: Gateway().submit(job_file(f"name: demo\nimage: none\ncommand: hush\n{text}", bare=True))[0]


@pytest.fixture
def colleague(public, tmp_path):
    return Gateway(home=tmp_path / "colleague")


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


def end(job, slurm, tmp_path, how="exit=0"):
    (tmp_path / "state/jobs" / job.id / "record").write_text(f"@ 5 1 ended {how}\n")
    slurm.lists()
    slurm.accounts({"JobName": job.id, "End": 5, "State": "COMPLETED" if how == "exit=0" else "FAILED"})
    return Gateway().status(job)


def test_a_site_without_a_public_folder_refuses(errors_of):
    assert "ask an administrator to set paths.public" in errors_of(PUBLIC)[0]


def test_an_unusable_public_folder_is_refused(public, errors_of):
    assert "logs.dir: cannot move the logs of a public job" in errors_of(f"{PUBLIC}\nlogs: {{dir: here}}")[0]
    public.chmod(0o777)
    assert "is not sticky" in errors_of(PUBLIC)[0]
    public.rmdir()
    assert "is not a folder" in errors_of(PUBLIC)[0]


def test_each_change_is_published_without_what_is_private(submit, public, slurm, colleague, tmp_path, umask):
    umask(0o077)
    Gateway().set_secret("hush", "hush")
    job = submit(f"{PUBLIC}\nsecrets: {{HUSH: hush}}\nenvironment: {{A: hush}}\nnotify: {{email: hush@example.org}}")
    status = public / job.id / "status.json"
    assert (mode(status.parent), mode(status), mode(tmp_path / "state/jobs" / job.id)) == (0o755, 0o644, 0o700)
    assert colleague.status(job.id).slurm_job_id == "7"
    assert "hush" in end(job, slurm, tmp_path, "reason=launch_failed -- The secret hush cannot be read").message
    slurm.stop()
    seen = colleague.status(job.id)
    assert (seen.state, seen.reason, seen.stale) == ("failed", "launch_failed", False)
    assert "hush" not in status.read_text().lower()


def test_ones_own_record_speaks_for_its_ids(submit, publish):
    job = submit("")
    publish(job.id, name="forged")
    publish(f"copy-{job.id[-8:]}", state="succeeded", name="copy")
    assert [each.name for each in Gateway().list(all_users=True)] == ["demo", "copy"]
    assert [each.name for each in Gateway().list(all_users=True, limit=1, offset=1)] == ["copy"]
    assert [each.name for each in Gateway().status([f"copy-{job.id[-8:]}", job.id[-8:]])] == ["copy", "demo"]


def test_a_failure_to_publish_spares_the_job_and_is_made_good(submit, public, slurm, colleague, tmp_path):
    job = submit(PUBLIC)
    shutil.rmtree(public / job.id)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "1.0.out").write_text("planted\n")
    (public / job.id).symlink_to(elsewhere)
    assert end(job, slurm, tmp_path).state == "succeeded"
    assert os.listdir(elsewhere) == ["1.0.out"]
    assert "".join(Gateway().logs(job)) == ""
    (public / job.id).unlink()
    Gateway().list()
    assert colleague.status(job.id).state == "succeeded"


@pytest.mark.parametrize("by", ["prune", "retention"])
def test_what_was_published_is_removed(submit, public, slurm, site_file, tmp_path, by):
    end(submit(PUBLIC), slurm, tmp_path)
    assert os.listdir(public)
    if by == "prune":
        Gateway().prune(older_than=timedelta())
    else:
        site_file.write_text(site_file.read_text() + "logs: {retention: 1d}\n")
        Gateway().sync()
    Gateway().list()
    assert os.listdir(public) == []


def test_a_private_job_leaves_nothing_open(submit, public, tmp_path, umask):
    umask(0)
    for name in ("state/jobs", "state/images"):
        (tmp_path / name).mkdir(parents=True)
    job = submit("logs: {dir: ../logs}\nbase: snapshot")
    (snapshot,) = tmp_path.glob("state/jobs/.snapshots.*/*")
    closed = ("state/jobs", "state/images", f"state/jobs/{job.id}", f"logs/{job.id}", snapshot)
    assert {mode(tmp_path / name) for name in closed} == {0o700}
    assert os.listdir(public) == []


def test_only_the_owner_of_a_sweep_is_advised_to_retry(tmp_path):
    (tmp_path / "model").mkdir()
    (public := tmp_path / "shared").mkdir()
    public.chmod(0o1777)
    user = User(tmp_path / "model")
    (tmp_path / "model/site.yaml").write_text(f"paths: {{public: '{public}'}}")
    user.write([{"name": "sweep", "matrix": {"A": [1, 2]}, "visibility": "public"}])
    user.go(failing="sweep")
    job = user.status("sweep")
    assert job.message.startswith('2 of 2 tasks did not succeed; "gateway retry" reruns them. Task 0: ')
    published = json.loads((public / job.id / "status.json").read_text())
    assert published["message"].startswith("2 of 2 tasks did not succeed. Task 0: ")
