"""Reads a sweep's rows from a CSV, TSV or JSON Lines file."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter, ValidationError

from gateway.errors import InputError, Problem
from gateway.spec.document import read_text
from gateway.spec.fields import as_text
from gateway.spec.job import OwnVariable
from gateway.spec.matrix import Matrix

Rows = Iterator[tuple[int, dict[str, str]]]
"""Each with its line."""


def read_table(path: Path) -> Matrix:
    text = read_text(path)
    rows = dict(_json_rows(text, path) if text.lstrip().startswith(("{", "[")) else _separated_rows(text, path))
    if not rows:
        _refuse(path, 1, "has no rows, so there would be no tasks. Write the variables' names, and a row below them.")
    names = column_names(rows.values())
    for line, row in rows.items():
        if missing := [name for name in names if name not in row]:
            _refuse(path, line, f"lacks {missing[0]}, which other rows have. Give each row the same variables.")
        try:
            row.update({name: as_text(value) for name, value in row.items()})
        except ValueError as error:
            _refuse(path, line, f"a value {error}")
    return Matrix({name: [row[name] for row in rows.values()] for name in names}, zipped=True)


def column_names(rows: Iterable[Mapping[str, str]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _separated_rows(text: str, path: Path) -> Rows:
    # Excel reads and writes a first line that names the separator.
    if found := re.match(r'"?sep=([,;|\t])"?(?= *\n)', text):
        text = text[found.end() :]
    # No variable's name holds a separator, so the heading shows which one is meant.
    found = re.match(r"\s*[^\n,;|\t]*([,;|\t])", text.lstrip("\n")) or found
    separator = found[1] if found else "\t" if path.suffix.lower() == ".tsv" else ","
    text = re.sub(rf'(?m)("[^"]*")|(?<! ) +(?=[{separator}]|$)', r"\1", text)  # Spaces count only inside quotes.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    names: list[str] = []
    start = 1
    try:
        for cells in reader:
            line, start = start, reader.line_num + 1
            if not any(map(str.strip, cells)):
                continue
            if not names:
                names = [cell.strip() for cell in cells]
                _check_names([name for name in names if name], path, line)
                continue
            pairs = list(zip_longest(names, cells, fillvalue=""))
            if stray := next((cell for name, cell in pairs if cell.strip() and not name), None):
                _refuse(path, line, f'"{stray[:40]}" is in a column with no name. Name it, or quote the value.')
            yield line, {name: cell for name, cell in pairs if name}
    except csv.Error as error:
        _refuse(path, start, f"is not valid CSV ({error}). Check this row's quotes.")


def _json_rows(text: str, path: Path) -> Rows:
    checked: set[str] = set()
    for line, piece in enumerate(text.split("\n"), 1):
        if not piece.strip():
            continue
        try:
            row = json.loads(piece, parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError):
            row = None
        if not (row and isinstance(row, dict)):
            _refuse(path, line, 'is not a JSON object. Write one on each line, like {"SAMPLE": "a1"}.')
        if nested := [name for name, value in row.items() if isinstance(value, dict | list)]:
            _refuse(path, line, f"{nested[0][:40]} holds a list or an object, which no variable can. Write it as text.")
        if not row.keys() <= checked:
            _check_names(list(row), path, line)
            checked.update(row)
        yield line, {name: "" if value is None else value for name, value in row.items()}


def _check_names(names: list[str], path: Path, line: int) -> None:
    if len(set(names)) < len(names):
        _refuse(path, line, "names a column twice. Rename one.")
    try:
        TypeAdapter(list[OwnVariable]).validate_python(names)
    except ValidationError as error:
        _refuse(path, line, f"a column's name {error.errors()[0]['ctx']['error']}")


def _refuse(path: Path, line: int, message: str) -> NoReturn:
    raise InputError(Problem(f"{path}:{line}", "", message))
