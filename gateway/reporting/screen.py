"""Draws a log as lines. A progress bar keeps its last state, and a line that was printed is never drawn over.

A terminal cannot promise that: a log has two streams, whose order is known only to half a second, so a bar that
moves the cursor up may land on a line of the other one.
"""

import re
from bisect import insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gateway.results import LogChunk

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_OTHER_CODES = re.compile(
    r"\x1b(?:\[(?![0-9;:]*m|[0-9]*[AF])[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|(?!\[)[ -/]*[0-~]?)"
    r"|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
)
_MOVES = re.compile(r"(\r?\n|\r|\x08+|(?:\x1b\[[0-9]*[AF])+)")
_CUT_CODE = re.compile(r"\x1b(?:\[[0-?]{0,40})?\Z")
# Rich draws its bars with no carriage return before them.
_DRAWN_BAR = re.compile(r"[━█]{2}.*\d")
_MOST_CARRIED = 2000


@dataclass(eq=False, slots=True)
class Line:
    """Its `text` has no codes but those for colours."""

    stream: str
    text: str = ""
    time: float = 0
    is_bar: bool = False
    """It was written after a carriage return, and may be a state that the next one replaces."""
    may_be_printed: bool = True
    """It began on an empty row, so it may be no state of a bar."""
    is_withdrawn: bool = False


@dataclass
class _Pen:
    """It is where one stream writes."""

    line: Line
    starts_over: bool = False
    returns: int = 0
    above: list[Line] = field(default_factory=list)
    """The cursor may go back up to these lines, which are bars or blank."""
    below: list[Line] = field(default_factory=list)
    cut_code: str = ""


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def plain_text(text: str) -> str:
    return without_colours(_OTHER_CODES.sub("", text)) if "\x1b" in text else text


def _wording(text: str) -> str:
    return re.sub(r"[\W\d]", "", without_colours(text[:100]))[:6]


class Screen:
    def __init__(self, chunks: Iterable[LogChunk], carried: Mapping[str, str] = {}) -> None:
        """`carried` is what `carry` gave for the part of the log before these chunks."""
        self._ended: list[Line] = []
        self._pens: dict[str, _Pen] = {}
        for stream, text in carried.items():
            self._write(stream, text, 0)
        for chunk in chunks:
            self._write(chunk.stream, chunk.valid_text(), chunk.time)

    @property
    def ended(self) -> list[Line]:
        return [line for line in self._ended if not line.is_withdrawn]

    @property
    def open(self) -> list[Line]:
        """These lines may still change. They stand below the others."""
        lines = (line for pen in self._pens.values() for line in (pen.line, *pen.below))
        return [line for line in lines if without_colours(line.text).strip()]

    def carry(self) -> dict[str, str]:
        """Returns for each stream a short text that draws its open lines again. A long line ends here instead."""
        carried = {}
        for stream, pen in self._pens.items():
            if len(pen.line.text) > _MOST_CARRIED:
                self._move_down(pen)
            below = "".join(f"\n\r{line.text}" for line in pen.below)
            below = f"{below}\x1b[{len(pen.below)}A" if 0 < len(below) <= _MOST_CARRIED else ""
            start = (" \r" if pen.line.may_be_printed else "\r") * pen.line.is_bar
            carried[stream] = start + pen.line.text + below + "\r" * min(pen.returns, 2) + pen.cut_code
        return carried

    def _write(self, stream: str, text: str, time: float) -> None:
        if not text:
            return
        for other in self._pens.values():
            if other.line.stream != stream and other.line.text and not (other.line.is_bar or other.starts_over):
                self._move_down(other)
        pen = self._pens.setdefault(stream, _Pen(Line(stream)))
        text = pen.cut_code + text
        pen.cut_code = cut[0] if (cut := _CUT_CODE.search(text[-50:])) else ""
        words, *rest = _MOVES.split(_OTHER_CODES.sub("", text.removesuffix(pen.cut_code)))
        self._put(pen, words, time)
        for move, words in zip(rest[::2], rest[1::2], strict=True):
            if move[-1] == "\n":
                pen.line.time = pen.line.time or time
                self._move_down(pen)
            elif move == "\r":
                pen.starts_over, pen.returns = True, pen.returns + 1
            elif move[0] == "\x1b":
                self._move_up(pen, sum(int(rows[:3] or 1) for rows in re.findall(r"\[([0-9]*)", move)))
            elif words:
                pen.line.text = without_colours(pen.line.text)[: -len(move)]
            self._put(pen, words, time)

    def _put(self, pen: _Pen, words: str, time: float) -> None:
        if words and not (pen.starts_over and not without_colours(words)):
            if pen.starts_over:
                self._start_over(pen, words)
            pen.line.text += words
            pen.line.time = time
            pen.starts_over, pen.returns = False, 0

    def _start_over(self, pen: _Pen, words: str) -> None:
        """Words that had no line break yet stay, unless the new ones are their next state."""
        old = without_colours(pen.line.text[:_MOST_CARRIED])
        if pen.line.may_be_printed and _wording(old) not in ("", _wording(words)) and not _DRAWN_BAR.search(old):
            insort(self._ended, pen.line, key=lambda line: line.time)
        # A bar wipes its row and returns. The next bar returns once more.
        is_wiped = old.isspace() and pen.returns == 1
        pen.line = Line(pen.line.stream, is_bar=bool(pen.returns), may_be_printed=is_wiped or not pen.returns)

    def _move_down(self, pen: _Pen) -> None:
        self._ended.append(line := pen.line)
        if line.is_bar or not line.text or _DRAWN_BAR.search(line.text[:_MOST_CARRIED]):
            pen.above.append(line)
        else:
            pen.above.clear()
        pen.starts_over, pen.returns = bool(pen.below), 0
        pen.line = pen.below.pop(0) if pen.below else Line(line.stream)

    def _move_up(self, pen: _Pen, rows: int) -> None:
        """Only a bar that has just been drawn takes the cursor up. Where it may not go, it gets a new line."""
        if not pen.line.text:
            return
        if not (pen.line.is_bar or pen.above):
            self._move_down(pen)
            return
        for _ in range(min(rows, len(pen.above) or 1)):
            pen.below.insert(0, pen.line)
            left = pen.above.pop() if pen.above else Line(pen.line.stream)
            left.is_withdrawn = True
            pen.line = Line(left.stream, left.text, left.time, left.is_bar, may_be_printed=False)
        pen.starts_over, pen.returns = True, 0
