"""Sends the alerts that a job's events and samples call for. The same facts always give the same ids.

A job's folder lists those that arrived, so a rebuilt database repeats none.
"""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from gateway.context import Context
from gateway.errors import StorageError, log
from gateway.formatting import describe_counts
from gateway.lifecycle.states import ON_NODES
from gateway.reporting.details import describe_runs
from gateway.results import Run, Sample, plain
from gateway.spec.sections import Notify, level_in_mb
from gateway.store import queries
from gateway.store.folders import text_if_any
from gateway.store.measurements import read_samples
from gateway.store.secrets import Secrets
from gateway.store.tables import AttemptRow, EventRow, JobRow
from gateway.util.units import format_duration, format_size

GIVE_UP_AFTER = 7 * 86400
_SENDING_SECONDS = 20
_SECONDS_BETWEEN_ROUNDS = 15
_SECONDS_FOR_THE_LOCK = 6
IDLE_SECONDS = 300
_SAMPLED = ("memory_above", "disk_above", "cpu_below", "gpu_below")
_VERBS = {"requeued": "was requeued", "cancelled": "was cancelled", "lost": "is lost"}


@dataclass(frozen=True)
class Alert:
    id: str
    event: str
    time: float
    words: str
    attempt: int | None = None


@dataclass(frozen=True)
class Watched:
    job: JobRow
    notify: Notify
    run_name: str
    disk_mb: int = 0
    events: Sequence[EventRow] = ()
    attempts: Sequence[AttemptRow] = ()
    run: Run | None = None
    """The webhook of a whole run has it. `job` is then the run's first, whose folder notes the alert."""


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
        if not (jobs := self._open_jobs() + self._ended_runs()):
            return
        # Another command may be sending. What it misses goes in the next round.
        with suppress(StorageError), self._context.database.lock("alerts", patience) as lock:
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
            with job.files.alerts_sent.open("a", encoding="utf-8", buffering=1) as ledger:
                sent = _sent(job)
                for alert in _due_alerts(watched, sent):
                    yield alert
                    ledger.write(f"{alert.id}\n")
                if job.settled and not watched.run and _all_sent_mark(job) not in sent:
                    ledger.write(f"{_all_sent_mark(job)}\n")
        except OSError as error:
            if job.files.path.is_dir():
                self._warn_once(f"{job.files.alerts_sent}: {error.strerror}. Alerts wait until it can be written.")

    def _send(self, watched: Watched, alert: Alert) -> bool:
        from gateway.alerts.webhook import post

        name = str(watched.notify.webhook_secret)
        secrets = Secrets(self._context.config.home)
        trouble = secrets.missing(name) or post(secrets.read(name), _payload(watched, alert))
        if trouble:
            cause = trouble.rstrip(".")
            self._warn_once(f'Alerts for the webhook "{name}" were not sent: {cause}. "gateway sync" tries again.')
        return not trouble

    def _open_jobs(self) -> list[Watched]:
        rows = self._context.read(queries.jobs_with_webhooks, ended_after=time.time() - GIVE_UP_AFTER)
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
            rows = queries.runs_with_webhooks(session, ended_after=time.time() - GIVE_UP_AFTER)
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


def _sent(job: JobRow) -> set[str]:
    return set(text_if_any(job.files.alerts_sent).split())


def _all_sent_mark(job: JobRow) -> str:
    """Spares later rounds the job, unless it changes again."""
    return f"all.{job.state}.{job.state_changed_at:.0f}"


def _due_alerts(watched: Watched, sent: Collection[str]) -> list[Alert]:
    """The oldest comes first. A threshold gives one alert for each job."""
    if watched.run:
        found = [*_end_of_run(watched.run, watched.notify)]
    else:
        found = [*_too_long(watched), *_thresholds(watched, sent), *_events(watched)]
    unsent = {each.id: each for each in found if each.id not in sent}
    return sorted(unsent.values(), key=lambda each: each.time)


def _end_of_run(run: Run, notify: Notify) -> Iterator[Alert]:
    """After a retry it has another end, and another alert."""
    if run.state in notify.events and run.ended_at:
        words = f"{_VERBS.get(run.state, run.state)}: {describe_counts(run.counts)}."
        yield Alert(f"{run.id}.{run.state}.{run.retried}", run.state.value, run.ended_at.timestamp(), words)


def _events(watched: Watched) -> Iterator[Alert]:
    for event in watched.events:
        if event.kind in watched.notify.events:
            words = f"{_VERBS.get(event.kind, event.kind)}. {event.message or ''}".strip()
            alert_id = f"{event.job_id}.{event.kind}.{event.attempt or 0}"
            yield Alert(alert_id, event.kind, event.time, words, event.attempt)


def _too_long(watched: Watched) -> Iterator[Alert]:
    job, limit = watched.job, watched.notify.running_longer_than
    if not limit:
        return
    left: float = limit
    runs: list[AttemptRow | JobRow] = [*watched.attempts] or [job]
    for run in runs:
        end = run.ended_at or (time.time() if run.state in ON_NODES else None)
        if run.started_at and end and run.state != "lost":
            if end - run.started_at > left:
                words = f"has run for longer than {format_duration(limit)}."
                yield Alert(f"{job.id}.running_longer_than", "running_longer_than", run.started_at + left, words)
                return
            left -= end - run.started_at


def _thresholds(watched: Watched, sent: Collection[str]) -> Iterator[Alert]:
    job = watched.job
    unmet = [name for name in _SAMPLED if getattr(watched.notify, name) and f"{job.id}.{name}" not in sent]
    if not unmet:
        return
    # A link leads to a task of the sweep that this one retries.
    tasks = sorted(path for path in job.files.path.glob("tasks/*") if not path.is_symlink())
    for folder in (job.files.path, *tasks):
        task = "" if folder == job.files.path else f" of task {folder.name}"
        for worker, samples in read_samples(folder).items():
            for name in list(unmet):
                if breach := next(_breaches(watched, name, samples), None):
                    unmet.remove(name)
                    sample, words = breach
                    words += f" on worker {worker}{task}."
                    yield Alert(f"{job.id}.{name}", name, sample.time, words, sample.attempt)
        if not unmet:
            return


def _breaches(watched: Watched, name: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str]]:
    threshold = getattr(watched.notify, name)
    if name == "memory_above":
        for sample in samples:
            if 0 < (level := level_in_mb(threshold, sample.memory_limit_mb)) < sample.peak_memory_mb:
                yield sample, f"used {format_size(sample.peak_memory_mb)} of memory, above {format_size(level)},"
    elif name == "disk_above":
        level = level_in_mb(threshold, watched.disk_mb)
        for sample in samples:
            if sample.peak_scratch_mb > level:
                yield sample, f"used {format_size(sample.peak_scratch_mb)} of scratch, above {format_size(level)},"
    elif name == "cpu_below":
        yield from _idle([(sample, sample.cpu_percent) for sample in samples], threshold, "its CPUs")
    else:
        for index in sorted({gpu.index for sample in samples for gpu in sample.gpus}):
            readings = [(sample, gpu.percent) for sample in samples for gpu in sample.gpus if gpu.index == index]
            yield from _idle(readings, threshold, f"GPU {index}")


def _idle(readings: Sequence[tuple[Sample, int]], level: float, what: str) -> Iterator[tuple[Sample, str]]:
    first: Sample | None = None
    for sample, percent in readings:
        if percent >= level:
            first = None
            continue
        first = first if first and first.attempt == sample.attempt else sample
        if sample.time - first.time + first.seconds >= IDLE_SECONDS:
            yield sample, f"used under {level:g}% of {what} for {format_duration(IDLE_SECONDS)}"
