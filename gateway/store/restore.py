"""Brings the database up to the job folders, where it is new, older than they are, or was killed while it wrote."""

import json
import logging
import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlmodel import Session

from gateway.errors import log
from gateway.lifecycle.protocol import NO_COPY, WATCH_FOR_SPARES
from gateway.lifecycle.states import Reason, State
from gateway.site.config import Config
from gateway.store import moves, queries, submissions
from gateway.store.archive import adopt_matches, saved_outcome
from gateway.store.folders import FORMAT_VERSION, JobFolder
from gateway.store.history import queued, reused
from gateway.store.stamp import Stamp
from gateway.store.tables import AttemptRow, EventRow, JobRow, PackerRow, RunRow, SubmissionRow, Table, TaskRow
from gateway.util.ids import JOB_ID
from gateway.util.units import count_of

_MAY_HAVE_RUN = 'Its folder is gone, so it may have run before this database was put back. See "gateway retry".'


def job_folders(config: Config) -> Iterator[tuple[Path, str]]:
    """Yields the parent and the name of each."""
    for parent in dict.fromkeys((config.jobs_dir, config.home / "jobs")):
        yield from ((parent, name) for name in (os.listdir(parent) if parent.is_dir() else ()))


class JobFolders:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.stamp = Stamp(config.jobs_dir, config.home)
        self.last_removal = Stamp(config.jobs_dir, config.home, line=1)
        self.unread: set[Path] = set()
        """These could not be read at the last look, but may be later."""

    def follow_move(self, session: Session) -> None:
        moves.follow_move(session, self._config)

    def reindex(self, session: Session, indexed_at: int, *, asked: bool) -> int:
        """Takes the database's stamp, and returns how many jobs had no row."""
        missed_changes = indexed_at < (self.stamp.read() or 0)
        known, records = queries.job_ids(session), submissions.record_files(self._config.home)
        cut_short = set(map(submissions.run_of_record, records))
        # A record is deleted after its folders are whole, so reading it first misses no job.
        recorded = list(filter(None, map(submissions.read_record, records)))
        unsent = {job.id for _, rows in recorded for job, _ in rows}
        indexed = queries.revisions(session, settled_too=missed_changes or asked)
        behind = {job_id for job_id, folder, revision in indexed if _saved_revision(folder) > revision}
        for each in self._read_folders(session, known, behind, thorough=asked):
            if each.job.has_ended or each.job.id not in unsent:
                each.run.answered = each.run.id not in cut_short
                submissions.index_run(session, each.run, each.job.created_at)
                session.add_all([each.job, *each.others])
        for run, rows in recorded:
            if missing := [(job, submission) for job, submission in rows if not session.get(JobRow, job.id)]:
                submissions.index_record(session, run, missing)
        _carry_out_rejections(session)
        if indexed_at < (self.last_removal.read() or 0):
            _forget_jobs_without_folders(session, but_for=unsent)
        if missed_changes:
            _stop_jobs_without_folders(session, but_for=cut_short)
            _read_marks(session)
        if (count := len(queries.job_ids(session) - known)) and not asked:
            jobs = count_of(count, "job")
            log.warning("The database was missing or out of date. Restored %s from their folders.", jobs)
        return count

    def _read_folders(self, session: Session, known: set[str], behind: set[str], *, thorough: bool) -> list["Restored"]:
        """Reads each job of which its folder knows more than the database, and drops its old rows."""
        reported, self.unread = self.unread, set()
        folders = (
            JobFolder(parent / name)
            for parent, name in reversed(list(job_folders(self._config)))  # The site's folder for jobs wins.
            if name in behind or (name not in known and JOB_ID.fullmatch(name))
        )
        found = {each.job.id: each for folder in folders if (each := self._read(folder, thorough))}
        for path in sorted(self.unread - reported):
            log.warning("%s cannot be read, so its job is not listed. Check its permissions.", path)
        queries.forget(session, behind & found.keys())
        return [job for job_id, job in found.items() if job_id in behind or job_id not in known]

    def _read(self, folder: JobFolder, thorough: bool) -> "Restored | None":
        try:
            restored = read_folder(folder)
        except (OSError, ValueError, KeyError, TypeError) as error:
            if _may_pass(error) and _may_be_ours(folder.path):
                self.unread.add(folder.path)
            elif os.path.exists(folder.manifest):
                level = logging.WARNING if thorough else logging.DEBUG
                log.log(level, "Skipped %s, which cannot be read: %s", folder.path, str(error).partition("\n")[0])
            return None
        # Two homes may share the site's folder for jobs.
        ours = restored.home == self._config.home or folder.path.is_relative_to(self._config.home)
        return restored if ours or not restored.home.exists() else None


def _saved_revision(folder: str) -> int:
    return int(saved_outcome(JobFolder(Path(folder))).get("job", {}).get("revision", 0))


def _carry_out_rejections(session: Session) -> None:
    run_ids = {job.run_id for job in queries.jobs_in_state(session, [State.CREATED, State.QUEUED])}
    for jobs in queries.jobs_of_runs(session, run_ids).values():
        messages = submissions.rejections_among(jobs)
        for job in jobs:
            if job.id in messages and not job.has_ended:
                submissions.reject(session, job, messages[job.id], in_doubt=True)


def _forget_jobs_without_folders(session: Session, *, but_for: Collection[str]) -> None:
    jobs = queries.revisions(session, settled_too=True)
    gone = [job_id for job_id, folder, _ in jobs if job_id not in but_for and JobFolder(Path(folder)).is_gone]
    queries.forget(session, gone)


def _stop_jobs_without_folders(session: Session, *, but_for: Collection[str]) -> None:
    for job in queries.jobs_in_state(session, [State.CREATED]):
        if job.run_id not in but_for and job.files.is_gone:
            job.why_ruled_out = _MAY_HAVE_RUN


def _read_marks(session: Session) -> None:
    for job in queries.unsettled_jobs(session, None):
        if os.path.exists(job.files.manifest):
            job.hold_requested = job.files.is_marked("held")
        if job.files.is_marked("in-doubt"):
            job.watch_until = time.time() + WATCH_FOR_SPARES


def _may_pass(error: Exception) -> bool:
    return isinstance(error, OSError) and not isinstance(error, FileNotFoundError | NotADirectoryError)


def _may_be_ours(folder: Path) -> bool:
    try:
        return folder.lstat().st_uid == os.getuid()
    except OSError:
        return True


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
    fixed, outcome = dict(manifest["job"]), saved_outcome(folder)
    if fixed["log_dir"] == fixed["folder"]:
        fixed["log_dir"] = str(folder.path)
    job = JobRow.model_validate(
        {"state_changed_at": fixed["created_at"], **fixed, **outcome.get("job", {}), "folder": str(folder.path)}
    )
    job.apply_cuts(folder.claims())
    job.why_ruled_out = job.why_ruled_out or outcome.get("job", {}).get("doomed")  # Its name before format 3.
    if not outcome.get("job"):
        job.sqlmodel_update(_unfinished(folder, job))
    # Only a job that has yet to be submitted needs its script.
    needless = not folder.script.exists() and folder.claimed()
    script = "" if needless else folder.script.read_text(errors="surrogateescape")
    events = outcome.get("events") or [{"job_id": job.id, "time": job.created_at, "kind": "created"}]
    submission = SubmissionRow.model_validate({**manifest["submission"], "script": script})
    if Path(fixed["folder"]).parent == Path(manifest["home"], "jobs"):
        _follow_home(submission, Path(manifest["home"]), folder.path.parents[1])
    adopt_matches(job, submission)
    others: list[Table] = [
        submission,
        *submission.dependencies(),
        *(AttemptRow.model_validate(row) for row in outcome.get("attempts", ())),
        *(TaskRow(job_id=job.id, number=int(index), verdict=text) for index, text in outcome.get("tasks", {}).items()),
        *(PackerRow(job_id=job.id, number=int(at), verdict=text) for at, text in outcome.get("packers", {}).items()),
        *(EventRow.model_validate(row) for row in events),
    ]
    return Restored(Path(manifest["home"]), RunRow.model_validate(manifest["run"]), job, others)


def _follow_home(submission: SubmissionRow, old: Path, new: Path) -> None:
    """The manifest names the home as it was at submission."""

    def moved(path: str | None) -> str | None:
        is_gone = path and Path(path).is_relative_to(old) and not os.path.exists(path)
        return str(new / Path(path).relative_to(old)) if path and is_gone else path

    if new != old:
        submission.image_path, submission.snapshot = moved(submission.image_path), moved(submission.snapshot)


def _unfinished(folder: JobFolder, job: JobRow) -> dict[str, Any]:
    """A job that Slurm has comes back `queued`, not `created`, whose release would undo a hold."""
    if job.reused_from:
        return reused(job.reused_from, job.created_at)
    claims = folder.claims()
    first = next((claim for claim in claims if claim.slurm_id != NO_COPY), NO_COPY)
    submitted = len(claims) == job.layout.parts and first != NO_COPY
    return {
        "state": State.QUEUED if submitted else State.CREATED,
        "reason": None if submitted else Reason.UNCONFIRMED,
        "tasks": queued(len(job.layout.tasks())) if job.layout.is_sweep else None,
        "slurm_job_id": first.slurm_id if submitted else None,
        "claims": [claim.slurm_id for claim in claims] if submitted else [],
        "released": job.layout.parts if submitted else 0,
        "routed_to": first.cluster or job.routed_to,
        "cancel_requested": folder.is_marked("cancelled"),
        "hold_requested": folder.is_marked("held"),
    }
