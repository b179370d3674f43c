"""A bounded piece of one log file, so that a log of any size opens at once."""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path

from gateway.store.folders import JobFolder, LogFile, log_files
from gateway.store.log_folders import log_folders
from gateway.store.tables import JobRow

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
    folders = (folder if task is None else JobFolder(folder).task(task).path for folder in log_folders(job))
    return sorted(file for folder in folders for file in log_files(folder))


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
