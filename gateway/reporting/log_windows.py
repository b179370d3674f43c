"""Bounded pieces of one process's log, for a reader who scrolls through it or searches it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gateway.reporting.log_files import BLOCK, LogFolders, Spans, Stretch
from gateway.reporting.log_reader import LogReader, Selection, whole_characters
from gateway.reporting.log_tail import on_screen
from gateway.results import LogMatch
from gateway.store.folders import LogFile
from gateway.util.streams import Interleaver

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_MOST_MATCHES = 200

Position = Sequence[int]
"""An offset in each of the streams."""


@dataclass(frozen=True)
class ProcessLog:
    logs: LogFolders
    streams: Sequence[LogFile]

    def sizes(self) -> list[int]:
        return [self.logs.status(file).st_size for file in self.streams]

    def window(
        self, start: Position | None, end: Position | None, most: int, *, timestamps: bool = False
    ) -> tuple[Position, Position, str]:
        """About `most` bytes: forwards from `start`, or else backwards from `end` or the log's end."""
        sizes = dict(zip(self.streams, self.sizes(), strict=True))
        edge = {
            file: min(at, sizes[file]) for file, at in zip(self.streams, start or end or sizes.values(), strict=True)
        }
        if start:
            within = {file: (at, min(at + most, sizes[file])) for file, at in edge.items()}
        else:
            within = {file: (max(at - most, 0), at) for file, at in edge.items()}
        stretches = list(self.logs.in_order(within))
        spans = {file: (at, at) for file, at in edge.items()}
        for _, file, first, last in _first_bytes(stretches if start else stretches[::-1], most, forwards=bool(start)):
            spans[file] = min(first, spans[file][0]), max(last, spans[file][1])
        spans = {file: self._tidied(file, *span, forwards=bool(start)) for file, span in spans.items()}
        pieces = LogReader(self.logs, Selection(timestamps=timestamps)).read_spans(spans)
        interleave = Interleaver(None if timestamps else self._open_line_before(spans))
        text = "".join(interleave(each.file, each.data.decode(errors="replace")) for each in pieces)
        return [first for first, _ in spans.values()], [last for _, last in spans.values()], text

    def _open_line_before(self, spans: Spans) -> LogFile | None:
        last_bytes = self.logs.in_order({file: (max(first - 1, 0), first) for file, (first, _) in spans.items()})
        last = max(last_bytes, default=None)
        return last.file if last and list(self.logs.blocks(last.file, last.start, last.end)) != [b"\n"] else None

    def _tidied(self, file: LogFile, first: int, last: int, *, forwards: bool) -> tuple[int, int]:
        """Neither end cuts a character, and going backwards it begins on a whole line if one is near."""
        data = b"".join(self.logs.blocks(file, max(first - 1, 0), last))
        last -= min(len(data) - len(whole_characters(data)), last - first)
        if forwards or not first:
            return first, last
        mid_character = len(data[1:4]) - len(data[1:4].lstrip(_CONTINUATION_BYTES))
        newline = data.find(b"\n", 0, min(len(data), BLOCK) // 2 + 1)
        return min(first + (newline if newline >= 0 else mid_character), last), last

    def matches(self, text: str) -> list[LogMatch]:
        """The first lines that hold it, in either case."""
        return list(islice(self._matches(text.casefold()), _MOST_MATCHES))

    def _matches(self, wanted: str) -> Iterator[LogMatch]:
        whole: Spans = {file: (0, size) for file, size in zip(self.streams, self.sizes(), strict=True)}
        selection, before, shown = Selection(), [0] * len(self.streams), None
        for piece in LogReader(self.logs, selection).read_spans(whole):
            if wanted in (text := piece.data.decode(errors="replace")).casefold():
                for line in (line for line in text.split("\n") if wanted in line.casefold()):
                    # A bar that fills many pieces is listed once.
                    is_bar = "\r" in line.rstrip("\r")
                    if not (is_bar and shown):
                        yield LogMatch(before, "".join(on_screen(line)))
                    shown = is_bar
            before = [selection.marks.get(str(file.path), 0) for file in self.streams]


def _first_bytes(stretches: Sequence[Stretch], most: int, *, forwards: bool) -> Iterator[Stretch]:
    for each in stretches:
        yield (
            each._replace(end=min(each.end, each.start + most))
            if forwards
            else each._replace(start=max(each.start, each.end - most))
        )
        if (most := most - (each.end - each.start)) <= 0:
            return
