"""Lists the files that a job can read, with all that their links lead to."""

import errno
import hmac
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gateway.errors import InputError
from gateway.store.folders import size_now
from gateway.store.reuse_notes import FOLDER, Access, DigestCache, FileState, Inventory, Stamp
from gateway.store.snapshots import Files
from gateway.submission.readable import NEVER_COUNTED, Place, Readable, access_at, upwards
from gateway.util.files import write_whole

MOST_FILES = 100_000
_MOST_LINKS = 40  # Linux follows no more in one path.
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
_OF_THE_KERNEL = re.compile("/(dev|proc|sys)(/|$)")


def inventory_of(readable: Readable, snapshot: Files, digests: DigestCache) -> Inventory:
    copied, linked = _read_snapshot(readable, snapshot, digests)
    walk = _Walk(readable)
    walk.through([*(place for place in readable.places if not place.is_copied), *linked])
    files = {path: FileState(Stamp.of(os.lstat(path)), _secret_digest(Path(path))) for path in readable.secrets}
    # The smallest come first, since a command reads only so much.
    for path, status in sorted(walk.found.items(), key=lambda pair: pair[1].st_size):
        if path not in files:
            stamp = Stamp.of(status)
            digest = digests.digest(path, stamp) if stat.S_ISREG(status.st_mode) else None
            files[path] = FileState(stamp, _content(path, status.st_mode, digest))
    declared = dict.fromkeys(readable.secrets, Access.INPUT) | dict.fromkeys(readable.outputs, Access.OUTPUT)
    return Inventory(
        files=files,
        copied=copied,
        places=walk.places | declared,
        tops=[*walk.tops, *readable.secrets],
        left_out=[*NEVER_COUNTED, *sorted(walk.skipped.difference(walk.tops))],
    )


def _content(path: str, mode: int, digest: str | None) -> str | None:
    if stat.S_ISLNK(mode):
        return f"@{os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return FOLDER
    return f"{digest}x" if digest and mode & stat.S_IXUSR else digest


def _secret_digest(secret: Path) -> str:
    """Its key lies among the secrets, so that nobody who lacks those can try out guesses on it."""
    key = secret.with_name(".reuse-key")
    if not key.exists():
        write_whole(key, os.urandom(32))
    return hmac.new(key.read_bytes(), secret.read_bytes(), "sha256").hexdigest()[:32]


def _read_snapshot(readable: Readable, snapshot: Files, digests: DigestCache) -> tuple[dict[str, str], list[Place]]:
    """Returns the content of the files that count in it, and the places outside it that its links lead to."""
    base = readable.base.resolve()
    copied = (place.path for place in readable.places if place.is_copied)
    wanted = {os.path.normpath(base / os.path.relpath(path, readable.base)) for path in copied}
    unread = {str(base / name): file for name, file in snapshot.items()}
    contents, linked = {}, []
    while wanted:
        on_the_way = {folder for path in wanted for folder in upwards(path)}
        chosen = [path for path in unread if path in on_the_way or not wanted.isdisjoint(upwards(path))]
        wanted = set()
        for path in chosen:
            if readable.ignores(path) or not set(NEVER_COUNTED).isdisjoint(Path(path).relative_to(base).parts):
                continue
            mode = os.lstat(file := unread.pop(path)).st_mode
            contents[path] = str(_content(file, mode, digests.read(file) if stat.S_ISREG(mode) else None))
            if stat.S_ISLNK(mode):
                target = Path(os.path.normpath(Path(path).parent / (text := os.readlink(file))))
                wanted.add(str(target))
                if os.path.isabs(text) or not target.is_relative_to(base):
                    linked.append(Place(str(target), Access.SHARED))
    return contents, linked


class _Walk:
    """It finds each file once, under its real path, so links may form cycles."""

    def __init__(self, readable: Readable) -> None:
        self.found: dict[str, os.stat_result] = {}
        self.places: dict[str, Access] = {}
        self.tops: dict[str, None] = {}
        self.skipped: set[str] = set()
        self._readable = readable
        self._links = deque[str]()
        self._way_to_folder = cache(lambda folder: list(way_to(folder)))
        self._nfs = _nfs_devices()

    def through(self, places: list[Place]) -> None:
        # Outer places come first, so that those inside them need no walk of their own.
        for place in sorted(places, key=lambda place: len(place.path)):
            if real := self._reach(place.path):
                self.places[real] = max(place.access, self.places.get(real, Access.INPUT))
                self._enter(real)
        while self._links:
            link = self._links.popleft()
            if (real := self._reach(link)) and real not in self.found:
                if self.places.keys().isdisjoint(upwards(real)):
                    self.places[real] = access_at(link, self.places)
                self._enter(real)

    def _reach(self, path: str) -> str | None:
        """Notes the links on the way to it, and returns its real path unless that does not count."""
        folder, _, name = path.rpartition("/")
        *links, real = self._way_to_folder(folder)  # A sweep may name thousands of files in one.
        real = os.path.join(real, name)
        if name in ("", ".", "..") or os.path.islink(real):
            *links, real = way_to(path)
        is_mounted = not self._readable.mounted.isdisjoint(upwards(real))
        if _OF_THE_KERNEL.match(real) or any(map(self._readable.ignores, [real] if is_mounted else [*links, real])):
            return None
        for link in (link for link in links if link not in self.found):
            self.tops[link] = None
            self._note(link)
        return real

    def _enter(self, top: str) -> None:
        if top in self.found:
            return
        status = self._note(top)
        # The job's list of the folder above shows it, should it appear.
        if status or os.path.dirname(top) not in self.found:
            self.tops[top] = None
        folders = [top] if status and stat.S_ISDIR(status.st_mode) else []
        while folders:
            for entry in _entries_of(folders.pop()):
                if self._readable.stops_at(entry.path):
                    if entry.is_dir() and entry.name not in NEVER_COUNTED:
                        self.skipped.add(entry.path)
                    continue
                status = None if entry.path in self.found else self._note(entry.path)
                if status and stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
                elif entry.is_symlink():  # It may have been noted on the way to only a part of what it leads to.
                    self._links.append(entry.path)

    def _note(self, path: str) -> os.stat_result | None:
        """Returns None for a file that the job could not get at either."""
        try:
            status = os.lstat(path)
            if status.st_dev in self._nfs and stat.S_ISREG(status.st_mode):
                size_now(Path(path))  # It opens the file.
                status = os.lstat(path)
        except OSError as error:
            if error.errno in _OUT_OF_REACH:
                return None
            raise
        self.found[path] = status
        if len(self.found) > MOST_FILES:
            raise InputError(
                f"it can read more than the {MOST_FILES:,} files that reuse compares (reached at {path}). "
                "List what does not matter under reuse.ignore."
            )
        return status


def _entries_of(folder: str) -> Iterable[os.DirEntry[str]]:
    try:
        return os.scandir(folder)
    except OSError as error:
        # In a folder that can be entered but not listed, the job may still read files by their names.
        if error.errno in _OUT_OF_REACH and not os.access(folder, os.X_OK):
            return []
        raise


def way_to(path: str) -> Iterator[str]:
    """Yields each link that is followed to reach it, and last its real path."""
    real = ""
    parts = path.split("/")[::-1]
    followed = 0
    while parts:
        if (name := parts.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            real, folder = f"{real}/{name}", real
            if followed < _MOST_LINKS and os.path.islink(real):
                yield real
                text = os.readlink(real)
                parts += text.split("/")[::-1]
                real, followed = "" if text.startswith("/") else folder, followed + 1
    yield real or "/"


def _nfs_devices() -> set[int]:
    """There, what `stat` says of a file that another host has changed may be a minute old until it is opened."""
    with suppress(OSError):
        found = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - nfs4? ", Path("/proc/self/mountinfo").read_bytes())
        return {os.makedev(int(major), int(minor)) for major, minor in found}
    return set()
