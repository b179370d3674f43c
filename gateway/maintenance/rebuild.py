"""Restores the database from the job folders."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from gateway.context import Context
from gateway.errors import DamagedDatabaseError
from gateway.store.folders import size_now
from gateway.store.moves import follow_move
from gateway.store.restore import job_folders, restore_missing
from gateway.util.files import gateway_home
from gateway.util.units import count_of

log = logging.getLogger("gateway")


def rebuild(context: Context) -> int:
    """Adds every job that has a folder and no row, and returns how many. A damaged database is set aside first."""
    with context.database.lock("rebuild", patience=3600):
        unfinished = _unfinished_mark(context)
        unfinished.touch()
        _set_aside_if_damaged(context)
        count = restore_missing(context.database, context.config, thorough=True)
        unfinished.unlink()
        return count


def mend_record(context: Context) -> Context:
    """Restores a deleted database, and follows a home that was moved."""
    # An empty database would forget running jobs, and SQLite takes a file of one byte for an empty one.
    if size_now(context.database.path) > 1 and not _unfinished_mark(context).exists():
        follow_move(context.database, context.config)
    elif any(job_folders(context.config)) and (count := rebuild(context)):
        log.warning("%s was missing. Restored %s from their folders.", context.database.path, count_of(count, "job"))
    elif context.config.site.paths.state and size_now((usual := gateway_home()) / "gateway.db") > 1:
        cure = f"To keep them, remove {context.config.home} and move that folder there."
        log.warning("paths.state has moved your state folder, and your earlier jobs are in %s. %s", usual, cure)
    return context


def _unfinished_mark(context: Context) -> Path:
    return context.database.home / "rebuilding"


def _set_aside_if_damaged(context: Context) -> None:
    database = context.database
    with suppress(DamagedDatabaseError):
        if database.first_fault() is None:
            return
    aside = database.path.with_name(f"{database.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    with database.lock("database"):
        database.path.replace(aside)
        Path(f"{database.path}-journal").unlink(missing_ok=True)
        database.path.touch(mode=0o600)
    log.info("The damaged database is now %s.", aside)
