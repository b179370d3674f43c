"""The last lines of a log, as a terminal would have left them."""

import re
from collections.abc import Sequence
from contextlib import suppress

from gateway.reporting.log_files import LogFolders
from gateway.reporting.log_reader import LogReader, Selection
from gateway.store.folders import LogFile

_LOOKS_BACK = 1 << 20
_MOST_DRAWN, _WIDTH = 8000, 500
_LEAST_OF_EACH = 5
_TOO_CLOSE = 1
_ONLY_TEXT = re.compile(r"[^\x00-\x08\x0b-\x1f\x7f-\x9f]*")


def last_lines(logs: LogFolders, files: Sequence[LogFile], count: int) -> list[str]:
    """Reads a bounded amount. Where both streams were written in the last second, neither hides the other."""
    with suppress(OSError):
        found = {file: status for file in files if (status := logs.status(file)).st_size}
        spans = {file: (max(0, status.st_size - _LOOKS_BACK), status.st_size) for file, status in found.items()}
        counts, end = logs.last_lines_of_each(spans, count), max((each.st_mtime for each in found.values()), default=0)
        latest = {
            each.file: each.start for each in reversed(list(logs.in_order(spans))) if end - each.time <= _TOO_CLOSE
        }
        for file, start in latest.items():
            fair = min(_LEAST_OF_EACH, count // 2)
            short = logs.last_lines_of_each({file: (start, spans[file][1])}, fair)[file] - counts[file]
            if short > 0:
                counts.update({counts.most_common(1)[0][0]: -short, file: short})
        tails = {file: (logs.start_of_last_lines(file, span, counts[file]), span[1]) for file, span in spans.items()}
        text, last = "", None
        for piece in LogReader(logs, Selection()).read_spans(tails):
            text += "\n" * (piece.file != last and text[-1:] not in "\n") + piece.data.decode(errors="replace")
            last = piece.file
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
