"""A job's rows as files in its folder. The database can be rebuilt from these."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.lifecycle.states import State
from gateway.store import queries
from gateway.store.database import Database
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import AttemptRow, EventRow, JobRow, RunRow, SubmissionRow, TaskRow
from gateway.util.files import write_whole

log = logging.getLogger("gateway")

_FIXED_FIELDS = {
    *("id", "suffix", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition"),
    *("image", "folder", "log_dir", "public_folder", "arrays", "created_at", "account", "price"),
}
_READ_BACK = {"queue", "partition", "account", "price"}


def write_folder(home: Path, run: RunRow, job: JobRow, submission: SubmissionRow) -> JobFolder:
    """Unless it is whole already."""
    folder = JobFolder(Path(job.folder))
    if not folder.manifest.exists():
        make_log_folder(job)
        if submission.matrix:
            folder.write_matrix(value for values in submission.matrix.values() for value in values)
        manifest = {
            "home": str(home),
            "run": run.to_dict(),
            "job": job.to_dict(only={*_FIXED_FIELDS, "image_digest"}),
            "submission": submission.to_dict(without={"script"}),
        }
        folder.create(manifest, submission.script, submission.image_path)
    return folder


def save_outcomes(database: Database, job_ids: Sequence[str]) -> None:
    """Keeps how jobs ended in their folders, for when Slurm has forgotten and the database is gone."""
    if not job_ids:
        return
    with database.transaction() as session:
        jobs = [job for job in queries.jobs_by_id(session, job_ids) if State(job.state).ended]
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
        events = queries.rows_of(session, EventRow, (job.id for job in jobs))
        tasks = queries.rows_of(session, TaskRow, (job.id for job in jobs if job.arrays and job.settled))
    for job in jobs:
        if job.arrays and job.slurm_job_id and not job.settled:
            continue
        outcome = {
            "tasks": {row.number: row.verdict for row in tasks[job.id]},
            "job": job.to_dict(without={*_FIXED_FIELDS, "published_revision"} - _READ_BACK),
            "attempts": [row.to_dict() for row in attempts[job.id]],
            "events": [row.to_dict(without={"id"}) for row in events[job.id]],
        }
        try:
            write_whole(JobFolder(Path(job.folder)).outcome, json.dumps(outcome), 0o644)
        except OSError as error:
            log.debug("The outcome of %s is in the database alone: %s", job.id, error)


def saved_outcome(folder: JobFolder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.outcome.read_text()))
    except (OSError, ValueError):
        return {}
