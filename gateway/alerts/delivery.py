"""Sends the alerts that are due. A job's folder lists those that arrived, so a rebuilt database repeats none."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from gateway.alerts.due import Alert, Watched, due_alerts
from gateway.context import Context
from gateway.errors import StorageError, log
from gateway.reporting.runs import describe_runs
from gateway.results import plain
from gateway.spec.sections import Notify
from gateway.store import queries
from gateway.store.queries import jobs_with_webhooks, runs_with_webhooks
from gateway.store.secrets import Secrets
from gateway.store.tables import AttemptRow, EventRow, JobRow

GIVE_UP_AFTER = 7 * 86400
_SENDING_SECONDS = 20
_SECONDS_BETWEEN_ROUNDS = 15
_SECONDS_FOR_THE_LOCK = 6


class AlertSender:
    """Delivers for the given jobs, or for all. It warns of each failure once, and raises none."""

    def __init__(self, context: Context, job_ids: Collection[str] | None = None) -> None:
        self._context = context
        self._job_ids = None if job_ids is None else set(job_ids)
        self._next_round = -math.inf
        self._warned: set[str] = set()

    def deliver_now_and_then(self) -> None:
        """A loop that has other things to do may call this at every pass."""
        if (began := time.monotonic()) >= self._next_round:
            self.deliver(patience=0)
            now = time.monotonic()
            self._next_round = now + max(_SECONDS_BETWEEN_ROUNDS, 20 * (now - began))

    def deliver(self, patience: float = _SECONDS_FOR_THE_LOCK) -> None:
        if not (jobs := self._open_jobs() + self._ended_runs()):
            return
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(self._context.database.lock("alerts", patience))
            except StorageError:
                return  # Another command is sending. What it misses goes in the next round.
            deadline = None
            down: set[str] = set()
            for watched in jobs:
                for alert in self._pending(watched, down):
                    deadline = deadline or time.monotonic() + _SENDING_SECONDS
                    if time.monotonic() > deadline or not lock.held():
                        return
                    if not self._send(watched, alert):
                        down.add(str(watched.notify.webhook_secret))
                        break

    def _pending(self, watched: Watched, down: Collection[str]) -> Iterator[Alert]:
        """Notes each alert as sent once the next is asked for."""
        if watched.notify.webhook_secret in down:
            return
        job = watched.job
        try:
            # Opened first: an alert that could not be noted would be sent again and again.
            with _ledger(job).open("a", encoding="utf-8", buffering=1) as ledger:
                sent = _sent(job)
                for alert in due_alerts(watched, sent):
                    yield alert
                    ledger.write(f"{alert.id}\n")
                if job.settled and not watched.run and _all_sent_mark(job) not in sent:
                    ledger.write(f"{_all_sent_mark(job)}\n")
        except OSError as error:
            if Path(job.folder).is_dir():
                self._warn(f"{_ledger(job)}: {error.strerror}. Alerts wait until it can be written.")

    def _send(self, watched: Watched, alert: Alert) -> bool:
        from gateway.alerts.webhook import post

        name = str(watched.notify.webhook_secret)
        secrets = Secrets(self._context.config.home)
        trouble = secrets.missing(name) or post(secrets.read(name), _payload(watched, alert))
        if trouble:
            cause = trouble.rstrip(".")
            self._warn(f'Alerts for the webhook "{name}" were not sent: {cause}. "gateway sync" tries again.')
        return not trouble

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _open_jobs(self) -> list[Watched]:
        rows = self._context.read(jobs_with_webhooks, ended_after=time.time() - GIVE_UP_AFTER)
        rows = [row for row in rows if self._covers(row[0]) and _all_sent_mark(row[0]) not in _sent(row[0])]
        if not rows:
            return []
        ids = [job.id for job, _, _ in rows]
        with self._context.database.transaction() as session:
            events = queries.rows_of(session, EventRow, ids)
            attempts = queries.rows_of(session, AttemptRow, ids)
            runs = queries.run_names(session, (job.run_id for job, _, _ in rows))
        watched = []
        for job, wishes, disk_mb in rows:
            notify = Notify.model_validate_json(wishes)
            watched.append(Watched(job, notify, runs[job.run_id], disk_mb or 0, events[job.id], attempts[job.id]))
        return watched

    def _ended_runs(self) -> list[Watched]:
        with self._context.database.transaction() as session:
            rows = {run.id: run for run in runs_with_webhooks(session, ended_after=time.time() - GIVE_UP_AFTER)}
            jobs = queries.jobs_of_runs(session, rows)
        ours = [row for row in rows.values() if any(map(self._covers, jobs[row.id]))]
        return [
            Watched(jobs[run.id][0], Notify.model_validate(rows[run.id].notify), run.name, run=run)
            for run in (describe_runs(self._context, ours) if ours else ())
        ]

    def _covers(self, job: JobRow) -> bool:
        return self._job_ids is None or job.id in self._job_ids


def _payload(watched: Watched, alert: Alert) -> dict[str, object]:
    job, run = watched.job, watched.run
    text = f"{(run or job).name} ({(run or job).id}) {alert.words}"
    fields = ("id", "run_id", "name", "user", "project", "state", "reason", "exit_code")
    known = {"run_name": watched.run_name, "cluster": job.routed_to or job.cluster}
    about = {"run": plain(run)} if run else {"job": job.to_dict(only=fields) | known}
    return {
        # Slack reads <...> as a link or a mention.
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "event_id": alert.id,
        "event": alert.event,
        "time": plain(datetime.fromtimestamp(alert.time, UTC)),
        "attempt": alert.attempt,
        **about,
    }


def _ledger(job: JobRow) -> Path:
    return Path(job.folder) / "alerts-sent"


def _sent(job: JobRow) -> set[str]:
    try:
        return set(_ledger(job).read_text(encoding="utf-8", errors="replace").split())
    except OSError:
        return set()


def _all_sent_mark(job: JobRow) -> str:
    """Spares later rounds the job, unless it changes again."""
    return f"all.{job.state}.{job.state_changed_at:.0f}"
