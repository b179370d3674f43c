"""A run's snapshot: the base folder as it was submitted, and a copy of that in which the run's jobs work."""

import filecmp
import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from gateway.errors import InputError
from gateway.util.files import sha256_of, write_whole

Files = Mapping[str, str]
"""It gives paths by their names in the base folder, each after its folder."""
Stamp = list[int]
"""It is a file's size and time, or empty for a folder."""
Listing = dict[str, list[Stamp]]
"""Each path in the base folder has the stamps that it has had while no job had changed it."""


class Changes(NamedTuple):
    """These are what a run had done in its working copy by some moment."""

    made: list[str]
    """These are the files and folders that it had made, each after its folder."""
    removed: list[str]
    lost: list[str]
    """It has changed or removed these files since."""


@dataclass(frozen=True)
class Snapshot:
    """Its folder is named RUN.RANDOM.DIGEST, and holds `original`, `base`, `listing.json` and `starts`.

    In formats 1 and 2 that folder was itself the working copy, and the original was not kept.
    """

    base: Path
    """This is the working copy, which the jobs see as their base folder."""

    @classmethod
    def take(cls, snapshots: Path, run_id: str, digest: str, files: Files) -> Self:
        new = cls(snapshots / f"{run_id}.{os.urandom(4).hex()}.{digest}" / "base")
        new.folder.mkdir(mode=0o700, parents=True)
        for each in (new.original, new.base, new.folder / "starts"):
            each.mkdir()
        _copy_afresh(files, new.original)
        _copy_afresh(dict(_walk(new.original)), new.base)
        listing = {name: [stamp] for name, stamp in new._stamps().items()}
        write_whole(new.folder / "listing.json", json.dumps(listing))
        return new

    @property
    def folder(self) -> Path:
        return self.base.parent if self._has_original else self.base

    @property
    def original(self) -> Path:
        return self.folder / "original" if self._has_original else self.base

    @property
    def digest(self) -> str:
        """Format 1 has no digest of the files that were taken."""
        return "".join(self.folder.name.split(".")[2:])

    @property
    def _has_original(self) -> bool:
        return self.base.name == "base"

    def files(self) -> Files:
        """Returns what the run was given, if all of it is left. A purge of old files leaves their folders."""
        files = dict(_walk(self.original))
        listing = self._listing()
        is_whole = listing is not None and listing.keys() <= files.keys()
        if not (is_whole if self._has_original else self.base.is_dir()):
            cure = "Submit the job file again, to take a new one."
            raise InputError(f"The snapshot {self.folder} is gone, or part of it. {cure}")
        return files

    def renew(self) -> None:
        """Gives fresh copies of the files that the run has not changed. No job may be working in it."""
        files = self.files()
        if listing := self._listing():
            same = [name for name, stamp in self._stamps().items() if stamp and stamp in listing.get(name, ())]
            _copy_afresh({name: files[name] for name in same}, self.base)
            for name in same:
                listing[name].append(_stamp(self.base / name))
            write_whole(self.folder / "listing.json", json.dumps(listing))

    def writes(self) -> Iterator[str]:
        """Yields the files and links that the run has made or changed."""
        listing = self._listing() or {}
        for name, path in _walk(self.base) if self._has_original else ():
            if (stamp := _stamp(path)) and _is_written(name, stamp, listing):
                yield name

    def changes_until(self, moment: int) -> Changes:
        """The moment is in nanoseconds. A job with parents lists the working copy in `starts` before it changes any."""
        if (listing := self._listing()) is None:
            return Changes([], [], [])
        now = self._stamps()
        lists = ((file.stat().st_mtime_ns, file) for file in self.folder.glob("starts/[!.]*"))
        _, first = min(((time, file) for time, file in lists if time >= moment), default=(0, None))
        then = _read_start(first, now) if first else now
        made = [name for name, stamp in sorted(then.items()) if _is_written(name, stamp, listing)]
        made = [name for name in made if not then[name] or then[name][1] <= moment]
        lost = [name for name in made if then[name] and then[name] != now.get(name)]
        return Changes(made, [name for name in listing if name not in then], lost)

    def repeat(self, other: "Snapshot", changes: Changes) -> None:
        """Makes the other run's changes here, but not to a file that the user has edited since it was submitted."""

        def is_unedited(name: str) -> bool:
            ours = self.original / name
            theirs = other.original / name
            return not ours.is_file() or (theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False))

        for name in filter(is_unedited, reversed(changes.removed)):
            path = self.base / name
            with suppress(OSError):  # It is gone already, or a folder to which the user has added.
                path.unlink() if _stamp(path) else path.rmdir()
        for name in filter(is_unedited, changes.made):
            source = other.base / name
            copy = self.base / name
            (copy.parent if _stamp(source) else copy).mkdir(parents=True, exist_ok=True)
            if _stamp(source):
                copy.unlink(missing_ok=True)
                shutil.copy(source, copy, follow_symlinks=False)

    def _stamps(self) -> dict[str, Stamp]:
        return {name: _stamp(path) for name, path in _walk(self.base)}

    def _listing(self) -> Listing | None:
        try:
            return dict(json.loads((self.folder / "listing.json").read_text())) if self._has_original else None
        except (OSError, ValueError):
            return None


def digest_of(files: Files) -> str:
    digest = hashlib.sha256()
    for path in files.values():
        is_link = os.path.islink(path)
        digest.update(os.fsencode(f"\0{path}\0{os.readlink(path) if is_link else ''}"))
        if not is_link and os.path.isfile(path):
            digest.update(bytes.fromhex(sha256_of(path)))
    return digest.hexdigest()[:16]


def _is_written(name: str, stamp: Stamp, listing: Listing) -> bool:
    return stamp not in listing.get(name, ()) and "__pycache__" not in name.split("/")


def _read_start(file: Path, now: Mapping[str, Stamp]) -> dict[str, Stamp]:
    """It is the output of du, which does not tell folders from files."""
    rows = (row.split("\t", 2) for row in os.fsdecode(file.read_bytes()).split("\0")[:-1])
    stamps = {path.removeprefix("./"): [int(size), int(time)] for size, time, path in rows if path != "."}
    folders = {os.path.dirname(name) for name in stamps} | {name for name, stamp in now.items() if not stamp}
    return {name: [] if name in folders else stamp for name, stamp in stamps.items()}


def _walk(top: Path) -> Iterator[tuple[str, str]]:
    for parent, folders, files in os.walk(top):
        for name in sorted([*folders, *files]):
            path = os.path.join(parent, name)
            yield path.removeprefix(f"{top}/"), path


def _stamp(path: str | Path) -> Stamp:
    """A folder has none, and neither has a file that a running job has just removed."""
    try:
        found = os.lstat(path)
    except OSError:
        return []
    return [] if stat.S_ISDIR(found.st_mode) else [found.st_size, found.st_mtime_ns]


def _copy_afresh(files: Files, target: Path) -> None:
    """A copy that kept its time could be purged while its job waits. The times keep their order, which make needs."""
    found = {name: os.lstat(path) for name, path in files.items()}
    moments = sorted({each.st_mtime_ns for each in found.values()})
    ranks = {moment: rank for rank, moment in enumerate(moments)}
    # Well before any write of the job's, also on a file system that counts whole seconds.
    start = (int(time.time()) - 60) * 10**9
    for name, status in found.items():
        copy = Path(target, name)
        if stat.S_ISDIR(status.st_mode):
            copy.mkdir(exist_ok=True)
            continue
        copy.unlink(missing_ok=True)
        shutil.copy(files[name], copy, follow_symlinks=False)
        os.utime(copy, ns=(start + ranks[status.st_mtime_ns] * 1000,) * 2, follow_symlinks=False)
