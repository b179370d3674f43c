"""Another user's folder. They may put anything in it, and change it between any two calls."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

# Without O_NONBLOCK, opening a FIFO waits for a writer.
_CAREFULLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass(frozen=True)
class ForeignFolder:
    """Gives only real folders and regular files of `uid`. What is anything else counts as missing."""

    top: Path
    uid: int
    below: tuple[str, ...] = ()

    def child(self, *names: str) -> Self:
        return replace(self, below=(*self.below, *names))

    def names(self) -> list[str]:
        try:
            with self._descriptor() as folder:
                return os.listdir(folder)
        except OSError:
            return []

    def open(self, name: str) -> BinaryIO | None:
        try:
            with self._descriptor() as folder:
                return open(self._open_owned(name, stat.S_IFREG, folder), "rb")
        except OSError:
            return None

    def read(self, name: str, most_bytes: int) -> bytes | None:
        """None also for a file that is larger."""
        if (stream := self.open(name)) is None:
            return None
        try:
            with stream:
                size = os.fstat(stream.fileno()).st_size
                return stream.read(size) if size <= most_bytes else None
        except OSError:
            return None

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        folder = self._open_owned(self.top, stat.S_IFDIR, None)
        try:
            for name in self.below:
                outer, folder = folder, self._open_owned(name, stat.S_IFDIR, folder)
                os.close(outer)
            yield folder
        finally:
            os.close(folder)

    def _open_owned(self, name: Path | str, kind: int, inside: int | None) -> int:
        descriptor = os.open(name, _CAREFULLY | (os.O_DIRECTORY if kind == stat.S_IFDIR else 0), dir_fd=inside)
        found = os.fstat(descriptor)
        # A hard link to someone else's file keeps that file's owner.
        if stat.S_IFMT(found.st_mode) != kind or found.st_uid != self.uid:
            os.close(descriptor)
            raise PermissionError(name)
        return descriptor
