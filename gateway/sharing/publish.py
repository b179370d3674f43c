"""Keeps each public job's status file up with the record."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from gateway.context import Context
from gateway.errors import GatewayError, log
from gateway.results import JobDetail
from gateway.store import queries
from gateway.store.tables import JobRow
from gateway.util.files import make_folder, write_whole


def publish_changes(context: Context) -> None:
    """Never fails: what could not be published is tried again by the next command."""
    try:
        if context.database.is_copy or not (context.config.public_dir and _unpublished(context)):
            return
        # The lock keeps an older status from replacing a newer one.
        with context.database.lock("publish", patience=30):
            for batch in queries.in_batches(_unpublished(context)):
                _publish(context, batch)
    except (GatewayError, OSError) as error:
        log.debug("Nothing was published: %s", error)


def _unpublished(context: Context) -> list[JobRow]:
    with context.database.transaction() as session:
        jobs = queries.unpublished_jobs(session)
        return [job for job in jobs if (job.id, job.revision) not in context.unpublishable]


def _publish(context: Context, jobs: Sequence[JobRow]) -> None:
    from gateway.reporting.details import details

    found = {detail.id: detail for detail in details(context, [job.id for job in jobs], None)}
    written = {job.id: job.revision for job in jobs if job.id in found and _write(context, job, found[job.id])}
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, written):
            job.published_revision = written[job.id]


def _write(context: Context, job: JobRow, detail: JobDetail) -> bool:
    from gateway.sharing.status import STATUS_FILE
    from gateway.sharing.view import status_of

    folder = Path(str(job.public_folder))
    try:
        make_folder(folder, 0o755, parents=False)
        write_whole(folder / STATUS_FILE, status_of(job, detail).model_dump_json(), 0o644, despite_umask=True)
    except (OSError, GatewayError, ValidationError) as error:
        if not context.unpublishable:
            log.warning("The status of %s was not published, and the next command tries again: %s", job.id, error)
        context.unpublishable.add((job.id, job.revision))
        return False
    return True
