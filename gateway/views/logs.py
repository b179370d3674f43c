"""Logs as a stream: what there is now, or all that comes until the jobs end."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, log, require_numbered
from gateway.lifecycle.judge import last_exit
from gateway.lifecycle.states import WAITING
from gateway.reconcile.wait import watch
from gateway.reporting.logs import Folder, LogReader, Selection, logs_in
from gateway.results import LogChunk
from gateway.store import queries
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow

_WORTH_EXPLAINING = 2


@dataclass
class JobLogs:
    job: JobRow
    records: Folder
    folders: Sequence[Folder]
    """A job that keeps no logs has none."""
    workers: int
    """This counts the parameter servers too, which are numbered after the workers."""
    tasks: Sequence[int]
    selection: Selection
    names_job: bool = False
    foreign: bool = False
    """Slurm may hide another user's job, so it may run while its row says that it waits."""
    _finished: set[int | None] = field(default_factory=set)

    def read(self, *, final: bool) -> Iterator[LogChunk]:
        wanted = self.selection.task
        is_sweep = self.tasks or self.job.layout.is_sweep
        tasks: Sequence[int | None] = self._started_tasks() if is_sweep and wanted is None else [wanted]
        for task in tasks:
            if task in self._finished:
                continue
            record = {} if final or task is None else self.records.task(task).record()
            done = final or bool(record and last_exit(record[max(record)]))
            yield from self._reader(task).read(final=done)
            if done:
                self._finished.add(task)

    def check(self, *, follow: bool) -> None:
        job_id = self.job.id
        task = self.selection.task
        attempt = self.selection.attempt
        require_numbered(job_id, "worker", self.selection.worker, range(self.workers))
        if task is not None and task not in self.tasks and task not in self._started_tasks():
            hint = '"gateway status --tasks" lists those of a sweep.'
            if self.foreign:
                hint = f"Its last is {self.tasks[-1]}." if self.tasks else "It is no sweep."
            raise InputError(f"{job_id} has no task {task}. {hint}")
        if attempt and not follow and (task is not None or not self.tasks):
            files = logs_in(self._reader(task).folders)
            known = [1, *self.records.task(task).record(), *(file.attempt for file in files)]
            require_numbered(job_id, "attempt", attempt, range(1, max(known) + 1))

    def _started_tasks(self) -> list[int]:
        return sorted({int(name) for name in self.records.child("tasks").names() if name.isdecimal()})

    def _reader(self, task: int | None) -> LogReader:
        selection = self.selection
        folders = [folder.task(task) for folder in self.folders or [self.records]]
        if not selection.labels:
            return LogReader(folders, selection)
        words = [self.job.name] if self.names_job else []
        if task is not None and selection.task is None:
            words.append(f"task {task}")
        return LogReader(folders, selection, self.workers > 1 and selection.worker is None, " ".join(words))


def stream_own(context: Context, job_ids: Sequence[str], selection: Selection, *, follow: bool) -> Iterator[LogChunk]:
    with context.database.transaction() as session:
        job_ids = [job.reused_from or job.id for job in queries.jobs_by_id(session, job_ids)]
        jobs = queries.jobs_by_id(session, job_ids)
        submissions = queries.submissions_of(session, job_ids)
    sources = []
    for job in jobs:
        spec = submissions[job.id].spec
        folders = [Folder(path) for path in log_folders(job)]
        workers = 1 if spec.get("script") else spec["workers"] + spec["launcher"]["parameter_servers"]
        records = Folder(Path(job.folder))
        sources.append(JobLogs(job, records, folders, workers, job.layout.tasks(), selection, names_job=len(jobs) > 1))
    return stream(sources, watch(context, [job.id for job in jobs]) if follow else None)


def stream(sources: Sequence[JobLogs], updates: Iterable[Sequence[JobRow]] | None) -> Iterator[LogChunk]:
    """To follow the logs, `updates` gives the jobs again and again until they have ended."""
    for source in sources:
        if len(sources) == 1:
            source.check(follow=updates is not None)
        if source.job.logs_expired:
            log.warning("The logs of %s were deleted, as the site's logs.retention says.", source.job.id)
        elif not source.folders:
            log.warning("%s keeps no logs, because logs.collect is false.", source.job.id)
    if updates is not None:
        yield from _follow({source.job.id: source for source in sources}, updates)
        return
    has_text = False
    for chunk in (each for source in sources for each in source.read(final=True)):
        has_text |= bool(chunk.text)
        yield chunk
    if not has_text and not all(source.job.has_ended for source in sources):
        log.info("There are no logs yet.")


def _follow(sources: dict[str, JobLogs], updates: Iterable[Sequence[JobRow]]) -> Iterator[LogChunk]:
    told = None
    for jobs in updates:
        for job in jobs:
            if job.id in sources and (job.started_at or job.state not in WAITING or sources[job.id].foreign):
                source = sources.pop(job.id) if job.has_ended else sources[job.id]
                yield from source.read(final=job.has_ended)
        first = jobs[0]
        worth_explaining = first.state in WAITING and time.time() - first.created_at > _WORTH_EXPLAINING
        if worth_explaining and first.message not in (None, told):
            log.info("%s is %s. %s", first.id, first.state, told := first.message)
