"""Works out which alerts a job or a run calls for. The same facts always give the same ids, also on a node."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.alerts import thresholds
from gateway.alerts.message import Alert, about_job, about_run, describe_task, failure_id, heading
from gateway.context import Context
from gateway.formatting import describe_counts
from gateway.lifecycle.protocol import rejected_with
from gateway.lifecycle.states import Reason, State
from gateway.reporting.tasks import first_stalled_task, first_task
from gateway.results import Run, Task
from gateway.spec.sections import Notify, RunNotify
from gateway.store import queries
from gateway.store.tables import AttemptRow, EventRow, JobRow
from gateway.util.units import format_duration

_VERBS = {"requeued": "was requeued", "cancelled": "was cancelled", "lost": "is lost"}
_ALARMING_SILENCE = 900


@dataclass(frozen=True)
class WatchedJob:
    job: JobRow
    notify: Notify
    run_name: str
    disk_mb: int
    events: Sequence[EventRow]
    attempts: Sequence[AttemptRow]

    @property
    def about(self) -> dict[str, Any]:
        return about_job(self.job, self.run_name)

    @property
    def is_over(self) -> bool:
        return self.job.settled

    def alerts(self, context: Context, sent: Collection[str]) -> Iterator[Alert]:
        job, wanted = self.job, self.notify.events
        yield from thresholds.too_long(job, self.notify, self.attempts)
        yield from thresholds.crossed(job, self.notify, self.disk_mb, sent)
        for event, find in _TROUBLES.items():
            if event in wanted and (alert_id := f"{job.id}.{event}") not in sent and (found := find(context, job)):
                yield replace(found, id=alert_id, text=heading(job.name, job.id) + found.text)
        for row in self.events:
            if row.kind in wanted and (alert_id := f"{job.id}.{row.kind}.{row.attempt or 0}") not in sent:
                yield self._of_event(context, alert_id, row)

    def _of_event(self, context: Context, alert_id: str, event: EventRow) -> Alert:
        job = self.job
        text = f"{heading(job.name, job.id)} {_VERBS.get(event.kind, event.kind)}. {event.message or ''}".strip()
        attempt = next((each for each in self.attempts if each.number == event.attempt), None)
        node = (attempt.node or next(iter(attempt.nodes), None)) if attempt else None
        command = {"failed": _command(job), "lost": f"gateway status {job.id}"}.get(event.kind, "")
        if event.kind == "failed" and job.layout.is_sweep and (task := first_task(context, job.id, State.FAILED)):
            text += f" That is {describe_task(task)}."
        return Alert(alert_id, event.kind, event.time, text, event.attempt, None, node, command)


@dataclass(frozen=True)
class WatchedRun:
    run: Run
    notify: RunNotify
    everyone: list[JobRow]
    is_over = False
    """A retry may come at any time."""

    @property
    def job(self) -> JobRow:
        """Its folder notes the run's alerts."""
        return self.everyone[0]

    @property
    def about(self) -> dict[str, Any]:
        return about_run(self.run)

    def alerts(self, context: Context, sent: Collection[str]) -> Iterator[Alert]:
        run, wanted = self.run, self.notify.events
        bystanders = {rejected_with(job.name) for job in self.everyone}
        jobs = (job for job in queries.without_replaced(self.everyone) if job.message not in bystanders)
        for job in sorted(jobs, key=lambda job: job.ended_at or time.time()):
            kinds = {f"{run.id}.{event}.{job.id}": (event, find) for event, find in _TROUBLES.items()}
            kinds[failure_id(job, self.everyone)] = ("failed", _failure)
            for alert_id, (event, find) in kinds.items():
                if event in wanted and alert_id not in sent and (found := find(context, job)):
                    yield replace(found, id=alert_id, event=event, text=heading(run.name, run.id, job) + found.text)
        # Unless a retry has led to it, the end of a run that failed has the id of its first failure.
        if run.state in wanted and run.ended_at:
            text = f"{heading(run.name, run.id)} {_VERBS.get(run.state, run.state)}: {describe_counts(run.counts)}."
            command = "" if run.state == State.SUCCEEDED else f"gateway status {run.id}"
            alert_id = f"{run.id}.{run.state}.{run.retried}"
            yield Alert(alert_id, run.state.value, run.ended_at.timestamp(), text, command=command)


# Each of these gives an alert that lacks its id and its heading, if there is cause for one.


def _failed_task(context: Context, job: JobRow) -> Alert | None:
    task = first_task(context, job.id, State.FAILED) if (job.tasks or {}).get(State.FAILED) else None
    if task is None or task.reason == Reason.REJECTED:
        return None
    return _of_task(job, task, "task_failed", "failed", task.attempts[-1].number)


def _failure(context: Context, job: JobRow) -> Alert | None:
    if (of_task := _failed_task(context, job)) or job.state != State.FAILED:
        return of_task
    node = next(iter(job.nodes), None)
    return Alert("", "failed", job.state_changed_at, f" failed. {job.message}", node=node, command=_command(job))


def _stall(context: Context, job: JobRow) -> Alert | None:
    if job.silent_since and not job.has_ended and (silence := time.time() - job.silent_since) > _ALARMING_SILENCE:
        text = f" has shown no sign of life for {format_duration(silence)}, on {', '.join(job.nodes[:8])}."
        return Alert("", "stalled", time.time(), text, command=f"gateway status {job.id}")
    if job.layout.is_sweep:
        if not (task := first_stalled_task(context, job.id)):
            return None
        number = next(each.number for each in task.attempts if each.reason == Reason.STALLED)
        return _of_task(job, task, "stalled", "was stopped", number)
    for each in context.read(queries.rows_of, AttemptRow, [job.id])[job.id]:
        if each.reason == Reason.STALLED:
            text, when = f" was stopped. {each.message}", each.ended_at or time.time()
            return Alert("", "stalled", when, text, each.number, None, each.node, _command(job))
    return None


_TROUBLES = {"stalled": _stall, "task_failed": _failed_task}


def _of_task(job: JobRow, task: Task, event: str, verb: str, number: int) -> Alert:
    attempt = next(each for each in task.attempts if each.number == number)
    when = attempt.ended_at.timestamp() if attempt.ended_at else time.time()
    text, command = f", {describe_task(task)} {verb}. {attempt.message}", f"gateway logs {job.id} --task {task.index}"
    return Alert("", event, when, text, number, task, attempt.node, command)


def _command(job: JobRow) -> str:
    if job.layout.is_sweep:
        return f"gateway status {job.id} --state failed"
    return f"gateway {'logs' if job.started_at else 'status'} {job.id}"
