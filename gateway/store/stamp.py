"""A count of the database's changes, kept beside the job folders, by which a database shows that it is behind them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LINE = 11


class Stamp:
    """It is one line of a file. The first has the count, and the second what it was when jobs were last removed."""

    def __init__(self, jobs: Path, home: Path, line: int = 0) -> None:
        self._offset = line * _LINE
        # Several users, and several homes of one user, may share a folder for jobs.
        owner = hashlib.sha256(os.fsencode(home)).hexdigest()[:16]
        self.path = jobs / f".stamp.{os.getuid()}.{owner}"

    def read(self) -> int | None:
        """Returns None if there is none that can be read."""
        try:
            with self._opened(os.O_RDONLY) as descriptor:
                return int(os.pread(descriptor, _LINE, self._offset))
        except (OSError, ValueError):
            return None

    def is_out_of_reach(self) -> bool:
        """Says whether its file system fails, or forbids a look."""
        try:
            self.path.lstat()
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def write(self, count: int) -> None:
        """Overwrites it in place, which needs no free block or inode."""
        with self._opened(os.O_WRONLY | os.O_CREAT) as descriptor:
            os.pwrite(descriptor, b"%010d\n" % count, self._offset)

    @contextmanager
    def _opened(self, flags: int) -> Iterator[int]:
        """Opening the file makes NFS look again, and closing it makes NFS send what was written."""
        descriptor = os.open(self.path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            if os.fstat(descriptor).st_uid != os.getuid():
                raise PermissionError(f"{self.path} is not yours")
            yield descriptor
        finally:
            os.close(descriptor)
