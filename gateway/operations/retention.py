"""Deletes the logs that the site keeps no longer."""

import time
from pathlib import Path

from sqlmodel import col

from gateway.lifecycle.states import ACTIVE
from gateway.operations.context import Context
from gateway.store import history, queries
from gateway.store.folders import JobFolder, log_files
from gateway.store.tables import JobRow
from gateway.units import format_duration


def expire_logs(context: Context) -> None:
    if not (retention := context.config.site.logs.retention):
        return
    with context.database.transaction() as session:
        old = col(JobRow.state).not_in(ACTIVE), col(JobRow.ended_at) < time.time() - retention
        jobs = queries.jobs_where(session, *old, col(JobRow.confirmed), ~col(JobRow.logs_expired))
    for batch in queries.in_batches(job for job in jobs if job.log_dir):
        for logs in (JobFolder(Path(str(job.log_dir))) for job in batch):
            for folder in (logs, *map(logs.task, logs.started_tasks())):
                for file in log_files(folder.path):
                    file.path.unlink(missing_ok=True)
        with context.database.transaction() as session:
            for job in queries.jobs_by_id(session, [job.id for job in batch]):
                job.logs_expired = True
                history.note(session, job, "logs_expired", f"The site keeps logs for {format_duration(retention)}.")
