"""Removes old jobs, with their folders."""

import time
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, func, select

from gateway.errors import SlurmUnavailableError, StorageError
from gateway.jobs import Job
from gateway.lifecycle.states import ACTIVE, State
from gateway.operations.context import Context
from gateway.operations.refresh import Ask, refresh
from gateway.operations.retention import expire_logs
from gateway.operations.snapshots import copies_used_by, remove_unused
from gateway.operations.summary import summaries
from gateway.store import queries
from gateway.store.folders import JobFolder, remove_tree
from gateway.store.log_folders import unpublish
from gateway.store.tables import DependencyRow, JobRow


def prune(context: Context, older_than: float, *, dry_run: bool) -> list[Job]:
    jobs = _prunable(context, older_than)
    removed = summaries(context, jobs)
    if not dry_run:
        _remove(context, jobs)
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
    """A run goes whole, since `retry` needs all of it."""
    with context.database.transaction() as session:
        recent = func.coalesce(JobRow.ended_at, JobRow.state_changed_at) > cutoff
        staying = select(JobRow.run_id).where(
            recent | col(JobRow.state).in_(ACTIVE) | col(JobRow.watch_until).is_not(None)
        )
        # A job that may yet run, or be retried, reads its parents' outputs.
        unfinished = select(JobRow.id).where(col(JobRow.run_id).in_(staying), JobRow.state != State.SUCCEEDED)
        parents = select(DependencyRow.parent_id).where(col(DependencyRow.job_id).in_(unfinished))
        needed = select(JobRow.run_id).where(col(JobRow.id).in_(parents))
        return queries.jobs_where(session, col(JobRow.run_id).not_in(staying), col(JobRow.run_id).not_in(needed))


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
