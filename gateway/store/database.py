"""Short transactions on SQLite, safe on a home that several login nodes share."""

import errno
import fcntl
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from sqlalchemy import Engine, NullPool
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session as Session
from sqlmodel import create_engine

from gateway.errors import DamagedDatabaseError, StorageError, UnwritableError
from gateway.store.migrations import bring_up_to_date
from gateway.util.files import FULL, plain_storage_errors
from gateway.util.locks import Lock


class Database:
    def __init__(self, home: Path, *, is_copy: bool = False) -> None:
        self.home = home
        self.path = home / "gateway.db"
        self.is_copy = is_copy
        """What is written to it is thrown away, so it must never lead to a submission."""

    def copy(self) -> "Database":
        """In a temporary folder. It takes no lock: with its journal, SQLite undoes a change that was half made."""
        copy = Database(Path(tempfile.mkdtemp(prefix="gateway-")), is_copy=True)
        weakref.finalize(copy, shutil.rmtree, copy.home, ignore_errors=True)
        for _ in range(5):
            before = self._last_change()
            for name in (f"{self.path.name}-journal", self.path.name):
                (copy.home / name).unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    shutil.copyfile(self.home / name, copy.home / name)
            if self._last_change() == before:
                break
        return copy

    def is_stalled(self) -> bool:
        """Whether a command that is suspended would keep others waiting."""
        locks = self.home / "locks"
        return any(Lock(path).is_stalled() for path in (locks / "database", *locks.glob("refresh.*")))

    def lock(self, name: str, patience: float = 300) -> Lock:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Lock(self.home / "locks" / name, patience)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Never call Slurm inside one.

        Readers take the lock too: where file locks stop at the host, a reader would take a live journal for a crashed
        one and roll it back. The file is opened under the lock, which makes NFS drop what it has cached.
        """
        with plain_storage_errors():
            try:
                with self.lock("database") as lock, Session(self._engine, expire_on_commit=False) as session:
                    session.connection().exec_driver_sql("BEGIN IMMEDIATE")
                    bring_up_to_date(session.connection(), self.path)
                    yield session
                    session.flush()
                    if not lock.held():
                        raise StorageError(
                            "This command was suspended for so long that it lost its turn. Run it again."
                        )
                    session.commit()
            except (DBAPIError, sqlite3.Error) as error:
                raise self._explain(getattr(error, "orig", error)) from error

    def first_fault(self) -> str | None:
        """What SQLite's own check finds."""
        with self.transaction() as session:
            verdict = str(session.connection().exec_driver_sql("PRAGMA integrity_check(1)").scalar())
        return None if verdict == "ok" else verdict

    def _last_change(self) -> int:
        return self.path.stat().st_mtime_ns if self.path.exists() else 0

    @cached_property
    def _engine(self) -> Engine:
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))
        uri = self.path.as_uri() + ("" if file_locks_work(self.home) else "?vfs=unix-none")
        return create_engine(
            "sqlite://",
            creator=lambda: _connect(uri),
            poolclass=NullPool,
        )

    def _explain(self, error: BaseException) -> StorageError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            cause = "the disk or your quota may be full"
            return UnwritableError(f"{self.path} cannot be written ({error}); {cause}. {FULL}")
        if name.startswith("SQLITE_BUSY"):
            return UnwritableError(f"{self.path} is held by a suspended command, or another program. Resume or end it.")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "no such" in str(error):
            return DamagedDatabaseError(
                f'{self.path} is damaged ({error}). Restore it with "gateway doctor --rebuild".'
            )
        kind = UnwritableError if name.startswith("SQLITE_READONLY") else StorageError
        return kind(f"{self.path} cannot be used: {error}. Check its permissions.")


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None)
    connection.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)
    return connection


def file_locks_work(folder: Path) -> bool:
    """Lustre mounted without `flock` refuses them outright. Our own lock then stands alone."""
    with (folder / ".probe").open("a+") as probe:
        try:
            fcntl.lockf(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True
