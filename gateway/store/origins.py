"""Where a result was made. A sweep has a link in place of each task that it has reused, or taken over in a retry."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from gateway.store.log_folders import make_log_folder
from gateway.store.tables import JobRow
from gateway.util.files import link_or_copy


class Origin(NamedTuple):
    job: str
    task: int | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        job, _, task = name.partition("/")
        return cls(job, int(task) if task else None)

    def __str__(self) -> str:
        return self.job if self.task is None else f"{self.job}/{self.task}"

    def folder_in(self, jobs: Path) -> str:
        """Makes no `Path`, which for a large sweep would take most of the time."""
        return f"{jobs}/{self.job}" if self.task is None else f"{jobs}/{self.job}/tasks/{self.task}"


def origins_of(job: JobRow, tasks: Iterable[int]) -> dict[int, Origin]:
    origins = {index: Origin(job.id, index) for index in tasks}
    with suppress(FileNotFoundError), os.scandir(f"{job.folder}/tasks") as entries:
        for link in (entry for entry in entries if entry.is_symlink()):
            _, maker, _, task = os.readlink(link.path).rsplit("/", 3)
            origins[int(link.name)] = Origin(maker, int(task))
    return origins


def link_tasks(job: JobRow, origins: Mapping[int, Origin], makers: Iterable[JobRow], outputs: Iterable[str]) -> None:
    """Gives a new sweep its reused tasks, under their new indexes."""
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
    """Links of the symbolic kind would lead nowhere in a container. `copytree` takes four times as long."""
    with os.scandir(source) as entries:
        os.mkdir(target)
        for entry in entries:
            (_link_tree if entry.is_dir(follow_symlinks=False) else link_or_copy)(entry.path, f"{target}/{entry.name}")


def stamps_in(path: str) -> dict[str, tuple[int, int]]:
    """Returns the size and time of a file, or of each one in a folder. It is empty if there is none."""
    files = [path]
    if os.path.isdir(path):
        files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    stamps = {}
    for file in files:
        with suppress(OSError):
            found = os.stat(file, follow_symlinks=file is path)
            stamps[file.removeprefix(path)] = found.st_size, found.st_mtime_ns
    return stamps
