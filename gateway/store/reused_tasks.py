"""Gives a new sweep the tasks that it reuses, under their new indexes."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.store.log_folders import make_log_folder
from gateway.store.origins import Origin
from gateway.store.tables import JobRow
from gateway.util.files import link_or_copy


def link_tasks(job: JobRow, origins: Mapping[int, Origin], makers: Iterable[JobRow], outputs: Iterable[str]) -> None:
    jobs = Path(job.folder).parent
    job.files.make()
    os.makedirs(f"{job.folder}/tasks", exist_ok=True)
    for index, origin in origins.items():
        os.symlink(f"../../{origin.job}/tasks/{origin.task}", f"{job.folder}/tasks/{index}")
    for name in outputs:
        os.makedirs(collected := f"{job.folder}/collected/{name}")
        for index, origin in origins.items():
            with suppress(FileNotFoundError):  # It is optional.
                _link_tree(f"{jobs}/{origin.job}/collected/{name}/{origin.task}", f"{collected}/{index}")
    if job.log_dir not in (None, job.folder):
        make_log_folder(job)
        os.makedirs(f"{job.log_dir}/tasks", exist_ok=True)
        logs = {maker.id: maker.log_dir or maker.folder for maker in makers}
        for index, origin in origins.items():
            os.symlink(f"{logs[origin.job]}/tasks/{origin.task}", f"{job.log_dir}/tasks/{index}")


def _link_tree(source: str, target: str) -> None:
    """Links of the symbolic kind would lead nowhere in a container."""
    with os.scandir(source) as entries:
        os.mkdir(target)
        for entry in entries:
            (_link_tree if entry.is_dir(follow_symlinks=False) else link_or_copy)(entry.path, f"{target}/{entry.name}")
