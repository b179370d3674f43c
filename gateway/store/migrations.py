"""The schema's version, kept in SQLite's `user_version`, and the steps from each version to the next."""

import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from gateway.errors import StorageError
from gateway.store.tables import Table

STEPS: list[Sequence[str]] = [
    (
        "ALTER TABLE job ADD doubts JSON NOT NULL DEFAULT '[]'",
        "ALTER TABLE job ADD qos VARCHAR",
        "ALTER TABLE job ADD packers INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE job ADD fingerprint JSON NOT NULL DEFAULT '{}'",
        "ALTER TABLE job ADD reused_from VARCHAR",
        "ALTER TABLE run ADD notify JSON NOT NULL DEFAULT '{}'",
        "ALTER TABLE submission ADD zipped BOOLEAN NOT NULL DEFAULT 0",
        "ALTER TABLE submission ADD late VARCHAR",
        """CREATE TABLE packer (job_id VARCHAR NOT NULL, number INTEGER NOT NULL, verdict VARCHAR NOT NULL,
            PRIMARY KEY (job_id, number))""",
        "ALTER TABLE submission ADD sbatch_account VARCHAR",
        """UPDATE submission SET sbatch_account = (SELECT account FROM job WHERE id = job_id)
            WHERE job_id IN (SELECT id FROM job WHERE state = 'created') AND script NOT LIKE '%#SBATCH --account=%'""",
    ),
    (
        "ALTER TABLE job RENAME doomed TO why_ruled_out",
        "DROP TABLE poll",
        "ALTER TABLE job ADD silent_since FLOAT",
        "ALTER TABLE job ADD task_sources JSON NOT NULL DEFAULT '{}'",
        "CREATE INDEX ix_run_created_at ON run (created_at)",
    ),
]
"""`STEPS[0]` holds the statements that take version 1 to version 2."""


def bring_up_to_date(connection: Connection, path: Path) -> None:
    """Runs inside the caller's transaction, so a migration that fails changes nothing."""
    current = len(STEPS) + 1
    found = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
    if found == current:
        return
    if found > current:
        raise StorageError(
            f"{path} was written by a newer slurm-gateway (schema {found}; this one knows {current}). Upgrade this one."
        )
    if found == 0:
        Table.metadata.create_all(connection)
    else:
        backup = path.with_name(f"{path.name}.v{found}.backup")
        backup.touch(mode=0o600)
        # SQLite's own backup would wait for ever on the caller's transaction, which has yet to write anything.
        shutil.copyfile(path, backup)
        for statement in chain.from_iterable(STEPS[found - 1 :]):
            try:
                connection.exec_driver_sql(statement)
            except DBAPIError as error:
                cause = f"{path} could not be migrated from schema {found}: {error.orig}."
                raise StorageError(f"{cause} It is unchanged, so the gateway that wrote it still reads it.") from error
    connection.exec_driver_sql(f"PRAGMA user_version = {current}")
