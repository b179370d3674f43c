"""The record of a submission, and its rejection. Each is written in one move, before the database hears of it.

The record holds all its jobs. It is kept until they have gone to Slurm, so that a kill never leaves a part of a run.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sqlmodel import Session

from gateway.lifecycle.protocol import NO_COPY, WATCH_FOR_SPARES
from gateway.lifecycle.states import Reason, State
from gateway.store import history, queries
from gateway.store.archive import write_folder
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.util.files import write_whole

Rows = list[tuple[JobRow, SubmissionRow]]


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
        history.add_job(session, job, submission)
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


def write_rejection(first: JobRow, messages: Mapping[str, str]) -> None:
    """Decides that none of these jobs runs. `messages` has each one's reason, by its id."""
    write_whole(first.files.rejection, json.dumps(messages), 0o644)


def rejections_among(jobs: Sequence[JobRow]) -> dict[str, str]:
    """Returns what `write_rejection` has left in the folders of these jobs."""
    messages: dict[str, str] = {}
    for job in jobs:
        with suppress(OSError, ValueError):
            messages |= json.loads(job.files.rejection.read_text())
    return messages


def reject(session: Session, job: JobRow, message: str, *, in_doubt: bool) -> None:
    """Carries out a rejection for one job. A copy that Slurm holds can then never run, and is cancelled when seen."""
    folder, claim = job.files, NO_COPY
    with suppress(OSError):
        claim = folder.claim(NO_COPY)
        folder.mark("cancelled")
    job.routed_to = claim.cluster or job.routed_to
    job.slurm_job_id, job.claims, job.released = None, [], 0
    if in_doubt or claim.slurm_id != NO_COPY:
        job.watch_until = time.time() + WATCH_FOR_SPARES
    history.end_unrun(session, job, State.FAILED, Reason.REJECTED, message)
