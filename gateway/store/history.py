"""Every change of a job's state goes through here, and leaves an event. So do the tasks of a sweep."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from itertools import islice
from typing import Any

from sqlmodel import Session, col, select

from gateway.lifecycle.evidence import Outcome, Verdict, Verdicts
from gateway.lifecycle.protocol import NO_COPY, WATCH_FOR_SPARES
from gateway.lifecycle.states import Reason, State
from gateway.store.queries import in_batches
from gateway.store.tables import TALLY, AttemptRow, EventRow, JobRow, PackerRow, TaskRow

_Table = type[TaskRow | PackerRow]

BATCH = 10_000
"""A sweep may have ten times as many tasks, whose rows would fill the memory."""


def known_verdict(job: JobRow, attempts: Sequence[AttemptRow]) -> Verdict:
    outcomes = tuple(outcome_from(row.to_dict(without={"job_id"})) for row in attempts) or (Outcome(1, State.QUEUED),)
    in_slurm = job.slurm_state, job.estimated_start, job.missing_since
    return Verdict(outcomes, *in_slurm, job.confirmed, job.settled, job.silent_since)


def outcome_from(fields: dict[str, Any]) -> Outcome:
    reason = fields.get("reason")
    fields.update(state=State(fields["state"]), reason=reason and Reason(reason), nodes=tuple(fields["nodes"]))
    return Outcome(**fields)


def queued(tasks: int) -> dict[str, int]:
    """Returns the counts of a sweep of which nothing has started."""
    return {State.QUEUED.value: tasks} if tasks else {}


def reused(job: JobRow) -> dict[str, Any]:
    """Returns the fields of a job that ends at once, and never reaches Slurm."""
    message = "Not run, since earlier jobs have the results of all its tasks."
    if job.reused_from:
        message = f"Not run, since nothing has changed since {job.reused_from}. Its outputs are those of that job."
    ending = {"state": State.SUCCEEDED, "reason": Reason.REUSED, "message": message, "exit_code": 0}
    return ending | {"ended_at": job.created_at, "in_doubt": False, "confirmed": True, "settled": True}


def note(session: Session, job: JobRow, kind: str, message: str | None = None, at: float | None = None) -> None:
    job.revision += 1
    session.add(EventRow(job_id=job.id, time=at or time.time(), kind=kind, message=message))


def set_state(job: JobRow, state: State, reason: Reason | None, message: str | None, at: float | None = None) -> None:
    if job.state != state:
        job.state_changed_at = max(at or time.time(), job.created_at)
    job.state, job.reason, job.message = state, reason, message
    job.revision += 1


def end_unrun(session: Session, job: JobRow, state: State, reason: Reason, message: str) -> None:
    """Ends a job that Slurm never got to start, and never will."""
    set_state(job, state, reason, message)
    job.ended_at, job.confirmed, job.settled = job.state_changed_at, True, job.watch_until is None
    job.tasks = job.tasks and {state.value: sum(job.tasks.values())}
    note(session, job, state, message)


def request_cancel(session: Session, job: JobRow) -> None:
    """A job that Slurm does not have yet ends here."""
    if job.cancel_requested or (job.has_ended and job.state != State.LOST):
        return
    job.cancel_requested = True
    note(session, job, "cancel_requested")
    if job.slurm_job_id is None:
        folder = job.files
        with suppress(OSError):  # The mark in its folder then stands for the claim.
            folder.claim(NO_COPY)
        if (folder.claimed() or NO_COPY).is_no_copy:
            job.watch_until = time.time() + WATCH_FOR_SPARES if job.in_doubt else None
            end_unrun(session, job, State.CANCELLED, Reason.BY_USER, "Cancelled by you.")


def request_cancel_of_tasks(session: Session, job: JobRow, tasks: Sequence[int]) -> None:
    job.cancelled_tasks = sorted({*job.cancelled_tasks, *tasks})
    note(session, job, "cancel_requested", f"Tasks {', '.join(map(str, tasks[:20]))}.")


def apply_verdict(session: Session, job: JobRow, stored: Sequence[AttemptRow], verdict: Verdict) -> None:
    before = known_verdict(job, stored)
    for outcome in verdict.attempts:
        fields: dict[str, Any] = asdict(outcome) | {"nodes": list(outcome.nodes)}
        if outcome.number <= len(stored):
            stored[outcome.number - 1].sqlmodel_update(fields)
        else:
            session.add(AttemptRow(job_id=job.id, **fields))
    for needless in stored[len(verdict.attempts) :]:  # Slurm requeued a job that had ended, and nothing ran.
        session.delete(needless)
    session.add_all(_events(job, before, verdict))
    current = verdict.current
    since = current.ended_at or (current.started_at if current.state in (State.STARTING, State.RUNNING) else None)
    set_state(job, current.state, current.reason, current.message, since)
    job.exit_code, job.nodes, job.ended_at = current.exit_code, list(current.nodes), current.ended_at
    job.started_at = next((attempt.started_at for attempt in verdict.attempts if attempt.started_at), None)
    job.slurm_state, job.estimated_start = verdict.slurm_state, verdict.estimated_start
    job.silent_since = verdict.silent_since
    job.missing_since, job.confirmed, job.settled = verdict.missing_since, verdict.confirmed, verdict.settled


def _events(job: JobRow, before: Verdict, after: Verdict) -> Iterator[EventRow]:
    """Yields what happened between two refreshes, in order, however long nobody looked."""
    for outcome in after.attempts:
        earlier = before.attempts[outcome.number - 1] if outcome.number <= len(before.attempts) else None
        happened: list[tuple[float | None, str, str | None]] = []
        if outcome.started_at and not (earlier and earlier.started_at):
            happened.append((outcome.started_at, "started", f"On {', '.join(outcome.nodes[:8])}."))
        if len(before.attempts) <= outcome.number < len(after.attempts):
            happened.append((outcome.ended_at, "requeued", outcome.message))
        elif outcome is after.current and outcome.state.ended and (not earlier or earlier.state is not outcome.state):
            happened.append((outcome.ended_at, outcome.state, outcome.message))
        for when, kind, message in happened:
            when = max(when or time.time(), job.created_at)
            yield EventRow(job_id=job.id, time=when, kind=kind, attempt=outcome.number, message=message)


def read_texts(session: Session, job_id: str, table: _Table, *conditions: Any) -> Iterator[tuple[int, str]]:
    """Yields the number of each task or packer with its verdict as JSON, in order."""
    rows = select(table.number, table.verdict).where(table.job_id == job_id, table.number != TALLY, *conditions)
    yield from session.connection().execute(rows.order_by(col(table.number)))


def read_tasks(session: Session, job_id: str, *conditions: Any) -> Iterator[tuple[int, Verdict]]:
    return ((number, _decode(text)) for number, text in read_texts(session, job_id, TaskRow, *conditions))


def load_tasks(session: Session, job_id: str, table: _Table = TaskRow) -> dict[int, Verdict]:
    return {number: _decode(text) for number, text in read_texts(session, job_id, table)}


def load_some_tasks(session: Session, job_id: str, numbers: Iterable[int]) -> dict[int, Verdict]:
    batches = (read_tasks(session, job_id, col(TaskRow.number).in_(batch)) for batch in in_batches(numbers))
    return {number: verdict for batch in batches for number, verdict in batch}


def tasks_in(session: Session, job_id: str, state: State) -> Iterator[int]:
    # SQLite passes over the verdicts that never name the state much faster than we could decode them.
    likely = read_tasks(session, job_id, col(TaskRow.verdict).contains(f'"{state}"'))
    return (number for number, verdict in likely if verdict.current.state is state)


def first_task_that_stalled(session: Session, job_id: str) -> int | None:
    likely = read_tasks(session, job_id, col(TaskRow.verdict).contains(f'"{Reason.STALLED}"'))
    return next(
        (number for number, task in likely if any(each.reason is Reason.STALLED for each in task.attempts)), None
    )


def state_of(session: Session, job: JobRow, task: int | None) -> State:
    """Returns the state of the job, or of one task. A sweep reads "running" while its tasks still start."""
    if task is None or job.has_ended:
        return State(job.state)
    return load_some_tasks(session, job.id, [task]).get(task, Verdict()).current.state


def load_allocations(session: Session, job: JobRow) -> dict[int, Verdict]:
    """Returns what Slurm ran and billed for a sweep."""
    return load_tasks(session, job.id, PackerRow if job.layout.is_packed else TaskRow)


def save_tasks(session: Session, job_id: str, tasks: Verdicts, table: _Table = TaskRow) -> None:
    save_texts(session, job_id, _encoded(tasks), table)


def save_texts(session: Session, job_id: str, texts: Iterable[tuple[int, str]], table: _Table = TaskRow) -> None:
    statement = f"INSERT OR REPLACE INTO {table.__tablename__} (job_id, number, verdict) VALUES (?, ?, ?)"
    rows = ((job_id, number, text) for number, text in texts)
    while batch := list(islice(rows, BATCH)):
        session.connection().exec_driver_sql(statement, batch)


def _encoded(tasks: Verdicts) -> Iterator[tuple[int, str]]:
    last, text = None, ""
    for index, verdict in tasks.items():
        if verdict is not last:
            last, text = verdict, json.dumps(verdict, default=_set_fields)
        yield index, text


def _set_fields(value: Outcome | Verdict) -> dict[str, Any]:
    return {name: item for name in value.__slots__ if (item := getattr(value, name)) is not None}


@lru_cache(maxsize=256)
def _decode(text: str) -> Verdict:
    """Short tasks that ran side by side have the same verdict, and then share it."""
    data = json.loads(text)
    data["attempts"] = tuple(map(outcome_from, data["attempts"]))
    return Verdict(**data)
