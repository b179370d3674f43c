"""Rows, scripts and links hold whole paths. When the home has been moved, they follow it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import func
from sqlmodel import Session, col, select, update

from gateway.site.config import Config
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, SubmissionRow
from gateway.util.files import write_whole

_PATHS = {JobRow: ("folder", "log_dir"), SubmissionRow: ("snapshot", "image_path")}


def follow_move(session: Session, config: Config) -> None:
    """A copy of a home points into the original for as long as that exists."""
    by_age = col(JobRow.created_at)
    ends = (session.exec(select(JobRow.folder).order_by(order).limit(1)).first() for order in (by_age, by_age.desc()))
    if not (move := next(filter(None, (_move_of(Path(folder), config) for folder in ends if folder)), None)):
        return
    old, new = (os.path.join(path, "") for path in move)
    jobs = session.exec(select(JobRow.folder, JobRow.state).where(func.substr(JobRow.folder, 1, len(old)) == old))
    for folder, state in jobs.all():
        with suppress(OSError):
            _mend_files(JobFolder(Path(new + folder.removeprefix(old))), old, new, unsent=state == "created")
    for table, names in _PATHS.items():
        for column in (getattr(table, name) for name in names):
            moved = func.substr(column, 1, len(old)) == old
            session.exec(
                update(table).where(moved).values({column: func.printf("%s%s", new, func.substr(column, len(old) + 1))})
            )


def _move_of(folder: Path, config: Config) -> tuple[Path, Path] | None:
    if folder.parent == config.jobs_dir or os.path.exists(folder):
        return None
    if folder.parent.name == "jobs" and os.path.isdir(config.home / "jobs" / folder.name):
        return folder.parents[1], config.home
    return (folder.parent, config.jobs_dir) if os.path.isdir(config.jobs_dir / folder.name) else None


def _mend_files(folder: JobFolder, old: str, new: str, *, unsent: bool) -> None:
    for link in (folder.path / "image", *(folder.task(index).path for index in folder.started_tasks())):
        if link.is_symlink() and (target := os.readlink(link)).startswith(old):
            link.unlink()
            link.symlink_to(new + target.removeprefix(old))
    # Any other path would need quoting. Such a job fails to launch, and `retry` writes its script anew.
    if unsent and re.fullmatch(r"[\w./-]+", old + new):
        script = folder.script.read_text(errors="surrogateescape")
        write_whole(folder.script, re.sub(rf"(?<![\w./-]){re.escape(old)}", new, script), 0o644)
