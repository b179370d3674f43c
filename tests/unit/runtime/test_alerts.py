"""A job sends its own webhooks, and sync only the rest."""

import json
import shutil
from pathlib import Path

import pytest

from gateway import Gateway
from gateway.alerts.delivery import AlertSender
from gateway.alerts.message import Alert
from gateway.context import Context
from gateway.reconcile.refresh import Ask, refresh
from gateway.site.config import Config
from tests.receiver import TOKEN, Receiver
from tests.unit.runtime.harness import UNTIL_GO, Job, eventually, lines, until_up

HOOK = {"webhook_secret": "hook"}
ODD = 'S2 <!here> & "x"_*\\u0000time'
pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as server:
        Gateway().set_secret("hook", server.url + "\n")
        yield server


def sync():
    """Goes by the jobs' records, since the Slurm in memory has not seen them run."""
    context = Context(Config.load())
    refresh(context, [job.id for job in context.load(context.resolve(["job"]))], Ask.NEVER)
    AlertSender(context).deliver()


def facts(body):
    return body["event_id"].partition(".")[2], body["attempt"], body["node"], body["task"]


@pytest.mark.parametrize("has_route", [True, False])
def test_each_event_comes_once_and_alike_from_the_node_or_from_sync(cluster, receiver, has_route):
    cluster.wrap("curl", f'echo "$*" >> {Path.cwd()}/arguments' + "; exit 7" * (not has_route))
    notify = HOOK | {"events": ["started", "requeued", "failed"]}
    job = cluster.submit("exit 3", notify=notify, retries=1)
    job.run()
    assert len(receiver.bodies) == 4 * has_route
    sync()
    sync()
    ids = ["started.1", "requeued.1", "started.2", "failed.2"]
    assert list(map(facts, receiver.bodies)) == [(each, int(each[-1]), "n1", None) for each in ids]
    last = receiver.bodies[-1]
    assert [last["job"][name] for name in ("state", "reason", "exit_code")] == ["failed", "exit_code", 3]
    name = job.folder.name
    assert (
        last["text"] == f"job ({name}) failed. The command exited with code 3. It ran on n1. Next: gateway logs {name}"
    )
    assert (len(lines("arguments")), TOKEN in Path("arguments").read_text()) == (4, False)


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("has_route", [True, False])
def test_a_sweep_tells_of_its_first_failed_task_and_of_its_end(cluster, receiver, pack, has_route):
    receiver.status = 200 if has_route else 503
    job = cluster.submit('[ "$S" = S1 ]', matrix={"S": ["S1", ODD]}, pack=pack, notify=HOOK)
    for index in range(1 if pack else 2):
        job.run(index)
    assert len(receiver.bodies) == 2 * has_route
    receiver.status = 200
    sync()
    first, *_ = receiver.bodies
    assert facts(first) == ("task_failed", 1, "n1", {"task": 1, "values": {"S": ODD}})
    assert 'task 1 (S=S2 &lt;!here&gt; &amp; "x"_*\\u0000time) failed. The command exited with code 1.' in first["text"]
    assert first["text"].endswith(f"Next: gateway logs {job.folder.name} --task 1")
    assert receiver.events in (
        ["task_failed", "failed"],
        ["task_failed"],
    )  # Only Slurm can tell sync of a packer's end.


def test_a_sweep_that_succeeds_says_so_once(cluster, receiver):
    job = cluster.submit("true", matrix={"S": [1, 2]}, notify=HOOK)
    job.run(1)
    assert receiver.events == []
    job.run(0)
    sync()
    assert [facts(body)[0] for body in receiver.bodies] == ["succeeded.1"]


def test_a_run_tells_of_its_first_failure_only(cluster, receiver):
    steps = [{"name": "job", "matrix": {"S": ["S1", "S2"]}}, {"name": "other"}]
    Gateway().submit(
        {"name": "al", "notify": HOOK, "defaults": {"image": "none", "command": "false"}, "jobs": steps}, key="k"
    )
    sweep, other = (Job(cluster, each) for each in cluster.slurm.queue.values())
    sweep.run(1)
    (body,) = receiver.bodies
    assert (body["event"], body["run"]["key"], body["task"]["values"]) == ("failed", "k", {"S": "S2"})
    assert ", step job, task 1 (S=S2) failed." in body["text"]
    sweep.run(0)
    other.run()
    sync()
    assert receiver.bodies == [body]


def test_a_stall_is_told_although_a_retry_follows(cluster, receiver):
    job = cluster.submit(
        f"[ -e up ] || {{ {UNTIL_GO}; }}", stall_timeout=1, retries=1, notify=HOOK | {"events": "stalled"}
    )
    assert job.run() == 0
    assert receiver.events == ["stalled"]
    sync()
    assert receiver.events == ["stalled"]


def test_sync_waits_for_a_node_that_is_sending_and_takes_over_from_one_that_was_killed(cluster, receiver, monkeypatch):
    cluster.wrap("curl", f"cd {Path.cwd()}; {UNTIL_GO}")
    job = cluster.submit("true", notify=HOOK)
    attempt = job.start()
    until_up()
    attempt.kill()
    sync()
    assert receiver.events == []
    monkeypatch.setattr("gateway.store.outbox._ABANDONED_AFTER", 0)
    eventually(lambda: sync() or receiver.events == ["succeeded"])


@pytest.mark.parametrize(
    "url", ["https://discord.example/api/webhooks/1/t", "https://t.example/workflows/1/triggers/manual"]
)
def test_the_body_suits_each_chat(url):
    text = "@everyone a_b_c \udce9 " + "é_" * 5000
    body = Alert("a", "failed", 0, text, command="gateway logs a").body(url, {})
    assert body["content"].startswith("@everyone a\\_b\\_c ? ")
    assert (len(body["content"]) <= 2000, body["content"][-14:]) == (True, "gateway logs a")
    assert (body["allowed_mentions"], "attachments" in body) == ({"parse": []}, "workflows" in url)
    assert "workflows" not in url or '"TextRun", "text": "@everyone a_b_c ? ' in json.dumps(body["attachments"])


def test_a_run_has_slurm_mail_each_failure_and_its_last_step():
    steps = [
        {"name": "a"},
        {"name": "b", "depends_on": "a"},
        {"name": "c", "depends_on": [{"job": "b", "when": "unsuccessful"}]},
    ]
    run = {"notify": {"email": "ops@example.org"}, "defaults": {"image": "none", "command": "true"}, "jobs": steps}
    mail = [line.partition("=")[2] for line in Gateway().render(run).splitlines() if "--mail-" in line]
    assert mail == ["ops@example.org", "FAIL", "ops@example.org", "END,FAIL"]
