"""Finds runs by their words and by their state, which no column holds."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import func, or_
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from gateway.lifecycle.states import RUN_ORDER, Reason, State
from gateway.store.parents import skipped_among
from gateway.store.queries import holds, is_try_of, jobs_where
from gateway.store.tables import JobRow, RunRow


def search_runs(
    session: Session, text: str, states: Collection[State], limit: int, offset: int
) -> tuple[list[RunRow], int]:
    """Returns one page, the newest first, and how many there are in all. `states` are neighbours in `RUN_ORDER`."""
    fits = [or_(*(holds(column, text) for column in (RunRow.name, RunRow.id, RunRow.key)))] if text else []
    fits += _in_state(session, states) if states else ()
    page = select(RunRow).where(*fits).order_by(col(RunRow.created_at).desc()).offset(offset).limit(limit)
    return list(session.exec(page)), session.exec(select(func.count()).select_from(RunRow).where(*fits)).one()


def _in_state(session: Session, states: Collection[State]) -> Iterator[Any]:
    """This is `state_of_run` in SQL: a job has one of these states, and none has a state that comes before them."""
    later = aliased(JobRow)
    is_replaced = select(later.id).where(*is_try_of(later, JobRow), later.created_at > JobRow.created_at).exists()
    counting = select(JobRow.run_id).where(~is_replaced)
    if State.CANCELLED in states or State.SUCCEEDED in states:
        ruled_out = jobs_where(session, JobRow.state == State.CANCELLED, JobRow.reason == Reason.DEPENDENCY_FAILED)
        skipped = func.json_each(json.dumps(list(skipped_among(session, ruled_out)))).table_valued("value")
        counting = counting.where(col(JobRow.id).not_in(select(skipped.c.value)))
    before = RUN_ORDER[: min(map(RUN_ORDER.index, states))]
    yield col(RunRow.id).not_in(counting.where(col(JobRow.state).in_(before)))
    if State.SUCCEEDED not in states:
        yield col(RunRow.id).in_(counting.where(col(JobRow.state).in_(states)))
