"""A job's rows as files in its folder. The database can be rebuilt from these."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlmodel import Session

from gateway.errors import log
from gateway.lifecycle.layout import Layout
from gateway.lifecycle.states import State
from gateway.spec.matrix import Matrix
from gateway.spec.sections import MAX_TASKS
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import AttemptRow, EventRow, JobRow, PackerRow, RunRow, SubmissionRow, TaskRow
from gateway.util.files import write_whole

_FIXED_FIELDS = {
    *("id", "suffix", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition"),
    *("image", "folder", "log_dir", "public_folder", "arrays", "created_at", "account", "price"),
    *("packers", "fingerprint", "reused_from", "routed_to"),
}
_READ_BACK = {"queue", "partition", "account", "price", "packers", "routed_to"}


def write_folder(home: Path, run: RunRow, job: JobRow, submission: SubmissionRow) -> JobFolder:
    """Makes the job's folder, unless it is whole already."""
    folder = job.files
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
        if job.hold_requested:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mark("held")
        folder.create(manifest, submission.script, submission.image_path)
    return folder


def adopt_matches(job: JobRow, submission: SubmissionRow) -> None:
    """Gives a sweep the tasks that its glob has found on a node, if it has by now."""
    if not (submission.late and (matches := job.files.matches())):
        return
    matrix = Matrix(submission.matrix | {submission.late: matches})
    if (count := matrix.count) <= MAX_TASKS:  # Otherwise its packers refuse to start.
        submission.matrix = dict(matrix)
        job.arrays = list(Layout.of_sweep(range(count), count, job.packers).arrays)
        job.tasks = job.tasks or {State.QUEUED.value: count}
        job.revision += 1


def save_outcomes(session: Session, jobs: Iterable[JobRow]) -> None:
    """Keeps how jobs ended in their folders, for when Slurm has forgotten and the database is gone."""
    ended = {job.id: job for job in jobs if job.has_ended and not _awaits_its_tasks(job)}
    attempts, events = queries.rows_of(session, AttemptRow, ended), queries.rows_of(session, EventRow, ended)
    sweeps = [job.id for job in ended.values() if job.layout.is_sweep]
    tasks, packers = queries.rows_of(session, TaskRow, sweeps), queries.rows_of(session, PackerRow, sweeps)
    for job in ended.values():
        outcome = {
            "tasks": {row.number: row.verdict for row in tasks[job.id]},
            "packers": {row.number: row.verdict for row in packers[job.id]},
            "job": job.to_dict(without={*_FIXED_FIELDS, "published_revision"} - _READ_BACK),
            "attempts": [row.to_dict() for row in attempts[job.id]],
            "events": [row.to_dict(without={"id"}) for row in events[job.id]],
        }
        try:
            write_whole(job.files.outcome, json.dumps(outcome), 0o644)
        except OSError as error:
            log.debug("The outcome of %s is in the database alone: %s", job.id, error)


def _awaits_its_tasks(job: JobRow) -> bool:
    return job.layout.is_sweep and job.slurm_job_id is not None and not job.settled


def was_rejected_whole(job: JobRow) -> bool:
    """Says whether it was rejected with all of its run. Only then is a rejected job marked as cancelled."""
    return job.was_turned_away and job.files.is_marked("cancelled")


def key_at_submission(job: JobRow) -> str | None:
    """Its run may have given the key up since. Raises OSError, ValueError or KeyError for a damaged folder."""
    key: str | None = json.loads(job.files.manifest.read_text())["run"]["key"]
    return key


def saved_outcome(folder: JobFolder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.outcome.read_text()))
    except (OSError, ValueError):
        return {}
