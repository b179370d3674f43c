"""Does all that waits for somebody to look, and notices when nobody has."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.states import ACTIVE, Reason
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.summaries import summaries
from gateway.results import Job
from gateway.store.folders import text_if_any
from gateway.store.queries import Filter, most_relevant
from gateway.util.files import write_whole
from gateway.util.units import format_duration

INSTALL_SYNC = 'Run "gateway sync --install", which says what is wrong if it cannot.'
_A_WHILE = 1800


def sync(context: Context, stay: float) -> list[Job]:
    """Returns the active jobs."""
    from gateway.alerts.delivery import AlertSender
    from gateway.maintenance.prune import expire_jobs, expire_logs

    trouble = refresh(context, ask=Ask.IF_UNSETTLED, held_back=True)
    with suppress(OSError):
        write_whole(_last_sync_file(context), f"{time.time():.0f}")
    AlertSender(context).deliver()
    if (context.config.home / "schedules").is_dir():
        from gateway.schedules.submitting import run_schedules

        run_schedules(context, stay, slurm_answers=not trouble)
    expire_logs(context)
    if trouble:
        raise SlurmUnavailableError(trouble)
    expire_jobs(context)
    return summaries(context, context.read(most_relevant, Filter(ACTIVE), None))


def _last_sync_file(context: Context) -> Path:
    return context.config.home / f".synced.{context.cluster_if_known}"


def neglect(context: Context, jobs: Sequence[Job]) -> str | None:
    """Says what waits for a `sync` that does not come. Of all jobs, it looks only at these."""
    last, long_ago = text_if_any(_last_sync_file(context)), time.time() - _A_WHILE
    if context.cluster_if_known is None or (last.isdecimal() and int(last) > long_ago):
        return None
    if not (what := next(_waiting(context, jobs, long_ago), None)):
        return None
    since = f"has not run for {format_duration(time.time() - int(last))}" if last.isdecimal() else "has never run"
    return f'"gateway sync" {since}, and {what} for it.'


def _waiting(context: Context, jobs: Sequence[Job], long_ago: float) -> Iterator[str]:
    home, old = context.config.home, [job for job in jobs if job.created_at.timestamp() < long_ago]
    if os.path.isdir(home / "schedules"):
        from gateway.store.schedules import Schedules

        running = (each for each in Schedules(home).all() if not each.paused and each.cluster == context.cluster)
        yield from (f'the schedule "{each.name}" waits' for each in running)
    yield from (f"{job.id} waits" for job in old if job.reason in (Reason.SUBMIT_LIMIT, Reason.UNCONFIRMED))
    if old and os.path.isdir(home / "secrets"):  # A webhook needs one.
        from gateway.alerts.delivery import AlertSender

        if AlertSender(context, [job.id for job in old[:50]]).has_unsent(before=long_ago):
            yield "alerts wait"
