"""Finds and reads what others have published. They may put anything there, and change it at any moment."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from gateway.context import Context
from gateway.errors import GatewayError, InputError, UnknownJobError, log
from gateway.lifecycle.evidence import AttemptRecord, parse_record
from gateway.reporting.logs import Folder
from gateway.sharing.status import END_OF_TIME, MOST_ATTEMPTS, STATUS_FILE, Status
from gateway.util.ids import JOB_ID, suffix_of
from gateway.util.programs import user_name

# Without O_NONBLOCK, opening a FIFO waits for a writer.
_CAREFULLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_LARGEST_STATUS, _LARGEST_RECORD = 1 << 20, 1 << 18
_CLOCKS_DIFFER_BY = 3600
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class ForeignFolder(Folder):
    """Gives only real folders and regular files of `uid`. What is anything else counts as missing."""

    uid: int

    def names(self) -> list[str]:
        with suppress(OSError), self._descriptor() as folder:
            return os.listdir(folder)
        return []

    def open(self, name: str) -> BinaryIO | None:
        with suppress(OSError), self._descriptor() as folder:
            return open(self._open_owned(name, stat.S_IFREG, folder), "rb")
        return None

    def record(self) -> dict[int, AttemptRecord]:
        """Leaves out its words, and its lists of nodes, which can be written to expand without end."""
        record = parse_record(self.read("record", _LARGEST_RECORD).decode(errors="replace"))
        for attempt in record.values():
            sound = (entry for entry in attempt.entries if entry.time <= END_OF_TIME)
            attempt.entries = [replace(entry, fields=entry.fields | {"nodes": ""}, text="") for entry in sound]
        return {number: attempt for number, attempt in record.items() if number <= MOST_ATTEMPTS}

    def read(self, name: str, most_bytes: int) -> bytes:
        """A file that is larger, or missing, reads as empty."""
        with suppress(OSError), self.open(name) or open(os.devnull, "rb") as stream:
            if (size := os.fstat(stream.fileno()).st_size) <= most_bytes:
                return stream.read(size)
        return b""

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        folder = self._open_owned(self.top, stat.S_IFDIR, None)
        try:
            for name in self.below:
                outer, folder = folder, self._open_owned(name, stat.S_IFDIR, folder)
                os.close(outer)
            yield folder
        finally:
            os.close(folder)

    def _open_owned(self, name: Path | str, kind: int, inside: int | None) -> int:
        descriptor = os.open(name, _CAREFULLY | (os.O_DIRECTORY if kind == stat.S_IFDIR else 0), dir_fd=inside)
        found = os.fstat(descriptor)
        # A hard link to someone else's file keeps that file's owner.
        if stat.S_IFMT(found.st_mode) != kind or found.st_uid != self.uid:
            os.close(descriptor)
            raise PermissionError(name)
        return descriptor


@dataclass(frozen=True)
class PublicJob:
    folder: ForeignFolder
    status: Status

    def refusal(self) -> InputError:
        job_id = self.status.id
        owner = self.status.user
        if self.folder.uid == os.getuid():
            return InputError(f"{job_id} belongs to {owner}, but to another GATEWAY_HOME. Set that one first.")
        return InputError(f"{job_id} belongs to {owner}. You can see its status and logs; for more, ask {owner}.")


def read_job(path: Path) -> PublicJob | None:
    """Accepts only a sound record, in the folder of its own id, under its true owner's name."""
    try:
        folder = ForeignFolder(path, path.lstat().st_uid)
        status = Status.model_validate_json(folder.read(STATUS_FILE, _LARGEST_STATUS), strict=True)
    except (OSError, ValidationError):
        return None
    honest = status.id == path.name and status.user == user_name(folder.uid)
    # A job from the future would stay at the top of every list.
    return PublicJob(folder, status) if honest and status.created_at < time.time() + _CLOCKS_DIFFER_BY else None


def read_again(job: PublicJob) -> PublicJob:
    again = read_job(job.folder.top)
    if again is None or again.folder != job.folder:
        raise GatewayError(f"{job.status.id} is no longer published. Ask {job.status.user} about it.")
    return again


def published_jobs(context: Context) -> list[PublicJob]:
    if context.config.public_dir is None:
        log.warning("This site shares no jobs, so these are yours alone. An administrator can set paths.public.")
    return _read_all(context, _ids(context))


def resolve(context: Context, references: Iterable[str]) -> tuple[list[str], dict[str, PublicJob]]:
    """Returns the ids of all the jobs meant, each once, and those of them that are public jobs of others."""
    ids, public = [], {}
    for reference in references:
        try:
            ids += context.resolve([reference])
        except UnknownJobError:
            if (job := _find(context, reference)) is None:
                raise
            ids.append(job.status.id)
            public[job.status.id] = job
    return list(dict.fromkeys(ids)), public


def _find(context: Context, reference: str) -> PublicJob | None:
    whole = JOB_ID.fullmatch(reference)
    jobs = _read_all(context, [reference] if whole else [id_ for id_ in _ids(context) if suffix_of(id_) == reference])
    if len(jobs) > 1:
        choices = ", ".join(f"{job.status.id} ({job.status.user})" for job in jobs[:10])
        raise InputError(f'{len(jobs)} public jobs end in "{reference}". Give a whole id: {choices}.')
    return jobs[0] if jobs else None


def _ids(context: Context) -> list[str]:
    if (root := context.config.public_dir) is None:
        return []
    try:
        return sorted(filter(JOB_ID.fullmatch, os.listdir(root)))
    except OSError as error:
        log.warning("Others' jobs cannot be listed: %s: %s. Ask an administrator.", root, error.strerror)
        return []


def _read_all(context: Context, job_ids: list[str]) -> list[PublicJob]:
    """The user's own record speaks for its ids, whatever is published under them."""
    if (root := context.config.public_dir) is None:
        return []
    own = {job.id for job in context.load(job_ids)}
    return [job for job_id in job_ids if job_id not in own and (job := read_job(root / job_id))]


def without_controls(text: str) -> str:
    """With control characters, another user's log could take over the reader's terminal."""
    return _CONTROLS.sub("", text)
