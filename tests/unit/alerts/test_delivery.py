import threading
import time

import pytest

from gateway.alerts import webhook
from gateway.alerts.delivery import AlertSender
from gateway.context import Context
from gateway.site.config import Config
from gateway.store.secrets import Secrets
from gateway.store.tables import EventRow, JobRow, RunRow, SubmissionRow
from tests.receiver import Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as server:
        yield server


@pytest.fixture
def failed_job(tmp_path, receiver, spec_of):
    """Records a job with the given thresholds and samples, and returns the context."""

    def record(thresholds="", samples=""):
        context, now = Context(Config.load()), time.time()
        spec = spec_of(f"notify: {{webhook_secret: hook, {thresholds}}}").model_dump(mode="json")
        Secrets(context.config.home).write("hook", receiver.url + "\n")
        (tmp_path / "samples.0").write_text(samples)
        names = dict.fromkeys(("id", "suffix", "run_id", "user", "cluster", "image"), "j")
        times = {"created_at": now, "state_changed_at": now}
        with context.database.transaction() as session:
            session.add(RunRow(id="j", name="j", cluster="j", fingerprint="", created_at=now))
            session.add(JobRow(**names, **times, name="<!here>", folder=str(tmp_path), state="failed", settled=True))
            session.add(SubmissionRow(job_id="j", spec=spec, requested={}, base="/", script=""))
            session.add(EventRow(job_id="j", time=now, kind="failed", attempt=1, message="Exit 3."))
        return context

    return record


def test_a_sender_blocks_other_senders_but_not_the_database(failed_job, receiver):
    context = failed_job()
    receiver.on_request = lambda: AlertSender(context).deliver(patience=0)
    AlertSender(context).deliver()
    AlertSender(context).deliver()
    assert [(body["event_id"], body["text"]) for body in receiver.bodies] == [
        ("j.failed.1", "&lt;!here&gt; (j) failed. Exit 3. Next: gateway status j")
    ]


@pytest.mark.parametrize("status", [302, 404, 503])
def test_a_refused_alert_is_sent_later(failed_job, receiver, status):
    context, receiver.status = failed_job(), status
    assert webhook.post(receiver.url, {}) == f"the receiver answered HTTP {status}"
    AlertSender(context).deliver()
    receiver.status = 200
    AlertSender(context).deliver()
    assert receiver.events == ["failed"]


def test_a_silent_receiver_is_given_up(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.5)
    over = threading.Event()
    receiver.on_request = over.wait
    assert webhook.post(receiver.url, {}) == "the receiver did not answer in time"
    over.set()


def test_a_bad_url_is_not_quoted(receiver):
    for url in ("token", f"{receiver.url} x"):
        assert webhook.post(url, {}) == "the secret does not hold an http or https URL"


@pytest.mark.parametrize(("count", "idle"), [(29, []), (30, ["cpu_below", "gpu_below"])])
def test_thresholds(failed_job, receiver, count, idle):
    samples = "".join(f"{1000 + 10 * at} 1 10 5 1024 97280 100 0 2048 0:90:1 1:3:1\n" for at in range(count))
    AlertSender(failed_job("memory_above: 90%, disk_above: 2M, cpu_below: 10, gpu_below: 10%", samples)).deliver()
    assert receiver.events == ["memory_above", *idle, "failed"]


@pytest.mark.parametrize(
    ("notify", "cure"),
    [
        ("{events: failed}", "Add email or webhook_secret."),
        ("{email: a@b, cpu_below: 5}", "Add webhook_secret."),
        ("{webhook_secret: a, memory_above: 90}", "Write it like 90% or 30G."),
        ("{webhook_secret: a, disk_above: 90%}", "Set it, or give a size."),
        ("{webhook_secret: 'http://127.0.0.1/T0KEN'}", 'Store the URL with "gateway secret set NAME".'),
    ],
)
def test_refusals(errors_of, notify, cure):
    (error,) = errors_of(f"notify: {notify}")
    assert error.endswith(cure)
    assert "T0KEN" not in error
