"""Brings the database up to the job folders, where it is new, older than they are, or was killed while it wrote."""

import json
import logging
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlmodel import Session

from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.site.config import Config
from gateway.store import moves, queries, submissions
from gateway.store.archive import adopt_matches, saved_outcome
from gateway.store.folders import FORMAT_VERSION, JobFolder
from gateway.store.history import add_job, queued, reused
from gateway.store.stamp import Stamp
from gateway.store.tables import AttemptRow, EventRow, JobRow, PackerRow, RunRow, SubmissionRow, Table, TaskRow
from gateway.util.ids import JOB_ID
from gateway.util.units import count_of

log = logging.getLogger("gateway")

_MAY_HAVE_RUN = (
    'Its folder is gone, so it may have run and been pruned before this database was put back. See "gateway retry".'
)


def job_folders(config: Config) -> Iterator[tuple[Path, str]]:
    """Yields the parent and the name of each."""
    for parent in dict.fromkeys((config.jobs_dir, config.home / "jobs")):
        yield from ((parent, name) for name in (os.listdir(parent) if parent.is_dir() else ()))


class JobFolders:
    """The folders of one home's jobs, as the database sees them."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.stamp = Stamp(config.jobs_dir, config.home)
        self.unread: set[Path] = set()

    def follow_move(self, session: Session) -> None:
        moves.follow_move(session, self._config)

    def reindex(self, session: Session, *, missed_changes: bool, asked: bool) -> int:
        """Returns how many jobs had no row. With `missed_changes`, the database is known to be the older side."""
        known, records = queries.job_ids(session), submissions.record_files(self._config.home)
        cut_short = set(map(submissions.run_of_record, records))
        # A record is deleted once its folders are whole, so reading it first misses no job.
        recorded = [rows for file in records for rows in submissions.read_record(file)]
        indexed = queries.revisions(session, settled_too=missed_changes or asked)
        behind = {job_id for job_id, folder, revision in indexed if _saved_revision(folder) > revision}
        for each in self._read_folders(session, known, behind, thorough=asked):
            each.run.answered = each.run.id not in cut_short
            _index_run(session, each.run, each.job)
            session.add_all([each.job, *each.others])
        for run, job, submission in recorded:
            if not session.get(JobRow, job.id):
                _index_run(session, run, job)
                add_job(session, job, submission)
        _carry_out_rejections(session)
        if missed_changes:
            _stop_jobs_without_folders(session, but_for=cut_short)
            _read_holds(session)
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
            if job.id in messages and not State(job.state).ended:
                submissions.reject(session, job, messages[job.id], in_doubt=True)


def _stop_jobs_without_folders(session: Session, *, but_for: Collection[str]) -> None:
    for job in queries.jobs_in_state(session, [State.CREATED]):
        if job.run_id not in but_for and JobFolder(Path(job.folder)).is_gone:
            job.why_ruled_out = _MAY_HAVE_RUN


def _read_holds(session: Session) -> None:
    for job in queries.unsettled_jobs(session, None):
        if os.path.exists((folder := JobFolder(Path(job.folder))).manifest):
            job.hold_requested = folder.is_marked("held")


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


def _index_run(session: Session, saved: RunRow, job: JobRow) -> None:
    """Each job has a copy of its run, and a retry's copy may have taken the key back."""
    key = saved.key
    if not (run := session.get(RunRow, saved.id)):
        run, saved.key = saved, None
        session.add(run)
    if key and key != run.key:
        _give_key(session, run, key, job.created_at)


def _give_key(session: Session, run: RunRow, key: str, used_at: float) -> None:
    """A key that was used again belongs to the run that used it last."""
    if holder := queries.run_with_key(session, run.cluster, key):
        if any(job.created_at > used_at for job in queries.jobs_of_run(session, holder.id)):
            return
        holder.key = None
        session.flush()
    run.key = key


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
