"""Job ids for the shell's Tab key, which cannot wait for SQLModel to load."""

import sqlite3
from contextlib import closing
from pathlib import Path


def ids_starting_with(home: Path, start: str) -> list[str]:
    """Reads the database as a file that may be changing, without locks: a wrong guess does no harm."""
    query = "SELECT id FROM job WHERE id >= ? AND id < ? ORDER BY created_at DESC LIMIT 50"
    try:
        with closing(sqlite3.connect(f"{(home / 'gateway.db').as_uri()}?immutable=1", uri=True)) as database:
            return [job_id for (job_id,) in database.execute(query, (start, f"{start}~"))]
    except sqlite3.Error:
        return []
