"""Brings the database up to the job folders, after it was lost or put back, a kill, or a move of the home."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlmodel import Session, col, select

from gateway.errors import log
from gateway.lifecycle.protocol import NO_COPY, Claim
from gateway.lifecycle.states import Reason, State
from gateway.site.config import Config
from gateway.store import archive, queries
from gateway.store.folders import FORMAT_VERSION, JobFolder, Stamp, json_if_any
from gateway.store.history import queued, reused, save_texts
from gateway.store.tables import AttemptRow, EventRow, JobRow, RunRow, SubmissionRow, Table
from gateway.util.files import write_whole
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
        self.unread: set[Path] = set()
        """These could not be read at the last look, but may be later."""

    def follow_move(self, session: Session) -> None:
        """Rows, scripts and links hold whole paths. A copy of a home points into the original while that exists."""
        ends = (col(JobRow.created_at).asc(), col(JobRow.created_at).desc())
        folders = (session.exec(select(JobRow.folder).order_by(order).limit(1)).first() for order in ends)
        moves = (_move_of(Path(folder), self._config) for folder in folders if folder)
        if move := next(filter(None, moves), None):
            rows = select(JobRow, SubmissionRow).where(SubmissionRow.job_id == JobRow.id)
            for job, submission in session.exec(rows):
                job.folder = move.of(job.folder)
                job.log_dir = job.log_dir and move.of(job.log_dir)
                move.mend(job, submission)

    def reindex(self, session: Session, indexed_at: int, *, asked: bool) -> int:
        """Takes the database's stamp, and returns how many jobs had no row."""
        missed_changes = indexed_at < (self.stamp.read() or 0)
        known, records = queries.job_ids(session), archive.record_files(self._config.home)
        cut_short = set(map(archive.run_of_record, records))
        # A record is deleted after its folders are whole, so reading it first misses no job.
        recorded = list(filter(None, map(archive.read_record, records)))
        unsent = {job.id for _, rows in recorded for job, _ in rows}
        indexed = queries.revisions(session, settled_too=missed_changes or asked)
        behind = {job_id for job_id, folder, revision in indexed if _saved_revision(folder) > revision}
        for each in self._read_folders(session, known, behind, thorough=asked):
            if each.job.has_ended or each.job.id not in unsent:
                each.run.answered = each.run.id not in cut_short
                archive.index_run(session, each.run, each.job.created_at)
                each.add_to(session)
        for run, rows in recorded:
            if missing := [(job, submission) for job, submission in rows if not session.get(JobRow, job.id)]:
                archive.index_record(session, run, missing)
        _carry_out_rejections(session)
        if missed_changes:
            queries.forget(session, self.stamp.removed() & known)
            _read_marks(session, cut_short)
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
            return read_folder(folder, self._config)
        except (OSError, ValueError, KeyError, TypeError) as error:
            may_pass = isinstance(error, OSError) and not isinstance(error, FileNotFoundError | NotADirectoryError)
            if may_pass and _may_be_ours(folder.path):
                self.unread.add(folder.path)
            elif os.path.exists(folder.manifest):
                level = logging.WARNING if thorough else logging.DEBUG
                log.log(level, "Skipped %s, which cannot be read: %s", folder.path, str(error).partition("\n")[0])
            return None


def _saved_revision(folder: str) -> int:
    return int(JobFolder(Path(folder)).saved_outcome().get("job", {}).get("revision", 0))


def _carry_out_rejections(session: Session) -> None:
    run_ids = {job.run_id for job in queries.jobs_in_state(session, [State.CREATED, State.QUEUED])}
    for jobs in queries.jobs_of_runs(session, run_ids).values():
        messages: dict[str, str] = {}
        for job in jobs:
            messages |= json_if_any(job.files.rejection)
        for job in jobs:
            if job.id in messages and not job.has_ended:
                archive.reject(session, job, messages[job.id], in_doubt=True)


def _read_marks(session: Session, runs_cut_short: Collection[str]) -> None:
    for job in queries.unsettled_jobs(session, None):
        if job.state == State.CREATED and job.run_id not in runs_cut_short and job.files.is_gone:
            job.why_ruled_out = _MAY_HAVE_RUN
        if os.path.exists(job.files.manifest):
            job.hold_requested = job.files.is_marked("held")
        if job.files.is_marked("in-doubt"):
            job.watch_for_spares()


def _may_be_ours(folder: Path) -> bool:
    try:
        return folder.lstat().st_uid == os.getuid()
    except OSError:
        return True


class Restored(NamedTuple):
    run: RunRow
    job: JobRow
    others: list[Table]
    verdicts: dict[str, dict[int, str]]
    """These are too many to make an object of each."""

    def add_to(self, session: Session) -> None:
        session.add_all([self.job, *self.others])
        for name, table in archive.VERDICT_TABLES.items():
            save_texts(session, self.job.id, self.verdicts[name].items(), table)


def read_folder(folder: JobFolder, config: Config) -> Restored | None:
    """Returns None for another home's. Raises OSError, ValueError, KeyError or TypeError for one that is damaged."""
    manifest = json.loads(folder.manifest.read_text())
    if manifest["format"] > FORMAT_VERSION:
        raise ValueError("it was written by a newer slurm-gateway")
    # Two homes may share the site's folder for jobs.
    home = Path(manifest["home"])
    if home != config.home and home.exists() and not folder.path.is_relative_to(config.home):
        return None
    fixed, outcome = dict(manifest["job"]), folder.saved_outcome()
    if fixed["log_dir"] == fixed["folder"]:
        fixed["log_dir"] = str(folder.path)
    job = JobRow.model_validate(
        {"state_changed_at": fixed["created_at"], **fixed, **outcome.get("job", {}), "folder": str(folder.path)}
    )
    claims = job.read_claims()
    job.why_ruled_out = job.why_ruled_out or outcome.get("job", {}).get("doomed")  # Its name before format 3.
    if not outcome.get("job"):
        job.sqlmodel_update(_unfinished(job, claims))
    # Only a job that has yet to be submitted needs its script.
    needless = not folder.script.exists() and claims
    script = "" if needless else folder.script.read_text(errors="surrogateescape")
    events = outcome.get("events") or [{"job_id": job.id, "time": job.created_at, "kind": "created"}]
    submission = SubmissionRow.model_validate({**manifest["submission"], "script": script})
    if move := _move_of(Path(fixed["folder"]), config):
        move.mend(job, submission)
    archive.adopt_matches(job, submission)
    others: list[Table] = [
        submission,
        *submission.dependencies(),
        *(AttemptRow.model_validate(row) for row in outcome.get("attempts", ())),
        *(EventRow.model_validate(row) for row in events),
    ]
    verdicts = {name: {int(at): text for at, text in outcome.get(name, {}).items()} for name in archive.VERDICT_TABLES}
    return Restored(RunRow.model_validate(manifest["run"]), job, others, verdicts)


def _unfinished(job: JobRow, claims: Sequence[Claim]) -> dict[str, Any]:
    """A job that Slurm has comes back `queued`, not `created`, whose release would undo a hold."""
    if job.is_reused:
        return reused(job)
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
        "cancel_requested": job.files.is_marked("cancelled"),
        "hold_requested": job.files.is_marked("held"),
    }


class _Move(NamedTuple):
    old: Path
    new: Path

    def of(self, path: str) -> str:
        return str(self.new / Path(path).relative_to(self.old)) if Path(path).is_relative_to(self.old) else path

    def mend(self, job: JobRow, submission: SubmissionRow) -> None:
        """The job's row names its new folder already. Its links and its script may have been mended before."""
        submission.snapshot = submission.snapshot and self.of(submission.snapshot)
        submission.image_path = submission.image_path and self.of(submission.image_path)
        folder = job.files
        old, new = (os.path.join(path, "") for path in self)
        with suppress(OSError):
            for link in (folder.path / "image", *(folder.task(index).path for index in folder.started_tasks())):
                if link.is_symlink() and (target := os.readlink(link)).startswith(old) and not link.exists():
                    link.unlink()
                    link.symlink_to(self.of(target))
            # Any other path would need quoting. Such a job fails to launch, and `retry` writes its script anew.
            if job.state == State.CREATED and re.fullmatch(r"[\w./-]+", old + new):
                script = folder.script.read_text(errors="surrogateescape")
                if _Move(self.new, self.old).of(job.folder) in script:  # It still names its old folder.
                    write_whole(folder.script, re.sub(rf"(?<![\w./-]){re.escape(old)}", new, script), 0o644)


def _move_of(folder: Path, config: Config) -> _Move | None:
    if folder.parent == config.jobs_dir or os.path.exists(folder):
        return None
    if folder.parent.name == "jobs" and os.path.isdir(config.home / "jobs" / folder.name):
        return _Move(folder.parents[1], config.home)
    return _Move(folder.parent, config.jobs_dir) if os.path.isdir(config.jobs_dir / folder.name) else None
