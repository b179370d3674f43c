"""The pages and routes that read the record, for a sweep that has ended."""

import time
from dataclasses import asdict

import pytest
from starlette.testclient import TestClient

from gateway.context import Context
from gateway.site.config import Config
from gateway.site.tariff import Price, Tariff
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.web.app import create_app

ID = "demo-k3f9x2qd"


@pytest.fixture
def client(tmp_path, site_file, spec_of):
    site_file.write_text(f"slurm: {{bin_dir: '{tmp_path}'}}\nimages: {{lab: {{image: python, description: Notes}}}}")
    spec, now, folder = spec_of("matrix: {A: [1, 2]}").model_dump(mode="json"), time.time(), tmp_path / ID
    (folder / "tasks/1/outputs").mkdir(parents=True)
    (folder / "tasks/1/outputs/model").write_text("weights")
    names = {"id": ID, "suffix": "k3f9x2qd", "run_id": "run-a", "name": "demo", "user": "u", "cluster": "c"}
    sweep = {
        "arrays": [{"first": 0, "tasks": "0-1"}],
        "tasks": {"failed": 2},
        "state": "failed",
        "settled": True,
        "image": "past-image",
    }
    times = dict.fromkeys(("created_at", "state_changed_at", "ended_at"), now)
    requested = {"name": "demo", "command": "echo again"}
    price = asdict(Price(Tariff({}, "site"), {}, None))
    with Context(Config.load()).database.transaction() as session:
        session.add(RunRow(id="run-a", name="nightly", cluster="c", fingerprint="", created_at=now))
        session.add(JobRow(**names, **sweep, **times, folder=str(folder), price=price))
        matrix = {"A": ["1", "2"]}
        session.add(
            SubmissionRow(job_id=ID, spec=spec, requested=requested, base=str(tmp_path), script="", matrix=matrix)
        )
    return TestClient(create_app("t"), base_url="http://127.0.0.1:8470", headers={"authorization": "Bearer t"})


@pytest.mark.parametrize(
    ("address", "status", "text"),
    [
        ("/jobs?state=failed&search=dem", 200, ID),
        ("/runs/run-a", 200, "nightly"),
        ("/jobs/demo?task=1", 200, "model"),
        ("/jobs/demo?task=7", 404, "has no task 7"),
        ("/jobs/demo/logs", 200, "&amp;task=1"),
        ("/jobs/demo/logs", 200, "logs were not collected"),
        ("/jobs/demo/ports/80", 422, "has no port 80"),
        ("/new", 200, "Notes"),
        ("/new", 200, "past-image"),
        ("/new?clone=demo", 200, "echo again"),
        ("/new?clone=demo", 200, "#SBATCH"),
        ("/api/v1/jobs?since=soon", 422, "since: "),
        ("/api/v1/jobs/demo/logs/stdout?task=1", 200, '"ended": true'),
        ("/api/v1/jobs/demo/outputs/model?task=1", 200, "weights"),
        ("/api/v1/jobs/demo/outputs/model?task=0", 404, "has no output"),
    ],
)
def test_a_page_shows_the_record(client, address, status, text):
    answer = client.get(address)
    assert (answer.status_code, text in answer.text) == (status, True), answer.text


def test_a_filter_leaves_other_jobs_out(client):
    assert [ID in client.get(f"/jobs?{query}").text for query in ("state=running", "search=other")] == [False, False]
