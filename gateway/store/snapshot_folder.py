"""A run's snapshot: the base folder as it was submitted, and a copy of that in which the run's jobs work."""

import filecmp
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gateway.errors import InputError
from gateway.util.files import write_whole

Listing = dict[str, list[int]]
"""The stamp of each entry, by its path in the base folder. A folder comes before what is in it."""


@dataclass(frozen=True)
class Snapshot:
    """Its folder is named RUN.RANDOM.DIGEST, and holds `original`, `base` and `listing.json`.

    In formats 1 and 2 that folder was itself the working copy, and the original was not kept.
    """

    base: Path
    """The working copy, which the jobs see as their base folder."""

    @classmethod
    def named(cls, snapshots: Path, run_id: str, digest: str) -> Self:
        return cls(snapshots / f"{run_id}.{os.urandom(4).hex()}.{digest}" / "base")

    @property
    def folder(self) -> Path:
        return self.base.parent if self._has_original else self.base

    @property
    def original(self) -> Path:
        return self.folder / "original" if self._has_original else self.base

    @property
    def digest(self) -> str:
        """The digest of the files that were taken. Format 1 has none."""
        return "".join(self.folder.name.split(".")[2:])

    @property
    def _has_original(self) -> bool:
        return self.base.name == "base"

    def take(self, source: Path, names: Sequence[str]) -> None:
        self.folder.mkdir(mode=0o700, parents=True)
        for copy in (self.original, self.base):
            copy.mkdir()
        _copy_afresh(source, names, self.original)
        _copy_afresh(self.original, names, self.base)
        self._note({name: _stamp(f"{self.base}/{name}") for name in names})

    def take_from(self, other: "Snapshot") -> None:
        """Starts from what the other run was given, and not from what it has written."""
        other.require_whole()
        self.take(other.original, list(_names_in(other.original)))

    def require_whole(self) -> None:
        """A purge of old files leaves their folders."""
        if self._has_original:
            listing = self._listing()
            is_whole = listing is not None and listing.keys() <= set(_names_in(self.original))
        else:
            is_whole = self.base.is_dir()
        if not is_whole:
            cure = "Submit the job file again, to take a new one."
            raise InputError(f"The snapshot {self.folder} is gone, or part of it. {cure}")

    def renew(self) -> None:
        """Gives fresh copies of the files that the run has not changed. No job may be working in it."""
        self.require_whole()
        if listing := self._listing():
            same = [name for name in _names_in(self.base) if listing.get(name) == _stamp(f"{self.base}/{name}")]
            _copy_afresh(self.original, same, self.base)
            self._note(listing | {name: _stamp(f"{self.base}/{name}") for name in same})

    def writes(self) -> Iterator[str]:
        """Yields the files and links that the run has made or changed, but for Python's caches."""
        if not self._has_original:
            return
        listing = self._listing() or {}
        for name in _names_in(self.base):
            if "__pycache__" not in name.split("/") and _stamp(f"{self.base}/{name}") not in ([], listing.get(name)):
                yield name

    def writes_until(self, moment: int) -> list[str]:
        """Returns those that were last changed by then, in nanoseconds."""
        return [name for name in self.writes() if (stamp := _stamp(f"{self.base}/{name}")) and stamp[1] <= moment]

    def add_writes(self, other: "Snapshot", names: Iterable[str]) -> None:
        """Copies them from the other run, but for the files that the user has edited since it was submitted."""
        for name in names:
            ours, theirs = self.original / name, other.original / name
            if not ours.exists() or (theirs.exists() and filecmp.cmp(ours, theirs, shallow=False)):
                (self.base / name).parent.mkdir(parents=True, exist_ok=True)
                (self.base / name).unlink(missing_ok=True)
                shutil.copy(other.base / name, self.base / name, follow_symlinks=False)

    def _listing(self) -> Listing | None:
        try:
            return dict(json.loads((self.folder / "listing.json").read_text())) if self._has_original else None
        except (OSError, ValueError):
            return None

    def _note(self, listing: Listing) -> None:
        write_whole(self.folder / "listing.json", json.dumps(listing))


def _names_in(top: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(top):
        start = os.path.join(parent, "")[len(str(top)) + 1 :]
        yield from (start + name for name in sorted([*folders, *files]))


def _stamp(path: str) -> list[int]:
    """A folder has none, and neither has a file that a running job has just removed."""
    try:
        found = os.lstat(path)
    except OSError:
        return []
    return [] if stat.S_ISDIR(found.st_mode) else [found.st_size, found.st_mtime_ns]


def _copy_afresh(source: Path, names: Sequence[str], target: Path) -> None:
    """A copy that kept its time could be purged while its job waits. The times keep their order, which make needs."""
    found = {name: os.lstat(f"{source}/{name}") for name in names}
    ranks = {moment: rank for rank, moment in enumerate(sorted({each.st_mtime_ns for each in found.values()}))}
    # Well before any write of the job's, also on a file system that counts whole seconds.
    start = (int(time.time()) - 60) * 10**9
    for name, status in found.items():
        copy = Path(target, name)
        if stat.S_ISDIR(status.st_mode):
            copy.mkdir(exist_ok=True)
            continue
        copy.unlink(missing_ok=True)
        shutil.copy(f"{source}/{name}", copy, follow_symlinks=False)
        os.utime(copy, ns=(start + ranks[status.st_mtime_ns] * 1000,) * 2, follow_symlinks=False)
