"""Bounded parts of one process's log: its last lines, a window to scroll, and the lines that match a search."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.formatting import Interleaver
from gateway.lifecycle.states import Reason, State
from gateway.reporting import logs
from gateway.reporting.costs import AnyAttempt
from gateway.reporting.logs import BLOCK, Folder, LogFile, LogReader, Selection, Spans
from gateway.results import Attempt
from gateway.store.tables import JobRow

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TAIL_LINES, _TAIL_BYTES = 15, 1 << 20
_MOST_DRAWN, _WIDTH = 8000, 500
_ONLY_TEXT = re.compile(r"[^\x00-\x08\x0b-\x1f\x7f-\x9f]*")

Position = Sequence[int]
"""It has an offset in each of the streams."""


@dataclass(frozen=True)
class LogMatch:
    start: list[int]
    """A window that starts here holds the match."""
    line: str


@dataclass(frozen=True)
class ProcessLog:
    streams: Sequence[LogFile]
    has_ended: bool = False

    def sizes(self) -> dict[LogFile, int]:
        return {file: file.status().st_size for file in self.streams}

    def tail(self, count: int = _TAIL_LINES) -> list[str]:
        with suppress(OSError):
            near_end = {file: (max(0, size - _TAIL_BYTES), size) for file, size in self.sizes().items()}
            return on_screen(self._text(logs.last_lines(near_end, count)))[-count:]
        return []

    def window(
        self, start: Position | None, end: Position | None, most: int, *, timestamps: bool = False
    ) -> tuple[list[int], list[int], str]:
        """Reads about `most` bytes: forwards from `start`, or else backwards from `end` or the log's end."""
        sizes = self.sizes()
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
        spans = {file: self._tidied(file, *span, forwards=bool(start)) for file, span in spans.items()}
        open_line = None if timestamps else self._open_line_before(spans)
        text = self._text(spans, open_line, timestamps=timestamps)
        return [first for first, _ in spans.values()], [last for _, last in spans.values()], text

    def _text(self, spans: Spans, open_line: str | None = None, *, timestamps: bool = False) -> str:
        interleave = Interleaver(open_line)
        reader = LogReader((), Selection(timestamps=timestamps))
        return "".join(interleave(each.stream, each.valid_text()) for each in reader.read_spans(spans))

    def _open_line_before(self, spans: Spans) -> str | None:
        last_bytes = logs.in_order({file: (max(first - 1, 0), first) for file, (first, _) in spans.items()})
        last = max(last_bytes, default=None)
        return last.file.stream if last and last.file.read(last.start, last.end) != b"\n" else None

    def _tidied(self, file: LogFile, first: int, last: int, *, forwards: bool) -> tuple[int, int]:
        """Neither end cuts a character, and going backwards it begins on a whole line if one is near."""
        data = file.read(max(first - 1, 0), last)
        last -= min(len(data) - len(logs.whole_characters(data)), last - first)
        if forwards or not first:
            return first, last
        mid_character = len(data[1:4]) - len(data[1:4].lstrip(_CONTINUATION_BYTES))
        newline = data.find(b"\n", 0, min(len(data), BLOCK) // 2 + 1)
        return min(first + (newline if newline >= 0 else mid_character), last), last

    def matches(self, wanted: str) -> Iterator[LogMatch]:
        """Yields the lines that hold the text, in either case."""
        wanted = wanted.casefold()
        whole = {file: (0, size) for file, size in self.sizes().items()}
        reader = LogReader((), Selection())
        before = [0] * len(self.streams)
        shown = None
        for chunk in reader.read_spans(whole):
            if wanted in (text := chunk.valid_text()).casefold():
                for line in (line for line in text.split("\n") if wanted in line.casefold()):
                    # A bar that fills many chunks is listed once.
                    is_bar = "\r" in line.rstrip("\r")
                    if not (is_bar and shown):
                        yield LogMatch(before, "".join(on_screen(line)))
                    shown = is_bar
            before = list(map(reader.offset, self.streams))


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


def on_screen(text: str) -> list[str]:
    """Returns its lines without colours, and with only the last state of what redraws itself."""
    lines = text.removesuffix("\n").split("\n") if text else []
    if _ONLY_TEXT.fullmatch(text):
        return [line[:_WIDTH] for line in lines]
    import pyte

    screen = pyte.Screen(_WIDTH, len(lines))
    screen.reset_mode(pyte.modes.DECAWM)
    with suppress(TypeError, ValueError):  # It fails on some malformed sequences.
        pyte.Stream(screen).feed("\r\n".join(map(_last_states, lines)))
    rows = (screen.buffer[number] for number in range(screen.lines))
    shown = ["".join(row[column].data for column in range(max(row, default=-1) + 1)).rstrip() for row in rows]
    return "\n".join(shown).strip("\n").split("\n")


def _last_states(line: str) -> str:
    """The library is too slow for every state of a bar."""
    return line if len(line) <= _MOST_DRAWN else line[-_MOST_DRAWN:].partition("\r")[2] or line[:_WIDTH]
