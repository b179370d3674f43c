"""Restores the database from the job folders."""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from gateway.context import Context
from gateway.errors import DamagedDatabaseError
from gateway.store import queries
from gateway.store.archive import Restored, read_folder, restore
from gateway.store.folders import JobFolder, size_now
from gateway.util.ids import JOB_ID
from gateway.util.units import count_of

log = logging.getLogger("gateway")


def rebuild(context: Context) -> int:
    """Adds every job that has a folder and no row, and returns how many. A damaged database is set aside first."""
    with context.database.lock("rebuild", patience=3600):
        unfinished = _unfinished_mark(context)
        unfinished.touch()
        known = _sound_job_ids(context)
        folders = [folder for folder in _folders(context) if folder.path.name not in known]
        restored = [job for folder in folders if (job := _read(context, folder))]
        # The newest first, so that a key which was used again stays with its last run.
        restored.sort(key=lambda each: each.run.created_at, reverse=True)
        for batch in queries.in_batches(restored):
            with context.database.transaction() as session:
                for each in batch:
                    restore(session, each)
        unfinished.unlink()
        return len(restored)


def restore_if_deleted(context: Context) -> None:
    """An empty database would forget running jobs, and let a repeated key submit its run again."""
    missing = size_now(context.database.path) <= 0 or _unfinished_mark(context).exists()
    if missing and any(_folders(context)) and (count := rebuild(context)):
        log.warning("%s was missing. Restored %s from their folders.", context.database.path, count_of(count, "job"))


def _unfinished_mark(context: Context) -> Path:
    return context.config.home / "rebuilding"


def _sound_job_ids(context: Context) -> set[str]:
    database = context.database
    try:
        if database.first_fault() is None:
            with database.transaction() as session:
                return queries.job_ids(session)
    except DamagedDatabaseError:
        pass
    aside = database.path.with_name(f"{database.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    with database.lock("database"):
        database.path.replace(aside)
        Path(f"{database.path}-journal").unlink(missing_ok=True)
        database.path.touch(mode=0o600)
    log.info("The damaged database is now %s.", aside)
    return set()


def _folders(context: Context) -> Iterator[JobFolder]:
    for parent in dict.fromkeys((context.config.jobs_dir, context.config.home / "jobs")):
        for name in os.listdir(parent) if parent.is_dir() else ():
            if JOB_ID.fullmatch(name) and (folder := JobFolder(parent / name)).manifest.exists():
                yield folder


def _read(context: Context, folder: JobFolder) -> Restored | None:
    try:
        restored = read_folder(folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        log.warning("Skipped %s, which cannot be read: %s", folder.path, str(error).partition("\n")[0])
        return None
    # Two homes may share the site's folder for jobs.
    ours = restored.home == context.config.home or folder.path.is_relative_to(context.config.home)
    return restored if ours or not restored.home.exists() else None
