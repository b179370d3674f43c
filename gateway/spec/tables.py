"""Reads a sweep's rows from a CSV, TSV or JSON Lines file."""

import hashlib
import json
import math
import re
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from gateway.errors import InputError
from gateway.spec.document import decoded, read_bytes
from gateway.spec.fields import as_text
from gateway.spec.headings import could_be_a_value, find_heading
from gateway.spec.matrix import Matrix, Table
from gateway.spec.sections import MAX_TASKS
from gateway.spec.separated import SEPARATORS, Record, TableError, likely_separator, read_records
from gateway.spec.variables import as_variables, not_reserved, why_it_cannot_arrive
from gateway.util.units import count_of

MAX_CELLS = 2_000_000
_Row = tuple[int, list[str]]  # It has its line first.

_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): 'is a workbook or an archive, not text. Save the sheet as "CSV UTF-8".',
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "is compressed. Unpack it, and name the table that it holds.",
    (b"PAR1\x15", b"ARROW1\x00"): "is a Parquet or Arrow file, not text. Export it as CSV.",
    (b"<?xml", b"<html", b"<!DOCTYPE"): 'is a web page or a workbook in XML. Save the sheet as "CSV UTF-8".',
}
_COMMENT = re.compile(r"(?m)^ *#")
_JSON = re.compile(r'(?:\s*+#.*+)*+\s*+(\{|\[\s*[{\["])')
# An object becomes a tuple of pairs, so that a repeated key shows.
_JSON_AS_TEXT = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str)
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


def read_table(path: Path) -> Table:
    raw = read_bytes(path)
    if fault := next((words for starts, words in _NOT_TEXT.items() if raw.startswith(starts)), None):
        raise InputError.at(path, fault)
    text, suffix = decoded(raw, str(path)), path.suffix.lower()
    try:
        if (_JSON.match(text) or suffix in (".json", ".jsonl", ".ndjson")) and not _has_sections(text):
            table = _json_table(text)
        else:
            table = _separated_table(text, "\t" if suffix == ".tsv" else ",")
    except TableError as error:
        raise InputError.at(f"{path}:{error.line}", str(error)) from None
    table.path, table.digest = path, hashlib.sha256(raw).hexdigest()
    return table


def gives_tasks(path: Path, tasks: Matrix) -> bool:
    """Says whether the table still has exactly these tasks, in this order."""
    with suppress(InputError):
        if read_table(path) == tasks:
            return True
    # A run that an earlier release stored has a task for every line below the first, and any name for a column.
    with suppress(InputError):
        text, _ = _without_separator_line(decoded(read_bytes(path), str(path)))
        return any(_is_line_by_line(text, separator, tasks) for separator in SEPARATORS)
    return False


def _is_line_by_line(text: str, separator: str, tasks: Matrix) -> bool:
    with suppress(TableError, ValueError):
        if _JSON.match(text):
            rows: Iterator[dict[str, str]] = (row for _, row in _json_rows(text))
        else:
            records = read_records(text, separator, with_comments=False)
            names = [cell.strip() for heading in islice(records, 1) for cell in heading.cells]
            pairs = (zip_longest(names, record.cells, fillvalue="") for record in records)
            rows = ({name: cell for name, cell in each if name or cell.strip()} for each in pairs)
        return all(row == tasks.values_of(index) for row, index in zip(rows, tasks.indexes, strict=True))
    return False


def _json_table(text: str) -> Table:
    comments = sum(1 for _ in _COMMENT.finditer(text))
    first_line, first = next(_json_rows(text), (1, {}))
    if not first:
        raise _no_rows(comments)

    def values() -> Iterator[_Row]:
        for line, row in _json_rows(text):
            if odd := row.keys() ^ first.keys():
                lacks, has = (line, first_line) if (name := min(odd)) in first else (first_line, line)
                raise TableError(lacks, f"lacks {name[:60]}, which line {has} has. Give each row the same variables.")
            yield line, [row[name] for name in first]

    table, _ = _gather(_variables(list(first), first_line), values())
    table.left_out = _in_words(comments)
    return table


def _json_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    line, start = 1, 0
    for found in re.finditer(r"(?m)^[^\S\n]*+[^#\s].*", text):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            pairs = _JSON_AS_TEXT.decode(found[0])
        except (ValueError, RecursionError):
            pairs = None
        if not (pairs and isinstance(pairs, tuple)):
            raise TableError(line, 'is not a JSON object. Write one on each line, like {"SAMPLE": "a1"}.')
        row: dict[str, Any] = {}
        for name, value in pairs:
            if isinstance(value, tuple | list):
                cause = f"{name[:40]} holds a list or an object, which no variable can."
                raise TableError(line, f"{cause} Write it as text.")
            if name in row:
                raise TableError(line, f'"{name[:40]}" is there twice. Keep one.')
            row[name] = "" if value is None else as_text(value) if isinstance(value, bool) else value
        yield line, row


def _variables(headings: Sequence[str], line: int) -> list[str]:
    try:
        names = as_variables(headings)
    except ValueError as error:
        raise TableError(line, f"among the columns' names, {error}") from None
    for name in names:
        try:
            fault = why_it_cannot_arrive(not_reserved(name))
        except ValueError as error:
            fault = str(error)
        if fault:
            raise TableError(line, f"the column {name[:60]} {fault}")
    return names


def _gather(names: Sequence[str], rows: Iterable[_Row]) -> tuple[Table, list[int]]:
    """Returns the table and the line of each row. It stops at the first row beyond a limit."""
    table, lines = Table({name: [] for name in names}, zipped=True), []
    for line, values in rows:
        lines.append(line)
        if len(lines) > MAX_TASKS:
            raise TableError(line, f"makes more than {MAX_TASKS:,} tasks. Split the table, or do more in each task.")
        if len(lines) * len(names) > MAX_CELLS:
            cure = "Split it, or keep only the columns that tasks need."
            raise TableError(line, f"brings the table to more than {MAX_CELLS:,} values. {cure}")
        try:
            for column, value in zip(table.values(), values, strict=True):
                column.append(as_text(value))
        except ValueError as error:
            raise TableError(line, f"a value {error}") from None
    return table, lines


def _in_words(lines: int, *, index: bool = False) -> str | None:
    parts = [count_of(lines, "line")] * bool(lines) + ["the unnamed first column"] * index
    return f"{' and '.join(parts)} of the table skipped" if parts else None


def _separated_table(text: str, usual_separator: str) -> Table:
    """`usual_separator` holds for a single column, which shows none."""
    text, named = _without_separator_line(text)
    text, skipped = _data_section(text)
    separator = named or likely_separator(text) or usual_separator
    heading, top = _heading_and_first_rows(text, separator)
    if len(heading.cells) == 1 and separator not in (named, usual_separator, "\t"):
        separator = usual_separator  # The other one is a part of the values.
        heading, top = _heading_and_first_rows(text, separator)
    columns = [""] * _has_row_numbers(heading, top) + [cell.strip() for cell in heading.cells]
    drops_index = not columns[0] and any(row.cell(0) for row in top)
    names = list(filter(None, columns))

    def rows() -> Iterator[_Row]:
        nonlocal skipped
        for record in read_records(text, separator):
            if record.is_comment or record.line <= heading.line:
                skipped += record.line != heading.line
            elif (values := _named_cells(record, columns, drops_index, heading.line)) == names:
                raise TableError(record.line, "repeats the heading, and would run as a task. Remove it.")
            else:
                yield record.line, values

    table, lines = _gather(_variables(names, heading.line), rows())
    if not lines:
        raise _no_rows(skipped)
    _refuse_units(list(table.values()), lines)
    _refuse_footer(list(table.values()), lines)
    if len(table) == 1 and not heading.is_comment and could_be_a_value(names[0], *table.values()):
        table.doubtful_heading = heading.line
    table.left_out = _in_words(skipped, index=drops_index)
    return table


def _named_cells(record: Record, columns: Sequence[str], drops_index: bool, heading_line: int) -> list[str]:
    if lacking := next(filter(None, columns[len(record.cells) :]), None):
        cure = "Add the cells, also empty ones. If the line is no task, start it with #."
        raise TableError(record.line, f'ends before the column "{lacking[:40]}", so it may be cut short. {cure}')
    values = []
    for name, cell in islice(zip_longest(columns, record.cells, fillvalue=""), drops_index, None):
        if name:
            values.append(cell)
        elif cell.strip():
            cure = f"Name it in line {heading_line}, or quote the value that holds a separator."
            raise TableError(record.line, f'"{cell[:40]}" is in a column with no name. {cure}')
    return values


def _heading_and_first_rows(text: str, separator: str) -> tuple[Record, list[Record]]:
    top, comments = list[Record](), deque[Record](maxlen=1000)
    for record in read_records(text, separator):
        (comments if record.is_comment else top).append(record)
        if len(top) == _RECORDS_TO_JUDGE_BY:
            break
    if not top:
        raise _no_rows(len(comments))
    heading = find_heading(top, comments)
    return heading, [each for each in top if each.line > heading.line]


def _no_rows(comments: int) -> TableError:
    cure = "Write the variables' names, and a row below them."
    if comments:
        cure += " A line that starts with # is a comment, unless the # is inside quotes."
    return TableError(1, f"has no rows, so there would be no tasks. {cure}")


def _without_separator_line(text: str) -> tuple[str, str | None]:
    """Excel reads and writes a first line that names the separator. This empties that line, and returns both."""
    found = re.match(rf'"?sep=([{SEPARATORS}])"?(?= *\n)', text)
    return (text[found.end() :], found[1]) if found else (text, None)


def _has_sections(text: str) -> bool:
    """Says whether this is one of Illumina's sample sheets."""
    return any(re.fullmatch(r"(?i)header|(\w+_)?data", found[1]) for found in _SECTION.finditer(text))


def _data_section(text: str) -> tuple[str, int]:
    """Empties the lines outside the section that lists the samples, and counts those that held anything."""
    if not _has_sections(text):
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


def _refuse_units(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
    """A row of units has text above numbers, and that text in brackets or nothing in the first column."""
    is_nameless = not columns[0][0] and all(columns[0][1:])
    for first, *below in (column[:100] for column in columns):
        is_unit = first and math.isnan(_number(first)) and (is_nameless or re.fullmatch(r"\(.+\)|\[[^\d,]+\]", first))
        if is_unit and below and not any(math.isnan(_number(cell)) for cell in below):
            cure = "Start it with #. If it is a task, move it down."
            raise TableError(lines[0], f"looks like a row of units, and would run as a task. {cure}")


def _refuse_footer(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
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
