"""Does all that waits for somebody to look."""

from collections.abc import Callable

from gateway.errors import SlurmUnavailableError
from gateway.jobs import Job
from gateway.lifecycle.states import ACTIVE
from gateway.operations.context import Context
from gateway.operations.refresh import Ask, refresh
from gateway.operations.retention import expire_logs
from gateway.operations.summary import summaries
from gateway.store.queries import Filter, most_relevant


def sync(context: Context, send_alerts: Callable[[], None]) -> list[Job]:
    """Returns the active jobs."""
    trouble = refresh(context, ask=Ask.IF_UNSETTLED, held_back=True)
    send_alerts()
    expire_logs(context)
    if trouble:
        raise SlurmUnavailableError(trouble)
    with context.database.transaction() as session:
        jobs = most_relevant(session, Filter(ACTIVE), None)
    return summaries(context, jobs)
