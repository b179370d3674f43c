"""Removes old jobs with their folders, and the logs that the site keeps no longer."""

import errno
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, SlurmUnavailableError, UnwritableError, log
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.logs import Folder, logs_in
from gateway.reporting.provenance import Tracer
from gateway.reporting.summaries import summaries
from gateway.results import Job
from gateway.schedules.slots import note_runs_of_all
from gateway.store import archive, history, queries
from gateway.store.database import Session, kept_runs, removal_lock
from gateway.store.folders import JobFolder, Stamp, project_lock, remove_tree, remove_unused_runtimes
from gateway.store.log_folders import log_folders, unpublish
from gateway.store.restore import job_folders
from gateway.store.schedules import Schedules
from gateway.store.tables import JobRow
from gateway.submission.snapshots import remove_unused
from gateway.util.files import is_own_folder, plain_storage_errors
from gateway.util.units import format_duration

_BIN = ".pruned."
_IN_DOUBT = "Nothing was removed, since a job may be active again."


def prune(context: Context, older_than: float, *, dry_run: bool) -> list[Job]:
    """Needs no free space: the jobs are chosen on a copy of the database, and forgotten once their folders are gone."""
    cutoff = time.time() - older_than  # Fixed, so that no job comes of age after Slurm was asked.
    try:
        with plain_storage_errors():
            judged = context
            jobs = _prunable(context, cutoff)
    except UnwritableError:
        judged = Context(context.config, on_a_copy=True)
        jobs = _prunable(judged, cutoff)
    if not dry_run:
        batches = queries.in_batches(dict.fromkeys(job.run_id for job in jobs))

        def choose(runs: list[str], session: Session) -> list[JobRow]:
            return queries.prunable_jobs(session, cutoff, runs, kept_runs(judged.database))

        jobs = [job for runs in batches for job in _remove(context, judged, partial(choose, runs))]
        for parent, name in job_folders(context.config):
            if name.startswith(_BIN) and is_own_folder(parent / name):
                remove_tree(parent / name)  # A prune that was killed has left it.
        remove_unused_runtimes(context.config.jobs_dir)
        with suppress(OSError):
            _remove_unused_projects(judged, cutoff)
        with suppress(UnwritableError):
            expire_logs(context)
    return summaries(context, jobs)


def remove(context: Context, job_ids: Sequence[str], *, dry_run: bool = False) -> list[Job]:
    """Removes each job with its other tries, which share files with it."""
    if trouble := refresh(context, job_ids, Ask.NOW):
        raise SlurmUnavailableError(f"{trouble}\n{_IN_DOUBT}")

    def choose(session: Session) -> list[JobRow]:
        tries = {
            each.id: each for job in queries.jobs_by_id(session, job_ids) for each in queries.tries_of(session, job)
        }
        kept = kept_runs(context.database)
        for job in tries.values():
            if job.run_id in kept:
                raise GatewayError(f"Nothing was removed, since {job.run_id} is being retried. Wait for that to end.")
            if not job.has_ended:
                raise GatewayError(f'{job.id} is {job.state}. End it first, with "gateway cancel".')
            if job.watch_until:
                raise GatewayError(f"A second copy of {job.id} may yet reach Slurm. Remove it in ten minutes.")
        if other := queries.job_that_needs(session, list(tries.values())):
            cure = "Remove both, or their whole run." if other.has_ended else "Wait for that job to end."
            raise GatewayError(f"Nothing was removed, since {other.id} may need those files. {cure}")
        return list(tries.values())

    before = summaries(context, context.read(choose))
    if dry_run:
        return before
    for job in _remove(context, context, choose):
        if job.log_dir not in (None, job.folder) and not job.public_folder:
            log.warning("Its logs stay in %s, as logs.dir put them there.", job.log_dir)
    return before


def _prunable(context: Context, cutoff: float) -> list[JobRow]:
    """Returns the jobs that ended before then, of runs that are wholly over."""
    # Those that nobody has seen end, and those that Slurm has requeued after their end.
    old = [job.id for job in context.read(queries.prunable_jobs, cutoff)]
    if (trouble := refresh(context, old, Ask.NOW)) and old:
        raise SlurmUnavailableError(f"{trouble}\n{_IN_DOUBT}")
    return context.read(queries.prunable_jobs, cutoff)


def _remove(context: Context, judged: Context, choose: Callable[[Session], list[JobRow]]) -> list[JobRow]:
    """A folder goes in one move, so no job ever reads half of it. A retry that has come meanwhile keeps its run."""
    with removal_lock(judged.database):
        with suppress(OSError):
            note_runs_of_all(judged)
        try:
            Tracer(judged).keep_for_published(judged.read(choose))
        except OSError as error:  # A full disk must not keep prune from making room.
            log.warning('"gateway why" will not know these jobs: %s.', error.strerror)
        with judged.database.transaction() as session:
            jobs = choose(session)
            for file in archive.record_files(context.config.home, {job.run_id for job in jobs}):
                file.unlink(missing_ok=True)
            folders = [_own_folder(context, job) for job in jobs]
            for folder in folders:
                _put_in_bin(folder)
        job_ids = [job.id for job in jobs]
        rows = judged.read(queries.submissions_of, job_ids).values()
        snapshots = {Path(row.snapshot) for row in rows if row.snapshot}
        for job, folder in zip(jobs, folders, strict=True):
            # What a copy of a home shows as published is the original's.
            if folder == Path(job.folder) or not Path(job.folder).exists():
                unpublish(job)
            remove_tree(folder.with_name(_BIN + folder.name))
        if job_ids:
            Stamp(context.config.jobs_dir, context.config.home).note_removed(job_ids)
        try:
            for each in dict.fromkeys((judged, context)):
                with each.database.transaction() as session:
                    queries.forget(session, job_ids)
                remove_unused(each, snapshots)
        except UnwritableError as error:
            log.warning("The folders are gone, and the next prune takes the jobs off the list. %s", error)
    return jobs


def _put_in_bin(folder: Path) -> None:
    try:
        folder.rename(folder.with_name(_BIN + folder.name))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Even a new name may need a block.
            JobFolder(folder).manifest.unlink(missing_ok=True)
            remove_tree(folder)
        elif error.errno != errno.ENOENT:
            raise


def _remove_unused_projects(context: Context, cutoff: float) -> None:
    scheduled = {each.base for each in Schedules(context.config.home).all()}
    for copy in context.config.projects_dir.glob("[!.]*"):
        if str(copy) not in scheduled and copy.stat().st_mtime < cutoff and (lock := project_lock(copy)).try_acquire():
            try:
                if not context.read(queries.is_base_used, str(copy)):
                    remove_tree(copy)
            finally:
                lock.release()


def _own_folder(context: Context, job: JobRow) -> Path:
    """In a copy of a home, the rows still point into the original."""
    local = context.config.home / "jobs" / job.id
    return local if local.is_dir() else Path(job.folder)


def expire_jobs(context: Context) -> None:
    retention = context.config.site.jobs.retention
    if retention and context.read(queries.prunable_jobs, time.time() - retention):
        prune(context, retention, dry_run=False)


def expire_logs(context: Context) -> None:
    if not (retention := context.config.site.logs.retention):
        return
    jobs = context.read(queries.jobs_with_logs, time.time() - retention)
    for batch in queries.in_batches(job for job in jobs if job.log_dir or job.public_folder):
        for job in batch:
            unpublish(job)
        for path in (path for job in batch for path in log_folders(job)):
            for file in logs_in(map(Folder(path).task, (None, *JobFolder(path).started_tasks()))):
                file.path.unlink(missing_ok=True)
                file.times.unlink(missing_ok=True)
        with context.database.transaction() as session:
            for job in queries.jobs_by_id(session, [job.id for job in batch]):
                job.logs_expired = True
                history.note(session, job, "logs_expired", f"The site keeps logs for {format_duration(retention)}.")
