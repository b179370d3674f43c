"""Lists the user's jobs and runs."""

import logging

from gateway.context import Context
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.summaries import summaries
from gateway.results import Job, Run
from gateway.store import queries

log = logging.getLogger("gateway")


def list_jobs(context: Context, wanted: queries.Filter, limit: int | None, offset: int) -> list[Job]:
    trouble = refresh(context)
    with context.database.transaction() as session:
        jobs = queries.most_relevant(session, wanted, limit, offset)
    return summaries(context, jobs, trouble)


def list_runs(context: Context, name: str | None, since: float, until: float, limit: int | None) -> list[Run]:
    from gateway.reporting.runs import describe_runs

    if trouble := refresh(context, ask=Ask.IF_UNSETTLED):
        log.warning("These runs show the last that is known. %s", trouble)
    with context.database.transaction() as session:
        rows = queries.runs_where(session, name, since, until, limit)
    return [run for batch in queries.in_batches(rows) for run in describe_runs(context, batch)]
