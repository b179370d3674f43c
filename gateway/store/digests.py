"""Digests of files, kept by size, times and inode so that an unchanged file is read only once."""

import hashlib
import json
import os
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from gateway.util.files import write_whole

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


def _read_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class DigestCache:
    """It needs no lock: each shard is replaced whole, and an entry that is lost only costs another read."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._left_to_read = folder, MOST_READ
        self._stored: dict[int, _Shard] = {}
        self._used: dict[int, _Shard] = defaultdict(dict)
        self._grown: set[int] = set()
        self.read = cache(_read_digest)
        """This serves the files of a snapshot, whose stamps no later command meets again."""

    def digest(self, path: str, stamp: Stamp) -> str | None:
        """Returns None for a file that is too large to read, or that cannot be read."""
        # The files of a folder share a shard, so that a small project loads few of them.
        number = zlib.crc32(os.fsencode(path.rpartition("/")[0])) % _SHARDS
        if number not in self._stored:
            self._stored[number] = self._load(number)
        entry = self._used[number].get(path) or self._stored[number].get(path)
        if entry and tuple(entry[:-1]) == stamp:
            self._used[number][path] = entry
            return str(entry[-1])
        if stamp.size > min(LARGEST_READ, self._left_to_read):
            return None
        self._left_to_read -= stamp.size
        is_settled = stamp.is_settled()
        try:
            digest = _read_digest(path)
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
        try:
            return dict(json.loads((self._folder / str(number)).read_bytes()))
        except (OSError, ValueError):
            return {}
