"""Jobs as files, from which the database can be rebuilt. Each is written before the database hears of it.

The record of a submission holds all its jobs. It is kept until they have gone to Slurm, so that a kill never leaves a
part of a run. Each job's folder then has its manifest, and later its outcome or the rejection of its run.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlmodel import Session

from gateway.errors import log
from gateway.lifecycle.layout import Layout
from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.spec.matrix import Matrix
from gateway.spec.sections import MAX_TASKS
from gateway.store import history, queries
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import AttemptRow, EventRow, JobRow, PackerRow, RunRow, SubmissionRow, TaskRow
from gateway.util.files import write_whole

Rows = list[tuple[JobRow, SubmissionRow]]

VERDICT_TABLES: dict[str, type[TaskRow | PackerRow]] = {"tasks": TaskRow, "packers": PackerRow}
"""An outcome has their rows under these names."""

_FIXED_FIELDS = {
    *("id", "suffix", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition"),
    *("image", "folder", "log_dir", "public_folder", "arrays", "created_at", "account", "price"),
    *("packers", "fingerprint", "reused_from", "task_sources", "routed_to"),
}
_READ_BACK = {"queue", "partition", "account", "price", "packers", "routed_to"}


def record_file(home: Path, run_id: str, first_job: str) -> Path:
    """A run has one submission, and one more for each retry."""
    return home / "submitting" / f"{run_id}.{first_job}"


def run_of_record(file: Path) -> str:
    return file.name.partition(".")[0]


def record_files(home: Path, run_ids: Collection[str] | None = None) -> list[Path]:
    """Returns the records that are still kept, of all runs or of these."""
    files = home.glob("submitting/[!.]*")
    return [file for file in files if run_ids is None or run_of_record(file) in run_ids]


def write_record(file: Path, run: RunRow, rows: Rows) -> None:
    jobs = [(job.to_dict(), submission.to_dict()) for job, submission in rows]
    file.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(file, json.dumps({"run": run.to_dict(), "jobs": jobs}))


def read_record(file: Path) -> tuple[RunRow, Rows] | None:
    try:
        record = json.loads(file.read_text())
    except (FileNotFoundError, ValueError):  # Its command has just finished, or a crash has left it empty.
        return None
    rows = [(JobRow(**job), SubmissionRow(**submission)) for job, submission in record["jobs"]]
    has_moved = not rows[0][0].files.path.parent.is_dir()
    return None if has_moved else (RunRow(**record["run"]), rows)


def index_record(session: Session, run: RunRow, rows: Rows) -> None:
    for job, submission in rows:
        session.add_all((job, submission, *submission.dependencies()))
        history.note(session, job, "created", at=job.created_at)
        if job.is_reused:
            job.sqlmodel_update(history.reused(job))
            history.note(session, job, job.state, job.message)
    index_run(session, run, rows[0][0].created_at)


def index_run(session: Session, saved: RunRow, saved_at: float) -> None:
    """Each submission has a copy of its run. A key that was used again belongs to the run that used it last."""
    if not (run := session.get(RunRow, saved.id)):
        session.add(run := RunRow(**saved.to_dict(without={"key"})))
    if saved.key in (None, run.key):
        return
    if holder := queries.run_with_key(session, run.cluster, saved.key):
        if any(job.created_at > saved_at for job in queries.jobs_of_run(session, holder.id)):
            return
        holder.key = None
        session.flush()
    run.key = saved.key


def finish_records(home: Path, run_id: str) -> list[Path]:
    """Makes the folders that a killed command has not made, and returns its records."""
    files = record_files(home, [run_id])
    for run, rows in filter(None, map(read_record, files)):
        write_folders(home, run, rows)
    return files


def write_folders(home: Path, run: RunRow, rows: Rows) -> None:
    for job, submission in rows:
        write_folder(home, run, job, submission)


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
            folder.make()
            folder.mark("held")
        folder.create(manifest, submission.script, submission.image_path)
    return folder


def key_at_submission(job: JobRow) -> str | None:
    """Its run may have given the key up since. Raises OSError, ValueError or KeyError for a damaged folder."""
    key: str | None = json.loads(job.files.manifest.read_text())["run"]["key"]
    return key


def write_rejection(first: JobRow, messages: Mapping[str, str]) -> None:
    """Decides that none of these jobs runs. `messages` has each one's reason, by its id."""
    write_whole(first.files.rejection, json.dumps(messages), 0o644)


def reject(session: Session, job: JobRow, message: str, *, in_doubt: bool) -> None:
    """Carries out a rejection for one job. A copy that Slurm holds can then never run, and is cancelled when seen."""
    folder, claim = job.files, NO_COPY
    with suppress(OSError):
        claim = folder.claim(NO_COPY)
        folder.mark("cancelled")
    job.routed_to = claim.cluster or job.routed_to
    job.slurm_job_id, job.claims, job.released = None, [], 0
    if in_doubt or claim.slurm_id != NO_COPY:
        job.watch_for_spares()
    history.end_unrun(session, job, State.FAILED, Reason.REJECTED, message)


def was_rejected_whole(job: JobRow) -> bool:
    """Says whether it was rejected with all of its run. Only then is a rejected job marked as cancelled."""
    return job.was_turned_away and job.files.is_marked("cancelled")


def adopt_matches(job: JobRow, submission: SubmissionRow) -> None:
    """Gives a sweep the tasks that its glob has found on a node, if it has by now."""
    if not (submission.late and (matches := job.files.matches())):
        return
    matrix = Matrix(submission.matrix | {submission.late: matches})
    if (count := matrix.count) <= MAX_TASKS:  # Otherwise its packers refuse to start.
        submission.matrix = dict(matrix)
        job.arrays = list(Layout.of_sweep(range(count), count, job.packers).arrays)
        job.tasks = job.tasks or history.queued(count)
        job.revision += 1


def save_outcomes(session: Session, jobs: Iterable[JobRow]) -> None:
    """Keeps how jobs ended in their folders, for when Slurm has forgotten and the database is gone."""
    ended = {job.id: job for job in jobs if job.has_ended and not _awaits_its_tasks(job)}
    attempts = queries.rows_of(session, AttemptRow, ended)
    events = queries.rows_of(session, EventRow, ended)
    for job in ended.values():
        outcome = {
            "job": job.to_dict(without={*_FIXED_FIELDS, "published_revision"} - _READ_BACK),
            "attempts": [row.to_dict() for row in attempts[job.id]],
            "events": [row.to_dict(without={"id"}) for row in events[job.id]],
        }
        try:
            write_whole(job.files.outcome, _with_verdicts(session, job, outcome), 0o644)
        except OSError as error:
            log.debug("The outcome of %s is in the database alone: %s", job.id, error)


def _with_verdicts(session: Session, job: JobRow, outcome: dict[str, Any]) -> Iterator[str]:
    """Yields the JSON in pieces, since that of a large sweep would fill the memory."""
    yield json.dumps(outcome).removesuffix("}")
    for name, table in VERDICT_TABLES.items():
        yield f', "{name}": {{'
        texts = history.read_texts(session, job.id, table) if job.layout.is_sweep else ()
        for position, (number, text) in enumerate(texts):
            yield f'{", " if position else ""}"{number}": {json.dumps(text)}'
        yield "}"
    yield "}"


def _awaits_its_tasks(job: JobRow) -> bool:
    return job.layout.is_sweep and job.slurm_job_id is not None and not job.settled
