"""Lists and removes volumes."""

from collections import defaultdict

from sqlmodel import col, select

from gateway.context import Context
from gateway.errors import InputError, suggest
from gateway.lifecycle.states import ACTIVE
from gateway.results import Volume
from gateway.store.folders import remove_tree
from gateway.store.tables import JobRow, SubmissionRow
from gateway.store.volumes import Volumes
from gateway.tracking.refresh import refresh
from gateway.util.files import size_of_tree


def list_volumes(context: Context) -> list[Volume]:
    volumes, users = Volumes(context.config.volumes_dir), _active_users(context)
    return [
        Volume(name, str(volumes.folder / name), size_of_tree(volumes.folder / name), users[name])
        for name in volumes.names()
    ]


def remove_volume(context: Context, name: str) -> None:
    volumes = Volumes(context.config.volumes_dir)
    if name not in volumes.names():
        raise InputError(f'There is no volume "{name}". {suggest(name, volumes.names())}')
    if users := _active_users(context)[name]:
        raise InputError(f'The volume "{name}" is in use by {", ".join(users[:5])}. Wait for them, or cancel them.')
    path = volumes.folder / name
    path.unlink() if path.is_symlink() else remove_tree(path)


def _active_users(context: Context) -> defaultdict[str, list[str]]:
    refresh(context)
    users = defaultdict(list)
    with context.database.transaction() as session:
        active = select(JobRow.id, SubmissionRow.spec).where(SubmissionRow.job_id == JobRow.id)
        for job_id, spec in session.exec(active.where(col(JobRow.state).in_(ACTIVE)).order_by(JobRow.id)):
            for name in spec.get("volumes", ()):
                users[name].append(job_id)
    return users
