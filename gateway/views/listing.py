"""Lists the user's jobs and runs."""

from gateway.context import Context
from gateway.errors import log
from gateway.reconcile.refresh import Ask, read_fresh, refresh
from gateway.reporting.summaries import StoredSummaries
from gateway.results import Job, Run
from gateway.store import queries
from gateway.store.database import Session


def list_jobs(context: Context, wanted: queries.Filter, limit: int | None, offset: int) -> list[Job]:
    def read(session: Session) -> StoredSummaries:
        return StoredSummaries(session, queries.most_relevant(session, wanted, limit, offset))

    stored, trouble = read_fresh(context, read, lambda _: (), Ask.IF_OPEN)
    return stored.describe(context, trouble)


def list_runs(context: Context, name: str | None, since: float, until: float, limit: int | None) -> list[Run]:
    from gateway.reporting.runs import describe_runs

    if trouble := refresh(context, ask=Ask.IF_UNSETTLED):
        log.warning("These runs show the last that is known. %s", trouble)
    rows = context.read(queries.runs_where, name, since, until, limit)
    return [run for batch in queries.in_batches(rows) for run in describe_runs(context, batch)]
