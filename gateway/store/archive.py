"""A job's rows as files in its folder, and back. The database can be rebuilt from these."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.store import queries
from gateway.store.database import Database, Session
from gateway.store.folders import FORMAT_VERSION, JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import AttemptRow, EventRow, JobRow, RunRow, SubmissionRow, Table, TaskRow
from gateway.util.files import write_whole

log = logging.getLogger("gateway")

_FIXED_FIELDS = {
    *("id", "suffix", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition"),
    *("image", "folder", "log_dir", "public_folder", "arrays", "created_at", "account", "price"),
}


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
            "job": job.to_dict(without={*_FIXED_FIELDS, "published_revision"}),
            "attempts": [row.to_dict() for row in attempts[job.id]],
            "events": [row.to_dict(without={"id"}) for row in events[job.id]],
        }
        try:
            write_whole(JobFolder(Path(job.folder)).outcome, json.dumps(outcome), 0o644)
        except OSError as error:
            log.debug("The outcome of %s is in the database alone: %s", job.id, error)


@dataclass(frozen=True)
class Restored:
    home: Path
    run: RunRow
    job: JobRow
    others: list[Table]


def read_folder(folder: JobFolder) -> Restored:
    """Raises OSError, ValueError, KeyError or TypeError for a folder that is damaged."""
    manifest = json.loads(folder.manifest.read_text())
    if manifest["format"] > FORMAT_VERSION:
        raise ValueError("it was written by a newer slurm-gateway")
    fixed, outcome = dict(manifest["job"]), _outcome(folder)
    if fixed["log_dir"] == fixed["folder"]:
        fixed["log_dir"] = str(folder.path)
    fields = {**fixed, **(outcome.get("job") or _unfinished(folder, fixed)), "folder": str(folder.path)}
    job = JobRow.model_validate(fields)
    # Only a job that has yet to be submitted needs its script.
    needless = not folder.script.exists() and folder.claimed()
    script = "" if needless else folder.script.read_text(errors="surrogateescape")
    events = outcome.get("events") or [{"job_id": job.id, "time": job.created_at, "kind": "created"}]
    submission = SubmissionRow.model_validate({**manifest["submission"], "script": script})
    others: list[Table] = [
        submission,
        *submission.dependencies(),
        *(AttemptRow.model_validate(row) for row in outcome.get("attempts", ())),
        *(TaskRow(job_id=job.id, number=int(index), verdict=text) for index, text in outcome.get("tasks", {}).items()),
        *(EventRow.model_validate(row) for row in events),
    ]
    return Restored(Path(manifest["home"]), RunRow.model_validate({**manifest["run"], "answered": True}), job, others)


def restore(session: Session, restored: Restored) -> None:
    run = restored.run
    if session.get(JobRow, restored.job.id):
        return
    if not session.get(RunRow, run.id):
        if restored.job.reason == Reason.REJECTED or (run.key and queries.run_with_key(session, run.cluster, run.key)):
            run.key = None
        session.add(run)
    session.add_all([restored.job, *restored.others])


def _outcome(folder: JobFolder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.outcome.read_text()))
    except (OSError, ValueError):
        return {}


def _unfinished(folder: JobFolder, fixed: dict[str, Any]) -> dict[str, Any]:
    """A job that Slurm has comes back `queued`, not `created`, whose release would undo a hold."""
    parts = len(fixed["arrays"]) or 1
    claims = folder.claims(parts)
    first = claims[0] if claims else NO_COPY
    submitted = len(claims) == parts and first != NO_COPY
    return {
        "state": State.QUEUED if submitted else State.CREATED,
        "reason": None if submitted else Reason.UNCONFIRMED,
        "state_changed_at": fixed["created_at"],
        "slurm_job_id": first.slurm_id if submitted else None,
        "claims": [claim.slurm_id for claim in claims] if submitted else [],
        "released": parts if submitted else 0,
        "routed_to": first.cluster,
        "cancel_requested": folder.is_marked("cancelled"),
        "hold_requested": folder.is_marked("held"),
    }
