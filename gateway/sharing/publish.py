"""Keeps each public job's status file up with the record."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from gateway.context import Context
from gateway.errors import GatewayError, log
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
                _publish(context, {job.id: job for job in batch})
    except (GatewayError, OSError) as error:
        log.debug("Nothing was published: %s", error)


def _unpublished(context: Context) -> list[JobRow]:
    jobs = context.read(queries.unpublished_jobs)
    return [job for job in jobs if (job.id, job.revision) not in context.unpublishable]


def _publish(context: Context, jobs: Mapping[str, JobRow]) -> None:
    from gateway.reporting.details import details
    from gateway.reporting.tasks import message_of_sweep
    from gateway.sharing.status import STATUS_FILE, status_of

    written = []
    for detail in details(context, list(jobs), None):
        job = jobs[detail.id]
        folder = Path(str(job.public_folder))
        message = message_of_sweep(context, detail, own=False) if job.tasks else job.message
        try:
            make_folder(folder, 0o755, parents=False)
            text = status_of(job, detail, message).model_dump_json()
            write_whole(folder / STATUS_FILE, text, 0o644, despite_umask=True)
            written.append(job.id)
        except (OSError, GatewayError, ValidationError) as error:
            if not context.unpublishable:
                log.warning("The status of %s was not published, and the next command tries again: %s", job.id, error)
            context.unpublishable.add((job.id, job.revision))
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, written):
            job.published_revision = jobs[job.id].revision
