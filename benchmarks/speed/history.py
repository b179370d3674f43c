"""Fills a database with copies of its one ended job."""

import sqlite3
from contextlib import closing
from pathlib import Path

_SECONDS_APART = 60


def add_past_jobs(database: Path, count: int) -> None:
    earlier = f"- n * {_SECONDS_APART}"
    suffix = "printf('p%07d', n)"
    job_id, run_id = f"'past-' || {suffix}", f"'run-' || {suffix}"
    times = {name: f"{name} {earlier}" for name in ("created_at", "started_at", "ended_at", "state_changed_at", "time")}
    changes = {
        "run": {"id": run_id},
        "job": {"id": job_id, "run_id": run_id, "suffix": suffix},
        "submission": {},
        "attempt": {},
        "event": {"id": "NULL"},
    }
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, own in changes.items():
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(({"job_id": job_id} | times | own).get(name, f'"{name}"') for name in columns)
            connection.execute(
                f"WITH RECURSIVE copy(n) AS (SELECT {count} UNION ALL SELECT n - 1 FROM copy WHERE n > 1) "
                f"INSERT INTO {table} SELECT {values} FROM copy CROSS JOIN {table}"
            )
