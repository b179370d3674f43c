"""The last lines of a log, as a terminal would have left them."""

import re
from collections.abc import Sequence
from contextlib import suppress

from gateway.reporting.log_files import LogFolders
from gateway.reporting.log_reader import LogReader, Selection
from gateway.store.folders import LogFile
from gateway.util.streams import Interleaver

_LOOKS_BACK = 1 << 20
_MOST_DRAWN, _WIDTH = 8000, 500
_ONLY_TEXT = re.compile(r"[^\x00-\x08\x0b-\x1f\x7f-\x9f]*")


def last_lines(logs: LogFolders, files: Sequence[LogFile], count: int) -> list[str]:
    """Reads a bounded amount."""
    with suppress(OSError):
        sizes = {file: logs.status(file).st_size for file in files}
        tails = logs.last_lines({file: (max(0, size - _LOOKS_BACK), size) for file, size in sizes.items()}, count)
        interleave, pieces = Interleaver(), LogReader(logs, Selection()).read_spans(tails)
        text = "".join(interleave(each.file, each.data.decode(errors="replace")) for each in pieces)
        return on_screen(text)[-count:]
    return []


def on_screen(text: str) -> list[str]:
    """Its lines without colours, and with only the last state of what redraws itself."""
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
