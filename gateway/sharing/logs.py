"""The logs of another user's job."""

import codecs
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from gateway.errors import InputError, require_numbered
from gateway.lifecycle.states import State
from gateway.reporting.log_files import LogReader, Selection, last_lines_in
from gateway.sharing.folder import ForeignFolder, PublicJob
from gateway.sharing.verdicts import record_of
from gateway.store.folders import LogFile, log_files_among

log = logging.getLogger("gateway")

Pieces = Iterator[tuple[LogFile, bytes]]

_TAIL_LINES = 15
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass
class _ForeignReader(LogReader):
    source: ForeignFolder = field(kw_only=True)

    def list_files(self) -> list[LogFile]:
        return log_files_among(self.source.names(), self.folder)

    def open_file(self, file: LogFile) -> BinaryIO:
        return self.source.open(file.path.name) or open(os.devnull, "rb")


def stream_logs(job: PublicJob, selection: Selection, later: Iterable[PublicJob] | None) -> Pieces:
    """To follow the logs, `later` gives the job again and again until it has ended."""
    _check(job, selection, follow=later is not None)
    if not job.status.keeps_logs:
        log.warning("%s keeps no logs, because logs.collect is false.", job.status.id)
    readers: dict[int | None, LogReader] = {}
    empty = True
    for now in later or [job]:
        for task in _tasks(job) if job.status.tasks and selection.task is None else [selection.task]:
            if task not in readers:
                readers[task] = _reader(job, task, selection)
            for piece in readers[task].read(final=later is None or now.status.state.ended):
                empty = False
                yield piece
    if empty and later is None and not job.status.state.ended:
        log.info("There are no logs yet.")


def as_text(pieces: Pieces) -> Pieces:
    """Without the control characters by which a log could take over the reader's terminal."""
    decoders: dict[LogFile, codecs.IncrementalDecoder] = defaultdict(
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    return ((file, _CONTROLS.sub("", decoders[file].decode(chunk)).encode()) for file, chunk in pieces)


def log_tail(job: PublicJob) -> list[str]:
    attempts = job.status.attempts
    if not attempts or job.status.state not in (State.FAILED, State.LOST):
        return []
    worker, record = attempts[-1].worker, record_of(job).get(len(attempts))
    failures = (entry for entry in (record.entries if record else ()) if entry.kind == "failed")
    process = next((entry.number("process") for entry in failures if entry.number("worker") == worker), 0)
    stem = f"{len(attempts)}.{worker or 0}" + (f".{process}" if process else "")
    lines = []
    for stream in filter(None, (job.folder.open(f"{stem}.{ending}") for ending in ("out", "err"))):
        with stream:
            lines += last_lines_in(stream)
    return [_CONTROLS.sub("", line) for line in lines[-_TAIL_LINES:]]


def _tasks(job: PublicJob) -> list[int]:
    return sorted({int(name) for name in job.folder.child("tasks").names() if name.isdecimal()})


def _reader(job: PublicJob, task: int | None, selection: Selection) -> LogReader:
    source = job.folder if task is None else job.folder.child("tasks", str(task))
    by_worker = selection.labels and _workers(job) > 1 and selection.worker is None
    name = f"task {task}" if selection.labels and task != selection.task else ""
    return _ForeignReader(source.top.joinpath(*source.below), selection, by_worker, name, source=source)


def _workers(job: PublicJob) -> int:
    return job.status.workers + job.status.parameter_servers


def _check(job: PublicJob, selection: Selection, *, follow: bool) -> None:
    status = job.status
    require_numbered(status.id, "worker", selection.worker, range(_workers(job)))
    if selection.task is not None and (status.last_task is None or selection.task > status.last_task):
        known = "It is no sweep." if status.last_task is None else f"Its last is {status.last_task}."
        raise InputError(f"{status.id} has no task {selection.task}. {known}")
    if not follow and not status.tasks:
        require_numbered(status.id, "attempt", selection.attempt, range(1, (len(status.attempts) or 1) + 1))
