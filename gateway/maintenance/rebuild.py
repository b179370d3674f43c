"""Restores the database from the job folders."""

import time
from pathlib import Path

from gateway.context import Context
from gateway.errors import log
from gateway.store.folders import size_now
from gateway.store.restore import job_folders
from gateway.util.files import gateway_home


def rebuild(context: Context) -> int:
    """Adds every job that has a folder and no row, and returns how many. A damaged database is set aside first."""
    database = context.database
    with database.lock("rebuild", patience=3600):
        if not database.is_sound():
            aside = Path(f"{database.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
            with database.lock("database"):
                database.path.replace(aside)
                Path(f"{database.path}-journal").unlink(missing_ok=True)
                database.path.touch(mode=0o600)
            log.info("The damaged database is now %s.", aside)
        return database.reindex()


def warn_of_jobs_left_behind(context: Context) -> None:
    """Warns where the site has moved the home away from the user's earlier jobs."""
    config = context.config
    is_new = config.site.paths.state and size_now(context.database.path) <= 1 and not any(job_folders(config))
    if is_new and size_now((usual := gateway_home()) / "gateway.db") > 1:
        cure = f"To keep them, remove {config.home} and move that folder there."
        log.warning("paths.state has moved your state folder, and your earlier jobs are in %s. %s", usual, cure)
