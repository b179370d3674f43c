"""Removes old jobs, with their folders."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from sqlmodel import col, func, select

from gateway.errors import SlurmUnavailableError, StorageError
from gateway.lifecycle.states import ACTIVE
from gateway.operations.context import Context
from gateway.operations.refresh import Ask, refresh
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.tables import DependencyRow, JobRow


def prunable(context: Context, older_than: float) -> list[JobRow]:
    """Jobs that ended at least `older_than` seconds ago, of runs that are wholly over."""
    # On a full disk the refresh may fail, and that is when pruning matters most.
    with suppress(StorageError):
        # Slurm may have requeued a job after its end.
        old = [job.id for job in _old_jobs(context, older_than)]
        if old and (trouble := refresh(context, old, Ask.NOW)):
            raise SlurmUnavailableError(f"{trouble}\nNothing was removed, since a job may be active again.")
    return _old_jobs(context, older_than)


def _old_jobs(context: Context, older_than: float) -> list[JobRow]:
    with context.database.transaction() as session:
        active_runs = select(JobRow.run_id).where(col(JobRow.state).in_(ACTIVE))
        needed = select(DependencyRow.parent_id).where(DependencyRow.job_id == JobRow.id, col(JobRow.state).in_(ACTIVE))
        needed = needed.correlate(None)
        return queries.jobs_where(
            session,
            func.coalesce(JobRow.ended_at, JobRow.state_changed_at) <= time.time() - older_than,
            col(JobRow.run_id).not_in(active_runs),
            col(JobRow.id).not_in(needed),
            col(JobRow.watch_until).is_(None),
        )


def remove(context: Context, jobs: list[JobRow]) -> None:
    """Folders go first, which frees the space that the database needs for its journal."""
    for batch in queries.in_batches(jobs):
        for folder in (_own_folder(context, job) for job in batch):
            JobFolder(folder).manifest.unlink(missing_ok=True)
            remove_tree(folder)
        with context.database.transaction() as session:
            queries.forget(session, [job.id for job in batch])


def _own_folder(context: Context, job: JobRow) -> Path:
    """In a copy of a home, the rows still point into the original."""
    local = context.config.home / "jobs" / job.id
    return local if local.is_dir() else Path(job.folder)


def remove_tree(folder: Path) -> None:
    """Also where a job made its own folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)
