"""Logs as a stream: what there is now, or all that comes until the jobs end."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, require_numbered
from gateway.lifecycle.states import WAITING, State
from gateway.reporting.log_files import LogReader, Selection
from gateway.store import queries
from gateway.store.folders import JobFolder, LogFile
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow
from gateway.tracking.wait import watch

log = logging.getLogger("gateway")

_WORTH_EXPLAINING = 2


@dataclass
class _JobLogs:
    """One reader for a job, or one for each task of a sweep."""

    job: JobRow
    workers: int
    selection: Selection
    named: bool
    _readers: dict[int | None, LogReader] = field(default_factory=dict)
    _finished: set[int | None] = field(default_factory=set)

    def read(self, *, final: bool) -> Iterator[tuple[LogFile, bytes]]:
        folder, wanted = JobFolder(Path(self.job.folder)), self.selection.task
        tasks: Sequence[int | None] = sorted(folder.started_tasks()) if self.job.arrays and wanted is None else [wanted]
        for task in tasks:
            if task in self._finished:
                continue
            done = final or (task is not None and _has_ended(folder.task(task)))
            yield from self._reader(task).read(final=done)
            if done:
                self._finished.add(task)
                del self._readers[task]

    def _reader(self, task: int | None) -> LogReader:
        if task not in self._readers:
            folders, selection = log_folders(self.job) or [Path(self.job.folder)], self.selection
            words = [self.job.name] * self.named + [f"task {task}"] * (task is not None and selection.task is None)
            by_worker = self.workers > 1 and selection.worker is None
            labels = (by_worker, " ".join(words)) if selection.labels else (False, "")
            first, *others = (path if task is None else JobFolder(path).task(task).path for path in folders)
            self._readers[task] = LogReader(first, selection, *labels, other_folders=others)
        return self._readers[task]

    def check(self, follow: bool) -> None:
        job, selection = self.job, self.selection
        require_numbered(job.id, "worker", selection.worker, range(self.workers))
        if selection.task not in (None, *job.task_indexes(), *JobFolder(Path(job.folder)).started_tasks()):
            raise InputError(f'{job.id} has no task {selection.task}. "gateway status --tasks" lists those of a sweep.')
        if selection.attempt and not follow and (selection.task is not None or not job.arrays):
            folder = JobFolder(Path(job.folder))
            attempts = max((folder if selection.task is None else folder.task(selection.task)).record(), default=1)
            require_numbered(job.id, "attempt", selection.attempt, range(1, attempts + 1))


def _has_ended(task: JobFolder) -> bool:
    record = task.record()
    ended = record[max(record)].last("ended") if record else None
    return ended is not None and "next" not in ended.fields


def stream_logs(
    context: Context, job_ids: Sequence[str], selection: Selection, *, follow: bool
) -> Iterator[tuple[LogFile, bytes]]:
    with context.database.transaction() as session:
        jobs = queries.jobs_by_id(session, job_ids)
        specs = {job_id: row.spec for job_id, row in queries.submissions_of(session, job_ids).items()}
    sources = {}
    for job in jobs:
        # Parameter servers are numbered after the workers.
        workers = specs[job.id]["workers"] + specs[job.id]["launcher"]["parameter_servers"]
        sources[job.id] = _JobLogs(job, workers, selection, named=len(jobs) > 1)
        if len(jobs) == 1:
            sources[job.id].check(follow)
        if job.logs_expired:
            log.warning("The logs of %s were deleted, as the site's logs.retention says.", job.id)
        elif job.log_dir is None:
            log.warning("%s keeps no logs, because logs.collect is false.", job.id)
    pieces = (
        _follow(context, sources) if follow else (each for one in sources.values() for each in one.read(final=True))
    )
    empty = True
    for piece in pieces:
        empty = False
        yield piece
    if empty and not follow and not all(State(job.state).ended for job in jobs):
        log.info("There are no logs yet.")


def _follow(context: Context, sources: dict[str, _JobLogs]) -> Iterator[tuple[LogFile, bytes]]:
    told = None
    for jobs in watch(context, list(sources)):
        for job in jobs:
            if job.id in sources and (job.started_at or job.state not in WAITING):
                ended = State(job.state).ended
                yield from (sources.pop(job.id) if ended else sources[job.id]).read(final=ended)
        first = jobs[0]
        if (
            first.state in WAITING
            and time.time() - first.created_at > _WORTH_EXPLAINING
            and first.message not in (None, told)
        ):
            log.info("%s is %s. %s", first.id, first.state, told := first.message)
