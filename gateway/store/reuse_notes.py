"""What `reuse` keeps on disk: each job's notes of the files that it could read, and the digests of files.

The notes are in the job's folder `reuse`. The gateway writes `submitted.json`, and the job lists the same places at its
start and its end, as `templates/runtime/data/reuse.sh` describes.
"""

import json
import os
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from gateway.spec.matrix import Matrix
from gateway.store.folders import json_if_any
from gateway.store.origins import Origin
from gateway.store.tables import JobRow
from gateway.util.files import sha256_of, write_whole

FORCED = "it is forced to"
FOLDER = "folder"
"""This is the content of a folder, a socket or a device, of which only the presence counts."""

LARGEST_READ = 32 * 1024**2
MOST_READ = 96 * 1024**2
"""One command reads no more. A digest only spares a run for a file that was touched, so one may be left unknown."""

_SHARDS = 64
_UNUSED_IN_A_SHARD = 5000
_SECOND = 10**9

_Shard = dict[str, list[int | str]]


class Stamp(NamedTuple):
    """It tells that a file is unchanged, without reading it. Times are in nanoseconds."""

    size: int
    ctime: int
    mtime: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_ino)

    def is_settled(self) -> bool:
        """Within the tick of its last change, a file can change again and keep its stamp."""
        tick = _SECOND // 20 if self.ctime % _SECOND else 2 * _SECOND  # Some file systems keep whole seconds.
        return self.ctime + tick < time.time_ns()


class Access(IntEnum):
    """It says who is expected to change the files of a place while a job runs."""

    INPUT = 0
    SHARED = 1
    """The job or its user may, as in the base folder."""
    WRITABLE = 2
    OUTPUT = 3
    """The job has declared that it will."""


class FileState(NamedTuple):
    stamp: Stamp
    content: str | None
    """It is a digest, a link's text or `FOLDER`, or None if the file was not read."""


class Sighting(NamedTuple):
    """This is the part of a stamp that a compute node can list."""

    size: int
    ctime: int


@dataclass(frozen=True)
class Inventory:
    """It holds all the files that count for a job. Paths have no links in them, but may end in one."""

    files: Mapping[str, FileState] = field(default_factory=dict)
    copied: Mapping[str, str] = field(default_factory=dict)
    """This is the content of each file that the job reads from a snapshot, by the path of its original."""
    places: Mapping[str, Access] = field(default_factory=dict)
    """The innermost one that holds a file decides."""
    tops: Sequence[str] = ()
    """A walk that starts from these reaches all of `files`."""
    left_out: Sequence[str] = ()
    """Such a walk need not enter the folders with these names or paths."""


@dataclass(frozen=True, kw_only=True)
class Notes(Inventory):
    """These add what the job listed at its start and its end to the inventory of its submission."""

    began: Mapping[str, Sighting]
    ended: Mapping[str, Sighting]
    continues: bool


@dataclass(frozen=True)
class Decision:
    source: JobRow | None = None
    why_it_runs: str | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    """It covers all but files, secrets and a script's variables, which only their owner may read."""
    inventory: Inventory = field(default_factory=Inventory)
    continues: bool = False
    """It is a retry that takes over a checkpoint or tasks, which come from the files as they are now."""
    overwritten: Mapping[str, str] = field(default_factory=dict)
    """The source's result holds only together with these jobs'. Each id has words that say what it changed."""
    origins: Mapping[int, Origin] = field(default_factory=dict)
    """These tasks are reused. With a `source`, they are listed only in a run that publishes."""
    matrix: Matrix | None = None
    """Where something is reused, it has the tasks, with the matches of a late glob."""

    @property
    def reused_tasks(self) -> Mapping[int, Origin]:
        return {} if self.source else self.origins

    @property
    def tasks_to_run(self) -> list[int]:
        """It is empty unless some are reused and some are not."""
        indexes = self.matrix.indexes if self.matrix and self.reused_tasks else ()
        return [index for index in indexes if index not in self.origins]

    @property
    def runs(self) -> bool:
        return bool(self.tasks_to_run) if self.reused_tasks else not self.source


NOT_ASKED = Decision()


def write_notes(job_folder: Path, inventory: Inventory, *, tasks: int, continues: bool) -> None:
    """`tasks` is how many have to end before the last one lists the files. With 0, each one does."""
    folder = job_folder / "reuse"
    for each in (job_folder, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    if inventory.tops:
        write_whole(folder / "tops", "".join(f"{path}\0" for path in inventory.tops))
        write_whole(folder / "left-out", _as_patterns(inventory.left_out))
        if tasks:
            write_whole(folder / "tasks", f"{tasks}\n")
    write_whole(folder / "submitted.json", json.dumps(vars(inventory) | {"continues": continues}))


def write_listings(job_folder: Path, inventory: Inventory) -> None:
    """For a sweep that reuses all its tasks, and so never lists its files on a node."""
    lines = "".join(f"{state.stamp.size}\t{state.stamp.ctime}\t{path}\0" for path, state in inventory.files.items())
    for name in ("began", "ended"):
        write_whole(job_folder / "reuse" / name, f"{lines}whole")


def _as_patterns(paths: Iterable[str]) -> str:
    """For `du --exclude-from`, which takes a pattern from each line and drops the spaces at its end."""
    usable = (path for path in paths if not re.search(r"\n|\s$", path))
    return "".join(re.sub(r"[][*?\\]", r"\\\g<0>", path) + "\n" for path in usable)


def read_notes(job_folder: Path) -> Notes | None:
    """Returns None unless they are whole."""
    folder = job_folder / "reuse"
    try:
        data = json.loads((folder / "submitted.json").read_bytes())
        files = {path: FileState(Stamp(*stamp), content) for path, (stamp, content) in data["files"].items()}
        places = {path: Access(access) for path, access in data["places"].items()}
        began, ended = (_read_listing(folder / name) if data["tops"] else {} for name in ("began", "ended"))
        return Notes(files, data["copied"], places, began=began, ended=ended, continues=data["continues"])
    except (OSError, ValueError, KeyError):
        return None


def _read_listing(file: Path) -> dict[str, Sighting]:
    *lines, last = os.fsdecode(file.read_bytes()).split("\0")
    if last != "whole":
        raise ValueError(f"{file} is cut short.")
    rows = (line.split("\t", 2) for line in lines)
    return {path: Sighting(int(size), int(ctime)) for size, ctime, path in rows}


class DigestCache:
    """It keeps digests by stamp, so that an unchanged file is read only once.

    It needs no lock: each shard is replaced whole, and an entry that is lost only costs another read.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._left_to_read = MOST_READ
        self._stored = cache(self._load)
        self._used: dict[int, _Shard] = defaultdict(dict)
        self._grown: set[int] = set()
        self.read = cache(lambda path: sha256_of(path)[:32])
        """This serves the files of a snapshot, whose stamps no later command meets again."""

    def digest(self, path: str, stamp: Stamp) -> str | None:
        """Returns None for a file that is too large to read, or that cannot be read."""
        # The files of a folder share a shard, so that a small project loads few of them.
        number = zlib.crc32(os.fsencode(path.rpartition("/")[0])) % _SHARDS
        entry = self._used[number].get(path) or self._stored(number).get(path)
        if entry and tuple(entry[:-1]) == stamp:
            self._used[number][path] = entry
            return str(entry[-1])
        if stamp.size > min(LARGEST_READ, self._left_to_read):
            return None
        self._left_to_read -= stamp.size
        is_settled = stamp.is_settled()
        try:
            digest = sha256_of(path)[:32]
        except (FileNotFoundError, PermissionError):
            return None
        if is_settled:
            self._used[number][path] = [*stamp, digest]
            self._grown.add(number)
        return digest

    def save(self) -> None:
        with suppress(OSError):
            for number in self._grown:
                used = self._used[number]
                # Another command may have added some meanwhile.
                unused = [pair for pair in self._load(number).items() if pair[0] not in used]
                self._folder.mkdir(mode=0o700, exist_ok=True)
                write_whole(self._folder / str(number), json.dumps(dict(unused[-_UNUSED_IN_A_SHARD:]) | used))

    def _load(self, number: int) -> _Shard:
        return json_if_any(self._folder / str(number))
