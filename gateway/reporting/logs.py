"""Reads logs in the order that they were written, and labels their lines. All is read in constant memory."""

import codecs
import heapq
import os
import re
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Self

from gateway.lifecycle.evidence import AttemptRecord
from gateway.results import LogChunk
from gateway.store.folders import JobFolder
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow

_OPEN_LINE = "open line"
_LINE_START = re.compile(rb"(?<=\n)(?=[^\r])|(?<=\r)(?=[^\r\n])")
CURSOR_UP = re.compile(rb"\x1b\[[0-9]*A")
BLOCK = 1 << 16
_NAME = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?\.(out|err)")
_TIMES = re.compile(rb"(\d{1,18}) (\d{1,11}\.\d{1,9})(?: (\d{1,18}) (\d{1,11}\.\d{1,9}))?\n")
_LONGEST_TIMES_LINE = 100
TOO_CLOSE_TO_ORDER = 1
LEAST_OF_EACH = 5

Spans = Mapping["LogFile", tuple[int, int]]
"""Each span is the offset of its first byte, and the one after its last."""


@dataclass(frozen=True)
class Folder:
    """Reads logs and records in a folder of the user's own. `ForeignFolder` reads another user's."""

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
        try:
            return (self.path / name).open("rb")
        except FileNotFoundError:
            return None

    def record(self) -> dict[int, AttemptRecord]:
        return JobFolder(self.path).record()


@dataclass(frozen=True, order=True)
class LogFile:
    """This is one stream of one process. It reads as empty while it has no file."""

    attempt: int
    worker: int
    process: int
    is_stderr: bool
    path: Path
    folder: Folder | None = field(default=None, compare=False)

    @property
    def times(self) -> Path:
        """`templates/runtime/worker/logs.sh` describes this file."""
        return self.path.with_suffix(".times")

    @property
    def stream(self) -> Literal["stdout", "stderr"]:
        return "stderr" if self.is_stderr else "stdout"

    def status(self) -> os.stat_result:
        with self._open(self.path) as stream:  # That makes NFS look again.
            return os.fstat(stream.fileno())

    def read(self, start: int, end: int) -> bytes:
        with self._open(self.path) as stream:
            stream.seek(start)
            return stream.read(end - start)

    def stretches(self, start: int, end: int) -> Iterator["Stretch"]:
        with self._open(self.times) as times:
            offsets = range(times.seek(0, os.SEEK_END))
            first = bisect_right(offsets, start, key=lambda offset: next(self._notes(times, offset), (end, 0))[0])
            for size, written in self._notes(times, first):
                if size > start:
                    yield Stretch(written, self, start, min(size, end))
                    if (start := size) >= end:
                        return
        yield Stretch(self.status().st_mtime, self, start, end)

    def start_of_last_lines(self, span: tuple[int, int], lines: int) -> int:
        first, size = span
        if lines <= 0:
            return size
        for end in range(size - 1, first, -BLOCK):  # The last byte belongs to the last line, newline or not.
            start = max(first, end - BLOCK)
            block = self.read(start, end)
            position = len(block)
            while (position := block.rfind(b"\n", 0, position)) >= 0:
                if not (lines := lines - 1):
                    return start + position + 1
        return first

    def _open(self, path: Path) -> BinaryIO:
        return (self.folder and self.folder.open(path.name)) or open(os.devnull, "rb")

    def _notes(self, times: BinaryIO, offset: int) -> Iterator[tuple[int, float]]:
        """Yields the size and the time of the last write from each whole line after `offset`, up to a damaged one."""
        if times.seek(max(offset - 1, 0)) or offset:
            times.readline(_LONGEST_TIMES_LINE)
        while found := _TIMES.fullmatch(times.readline(_LONGEST_TIMES_LINE)):
            size, written = found.group(3, 4) if self.is_stderr else found.group(1, 2)
            yield int(size or 0), float(written or 0)


class Stretch(NamedTuple):
    """These bytes were written within half a second, which ended at `time`."""

    time: float
    file: LogFile
    start: int
    end: int


def logs_in(folders: Iterable[Folder]) -> list[LogFile]:
    return sorted(
        LogFile(int(match[1]), int(match[2]), int(match[3] or 0), match[4] == "err", folder.path / match[0], folder)
        for folder in folders
        for match in filter(None, map(_NAME.fullmatch, folder.names()))
    )


def logs_of(job: JobRow, task: int | None) -> list[LogFile]:
    return logs_in(Folder(path).task(task) for path in log_folders(job))


def in_order(spans: Spans) -> Iterator[Stretch]:
    return heapq.merge(*(file.stretches(start, end) for file, (start, end) in spans.items() if start < end))


def last_lines(spans: Spans, lines: int) -> Spans:
    """Where both streams were written in the last second, neither hides the other."""
    near_end = {file: (file.start_of_last_lines(span, lines), span[1]) for file, span in spans.items()}
    stretches = list(in_order(near_end))[::-1]
    counts = _count_last_lines(stretches, spans, lines)
    for file in spans:
        own = (each for each in stretches if each.file == file)
        latest = [each for each in own if stretches[0].time - each.time <= TOO_CLOSE_TO_ORDER]
        least = _count_last_lines(latest, spans, min(LEAST_OF_EACH, lines // 2))[file]
        if (short := least - counts[file]) > 0:
            counts.update({counts.most_common(1)[0][0]: -short, file: short})
    return {file: (file.start_of_last_lines(span, counts[file]), span[1]) for file, span in spans.items()}


def _count_last_lines(backwards: Sequence[Stretch], spans: Spans, lines: int) -> Counter[LogFile]:
    counts: Counter[LogFile] = Counter()
    for _, file, start, end in backwards:
        # A line counts where it ends, and the file's last byte ends one.
        is_last = end == spans[file][1]
        blocks = (file.read(at, min(at + BLOCK, end - is_last)) for at in range(start, end, BLOCK))
        ended = is_last + sum(block.count(b"\n") for block in blocks)
        counts[file] += min(ended, lines - counts.total())
    return counts


@dataclass(frozen=True)
class Selection:
    attempt: int | None = None
    """None means the latest, and when following, also those that come after it."""
    worker: int | None = None
    task: int | None = None
    stderr_only: bool = False
    tail: int | None = None
    labels: bool = True
    """Lines start with their worker, where there are several."""
    timestamps: bool = False
    marks: MutableMapping[str, Any] = field(default_factory=dict)
    """Its readers note here where they stand, such as each file's offset. A copy goes on from there."""


@dataclass
class LogReader:
    """Each call of `read` gives what was written since the last."""

    folders: Sequence[Folder]
    selection: Selection
    names_worker: bool = False
    name: str = ""
    """Where the lines of several jobs or tasks are mixed, each starts with this."""

    def read(self, *, final: bool = True) -> Iterator[LogChunk]:
        """Unless `final`, a labelled line is held back until it is whole."""
        wanted = self.selection
        marks = wanted.marks
        files = logs_in(self.folders)
        is_first = (key := f"first attempt in {self.folders[0].path}") not in marks
        first = marks.setdefault(key, max((file.attempt for file in files), default=1))
        chosen = (
            file
            for file in files
            if (file.attempt == wanted.attempt if wanted.attempt else file.attempt >= first)
            and wanted.worker in (None, file.worker)
            and (file.is_stderr or not wanted.stderr_only)
        )
        workers = [list(group) for _, group in groupby(chosen, key=lambda file: (file.attempt, file.worker))]
        if is_first and wanted.tail is not None:
            for group in workers:
                tails = last_lines(self._unread(group), wanted.tail)
                marks.update({str(file.path): start for file, (start, _) in tails.items()})
            yield LogChunk(1, 0, "stdout", "")  # So that the moved marks are heard of.
        for group in workers:
            yield from self.read_spans(self._unread(group), final=final)
            if final and self.name and (marks.get(_OPEN_LINE) or [""])[0] in {str(file.path) for file in group}:
                marks[_OPEN_LINE] = None
                yield LogChunk(group[0].attempt, group[0].worker, group[0].stream, "\n")

    def read_spans(self, spans: Spans, *, final: bool = True) -> Iterator[LogChunk]:
        moved = {str(file.path): at for file, (at, _) in spans.items() if self.offset(file) != at}
        self.selection.marks.update(moved)
        for stretch in in_order(spans):
            yield from self._read_stretch(stretch, is_last=stretch.end == spans[stretch.file][1], final=final)

    def offset(self, file: LogFile) -> int:
        return int(self.selection.marks.get(str(file.path), 0))

    def _unread(self, files: list[LogFile]) -> Spans:
        sizes = {file: file.status().st_size for file in files}
        return {file: (min(self.offset(file), size), size) for file, size in sizes.items()}

    def _read_stretch(self, stretch: Stretch, *, is_last: bool, final: bool) -> Iterator[LogChunk]:
        """Half a line goes with the stretch that ends it, and no character is ever cut."""
        file = stretch.file
        words = f"{self.name} {file.worker if self.names_worker else ''}".strip()
        has_time = self.selection.timestamps and self.selection.labels
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(stretch.time)) if has_time else ""
        label = (moment + (f"[{words}] " if words else "")).encode(errors="replace")
        while (start := self.offset(file)) < stretch.end:
            data = file.read(start, min(start + BLOCK, stretch.end))
            at_end = is_last and start + len(data) == stretch.end
            if not (at_end and final):
                whole_lines = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                cannot_wait = (at_end and not label) or (len(data) == BLOCK and not whole_lines)
                data = whole_characters(data) if cannot_wait else whole_lines
            if not data:
                return
            self.selection.marks[str(file.path)] = start + len(data)
            data = self._with_label(file, data, label) if label else data
            yield LogChunk(file.attempt, file.worker, file.stream, data.decode(errors="surrogateescape"), stretch.time)

    def _with_label(self, file: LogFile, data: bytes, label: bytes) -> bytes:
        """A line that redraws itself gets its label again. One that another has left open is ended first."""
        owner, last = self.selection.marks.get(_OPEN_LINE) or (None, "\n")
        self.selection.marks[_OPEN_LINE] = None if data.endswith(b"\n") else [str(file.path), chr(data[-1])]
        opening, before = b"\n", b"\n"
        if owner in (None, str(file.path)):
            opening = b""
            before = last.encode("latin-1")
        data = before + (CURSOR_UP.sub(b"", data) if b"\x1b" in data else data)
        if b"\r" in data:
            return opening + _LINE_START.sub(lambda _: label, data)[1:]
        return opening + (data[:-1].replace(b"\n", b"\n" + label) + data[-1:])[1:]


def whole_characters(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-3:])
    return data[: len(data) - len(decoder.getstate()[0])]
