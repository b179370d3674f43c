"""The folder `reuse` of a job: the files that it could read, as they stood at its submission, its start and its end.

The gateway writes `submitted.json`. The job lists the same places, as `templates/runtime/data/reuse.sh` describes.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from gateway.store.digests import Stamp
from gateway.util.files import write_whole

FOLDER = "folder"
"""This is the content of a folder, a socket or a device, of which only the presence counts."""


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


@dataclass(frozen=True)
class Notes:
    submitted: Inventory
    began: Mapping[str, Sighting]
    ended: Mapping[str, Sighting]
    continues: bool
    """It is the retry of a sweep, whose other tasks ran on the files as they were at this one's submission."""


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


def _as_patterns(paths: Iterable[str]) -> str:
    """For `du --exclude-from`, which takes a pattern from each line and drops the spaces at its end."""
    return "".join(re.sub(r"[][*?\\]", r"\\\g<0>", path) + "\n" for path in paths if not re.search(r"\n|\s$", path))


def read_notes(job_folder: Path) -> Notes | None:
    """Returns None unless they are whole."""
    folder = job_folder / "reuse"
    try:
        data = json.loads((folder / "submitted.json").read_bytes())
        inventory = Inventory(
            files={path: FileState(Stamp(*stamp), content) for path, (stamp, content) in data["files"].items()},
            copied=data["copied"],
            places={path: Access(access) for path, access in data["places"].items()},
        )
        began, ended = (_read_listing(folder / name) if data["tops"] else {} for name in ("began", "ended"))
        return Notes(inventory, began, ended, data["continues"])
    except (OSError, ValueError, KeyError):
        return None


def _read_listing(file: Path) -> dict[str, Sighting]:
    *lines, last = os.fsdecode(file.read_bytes()).split("\0")
    if last != "whole":
        raise ValueError(f"{file} is cut short.")
    rows = (line.split("\t", 2) for line in lines)
    return {path: Sighting(int(size), int(ctime)) for size, ctime, path in rows}
