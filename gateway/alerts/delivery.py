"""Sends the alerts of jobs and runs that their nodes have not sent.

A job's folder lists those that arrived, so a rebuilt database repeats none.
"""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from gateway.alerts.due import WatchedJob, WatchedRun
from gateway.alerts.message import Alert
from gateway.context import Context
from gateway.errors import StorageError, log
from gateway.reporting.runs import describe_runs
from gateway.spec.sections import Notify, RunNotify
from gateway.store import queries
from gateway.store.outbox import Outbox
from gateway.store.secrets import Secrets
from gateway.store.tables import AttemptRow, EventRow, JobRow

Watched = WatchedJob | WatchedRun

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
        self._warn_once = cache(log.warning)

    def deliver_now_and_then(self) -> None:
        if (began := time.monotonic()) >= self._next_round:
            self.deliver(patience=0)
            now = time.monotonic()
            self._next_round = now + max(_SECONDS_BETWEEN_ROUNDS, 20 * (now - began))

    def deliver(self, patience: float = _SECONDS_FOR_THE_LOCK) -> None:
        if not (everything := self._watched()):
            return
        # Another command may be sending. What it misses goes in the next round.
        with suppress(StorageError), self._context.database.lock("alerts", patience) as lock:
            deadline = None
            down: set[str] = set()
            for watched in everything:
                secret = str(watched.notify.webhook_secret)
                for alert in () if secret in down else self._pending(watched):
                    deadline = deadline or time.monotonic() + _SENDING_SECONDS
                    if time.monotonic() > deadline or not lock.held():
                        return
                    if not self.send(secret, alert, watched.about):
                        down.add(secret)
                        break

    def has_unsent(self, before: float) -> bool:
        return any(alert.time < before for watched in self._watched() for alert in self._unsent(watched))

    def send(self, secret: str, alert: Alert, about: Mapping[str, Any]) -> bool:
        from gateway.alerts.webhook import post

        secrets = Secrets(self._context.config.home)
        if not (trouble := secrets.missing(secret)):
            trouble = post(url := secrets.read(secret), alert.body(url, about))
        if trouble:
            cause = trouble if trouble.endswith((".", "?")) else f"{trouble}."
            self._warn_once(f'Alerts for the webhook "{secret}" were not sent: {cause} "gateway sync" tries again.')
        return not trouble

    def _pending(self, watched: Watched) -> Iterator[Alert]:
        """Notes each alert as sent once the next is asked for."""
        files = watched.job.files
        try:
            # Opened first: an alert that could not be noted would be sent again and again.
            with files.alerts_sent.open("a", encoding="utf-8", buffering=1) as ledger:
                for alert in self._unsent(watched):
                    if not Outbox(files).claim(alert.id):
                        return  # A node is sending it, and may yet fail.
                    yield alert
                    ledger.write(f"{alert.id}\n")
                if watched.is_over:
                    ledger.write(f"{_all_sent_mark(watched.job)}\n")
        except OSError as error:
            if files.path.is_dir():
                self._warn_once(f"{files.alerts_sent}: {error.strerror}. Alerts wait until it can be written.")

    def _unsent(self, watched: Watched) -> list[Alert]:
        """The oldest comes first."""
        sent, found = Outbox(watched.job.files).sent(), dict[str, Alert]()
        for alert in sorted(watched.alerts(self._context, sent), key=lambda each: int(each.time)):
            found.setdefault(alert.id, alert)
        return [alert for alert in found.values() if alert.id not in sent]

    def _watched(self) -> list[Watched]:
        return [*self._jobs(), *self._runs()]

    def _jobs(self) -> list[WatchedJob]:
        rows = self._context.read(queries.jobs_with_webhooks, ended_after=time.time() - GIVE_UP_AFTER)
        rows = [row for row in rows if self._covers(row[0])]
        if not (rows := [row for row in rows if _all_sent_mark(row[0]) not in Outbox(row[0].files).listed()]):
            return []
        ids = [job.id for job, _, _ in rows]
        with self._context.database.transaction() as session:
            events = queries.rows_of(session, EventRow, ids)
            attempts = queries.rows_of(session, AttemptRow, ids)
            runs = queries.run_names(session, (job.run_id for job, _, _ in rows))
        watched = []
        for job, wishes, disk_mb in rows:
            notify, run_name = Notify.model_validate_json(wishes), runs[job.run_id]
            watched.append(WatchedJob(job, notify, run_name, disk_mb or 0, events[job.id], attempts[job.id]))
        return watched

    def _runs(self) -> list[WatchedRun]:
        with self._context.database.transaction() as session:
            rows = queries.runs_with_webhooks(session, ended_after=time.time() - GIVE_UP_AFTER)
            jobs = queries.jobs_of_runs(session, rows)
        ours = [row for row in rows.values() if any(map(self._covers, jobs[row.id]))]
        return [
            WatchedRun(run, RunNotify.model_validate(rows[run.id].notify), jobs[run.id])
            for run in (describe_runs(self._context, ours) if ours else ())
        ]

    def _covers(self, job: JobRow) -> bool:
        return self._job_ids is None or job.id in self._job_ids


def _all_sent_mark(job: JobRow) -> str:
    """Spares later rounds the job, unless it changes again."""
    return f"all.{job.state}.{job.state_changed_at:.0f}"
