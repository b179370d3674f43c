"""Tells a job which alerts to send from its node, for `templates/runtime/alerts/sending.sh`.

The file `alerts/wanted` holds words, each ended by a NUL. The first is a sweep's tasks, if it has alerts of its own.
Each alert then has six: the job's event that sets it off, its id, the folder of its link, the file with the URL, its
heading and its fields. The node adds the attempt to an id that ends in a dot, and fills in each field whose value is a
NUL and its name.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from gateway.alerts.message import about_job, about_run, failure_id, heading
from gateway.lifecycle.states import State
from gateway.results import Cost, Run
from gateway.spec.sections import Notify, RunNotify
from gateway.store.secrets import Secrets
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.util.files import write_whole

# A job has these once for each attempt. A sweep has each once, under this number.
_NUMBER_IN_A_SWEEP = {"started": 1, "requeued": 0, "succeeded": 1, "failed": 1}
_ONCE = ("task_failed", "stalled")


def note_wanted(
    secrets: Secrets, run: RunRow, everyone: Sequence[JobRow], job: JobRow, submission: SubmissionRow
) -> None:
    """`everyone` has all jobs of the run, with the first in front."""
    own = Notify.model_validate(submission.spec["notify"]) if submission.spec.get("notify") else None
    words: list[str] = []
    if own and own.webhook_secret:
        words += _of_job(job, run, own.events, str(secrets.path(own.webhook_secret)))
    tasks = job.tasks_for_nodes(submission) if words and job.layout.is_sweep else ""
    if run.notify and (whole := RunNotify.model_validate(run.notify)).webhook_secret:
        words += _of_run(job, run, everyone, submission, whole.events, str(secrets.path(whole.webhook_secret)))
    if words:
        job.files.make()
        job.files.alerts.mkdir(exist_ok=True)
        write_whole(job.files.alerts / "wanted", os.fsencode("".join(f"{word}\0" for word in (tasks, *words))))


def _of_job(job: JobRow, run: RunRow, events: Sequence[str], secret: str) -> Iterator[str]:
    about = about_job(job, run.name)
    about["job"] |= _open("state", "reason", "exit_code")
    for event in (each for each in (*_NUMBER_IN_A_SWEEP, *_ONCE) if each in events):
        number = "" if event in _ONCE else f".{_NUMBER_IN_A_SWEEP[event]}" if job.layout.is_sweep else "."
        yield from (event, f"{job.id}.{event}{number}", str(job.files.alerts), secret)
        yield from (heading(job.name, job.id), _fields(event, about))


def _of_run(
    job: JobRow, run: RunRow, everyone: Sequence[JobRow], submission: SubmissionRow, events: Sequence[str], secret: str
) -> Iterator[str]:
    as_submitted = Run(
        id=run.id,
        name=run.name,
        key=run.users_key,
        params=submission.spec["params"],
        state=State.RUNNING,
        counts={},
        retried=len(everyone) - len({each.name for each in everyone}),
        created_at=datetime.fromtimestamp(run.created_at, UTC),
        started_at=None,
        ended_at=None,
        duration_seconds=None,
        cost=Cost(),
    )
    alerts = [(event, event, f"{run.id}.{event}.{job.id}") for event in _ONCE]
    alerts.append(("task_failed" if job.layout.is_sweep else "failed", "failed", failure_id(job, everyone)))
    for cause, event, alert_id in alerts:
        if event in events:
            yield from (cause, alert_id, str(everyone[0].files.alerts), secret)
            yield from (heading(run.name, run.id, job), _fields(event, about_run(as_submitted)))


def _fields(event: str, about: Mapping[str, Any]) -> str:
    return json.dumps({"event": event, **_open("event_id", "time", "attempt", "node", "task"), **about})


def _open(*names: str) -> dict[str, str]:
    return {name: f"\0{name}" for name in names}
