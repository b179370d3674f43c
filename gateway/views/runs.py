"""Lists and searches runs."""

import logging

from gateway.context import Context
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.runs import describe_runs
from gateway.results import Run
from gateway.store import queries

log = logging.getLogger("gateway")


def list_runs(context: Context, name: str | None, since: float, until: float, limit: int | None) -> list[Run]:
    if trouble := refresh(context, ask=Ask.IF_UNSETTLED):
        log.warning("These runs show the last that is known. %s", trouble)
    with context.database.transaction() as session:
        rows = queries.runs_where(session, name, since, until, limit)
    return [run for batch in queries.in_batches(rows) for run in describe_runs(context, batch)]


def search_runs(context: Context, text: str, limit: int, offset: int) -> tuple[list[Run], int]:
    with context.database.transaction() as session:
        rows, total = queries.search_runs(session, text, limit, offset)
    return describe_runs(context, rows), total
