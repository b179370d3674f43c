"""Lists and removes volumes."""

import os
from collections import defaultdict
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, suggest
from gateway.lifecycle.states import ACTIVE
from gateway.reconcile.refresh import refresh
from gateway.results import Volume
from gateway.store import queries
from gateway.store.folders import remove_tree
from gateway.util.files import size_of_tree


def list_volumes(context: Context) -> list[Volume]:
    folder, users = context.config.volumes_dir, _active_users(context)
    return [Volume(name, str(folder / name), size_of_tree(folder / name), users[name]) for name in _names(folder)]


def remove_volume(context: Context, name: str) -> None:
    folder = context.config.volumes_dir
    if name not in _names(folder):
        raise InputError(f'There is no volume "{name}". {suggest(name, _names(folder))}')
    if users := _active_users(context)[name]:
        raise InputError(f'The volume "{name}" is in use by {", ".join(users[:5])}. Wait for them, or cancel them.')
    if (folder / name).is_symlink():
        (folder / name).unlink()
    else:
        remove_tree(folder / name)


def _names(folder: Path) -> list[str]:
    """A site may give everyone one folder, in which other users' volumes are none of ours."""
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(path.name for path in found if path.is_dir() and path.stat().st_uid == os.getuid())


def _active_users(context: Context) -> defaultdict[str, list[str]]:
    refresh(context)
    users = defaultdict(list)
    with context.database.transaction() as session:
        active = queries.submissions_of(session, (job.id for job in queries.jobs_in_state(session, ACTIVE)))
    for job_id, submission in sorted(active.items()):
        for name in submission.spec.get("volumes", ()):
            users[name].append(job_id)
    return users
