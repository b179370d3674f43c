"""Reads a sweep's rows from a CSV, TSV or JSON Lines file."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from gateway.errors import InputError, Problem
from gateway.spec.document import decoded, read_bytes
from gateway.spec.fields import as_text
from gateway.spec.headings import could_be_a_value
from gateway.spec.job import not_reserved
from gateway.spec.matrix import Matrix, Table
from gateway.spec.sections import MAX_TASKS
from gateway.spec.separated import SEPARATORS, TableError, read_records
from gateway.spec.sheets import Sheet, has_sections, no_rows, refuse_footer, refuse_units, without_separator_line
from gateway.spec.variables import as_variables, why_it_cannot_arrive
from gateway.util.units import count_of

MAX_CELLS = 2_000_000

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


def read_table(path: Path) -> Table:
    raw = read_bytes(path)
    if fault := next((words for starts, words in _NOT_TEXT.items() if raw.startswith(starts)), None):
        raise InputError(Problem(str(path), "", fault))
    text, suffix = decoded(raw, str(path)), path.suffix.lower()
    try:
        if (_JSON.match(text) or suffix in (".json", ".jsonl", ".ndjson")) and not has_sections(text):
            table = _json_table(text)
        else:
            table = _separated_table(Sheet(text, "\t" if suffix == ".tsv" else ","))
    except TableError as error:
        raise InputError(Problem(f"{path}:{error.line}", "", str(error))) from None
    table.path, table.digest = path, hashlib.sha256(raw).hexdigest()
    return table


def gives_tasks(path: Path, tasks: Matrix) -> bool:
    """Says whether the table still has exactly these tasks, in this order."""
    with suppress(InputError):
        if read_table(path) == tasks:
            return True
    # A run that an earlier release stored has a task for every line below the first, and any name for a column.
    with suppress(InputError):
        text, _ = without_separator_line(decoded(read_bytes(path), str(path)))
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


def _separated_table(sheet: Sheet) -> Table:
    table, lines = _gather(_variables(sheet.names, sheet.heading.line), sheet.rows())
    if not lines:
        raise no_rows(sheet.skipped)
    refuse_units(list(table.values()), lines)
    refuse_footer(list(table.values()), lines)
    if len(table) == 1 and not sheet.heading.is_comment and could_be_a_value(sheet.names[0], *table.values()):
        table.doubtful_heading = sheet.heading.line
    table.left_out = _in_words(sheet.skipped, index=sheet.drops_index)
    return table


def _json_table(text: str) -> Table:
    comments = sum(1 for _ in _COMMENT.finditer(text))
    first_line, first = next(_json_rows(text), (1, {}))
    if not first:
        raise no_rows(comments)

    def values() -> Iterator[tuple[int, list[str]]]:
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


def _gather(names: Sequence[str], rows: Iterable[tuple[int, list[str]]]) -> tuple[Table, list[int]]:
    """Returns the table and the line of each row. It stops at the first row beyond a limit."""
    table, lines = Table({name: [] for name in names}, zipped=True), list[int]()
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
