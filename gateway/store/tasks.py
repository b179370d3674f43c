"""A sweep's tasks. Only a task of which something is known has a row, so a large sweep costs little to submit."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import insert
from sqlmodel import Session, select

from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.store.history import outcome_from
from gateway.store.tables import TaskRow


def load_tasks(session: Session, job_id: str) -> dict[int, Verdict]:
    rows = session.exec(select(TaskRow.number, TaskRow.verdict).where(TaskRow.job_id == job_id))
    return {number: _decode(json.loads(text)) for number, text in rows}


def save_tasks(session: Session, job_id: str, tasks: Mapping[int, Verdict]) -> None:
    rows = [{"job_id": job_id, "number": index, "verdict": json.dumps(_encode(each))} for index, each in tasks.items()]
    if rows:
        session.connection().execute(insert(TaskRow).prefix_with("OR REPLACE"), rows)


def _encode(verdict: Verdict) -> dict[str, Any]:
    attempts = [_set_fields(attempt) for attempt in verdict.attempts]
    return {**_set_fields(verdict), "attempts": attempts}


def _set_fields(value: Outcome | Verdict) -> dict[str, Any]:
    return {name: item for name in value.__slots__ if (item := getattr(value, name)) is not None}


def _decode(data: dict[str, Any]) -> Verdict:
    data["attempts"] = tuple(map(outcome_from, data["attempts"]))
    return Verdict(**data)
