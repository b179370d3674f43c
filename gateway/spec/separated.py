"""Splits text with separators, such as CSV and TSV, into records."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

SEPARATORS = "\t;,|"
MOST_COLUMNS = 20_000
_LINES_THAT_SHOW_THE_SEPARATOR = 100
# Markdown's fences, and its rule below a heading, count as comments too.
_COMMENT = re.compile(r"(?m) *#.*|```\w*$|[ :]*\|[ :|]*---[ :|-]*$")


class TableError(Exception):
    """Something is wrong with a line of a table. The message has the cure."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Record(NamedTuple):
    """A record is a line that is not empty, or several lines where quotes hold a line break."""

    line: int
    text: str
    cells: list[str]
    is_comment: bool = False

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""


def read_records(text: str, separator: str, *, with_comments: bool = True) -> Iterator[Record]:
    """The csv module cannot say whether a cell had quotes, and only without them do spaces and a # not count."""
    cell = re.compile(rf' *+(?:"((?:[^"]++|"")*+)" *|(?!")([^{separator}\n]*))([{separator}\n]|\Z)')
    filled_line = re.compile(rf"(?m)^(?:[^\S\n]|[{separator}])*+.")
    line, start, at = 1, 0, 0
    while found := filled_line.search(text, at):
        line += text.count("\n", start, found.start())
        start = at = found.start()
        if with_comments and (found := _COMMENT.match(text, at)):
            at = found.end()
            yield Record(line, found[0], [each.strip(' "') for each in found[0].split(separator, MOST_COLUMNS)], True)
            continue
        cells: list[str] = []
        while found := cell.match(text, at):
            quoted, bare, end = found.groups()
            cells.append(bare.rstrip(" ") if quoted is None else quoted.replace('""', '"'))
            at = found.end()
            if end != separator:
                break
            if len(cells) >= MOST_COLUMNS:
                raise TableError(line, f"has more than {MOST_COLUMNS:,} cells. Keep only the columns that tasks need.")
        else:
            cure = "Check this row's quotes, and that commas, semicolons or tabs separate its cells."
            raise TableError(line, f"is not valid CSV: a quote is not closed, or text follows it. {cure}")
        if any(map(str.strip, cells)):
            yield Record(line, text[start:at].rstrip("\n"), cells)


def likely_separator(text: str) -> str | None:
    """Returns the separator that gives the most of the first lines one width, or None if none has any."""

    def agreement(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(TableError):
            records = (each for each in read_records(text, separator) if not each.is_comment)
            for record in islice(records, _LINES_THAT_SHOW_THE_SEPARATOR):
                widths[len(record.cells)] += len(record.cells) > 1
        return max(widths.values(), default=0)

    scores = {separator: agreement(separator) for separator in SEPARATORS if separator in text}
    return max(filter(scores.get, scores), key=scores.__getitem__, default=None)
