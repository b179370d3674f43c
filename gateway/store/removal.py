"""Keeps a retry and a removal of the same run apart. Whichever comes first has the run to itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.store.database import Database
from gateway.util.locks import Lock

_KEPT = "keep."


def removal_lock(database: Database) -> Lock:
    """It is held from the choice of the jobs until their folders and rows are gone."""
    return database.lock("removal", patience=86400)


@contextmanager
def keeping_run(database: Database, run_id: str) -> Iterator[None]:
    """Inside, the run is either gone whole or stays whole, and no other command retries it."""
    with database.lock(_KEPT + run_id, patience=86400):
        with removal_lock(database):  # A removal that has not seen the first lock finishes now.
            pass
        yield


def kept_runs(database: Database) -> set[str]:
    """Returns the runs that live commands are keeping."""
    kept = set()
    for path in (database.home / "locks").glob(f"{_KEPT}*[!~]"):
        if (lock := Lock(path)).try_acquire():
            lock.release()
        else:
            kept.add(path.name.removeprefix(_KEPT))
    return kept
