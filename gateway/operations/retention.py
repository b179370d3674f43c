"""Deletes the logs that the site keeps no longer, and with them all that a job published."""

import time

from sqlmodel import col

from gateway.lifecycle.states import ACTIVE
from gateway.operations.context import Context
from gateway.store import history, queries
from gateway.store.folders import JobFolder, log_files
from gateway.store.log_folders import log_folders, unpublish
from gateway.store.tables import JobRow
from gateway.units import format_duration


def expire_logs(context: Context) -> None:
    if not (retention := context.config.site.logs.retention):
        return
    with context.database.transaction() as session:
        old = col(JobRow.state).not_in(ACTIVE), col(JobRow.ended_at) < time.time() - retention
        jobs = queries.jobs_where(session, *old, col(JobRow.confirmed), ~col(JobRow.logs_expired))
    for batch in queries.in_batches(job for job in jobs if job.log_dir or job.public_folder):
        for job in batch:
            unpublish(job)
        for logs in (JobFolder(path) for job in batch for path in log_folders(job)):
            for folder in (logs, *map(logs.task, logs.started_tasks())):
                for file in log_files(folder.path):
                    file.path.unlink(missing_ok=True)
        with context.database.transaction() as session:
            for job in queries.jobs_by_id(session, [job.id for job in batch]):
                job.logs_expired = True
                history.note(session, job, "logs_expired", f"The site keeps logs for {format_duration(retention)}.")
