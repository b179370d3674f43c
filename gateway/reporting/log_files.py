"""Reads log files, in constant memory."""

import codecs
import os
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import groupby, product
from pathlib import Path
from typing import Any, BinaryIO, Self

from gateway.lifecycle.record import AttemptRecord
from gateway.store.folders import JobFolder, LogFile, log_files, log_files_among
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow

_BLOCK = 1 << 16


@dataclass(frozen=True)
class Folder:
    """Where logs and records are read from. This one is the user's own; `ForeignFolder` is another user's."""

    top: Path
    below: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def path(self) -> Path:
        return self.top.joinpath(*self.below)

    def child(self, *names: str) -> Self:
        return replace(self, below=(*self.below, *names))

    def task(self, index: int | None) -> Self:
        return self if index is None else self.child("tasks", str(index))

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []

    def open(self, name: str) -> BinaryIO | None:
        return (self.path / name).open("rb")

    def record(self) -> dict[int, AttemptRecord]:
        return JobFolder(self.path).record()


@dataclass(frozen=True)
class Selection:
    attempt: int | None = None
    """None for the latest, and when following, for those that come after it."""
    worker: int | None = None
    task: int | None = None
    stderr_only: bool = False
    tail: int | None = None
    labels: bool = True
    """Whether lines start with their worker, where there are several."""
    marks: MutableMapping[str, Any] | None = None
    """Where the readers stand. With those of an earlier reading, this one goes on from there."""


@dataclass
class LogReader:
    """Each call of `read` gives what was written since the last."""

    folders: Sequence[Folder]
    selection: Selection
    labelled: bool = False
    """Whether lines start with their worker."""
    name: str = ""
    """Of the job or task, where lines of several are mixed."""

    def __post_init__(self) -> None:
        self._marks = {} if self.selection.marks is None else self.selection.marks
        """Each file's offset under its path, and the reader's own state under these two keys."""
        self._first_attempt, self._open_line = (f"{what} {self.folders[0].path}" for what in ("attempt", "line"))

    def read(self, *, final: bool = True) -> Iterator[tuple[LogFile, bytes]]:
        """Unless `final`, a labelled line is held back until it is whole."""
        first_read = self._first_attempt not in self._marks
        # The streams are kept apart, so the one written to last is shown last.
        workers = [
            sorted(group, key=self._written_at)
            for _, group in groupby(self._files(), key=lambda file: (file.attempt, file.worker))
        ]
        if first_read and self.selection.tail is not None:
            for streams in workers:
                self._skip_to_tail(streams, self.selection.tail)
            if self.selection.marks is not None:
                yield LogFile(1, 0, 0, False, Path()), b""  # The marks have moved.
        for streams in workers:
            for file in streams:
                yield from ((file, chunk) for chunk in self._read_on(file, final))
                if final and self.name and self._marks.get(self._open_line):
                    self._marks[self._open_line] = None
                    yield file, b"\n"

    def list_files(self) -> list[LogFile]:
        return sorted(file for folder in self.folders for file in log_files_among(folder.names(), folder.path))

    def _open(self, file: LogFile) -> BinaryIO:
        folder = next(folder for folder in self.folders if folder.path == file.path.parent)
        return folder.open(file.path.name) or open(os.devnull, "rb")

    def _written_at(self, file: LogFile) -> int:
        with self._open(file) as stream:
            return os.fstat(stream.fileno()).st_mtime_ns

    def _files(self) -> list[LogFile]:
        wanted, files = self.selection, self.list_files()
        first = self._marks.setdefault(self._first_attempt, max((file.attempt for file in files), default=1))
        return [
            file
            for file in files
            if (file.attempt == wanted.attempt if wanted.attempt else file.attempt >= first)
            and wanted.worker in (None, file.worker)
            and (file.is_stderr or not wanted.stderr_only)
        ]

    def _skip_to_tail(self, streams: Sequence[LogFile], lines: int) -> None:
        for file in reversed(streams):
            with self._open(file) as stream:
                self._marks[str(file.path)], found = start_of_last_lines(stream, lines)
            lines -= found

    def _read_on(self, file: LogFile, final: bool) -> Iterator[bytes]:
        with self._open(file) as stream:
            size = os.fstat(stream.fileno()).st_size
            offset = stream.seek(min(self._marks.get(str(file.path), 0), size))
            while offset < size and (chunk := stream.read(min(_BLOCK, size - offset))):
                if (self.labelled or self.name) and not final and offset + len(chunk) == size and len(chunk) < _BLOCK:
                    chunk = chunk[: max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1]
                    size = offset + len(chunk)
                offset = self._marks[str(file.path)] = offset + len(chunk)
                if chunk:
                    yield self._present(file, chunk)

    def _present(self, file: LogFile, chunk: bytes) -> bytes:
        words = f"{self.name} {file.worker if self.labelled else ''}".strip()
        label = f"[{words}] ".encode() if words else b""
        open_line = self._marks.get(self._open_line)
        opening = b"" if open_line == file.path.name else (b"\n" if open_line and label else b"") + label
        self._marks[self._open_line] = None if chunk.endswith(b"\n") else file.path.name
        return opening + chunk[:-1].replace(b"\n", b"\n" + label) + chunk[-1:]


def start_of_last_lines(stream: BinaryIO, lines: int) -> tuple[int, int]:
    """Where the last `lines` lines start, and how many there are. Reads from the end."""
    size = stream.seek(0, os.SEEK_END)
    if lines <= 0 or size == 0:
        return size, 0
    found, end = 0, size - 1  # The last byte belongs to the last line, newline or not.
    while end > 0:
        start = stream.seek(max(0, end - _BLOCK))
        block = stream.read(end - start)
        position = len(block)
        while (position := block.rfind(b"\n", 0, position)) >= 0:
            found += 1
            if found == lines:
                return start + position + 1, found
        end = start
    return 0, found + 1


def last_lines(folders: Iterable[Folder], names: Sequence[str], count: int) -> list[str]:
    """For showing with a failure. Reads a bounded amount, however long the lines are."""
    lines: list[str] = []
    for folder, name in product(folders, names):
        with suppress(OSError), folder.open(name) or BytesIO() as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _BLOCK))
            text = stream.read(_BLOCK).decode(errors="replace")
            # A progress bar redraws its line, and only its last state was ever seen.
            lines += [line.rstrip("\r").rpartition("\r")[2][:500] for line in text.rstrip("\n").split("\n") if text]
    return lines[-count:]


WINDOW_BYTES = 1 << 16
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


@dataclass(frozen=True)
class LogWindow:
    """`start`, `end` and `size` count bytes."""

    start: int = 0
    end: int = 0
    size: int = 0
    text: str = ""


def files_of(job: JobRow, task: int | None) -> list[LogFile]:
    return sorted(file for folder in log_folders(job) for file in log_files(Folder(folder).task(task).path))


def read_window(path: Path, start: int | None, end: int | None) -> LogWindow:
    """Forwards from `start`, or else backwards from `end` or the file's end, beginning on a whole line."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        last = min(size, start + WINDOW_BYTES if start is not None else size if end is None else end)
        first = stream.seek(min(start, last) if start is not None else max(0, last - WINDOW_BYTES))
        data = stream.read(last - first)
    if start is None and first > 0:
        mid_character = len(data[:3]) - len(data[:3].lstrip(_CONTINUATION_BYTES))
        skipped = data.find(b"\n", 0, len(data) // 2) + 1 or mid_character
        first, data = first + skipped, data[skipped:]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data)
    return LogWindow(first, first + len(data) - len(decoder.getstate()[0]), size, text)
