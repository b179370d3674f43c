"""Where a result was made. A sweep has a link in place of each task that it has reused, or taken over in a retry."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from gateway.store.folders import text_if_any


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


def origins_of(sweep: Path, tasks: Iterable[int]) -> dict[int, Origin]:
    return {index: Origin(sweep.name, index) for index in tasks} | linked_origins(sweep)


def linked_origins(sweep: Path, among: Iterable[int] | None = None) -> dict[int, Origin]:
    if among is None:
        among = []
        with suppress(FileNotFoundError), os.scandir(sweep / "tasks") as entries:
            among = [int(entry.name) for entry in entries if entry.is_symlink()]
    origins = {}
    for index in among:
        if os.path.islink(link := f"{sweep}/tasks/{index}"):
            _, maker, _, task = os.readlink(link).rsplit("/", 3)
            origins[index] = Origin(maker, int(task))
    return origins


def stamps_in(path: str) -> dict[str, tuple[int, int]]:
    """Returns the size and time of a file, or of each one in a folder. It is empty if there is none."""
    try:
        found = os.stat(path)
    except OSError:
        return {}
    if not stat.S_ISDIR(found.st_mode):
        return {"": (found.st_size, found.st_mtime_ns)}
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return {file.removeprefix(path): stamp for file in files for stamp in stamps_in(file).values()}


def read_checksums(folder: str) -> dict[str, dict[str, str]]:
    """Reads what `templates/runtime/data/checksums.sh` has noted, by kind and then by name."""
    found: dict[str, dict[str, str]] = {"read": {}, "made": {}, "kept": {}}
    for entry in text_if_any(f"{folder}/checksums", "surrogateescape").split("\0")[:-1]:
        kind, checksum, name = entry.split(" ", 2)
        found[kind][name] = checksum
    return found
