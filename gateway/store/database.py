"""Short transactions on SQLite, safe on a home that several login nodes share.

The database is an index of the job folders. Each transaction first makes sure that it is not behind them.
"""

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
from typing import Any

from sqlalchemy import CursorResult, Engine, NullPool
from sqlalchemy.exc import DBAPIError, NoResultFound
from sqlmodel import Session as Session
from sqlmodel import create_engine

from gateway.errors import DamagedDatabaseError, StorageError, UnknownJobError, UnwritableError
from gateway.store.migrations import bring_up_to_date
from gateway.store.polls import forget_polls
from gateway.store.restore import JobFolders
from gateway.store.tables import Table
from gateway.util.files import FULL, plain_storage_errors
from gateway.util.locks import Lock

_KEPT = "keep."


class Database:
    def __init__(self, home: Path, folders: JobFolders | None = None, *, is_copy: bool = False) -> None:
        self.home = home
        self.path = home / "gateway.db"
        self._folders = folders
        self._is_first_use = True
        self.commits = 0
        """It counts the transactions of this process that changed anything."""
        self.is_copy = is_copy
        """What is written to it is thrown away, so it must never lead to a submission."""

    def copy(self) -> "Database":
        """Copies it to a temporary folder. That needs no lock: with the journal, SQLite undoes half a change."""
        copy = Database(Path(tempfile.mkdtemp(prefix="gateway-")), self._folders, is_copy=True)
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
        """Says whether a command that is suspended would keep others waiting."""
        locks = self.home / "locks"
        return any(Lock(path).is_stalled() for path in (locks / "database", *locks.glob("refresh.*")))

    def lock(self, name: str, patience: float = 300) -> Lock:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Lock(self.home / "locks" / name, patience)

    @contextmanager
    def transaction(self, *, as_it_is: bool = False) -> Iterator[Session]:
        """Never call Slurm inside one. With `as_it_is`, the database is not compared with the folders first.

        Readers take the lock too: where file locks stop at the host, a reader would take a live journal for a crashed
        one and roll it back. The file is opened under the lock, which makes NFS drop what it has cached.
        """
        with plain_storage_errors():
            try:
                with self.lock("database") as lock, Session(self._engine, expire_on_commit=False) as session:
                    _run(session, "BEGIN IMMEDIATE")
                    bring_up_to_date(session.connection(), self.path)
                    if not as_it_is and self._catch_up(session):
                        self._commit(session, lock)  # It lasts even if the caller fails.
                        _run(session, "BEGIN IMMEDIATE")
                    self._is_first_use &= as_it_is
                    yield session
                    self._commit(session, lock)
            except NoResultFound:
                raise UnknownJobError('That job has just been pruned. "gateway list --all" shows the others.') from None
            except (DBAPIError, sqlite3.Error) as error:
                raise self._explain(getattr(error, "orig", error)) from error

    def advance_stamp(self, session: Session) -> None:
        """From here until the commit, a kill leaves the database behind the folders, which the next command reads.

        Where the stamp cannot be written, the database keeps its own, and its changes are made all the same.
        """
        if self._folders and not self.is_copy:
            before = _stamp_in(session)
            count = max(before, self._folders.stamp.read() or 0) + 1
            # On a full disk this fails, before the two can differ. They must differ while a folder is unread.
            _set_stamp(session, count + bool(self._folders.unread))
            try:
                self._folders.stamp.write(count)
            except OSError:
                _set_stamp(session, before)

    def is_sound(self) -> bool:
        """Says whether it has every table and column, and passes SQLite's own check."""
        with suppress(DamagedDatabaseError), self.transaction(as_it_is=True) as session:
            for table in Table.metadata.tables.values():
                session.connection().execute(table.select().limit(0))
            return bool(_run(session, "PRAGMA integrity_check(1)").scalar() == "ok")
        return False

    def reindex(self) -> int:
        """Reads the folders again, whatever the stamps say. Returns how many jobs had no row."""
        with self.transaction(as_it_is=True) as session:
            return self._reindex(session, self._folders, asked=True) if self._folders else 0

    def _catch_up(self, session: Session) -> bool:
        """Reads the folders again unless both sides have the same stamp. Returns whether that changed anything."""
        if not self._folders:
            return False
        if (before := _stamp_in(session)) != self._folders.stamp.read():
            if before and self._folders.stamp.is_out_of_reach():
                return False  # Jobs can still be shown and cancelled while their folders cannot be read.
            self._reindex(session, self._folders, asked=False)
        elif self._is_first_use:
            self._folders.follow_move(session)
        else:
            return False
        return _has_changes(session) or _stamp_in(session) != before

    def _reindex(self, session: Session, folders: JobFolders, *, asked: bool) -> int:
        forget_polls(self.home)
        folders.follow_move(session)
        stamp = folders.stamp.read() or 0
        count = folders.reindex(session, _stamp_in(session), asked=asked)
        if self.is_copy:
            _set_stamp(session, stamp)
        elif folders.stamp.path.parent.is_dir():
            self.advance_stamp(session)
        return count

    def _commit(self, session: Session, lock: Lock) -> None:
        has_changes = _has_changes(session)
        if not lock.held():
            raise StorageError("This command was suspended for so long that it lost its turn. Run it again.")
        if has_changes:
            self.advance_stamp(session)
            self.commits += 1
        session.commit()

    def _last_change(self) -> int:
        return self.path.stat().st_mtime_ns if self.path.exists() else 0

    @cached_property
    def _engine(self) -> Engine:
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))
        uri = self.path.as_uri() + ("" if file_locks_work(self.home) else "?vfs=unix-none")
        return create_engine("sqlite://", creator=lambda: _connect(uri), poolclass=NullPool)

    def _explain(self, error: BaseException) -> StorageError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            cause = "the disk or your quota may be full"
            return UnwritableError(f"{self.path} cannot be written ({error}); {cause}. {FULL}")
        if name.startswith("SQLITE_BUSY"):
            return UnwritableError(f"{self.path} is held by a suspended command, or another program. Resume or end it.")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "no such" in str(error):
            cure = 'Restore it with "gateway doctor --rebuild".'
            return DamagedDatabaseError(f"{self.path} is damaged ({error}). {cure}")
        kind = UnwritableError if name.startswith("SQLITE_READONLY") else StorageError
        return kind(f"{self.path} cannot be used: {error}. Check its permissions.")


def _run(session: Session, statement: str) -> CursorResult[Any]:
    return session.connection().exec_driver_sql(statement)


def _has_changes(session: Session) -> bool:
    """Each transaction has a connection of its own, so the connection's count is the transaction's."""
    session.flush()
    return bool(_run(session, "SELECT total_changes()").scalar_one())


def _stamp_in(session: Session) -> int:
    """It is in a field of the file's header that SQLite leaves to programs. A new database has 0 there."""
    return int(_run(session, "PRAGMA application_id").scalar_one())


def _set_stamp(session: Session, count: int) -> None:
    _run(session, f"PRAGMA application_id = {count}")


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


def removal_lock(database: Database) -> Lock:
    """It is held from the choice of the jobs to remove until their folders and rows are gone."""
    return database.lock("removal", patience=86400)


@contextmanager
def keeping_run(database: Database, run_id: str) -> Iterator[None]:
    """Keeps a removal and any other retry away. Inside, the run is either gone whole or stays whole."""
    with database.lock(_KEPT + run_id, patience=86400):
        with removal_lock(database):  # A removal that has not seen the first lock finishes now.
            pass
        yield


def kept_runs(database: Database) -> set[str]:
    kept = set()
    for path in (database.home / "locks").glob(f"{_KEPT}*[!~]"):
        if (lock := Lock(path)).try_acquire():
            lock.release()
        else:
            kept.add(path.name.removeprefix(_KEPT))
    return kept
