import errno
import fcntl
import sqlite3
from contextlib import closing

import pytest

from gateway.errors import DamagedDatabaseError, StorageError
from gateway.store import migrations
from gateway.store.database import Database

ADD = "INSERT INTO notes VALUES ('new')"
OLD, NEW = [("old",)], [("old",), ("new",)]
VERSION = len(migrations.STEPS) + 1


def run(database, statement="SELECT 1"):
    with database.transaction() as session:
        session.connection().exec_driver_sql(statement)


def contents(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?vfs=unix-none", uri=True)) as raw:
        return raw.execute("PRAGMA user_version").fetchone()[0], raw.execute("SELECT * FROM notes").fetchall()


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path / "a home?#%")
    run(database, "CREATE TABLE notes AS SELECT 'old' AS note")
    return database


@pytest.fixture
def next_release(monkeypatch):
    return lambda *steps: monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, *steps])


def backup_of(database):
    return database.home / f"gateway.db.v{VERSION}.backup"


def test_a_migration_backs_up_first(database, next_release):
    next_release([ADD], ["ALTER TABLE notes ADD more"])
    run(database)
    assert contents(database.path) == (VERSION + 2, [("old", None), ("new", None)])
    assert contents(backup_of(database)) == (VERSION, OLD)
    assert {path.stat().st_mode & 0o777 for path in (database.path, backup_of(database))} == {0o600}


def test_a_failed_step_changes_nothing(database, next_release):
    next_release([ADD, "ALTER TABLE notes ADD more"], ["NOT SQL"])
    with pytest.raises(StorageError, match="syntax error"):
        run(database)
    assert contents(database.path) == (VERSION, OLD)


def test_a_newer_database_is_refused_untouched(database):
    run(database, "PRAGMA user_version = 99")
    with pytest.raises(StorageError, match=rf"newer slurm-gateway \(schema 99; this one knows {VERSION}\). Upgrade"):
        run(database, ADD)
    assert contents(database.path) == (99, OLD)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_file_names_the_cure(database, kept):
    database.path.write_bytes(database.path.read_bytes()[:kept] + b"rubbish!" * 1000)
    with pytest.raises(DamagedDatabaseError, match=r'is damaged \(.*\). Restore it with "gateway doctor --rebuild"'):
        run(database, ADD)


def test_a_command_that_lost_its_lock_commits_nothing(database):
    def overtaken():
        with database.transaction() as session:
            session.connection().exec_driver_sql(ADD)
            (database.home / "locks/database").unlink()

    with pytest.raises(StorageError, match="lost its turn"):
        overtaken()
    assert contents(database.path) == (VERSION, OLD)


def test_all_works_where_file_locks_are_refused(database, next_release, monkeypatch):
    connect = sqlite3.connect

    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def connect_without_locks(target, **options):
        assert str(target).endswith("?vfs=unix-none")
        return connect(target, **options)

    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.setattr(sqlite3, "connect", connect_without_locks)
    next_release([ADD])
    run(Database(database.home))
    assert contents(database.path) == (VERSION + 1, NEW)
    assert contents(backup_of(database)) == (VERSION, OLD)
