"""The pages and routes that read the record, for a sweep that has ended."""

import re
import time
from dataclasses import asdict
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from gateway.context import Context
from gateway.site.config import Config
from gateway.site.tariff import Price, Tariff
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.web.app import create_app
from gateway.web.downloads import name_for

ID = "demo-k3f9x2qd"


@pytest.fixture
def client(tmp_path, site_file, spec_of):
    site_file.write_text(f"slurm: {{bin_dir: '{tmp_path}'}}\nimages: {{lab: {{image: python, description: Notes}}}}")
    spec = spec_of("matrix: {A: [1, 2]}\nports: [8301]").model_dump(mode="json")
    now, folder = time.time(), tmp_path / ID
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
        session.add(RunRow(id="run-a", name="nightly-Größe", cluster="c", fingerprint="", created_at=now))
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
        ("/jobs?search=NIGHTLY", 200, ID),
        ("/jobs?search=run-a", 200, ID),
        ("/runs?search=night", 200, "run-a"),
        ("/runs?search=other", 200, "No run matches"),
        ("/runs?state=failed", 200, "at demo"),
        ("/runs?state=succeeded", 200, "No run matches"),
        ("/runs/run-a", 200, "nightly"),
        ("/runs/run-a?done=cancel", 200, "Nothing was cancelled"),
        ("/jobs/demo?done=cancel", 200, "Nothing was cancelled"),
        ("/schedules", 200, "No schedules"),
        ("/files/published", 200, "Nothing is published"),
        ("/files/why?subject=/no/such", 422, "No job of yours has published /no/such"),
        ("/submissions/unknown", 404, "restarted"),
        ("/usage?first=2030-01-01&last=9999-12-31&by=day", 200, "Nothing has run"),
        ("/usage?first=soon", 422, "is not a date"),
        ("/files", 200, ID),
        ("/files/outputs/demo", 200, "model"),
        ("/jobs/demo?task=1", 200, "model"),
        ("/jobs/demo?task=7", 404, "has no task 7"),
        ("/jobs/demo/logs?task=1", 200, "&amp;task=1"),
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


def test_search_ignores_case_beyond_ascii(client):
    assert ID in client.get("/jobs?search=GRÖSSE").text


@pytest.fixture
def corpus(tmp_path, personal_file):
    (tmp_path / "corpus/part").mkdir(parents=True)
    (tmp_path / "corpus/part/é #1?.txt").write_text("inside")
    (tmp_path / "private").write_text("hidden words")
    (tmp_path / "corpus/away").symlink_to(tmp_path)
    (tmp_path / "corpus/link").symlink_to(tmp_path / "private")
    personal_file.write_text(f"datasets: {{corpus: {{path: '{tmp_path}/corpus'}}}}")


def test_files_are_listed_and_downloaded(corpus, client):
    address = "/files/datasets/corpus/part/%C3%A9%20%231%3F.txt"
    assert address in client.get("/files/datasets/corpus/part").text
    assert client.get(address).text == "inside"
    whole = client.get("/files/datasets/corpus?whole=true").content
    assert (b"inside" in whole, b"hidden words" in whole) == (True, False)
    assert b"corpus/link: It is a link to " in whole


@pytest.mark.parametrize(
    "path",
    [
        *(f"datasets/corpus/{rest}" for rest in ("link", "away", "away/private", "%2e%2e/private", "..%2fprivate")),
        *("datasets/corpus/%2fetc", "datasets/corpus/%00", "volumes/%2e%2e", "outputs/demo/%2e%2e?task=1"),
    ],
)
def test_files_never_leave_their_folders(corpus, client, path):
    assert client.get(f"/files/{path}").status_code in (403, 404, 422)


@pytest.mark.parametrize(
    ("name", "file", "task", "expected"),
    [
        ("model", "best.pt", None, "model.pt"),
        ("a.csv", "a.csv", 3, "a.task-3.csv"),
        ("x", "y.tar.gz", 0, "x.task-0.tar.gz"),
    ],
)
def test_a_download_keeps_its_extension_and_names_its_task(name, file, task, expected):
    Path(file).touch()
    assert name_for(name, Path(file), task) == expected


def test_a_port_needs_a_known_access(client):
    answer = client.put("/api/v1/jobs/demo/ports/8301?task=1", content='{"access": "open"}')
    assert (answer.status_code, "The body must be" in answer.text) == (422, True)


def test_a_variable_and_a_metric_of_one_name_sort_apart(client, tmp_path):
    for task, value in enumerate((9, 3)):
        (tmp_path / ID / f"tasks/{task}").mkdir(exist_ok=True)
        (tmp_path / ID / f"tasks/{task}/metrics.0").write_text(f'{{"A": {value}}}')

    def order(key):
        return re.findall(r'id="result-(\d)"', client.get(f"/jobs/demo/results?sort={key}").text)

    assert (order("values.A"), order("metrics.A")) == (["0", "1"], ["1", "0"])


def test_a_silence_and_a_bad_node_are_shown(client, tmp_path):
    for node, history in {"n1": "x" * 20, "n2": "." * 20}.items():
        (tmp_path / ID / "nodes" / node).mkdir(parents=True)
        (tmp_path / ID / "nodes" / node / "history").write_text(history)
    with Context(Config.load()).database.transaction() as session:
        session.get(JobRow, ID).silent_since = time.time() - 720
    assert "Failures gather on n1" in client.get("/jobs/demo").text
    assert ["silent" in client.get(address).text for address in ("/", "/jobs/demo")] == [True, True]
