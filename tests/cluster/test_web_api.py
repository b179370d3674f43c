"""The JSON API of `gateway ui`. tests/browser has its pages, and tests/unit/web its guard."""

import io
import os
import tarfile
from contextlib import contextmanager

import httpx
import pytest

from tests.cluster.harness import dashboard, outcome


@contextmanager
def client_of(user, *flags, **options):
    with dashboard(user, *flags) as address:
        origin, _, token = address.partition("/?token=")
        headers = {"authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{origin}/api/v1", headers=headers, timeout=120, **options) as client:
            yield client


@pytest.fixture
def api(alice):
    with client_of(alice) as client:
        yield client


@pytest.mark.core
def test_a_job_is_submitted_once_and_read_as_the_command_line_shows_it(api, alice):
    file = "name: api\nimage: none\ncommand: echo $A; exit 3\nenvironment: {A: 007}"
    first, again = (api.post("/jobs", content=file, headers={"idempotency-key": "k"}) for _ in range(2))
    ((job,), (same,)) = first.json(), again.json()
    assert (first.status_code, job["id"]) == (201, same["id"])
    assert outcome(alice.settled(job["id"])) == ("failed", "exit_code", 3)
    assert api.get("/jobs").json() == alice.json("list")
    assert api.get("/jobs/api").json().keys() == alice.status("api").keys()
    assert api.get("/jobs/api/logs").text == "007\n"
    (clone,), (same,) = (
        api.post(f"/jobs/{job['id']}/clone?key=c", json={"start_at": "now+1h"}).json() for _ in range(2)
    )
    assert clone["id"] == same["id"]
    assert api.post(f"/jobs/{clone['id']}/hold").json()[0]["reason"] == "held"
    assert api.post(f"/jobs/{clone['id']}/cancel").json()[0]["state"] == "cancelled"
    assert "batch" in [queue["name"] for queue in api.get("/queues").json()]
    assert all(api.get(path).is_success for path in ("/usage", "/balance", "/jobs/api/tasks", f"/runs/{job['run_id']}"))
    assert "/api/v1/jobs/{job}" in api.get("/openapi.json").json()["paths"]


def test_bad_requests_get_place_and_cause_and_make_no_job(api):
    refusal = api.post("/jobs", content="name: a\nimage: busybox\nresorces: {}")
    assert (refusal.status_code, refusal.json()["problems"][0]["place"]) == (422, "body:3")
    assert "resources" in refusal.json()["error"]
    bodies = (b"", b"[", b"\xff\x00", b"[1]")
    assert {api.post("/jobs", content=body).status_code for body in bodies} == {422}
    assert {api.get(f"/jobs?{query}").status_code for query in ("state=done", "limit=0", "since=then")} == {422}
    bases = ("/nope", "/root/x", "%00", "x" * 5000)
    assert {api.post(f"/jobs?base={base}", content="{name: a, image: busybox}").status_code for base in bases} == {422}
    assert (api.get("/jobs/nothing").status_code, api.get("/jobs").json()) == (404, [])


def test_a_port_is_switched_and_one_task_is_cancelled(api, alice):
    job = alice.submit("sleep 999", matrix={"X": [1, 2]}, start_at="now+1h", ports=[8301])
    assert api.put(f"/jobs/{job}/ports/8301?task=1", content='{"access": "public"}').json()["access"] == "public"
    assert [api.get(f"/jobs/{job}/ports?task={task}").json()[0]["access"] for task in (0, 1)] == ["private", "public"]
    assert {api.get(f"/jobs/{job}/ports").status_code, api.post(f"/jobs/{job}/hold?task=1").status_code} == {422}
    api.post(f"/jobs/{job}/cancel?task=1")
    alice.until(job, tasks={"queued": 1, "cancelled": 1})


def test_downloads_stay_inside_the_jobs_folder(api, alice):
    outside = alice.write("private/notes", "outside")
    links = f"ln -s {outside} file; ln -s {outside.parent} folder; ln -s {outside} tree/link; mkfifo pipe"
    job = alice.submit(f"cd $GATEWAY_JOB_OUTPUT_DIR; mkdir tree; echo in > tree/a; echo '<b>' > a.html; {links}")
    alice.wait(job)
    page = api.get(f"/jobs/{job}/outputs/a.html")
    assert (page.text, page.headers["content-type"]) == ("<b>\n", "application/octet-stream")
    for name in ("file", "folder", "folder/notes", "pipe", "..%2Fjob.json", str(outside)):
        assert api.get(f"/jobs/{job}/outputs/{name}").status_code in (403, 404), name
    with tarfile.open(fileobj=io.BytesIO(api.get(f"/jobs/{job}/outputs/tree").content)) as tree:
        assert (tree.extractfile("tree/a").read(), "tree/link" in tree.getnames()) == (b"in\n", False)
        assert b"tree/link: It is a link to " in tree.extractfile("tree.LEFT-OUT.txt").read()


def test_a_socket_is_its_owners_alone_and_goes_with_the_dashboard(alice):
    path = alice.root / "ui.sock"
    with client_of(alice, "--socket", path, transport=httpx.HTTPTransport(uds=str(path))) as api:
        assert os.stat(path).st_mode & 0o777 == 0o600
        assert api.get("/jobs").json() == []
        assert api.get("/jobs", headers={"authorization": ""}).status_code == 401
        assert "cannot be a socket" in alice.gateway("ui", "--socket", path, expect=2).stderr
    assert not path.exists()
