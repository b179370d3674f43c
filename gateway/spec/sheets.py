"""Finds the heading and the rows of a CSV or TSV file, among all else that people and instruments put in one."""

import math
import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from gateway.spec.headings import find_heading
from gateway.spec.separated import SEPARATORS, Record, TableError, likely_separator, read_records

_RECORDS_TO_JUDGE_BY = 60
_SECTION = re.compile(rf'(?m)^ *"?\[(\w+)\]"?[ {SEPARATORS}]*$')
_LONGEST_FOOTER = 5
_TOTAL = re.compile(
    r"(?i)(grand |sub-? ?)?(totals?|totale|totaal|gesamt|gesamtergebnis|summe|итого|[合总][计計])"
    r"( samples| count)? ?(:|\(.*\))?"
)
_AMOUNT = re.compile(r"[-$€£ ]*(\d[\d,. ']*([%$€£]| \w+)?)?")
_AVERAGE = re.compile(r"(?i)(mean|average|avg|median|mittelwert|moyenne)\.?:?")
_SUM = re.compile(r"(?i)\b(sum|totals?)\b")


class Sheet:
    """A sheet raises `TableError` where it is unclear. `skipped` is complete once all rows have been read."""

    def __init__(self, text: str, usual_separator: str) -> None:
        """`usual_separator` holds for a single column, which shows none."""
        text, named = without_separator_line(text)
        text, self.skipped = _data_section(text)
        separator = named or likely_separator(text) or usual_separator
        self.heading, rows = _heading_and_first_rows(text, separator)
        if len(self.heading.cells) == 1 and separator not in (named, usual_separator, "\t"):
            separator = usual_separator  # The other one is a part of the values.
            self.heading, rows = _heading_and_first_rows(text, separator)
        self._records = read_records(text, separator)
        self._names = [""] * _has_row_numbers(self.heading, rows) + [cell.strip() for cell in self.heading.cells]
        self.drops_index = not self._names[0] and any(row.cell(0) for row in rows)

    @property
    def names(self) -> list[str]:
        return list(filter(None, self._names))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the line of each row, and its cells in the columns that have names."""
        names, named = self.names, [column for column, name in enumerate(self._names) if name]
        for record in self._records:
            if record.is_comment or record.line <= self.heading.line:
                self.skipped += record.line != self.heading.line
                continue
            if not len(record.cells) == len(self._names) == len(names):
                self._check_width(record, named[-1] + 1)
            values = [record.cells[column] for column in named]
            if values == names:
                raise TableError(record.line, "repeats the heading, and would run as a task. Remove it.")
            yield record.line, values

    def _check_width(self, record: Record, width: int) -> None:
        if len(record.cells) < width:
            lacking = next(filter(None, self._names[len(record.cells) :]))
            cure = "Add the cells, also empty ones. If the line is no task, start it with #."
            raise TableError(record.line, f'ends before the column "{lacking[:40]}", so it may be cut short. {cure}')
        for name, cell in islice(zip_longest(self._names, record.cells, fillvalue=""), self.drops_index, None):
            if cell.strip() and not name:
                cure = f"Name it in line {self.heading.line}, or quote the value that holds a separator."
                raise TableError(record.line, f'"{cell[:40]}" is in a column with no name. {cure}')


def _heading_and_first_rows(text: str, separator: str) -> tuple[Record, list[Record]]:
    top, comments = list[Record](), deque[Record](maxlen=1000)
    for record in read_records(text, separator):
        (comments if record.is_comment else top).append(record)
        if len(top) == _RECORDS_TO_JUDGE_BY:
            break
    if not top:
        raise no_rows(len(comments))
    heading = find_heading(top, comments)
    return heading, [each for each in top if each.line > heading.line]


def no_rows(comments: int) -> TableError:
    cure = "Write the variables' names, and a row below them."
    if comments:
        cure += " A line that starts with # is a comment, unless the # is inside quotes."
    return TableError(1, f"has no rows, so there would be no tasks. {cure}")


def without_separator_line(text: str) -> tuple[str, str | None]:
    """Excel reads and writes a first line that names the separator. This empties that line, and returns both."""
    found = re.match(rf'"?sep=([{SEPARATORS}])"?(?= *\n)', text)
    return (text[found.end() :], found[1]) if found else (text, None)


def has_sections(text: str) -> bool:
    """Says whether this is one of Illumina's sample sheets."""
    return any(re.fullmatch(r"(?i)header|(\w+_)?data", found[1]) for found in _SECTION.finditer(text))


def _data_section(text: str) -> tuple[str, int]:
    """Empties the lines outside the section that lists the samples, and counts those that held anything."""
    if not has_sections(text):
        return text, 0
    sections = list(islice(_SECTION.finditer(text), 1000))
    for pattern in ("data", "bclconvert_data", r"\w+_data"):
        if chosen := [each for each in sections if re.fullmatch(pattern, each[1].lower())]:
            break
    if len(chosen) != 1:
        line = text.count("\n", 0, (chosen[1:] or sections)[0].start()) + 1
        cause = "is a second section of samples" if chosen else "starts a section, but none is called [Data]"
        raise TableError(line, f"{cause}. Call the one whose rows are the tasks [Data], and no other.")
    start = chosen[0].end()
    end = next((each.start() for each in sections if each.start() > start), len(text))
    outside = re.finditer(rf"(?m)^[ {SEPARATORS}]*+\S", f"{text[:start]}\n{text[end:]}")
    return "\n" * text.count("\n", 0, start) + text[start:end], sum(1 for _ in outside)


def _has_row_numbers(heading: Record, rows: Sequence[Record]) -> bool:
    """R's write.table gives each row a name, by default its number in quotes, and leaves them out of the heading."""
    if {len(row.cells) for row in rows} != {len(heading.cells) + 1} or not any(row.cells[-1] for row in rows):
        return False
    if all(re.match(r'"\d+"', row.text) for row in rows):
        return True
    cure = "Add the missing name, in front for R's row names, or quote the values that hold a separator."
    raise TableError(heading.line, f"has one name fewer than the rows have cells. {cure}")


def refuse_units(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
    """A row of units has text above numbers, and that text in brackets or nothing in the first column."""
    is_nameless = not columns[0][0] and all(columns[0][1:])
    for first, *below in (column[:100] for column in columns):
        is_unit = first and math.isnan(_number(first)) and (is_nameless or re.fullmatch(r"\(.+\)|\[[^\d,]+\]", first))
        if is_unit and below and not any(math.isnan(_number(cell)) for cell in below):
            cure = "Start it with #. If it is a task, move it down."
            raise TableError(lines[0], f"looks like a row of units, and would run as a task. {cure}")


def refuse_footer(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
    """Refuses a total or a note among the last rows, which would run as a task."""
    cure = "Remove it, or start it with #. If it is a task, make it the first row."
    for index in range(max(1, len(lines) - _LONGEST_FOOTER), len(lines)):
        label, *rest = [column[index].strip() for column in columns if column[index].strip()] or [""]
        if label in (column[0] for column in columns):
            continue
        is_named = _TOTAL.fullmatch(label) and all(map(_AMOUNT.fullmatch, rest))
        is_bare = not columns[0][index].strip() and all(columns[0][:index])
        may_be_sum = _TOTAL.fullmatch(label) or _SUM.search(label) or is_bare
        if is_named or (may_be_sum and any(_adds_up(column, index) for column in columns)):
            raise TableError(lines[index], f"is a total, and would run as a task. {cure}")
        if _AVERAGE.fullmatch(label) and any(_is_average(column, index) for column in columns):
            raise TableError(lines[index], f"is an average, and would run as a task. {cure}")
        is_set_apart = lines[index] > lines[index - 1] + 1
        is_prose = not rest and " " in label and (is_set_apart or ": " in label)
        if is_prose and any(all(column[:index]) for column in columns[1:]):
            raise TableError(lines[index], f"looks like a note below the table, and would run as a task. {cure}")


def _adds_up(column: Sequence[str], index: int) -> bool:
    above = sum(_number(cell) for cell in column[:index] if cell.strip())
    return index > 1 and above != 0 and math.isclose(_number(column[index]), above, rel_tol=1e-3)


def _is_average(column: Sequence[str], index: int) -> bool:
    above = [number for number in map(_number, column[:index]) if not math.isnan(number)]
    if len(set(above)) < 2:
        return False
    averages = sum(above) / len(above), statistics.median(above)
    return any(math.isclose(_number(column[index]), each, rel_tol=0.03) for each in averages)


def _number(cell: str) -> float:
    """Reads an amount loosely, with a unit and either decimal sign. Other text gives NaN."""
    found = re.fullmatch(r"[$€£]? ?(-?\d[\d,. ']*)[%$€£]?", cell.strip())
    digits = re.sub(r"[ ']|,(?=\d{3}\b)|\.(?=\d{3}[.,])", "", found[1]).replace(",", ".") if found else ""
    return float(digits) if re.fullmatch(r"-?\d+\.?\d*", digits) else math.nan
