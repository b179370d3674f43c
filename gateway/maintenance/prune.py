"""Removes old jobs with their folders, and the logs that the site keeps no longer."""

import time
from contextlib import suppress
from pathlib import Path

from gateway.context import Context
from gateway.errors import SlurmUnavailableError, StorageError
from gateway.reporting.details import summaries
from gateway.results import Job
from gateway.store import history, queries
from gateway.store.folders import JobFolder, log_files, remove_tree, remove_unused_runtimes
from gateway.store.log_folders import log_folders, unpublish
from gateway.store.tables import JobRow
from gateway.submission.snapshots import copies_used_by, remove_unused
from gateway.tracking.refresh import Ask, refresh
from gateway.util.units import format_duration


def prune(context: Context, older_than: float, *, dry_run: bool) -> list[Job]:
    jobs = _prunable(context, older_than)
    removed = summaries(context, jobs)
    if not dry_run:
        _remove(context, jobs)
        remove_unused_runtimes(context.config.jobs_dir)
        expire_logs(context)
    return removed


def _prunable(context: Context, older_than: float) -> list[JobRow]:
    """Jobs that ended at least `older_than` seconds ago, of runs that are wholly over."""
    cutoff = time.time() - older_than  # Fixed, so that no job comes of age after Slurm was asked.
    # On a full disk the refresh may fail, and that is when pruning matters most.
    with suppress(StorageError):
        # Slurm may have requeued a job after its end.
        old = [job.id for job in _old_jobs(context, cutoff)]
        if old and (trouble := refresh(context, old, Ask.NOW)):
            raise SlurmUnavailableError(f"{trouble}\nNothing was removed, since a job may be active again.")
    return _old_jobs(context, cutoff)


def _old_jobs(context: Context, cutoff: float) -> list[JobRow]:
    with context.database.transaction() as session:
        return queries.prunable_jobs(session, cutoff)


def _remove(context: Context, jobs: list[JobRow]) -> None:
    """Folders go first, which frees the space that the database needs for its journal."""
    for batch in queries.in_batches(jobs):
        snapshots = copies_used_by(context, (job.id for job in batch))
        for job in batch:
            folder = _own_folder(context, job)
            # What a copy of a home shows as published is the original's.
            if folder == Path(job.folder) or not Path(job.folder).exists():
                unpublish(job)
            JobFolder(folder).manifest.unlink(missing_ok=True)
            remove_tree(folder)
        with context.database.transaction() as session:
            queries.forget(session, [job.id for job in batch])
        remove_unused(context, snapshots)


def _own_folder(context: Context, job: JobRow) -> Path:
    """In a copy of a home, the rows still point into the original."""
    local = context.config.home / "jobs" / job.id
    return local if local.is_dir() else Path(job.folder)


def expire_logs(context: Context) -> None:
    if not (retention := context.config.site.logs.retention):
        return
    with context.database.transaction() as session:
        jobs = queries.jobs_with_logs(session, time.time() - retention)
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
