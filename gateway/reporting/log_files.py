"""Log files, and the order in which their parts were written. All is read in constant memory."""

import heapq
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from gateway.lifecycle.record import AttemptRecord
from gateway.store.folders import JobFolder, LogFile, log_files_among
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow

BLOCK = 1 << 16
_TIMES = re.compile(rb"(\d{1,18}) (\d{1,11}\.\d{1,9})(?: (\d{1,18}) (\d{1,11}\.\d{1,9}))?\n")
_LONGEST_TIMES_LINE = 100
_TOO_CLOSE_TO_ORDER = 1
_LEAST_OF_EACH = 5

Spans = Mapping[LogFile, tuple[int, int]]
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
        return (self.path / name).open("rb")

    def record(self) -> dict[int, AttemptRecord]:
        return JobFolder(self.path).record()


class Stretch(NamedTuple):
    """These bytes were written within half a second, which ended at `time`."""

    time: float
    file: LogFile
    start: int
    end: int


@dataclass(frozen=True)
class LogFolders:
    """Reads the logs of one job, or of one task."""

    folders: Sequence[Folder]

    def files(self) -> list[LogFile]:
        return sorted(file for folder in self.folders for file in log_files_among(folder.names(), folder.path))

    def open(self, path: Path) -> BinaryIO:
        """A file that is not there reads as empty."""
        with suppress(FileNotFoundError):
            for folder in (each for each in self.folders if each.path == path.parent):
                return folder.open(path.name) or open(os.devnull, "rb")
        return open(os.devnull, "rb")

    def status(self, file: LogFile) -> os.stat_result:
        with self.open(file.path) as stream:  # That makes NFS look again.
            return os.fstat(stream.fileno())

    def blocks(self, file: LogFile, start: int, end: int) -> Iterator[bytes]:
        with self.open(file.path) as stream:
            stream.seek(start)
            while start < end and (block := stream.read(min(BLOCK, end - start))):
                start += len(block)
                yield block

    def in_order(self, spans: Spans) -> Iterator[Stretch]:
        return heapq.merge(*(self._stretches(file, *span) for file, span in spans.items() if span[0] < span[1]))

    def _stretches(self, file: LogFile, start: int, end: int) -> Iterator[Stretch]:
        with self.open(file.times) as times:

            def notes_from(offset: int) -> Iterator[tuple[int, float]]:
                """Skips the rest of a line that starts before the offset."""
                if times.seek(max(offset - 1, 0)) or offset:
                    times.readline(_LONGEST_TIMES_LINE)
                return _notes(times, file)

            offsets = range(times.seek(0, os.SEEK_END))
            first = bisect_right(offsets, start, key=lambda offset: next(notes_from(offset), (end, 0))[0])
            for size, time in notes_from(first):
                if size > start:
                    yield Stretch(time, file, start, min(size, end))
                    if (start := size) >= end:
                        return
        yield Stretch(self.status(file).st_mtime, file, start, end)

    def last_lines(self, spans: Spans, lines: int) -> Spans:
        """Where both streams were written in the last second, neither hides the other."""
        near_end = {file: (self._start_of_last_lines(file, span, lines), span[1]) for file, span in spans.items()}
        stretches = list(self.in_order(near_end))[::-1]
        counts = self._count_last_lines(stretches, spans, lines)
        for file in spans:
            own = (each for each in stretches if each.file == file)
            latest = [each for each in own if stretches[0].time - each.time <= _TOO_CLOSE_TO_ORDER]
            least = self._count_last_lines(latest, spans, min(_LEAST_OF_EACH, lines // 2))[file]
            if (short := least - counts[file]) > 0:
                counts.update({counts.most_common(1)[0][0]: -short, file: short})
        return {file: (self._start_of_last_lines(file, span, counts[file]), span[1]) for file, span in spans.items()}

    def _count_last_lines(self, backwards: Sequence[Stretch], spans: Spans, lines: int) -> Counter[LogFile]:
        counts: Counter[LogFile] = Counter()
        for _, file, start, end in backwards:
            # A line counts where it ends, and the file's last byte ends one.
            is_last = end == spans[file][1]
            ended = is_last + sum(block.count(b"\n") for block in self.blocks(file, start, end - is_last))
            counts[file] += min(ended, lines - counts.total())
        return counts

    def _start_of_last_lines(self, file: LogFile, span: tuple[int, int], lines: int) -> int:
        first, size = span
        if lines <= 0:
            return size
        for end in range(size - 1, first, -BLOCK):  # The last byte belongs to the last line, newline or not.
            start = max(first, end - BLOCK)
            block = b"".join(self.blocks(file, start, end))
            position = len(block)
            while (position := block.rfind(b"\n", 0, position)) >= 0:
                if not (lines := lines - 1):
                    return start + position + 1
        return first


def _notes(times: BinaryIO, file: LogFile) -> Iterator[tuple[int, float]]:
    """Yields the file's size and the time of its last write, from each line. A damaged line ends them."""
    while found := _TIMES.fullmatch(times.readline(_LONGEST_TIMES_LINE)):
        size, time = found.group(3, 4) if file.is_stderr else found.group(1, 2)
        yield int(size or 0), float(time or 0)


def folders_of(job: JobRow, task: int | None) -> LogFolders:
    return LogFolders([Folder(folder).task(task) for folder in log_folders(job)])
