"""A job's logs as a stream: what there is now, or all that comes until the job ends."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from gateway.errors import InputError
from gateway.lifecycle.states import WAITING, State
from gateway.operations.context import Context
from gateway.operations.logs import LogReader, Selection
from gateway.operations.wait import watch
from gateway.store import queries
from gateway.store.folders import JobFolder, LogFile, log_files
from gateway.store.tables import JobRow

log = logging.getLogger("gateway")

_WORTH_EXPLAINING = 2


def stream_logs(
    context: Context, job_id: str, selection: Selection, *, follow: bool
) -> Iterator[tuple[LogFile, bytes]]:
    with context.database.transaction() as session:
        (job,) = queries.jobs_by_id(session, [job_id])
        spec = queries.submissions_of(session, [job_id])[job_id].spec
    # Parameter servers are numbered after the workers.
    workers = spec["workers"] + spec["launcher"]["parameter_servers"]
    _check(job, workers, selection, follow)
    reader = LogReader(
        Path(job.log_dir or job.folder),
        selection,
        labelled=selection.labels and workers > 1 and selection.worker is None,
    )
    if job.log_dir is None:
        log.warning("%s keeps no logs, because logs.collect is false.", job.id)
    if follow:
        told = None
        for (now,) in watch(context, [job_id]):
            yield from reader.read(final=False)
            waiting = now.state in WAITING and time.time() - now.created_at > _WORTH_EXPLAINING
            if waiting and now.message not in (None, told):
                log.info("%s is %s. %s", now.id, now.state, told := now.message)
    elif job.log_dir and not log_files(reader.folder):
        log.info("%s has no logs%s.", job.id, "" if State(job.state).ended else " yet")
    yield from reader.read()


def _check(job: JobRow, workers: int, selection: Selection, follow: bool) -> None:
    if selection.worker is not None and not 0 <= selection.worker < workers:
        raise InputError(f"{job.id} has no worker {selection.worker}. Its workers are numbered 0 to {workers - 1}.")
    attempts = max(JobFolder(Path(job.folder)).record(), default=1)
    if selection.attempt is not None and selection.attempt > attempts and not follow:
        raise InputError(f"{job.id} has no attempt {selection.attempt}. Its attempts are numbered 1 to {attempts}.")
