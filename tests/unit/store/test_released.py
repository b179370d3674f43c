"""What each released format stored still opens whole. tests/cluster/write_home.py made the archives."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.results import plain
from gateway.store import migrations, queries
from gateway.store.database import Database
from gateway.store.secrets import Secrets
from gateway.store.snapshots import Snapshot

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def reported(request, tmp_path, site_file, monkeypatch):
    """Unpacks the home in another place, and gives what its own gateway said of it."""
    home = tmp_path / "released/home"
    home.parent.mkdir()
    subprocess.run(["tar", "--extract", "--no-same-owner", "--file", request.param], cwd=home.parent, check=True)
    text = (home.parent / "reported.json").read_text()
    old_home = json.loads(text)["home"]
    site_file.write_text(f"slurm: {{bin_dir: '{site_file.parent}'}}")
    monkeypatch.setenv("GATEWAY_HOME", str(home))
    said = json.loads(text.replace(old_home, str(home)))
    # Before format 3 a checkpoint was kept, but not listed.
    for job in (job for job in said["jobs"] if job["name"] == "trained" and not job["outputs"]):
        checkpoint = {"name": "checkpoint", "path": f"{job['folder']}/checkpoint"}
        job["outputs"], said["outputs"][job["id"]] = [checkpoint], [checkpoint | {"size_bytes": 2}]
    return said


def as_far_as(value, known):
    """A later version may add keys."""
    if isinstance(value, dict) and isinstance(known, dict):
        return {key: as_far_as(item, known[key]) for key, item in value.items() if key in known}
    if isinstance(value, list) and isinstance(known, list) and len(value) == len(known):
        return [as_far_as(*pair) for pair in zip(value, known, strict=True)]
    return value


def status_of(job):
    found = Gateway().status(job["id"]).to_dict() | {"task_list": plain(Gateway().tasks(job["id"]))}
    # There is no Slurm here to vouch for an active job.
    return as_far_as(found | {"stale": False}, job)


def schema_of(path):
    with closing(sqlite3.connect(path)) as database:
        objects = database.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
        columns = 'SELECT name, type, "notnull", pk FROM pragma_table_info(?) ORDER BY name'
        return {
            name: database.execute(columns, [name]).fetchall() if kind == "table" else sql
            for kind, name, sql in objects
        }


def test_the_present_format_has_an_archive():
    assert f"format-{len(migrations.STEPS) + 1}.tar.gz" in [path.name for path in ARCHIVES]


def test_jobs_are_reported_as_they_were(reported):
    assert {job["state"] for job in reported["jobs"]} == {"succeeded", "failed", "cancelled", "queued"}
    assert [status_of(job) for job in reported["jobs"]] == reported["jobs"]


def test_logs_outputs_secrets_images_and_keys_are_there(reported):
    gateway, home = Gateway(), Path(reported["home"])
    outputs = {job: plain(gateway.outputs(job)) for job in reported["outputs"]}
    assert {job: "".join(gateway.logs(job)) for job in reported["logs"]} == reported["logs"]
    assert as_far_as(outputs, reported["outputs"]) == reported["outputs"]
    assert Secrets(home).read("TOKEN") == "not a real one"
    assert [(each.names, each.digest) for each in gateway.list_images()] == [
        (each["names"], each["digest"]) for each in reported["images"]
    ]
    with Database(home).transaction() as session:
        assert queries.run_with_key(session, reported["jobs"][0]["cluster"], "first-night").name == "nightly"


def test_the_folders_alone_bring_the_jobs_back(reported):
    Path(reported["home"], "gateway.db").unlink()
    ended = [job for job in reported["jobs"] if job["ended_at"]]
    assert [status_of(job) for job in ended] == ended
    assert Gateway().status("waiting").state == "queued"


@pytest.mark.parametrize("loses_the_database", [False, True])
def test_the_paths_and_links_of_a_moved_home_follow_it(reported, loses_the_database):
    home = Path(reported["home"])
    if loses_the_database:
        (home / "gateway.db").unlink()
    Gateway().list()
    with Database(home).transaction() as session:
        rows = queries.submissions_of(session, queries.job_ids(session)).values()
    paths = [Path(path) for row in rows for path in (row.snapshot, row.image_path) if path]
    links = [link.readlink() for link in home.glob("jobs/*/image")]
    assert paths
    assert links
    assert [path for path in paths + links if not path.is_relative_to(home)] == []


@pytest.mark.parametrize("reported", [each for each in ARCHIVES if "7128a66" in each.name], indirect=True)
def test_a_snapshot_without_an_original_serves_a_retry_and_a_clone(reported):
    (folder,) = Path(reported["home"]).glob("jobs/.snapshots.*/*")
    old = Snapshot(folder)
    old.renew()
    new = Snapshot.take(folder.parent, "run-clone", old.digest, old.files())
    assert (old.folder, len(new.digest)) == (folder, 16)
    assert [(each.base / "last.ckpt").read_text() for each in (old, new)] == ["weights\n"] * 2


def test_migrations_lead_to_the_schema_of_a_new_database(reported, tmp_path):
    old, new = Database(Path(reported["home"])), Database(tmp_path / "new")
    for database in (old, new):
        with database.transaction():
            pass
    assert schema_of(old.path) == schema_of(new.path)
