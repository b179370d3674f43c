"""Turns rows into jobs as a list shows them. It reads no file, so that `submit` and `list` load little."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from gateway.context import Context
from gateway.lifecycle.states import Reason, State
from gateway.results import Attempt, Event, Job, Run, Task
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.parents import skipped_among
from gateway.store.tables import JobRow

T = TypeVar("T", Job, Attempt, Task, Event, Run)

# A row has a time as seconds, and a state or a reason as text.
_TIMES = ("time", "created_at", "started_at", "ended_at", "state_changed_at", "estimated_start", "silent_since")
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"state": State, "reason": Reason, "nodes": list}
_CONVERSIONS |= dict.fromkeys(_TIMES, partial(datetime.fromtimestamp, tz=UTC))
_FIELDS = {kind: [field.name for field in fields(kind)] for kind in (Job, Attempt, Task, Event, Run)}


def summaries(context: Context, jobs: Sequence[JobRow]) -> list[Job]:
    return context.read(StoredSummaries, jobs).describe(context)


class StoredSummaries:
    """Reads what a list of these jobs needs from the database, in a transaction that the caller has open anyway."""

    def __init__(self, session: Session, jobs: Sequence[JobRow]) -> None:
        self.jobs = jobs
        self._run_names = queries.run_names(session, (job.run_id for job in jobs))
        self._skipped = skipped_among(session, jobs)

    def describe(self, context: Context, trouble: str | None = None) -> list[Job]:
        return [
            result_from(
                Job,
                job,
                cluster=job.routed_to or _cluster_as_known(context, job),
                run_name=self._run_names.get(job.run_id),
                stale=_is_stale(context, job, trouble),
                skipped=job.id in self._skipped,
                **_with_reused_tasks(job),
            )
            for job in self.jobs
        ]


def _with_reused_tasks(job: JobRow) -> dict[str, Any]:
    if not (reused := sum(job.task_sources.values())):
        return {}
    return {"tasks": dict(Counter(job.tasks) + Counter({State.SUCCEEDED.value: reused})), "tasks_reused": reused}


def _cluster_as_known(context: Context, job: JobRow) -> str:
    known_as = context.config.known_as
    return known_as if known_as and job.cluster == context.cluster_if_known else job.cluster


def _is_stale(context: Context, job: JobRow, trouble: str | None) -> bool:
    if job.has_ended:
        return trouble is not None and job.state == State.LOST
    return trouble is not None or job.missing_since is not None or job.cluster != context.cluster_if_known


def result_from(kind: type[T], row: object, **given: Any) -> T:
    """Makes a result. A field that is not given comes from the row's attribute of that name, if there is one."""
    for name in _FIELDS[kind]:
        value = given[name] if name in given else getattr(row, name, MISSING)
        if value is not MISSING:
            convert = _CONVERSIONS.get(name)
            given[name] = convert(value) if convert and value is not None else value
    return kind(**given)
