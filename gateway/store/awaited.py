"""Tells a job which sweeps it waits for, and each sweep of that job. `templates/runtime/sweep/verdict.sh` reads both.

The job's file `awaits` has a line `WHEN TASKS FOLDER` for each sweep. TASKS are ranges like `0-4,7`, or `xN` for N
tasks for each match of a glob. The sweep's folder `children` has a link to the folder of each job that waits for it.
"""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gateway.slurm.values import ranges
from gateway.store import queries
from gateway.store.database import Database
from gateway.store.tables import JobRow
from gateway.util.files import write_whole

_FIRST_FORMAT_THAT_CHECKS = 3


def checks_verdicts(job: JobRow) -> bool:
    """A job keeps the runtime that it was recorded with, and an older one would start whatever the verdict."""
    return bool(json.loads(job.files.manifest.read_text())["format"] >= _FIRST_FORMAT_THAT_CHECKS)


def note_awaited(database: Database, job: JobRow, sweeps: Sequence[tuple[JobRow, str]]) -> None:
    lines = (f"{when} {_tasks_of(database, sweep)} {sweep.folder}\n" for sweep, when in sweeps)
    write_whole(Path(job.folder, "awaits"), "".join(lines), 0o644)
    for sweep, _ in sweeps:
        with suppress(OSError):  # Without the link, the job finds out for itself.
            Path(sweep.folder, "children").mkdir(exist_ok=True)
            Path(sweep.folder, "children", job.id).symlink_to(job.folder)


def _tasks_of(database: Database, sweep: JobRow) -> str:
    if not sweep.layout.awaits_matches:
        return ranges(sorted(sweep.layout.tasks()))
    with database.transaction() as session:
        matrix = queries.job_and_submission(session, sweep.id)[1].sweep
    return f"x{math.prod(len(values) for name, values in matrix.items() if name != matrix.late)}"
