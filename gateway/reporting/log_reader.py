"""Reads the logs of one job or task in the order that they were written, and labels their lines."""

import codecs
import re
import time
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from gateway.reporting.log_files import BLOCK, LogFolders, Spans, Stretch
from gateway.results import LogChunk
from gateway.store.folders import LogFile

_OPEN_LINE = "open line"
_LINE_START = re.compile(rb"(?<=\n)(?=[^\r])|(?<=\r)(?=[^\r\n])")
_CURSOR_UP = re.compile(rb"\x1b\[[0-9]*A")


class Piece(NamedTuple):
    file: LogFile
    data: bytes
    time: float = 0

    def as_chunk(self) -> LogChunk:
        file, text = self.file, self.data.decode(errors="surrogateescape")
        return LogChunk(file.attempt, file.worker, "stderr" if file.is_stderr else "stdout", text, self.time)


Pieces = Iterator[Piece]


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

    logs: LogFolders
    selection: Selection
    names_worker: bool = False
    name: str = ""
    """Where the lines of several jobs or tasks are mixed, each starts with this."""

    def read(self, *, final: bool = True) -> Iterator[Piece]:
        """Unless `final`, a labelled line is held back until it is whole."""
        wanted, marks, files = self.selection, self.selection.marks, self.logs.files()
        is_first = (key := f"first attempt in {self.logs.folders[0].path}") not in marks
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
                tails = self.logs.last_lines(self._unread(group), wanted.tail)
                marks.update({str(file.path): start for file, (start, _) in tails.items()})
            yield Piece(LogFile(1, 0, 0, False, Path()), b"")  # So that the moved marks are heard of.
        for group in workers:
            yield from self.read_spans(self._unread(group), final=final)
            if final and self.name and (marks.get(_OPEN_LINE) or [""])[0] in {str(file.path) for file in group}:
                marks[_OPEN_LINE] = None
                yield Piece(group[0], b"\n")

    def read_spans(self, spans: Spans, *, final: bool = True) -> Iterator[Piece]:
        marks = self.selection.marks
        marks.update({str(file.path): at for file, (at, _) in spans.items() if marks.get(str(file.path), 0) != at})
        for stretch in self.logs.in_order(spans):
            yield from self._read_stretch(stretch, is_last=stretch.end == spans[stretch.file][1], final=final)

    def _unread(self, files: list[LogFile]) -> Spans:
        sizes = {file: self.logs.status(file).st_size for file in files}
        return {file: (min(self.selection.marks.get(str(file.path), 0), size), size) for file, size in sizes.items()}

    def _read_stretch(self, stretch: Stretch, *, is_last: bool, final: bool) -> Iterator[Piece]:
        """Half a line goes with the stretch that ends it, and no character is ever cut."""
        file, marks = stretch.file, self.selection.marks
        words = f"{self.name} {file.worker if self.names_worker else ''}".strip()
        has_time = self.selection.timestamps and self.selection.labels
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(stretch.time)) if has_time else ""
        label = (moment + (f"[{words}] " if words else "")).encode(errors="replace")
        while (start := marks.get(str(file.path), 0)) < stretch.end:
            data = b"".join(self.logs.blocks(file, start, min(start + BLOCK, stretch.end)))
            at_end = is_last and start + len(data) == stretch.end
            if not (at_end and final):
                whole_lines = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                cannot_wait = (at_end and not label) or (len(data) == BLOCK and not whole_lines)
                data = whole_characters(data) if cannot_wait else whole_lines
            if not data:
                return
            marks[str(file.path)] = start + len(data)
            yield Piece(file, self._with_label(file, data, label) if label else data, stretch.time)

    def _with_label(self, file: LogFile, data: bytes, label: bytes) -> bytes:
        """A line that redraws itself gets its label again. One that another has left open is ended first."""
        owner, last = self.selection.marks.get(_OPEN_LINE) or (None, "\n")
        self.selection.marks[_OPEN_LINE] = None if data.endswith(b"\n") else [str(file.path), chr(data[-1])]
        opening, before = b"\n", b"\n"
        if owner in (None, str(file.path)):
            opening, before = b"", last.encode("latin-1")
        data = before + (_CURSOR_UP.sub(b"", data) if b"\x1b" in data else data)
        if b"\r" in data:
            return opening + _LINE_START.sub(lambda _: label, data)[1:]
        return opening + (data[:-1].replace(b"\n", b"\n" + label) + data[-1:])[1:]


def whole_characters(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-3:])
    return data[: len(data) - len(decoder.getstate()[0])]
