"""Bounded parts of one process's log: its last lines, a window to scroll, and the lines that match a search."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.formatting import Interleaver
from gateway.lifecycle.states import Reason, State
from gateway.reporting import logs
from gateway.reporting.costs import AnyAttempt
from gateway.reporting.logs import BLOCK, Folder, LogFile, LogReader, Selection, Spans
from gateway.reporting.screen import Line, Screen, plain_text, without_colours
from gateway.results import Attempt, LogChunk
from gateway.store.tables import JobRow

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TAIL_LINES, _TAIL_BYTES = 15, 1 << 20
_WIDTH = 500

Position = Sequence[int]
"""It has an offset in each of the streams."""


@dataclass(frozen=True)
class LogMatch:
    start: list[int]
    """A window that starts here holds the match."""
    line: str


@dataclass(frozen=True)
class LogLines:
    """This is a window of a log as it is drawn, with its colours. The next window replaces its `open` lines."""

    start: list[int]
    end: list[int]
    lines: list[str]
    open: list[str]
    carry: dict[str, str]


@dataclass(frozen=True)
class ProcessLog:
    streams: Sequence[LogFile]
    has_ended: bool = False

    def sizes(self) -> dict[LogFile, int]:
        return {file: file.status().st_size for file in self.streams}

    def tail(self, count: int = _TAIL_LINES) -> list[str]:
        with suppress(OSError):
            spans = {file: (_start_of_tail(file, size, count), size) for file, size in self.sizes().items()}
            screen = Screen(_chunks(spans))
            lines = _last_of([*screen.ended, *screen.open], count)
            return [without_colours(line.text).rstrip()[:_WIDTH] for line in lines]
        return []

    def window(
        self, start: Position | None, end: Position | None, most: int, *, timestamps: bool = False
    ) -> tuple[list[int], list[int], str]:
        """Reads about `most` bytes: forwards from `start`, or else backwards from `end` or the log's end."""
        spans = self._spans(start, end, most)
        interleave = Interleaver(None if timestamps else self._open_line_before(spans))
        text = "".join(interleave(each.stream, each.valid_text()) for each in _chunks(spans, timestamps=timestamps))
        return [first for first, _ in spans.values()], [last for _, last in spans.values()], text

    def lines(
        self, start: Position | None, end: Position | None, most: int, carried: Mapping[str, str], *, timestamps: bool
    ) -> LogLines:
        """Draws what `window` reads. `carried` comes from the window that ends at `start`."""
        spans = self._spans(start, end, most)
        screen = Screen(_chunks(spans), carried)
        # What follows an earlier window has been drawn without it, and has the later states of its bars.
        carry, is_earlier = screen.carry(), end is not None and start is None
        ended = [*screen.ended, *(line for line in screen.open if is_earlier and not line.is_bar)]

        def shown(line: Line) -> str:
            moment = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(line.time)) if timestamps and line.time else ""
            return moment + line.text

        first, last = map(list, zip(*spans.values(), strict=True))
        return LogLines(
            first, last, list(map(shown, ended)), [] if is_earlier else list(map(shown, screen.open)), carry
        )

    def _spans(self, start: Position | None, end: Position | None, most: int) -> Spans:
        sizes, near = self.sizes(), min(most, BLOCK) // 3
        asked = zip(sizes, start or end or sizes.values(), strict=True)
        edge = {file: min(at, sizes[file]) for file, at in asked}
        if start:
            within = {file: (at, min(at + most, sizes[file])) for file, at in edge.items()}
        else:
            within = {file: (max(at - most, 0), at) for file, at in edge.items()}
        stretches = list(logs.in_order(within))
        spans = {file: (at, at) for file, at in edge.items()}
        for _, file, first, last in stretches if start else reversed(stretches):
            if start:
                spans[file] = edge[file], min(last, first + most)
            else:
                spans[file] = max(first, last - most), edge[file]
            if (most := most - (last - first)) <= 0:
                break
        return {file: self._tidied(file, *span, near, forwards=bool(start)) for file, span in spans.items()}

    def _open_line_before(self, spans: Spans) -> str | None:
        last_bytes = logs.in_order({file: (max(first - 1, 0), first) for file, (first, _) in spans.items()})
        last = max(last_bytes, default=None)
        return last.file.stream if last and last.file.read(last.start, last.end) != b"\n" else None

    def _tidied(self, file: LogFile, first: int, last: int, near: int, *, forwards: bool) -> tuple[int, int]:
        """Neither end cuts a character, and going backwards it begins on a whole line if one is `near`."""
        data = file.read(max(first - 1, 0), last)
        last -= min(len(data) - len(logs.whole_characters(data)), last - first)
        if forwards or not first:
            return first, last
        mid_character = len(data[1:4]) - len(data[1:4].lstrip(_CONTINUATION_BYTES))
        return min(first + _start_of_line(data[: near + 1], mid_character), last), last

    def matches(self, wanted: str) -> Iterator[LogMatch]:
        """Yields the lines that hold the text, in either case."""
        wanted = wanted.casefold()
        whole = {file: (0, size) for file, size in self.sizes().items()}
        reader = LogReader((), Selection())
        before = [0] * len(self.streams)
        shown = False
        for chunk in reader.read_spans(whole):
            if wanted in plain_text(chunk.valid_text()).casefold():
                screen = Screen([chunk])
                for line in (*screen.ended, *screen.open):
                    text = without_colours(line.text)
                    # A bar that fills many chunks is listed once.
                    if wanted in text.casefold() and not (line.is_bar and shown):
                        yield LogMatch(before, text.rstrip()[:_WIDTH])
                        shown = line.is_bar and line in screen.open
            before = list(map(reader.offset, self.streams))


def _chunks(spans: Spans, *, timestamps: bool = False) -> Iterator[LogChunk]:
    return LogReader((), Selection(timestamps=timestamps)).read_spans(spans)


def _start_of_line(data: bytes, default: int) -> int:
    """Counts from the second byte. Where no line ends, one state of a bar may."""
    newline, carriage_return = data.find(b"\n"), data.find(b"\r", 1)
    return newline if newline >= 0 else carriage_return - 1 if carriage_return > 0 else default


def _start_of_tail(file: LogFile, size: int, count: int) -> int:
    """Nested bars end a line with each of their states, so that the lines which were printed lie further back."""
    earliest = max(0, size - _TAIL_BYTES)
    earliest += _start_of_line(file.read(earliest - 1, earliest + _WIDTH), 0) if earliest else 0
    start = file.start_of_last_lines((earliest, size), count)
    return earliest if logs.CURSOR_UP.search(file.read(start, size)) else start


def _last_of(lines: Sequence[Line], count: int) -> list[Line]:
    """As in `logs.last_lines`, neither stream hides what the other wrote in the last second."""
    newest = max((line.time for line in lines), default=0)
    latest = [line for line in lines if newest - line.time <= logs.TOO_CLOSE_TO_ORDER]
    least = min(logs.LEAST_OF_EACH, count // 2)
    sure = [
        line for name in ("stdout", "stderr") for line in [each for each in latest if each.stream == name][::-1][:least]
    ]
    kept = set(list(dict.fromkeys([*sure, *reversed(lines)]))[:count])
    return [line for line in lines if line in kept]


def tail_of_job(job: JobRow, attempt: AnyAttempt | Attempt, task: int | None = None) -> list[str]:
    """A job that could not be launched may have no log of its own, and then Slurm's says why."""
    folder = Folder(Path(job.folder))
    tail = tail_of_first_failure(attempt, folder.task(task), logs.logs_of(job, task))
    if tail or task is not None or (job.state, job.reason) != (State.FAILED, Reason.LAUNCH_FAILED):
        return tail
    return ProcessLog([LogFile(1, 0, 0, False, job.files.slurm_log, folder)]).tail()


def tail_of_first_failure(attempt: AnyAttempt | Attempt, records: Folder, files: Sequence[LogFile]) -> list[str]:
    source = attempt.number, *first_to_fail(attempt, records)
    return ProcessLog([each for each in files if (each.attempt, each.worker, each.process) == source]).tail()


def first_to_fail(attempt: AnyAttempt | Attempt, records: Folder) -> tuple[int, int]:
    """Returns the worker, and the process on it."""
    record = records.record().get(attempt.number)
    entries = record.entries if record else []
    restarts = (position for position, entry in enumerate(entries) if "all" in entry.fields)
    failures = (entry for entry in entries[max(restarts, default=0) :] if entry.kind == "failed")
    process = next((entry.number("process") for entry in failures if entry.number("worker") == attempt.worker), 0)
    return attempt.worker or 0, process or 0
