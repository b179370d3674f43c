"""Tells whether a line of a table reads as names or as values.

A cell is judged against the values below it. It is *like* them if it has their form, as SRR001 has that of SRR002, and
*unlike* them if it is a word above numbers, paths or ids. A *usual name*, like "sample" or "run_id", marks a heading.
"""

import re
from collections.abc import Callable, Sequence

from gateway.spec.separated import Record

_COLUMNS_TO_JUDGE_BY = 100
_USUAL_NAME = re.compile(
    r"(?i:(\S+ ){0,2}(\S*[^a-z ])?(id|name|sample|subject|file|filename|path|url|run|accession|chrom))"
    r"|\S*[a-z](ID|Id|Name)|.*_(ID|NAME)"
)
WORDS = re.compile(r"[#%$]? ?[^\W\d][\w .,:()\[\]%#/?'+°-]*")
_COMMON_COLUMN = re.compile(
    r"(?i)(gene|tissue|patient|chromosome|region|condition|model|dataset|seed|input|sample|subject|file|folder|dir)s?"
)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def could_be_a_value(name: str, values: Sequence[str]) -> bool:
    """Says whether nothing in a list shows that its first line is a heading, as with TP53 above EGFR."""
    are_data = all(_NUMBER.fullmatch(value) or re.search(r"/|\.[a-z]\w*$", value) for value in values)
    return not (are_data or _USUAL_NAME.fullmatch(name) or _COMMON_COLUMN.fullmatch(name))


def value_in(record: Record, rows: Sequence[Record]) -> str | None:
    """Returns a cell that looks like the values below it, unless the record has more of a heading than of a row."""
    columns = columns_of(record, rows)
    if len(record.cells) == 1 and not (WORDS.fullmatch(cell := record.cell(0)) or _USUAL_NAME.fullmatch(cell)):
        return cell
    if file := next((cell for cell, values in columns if _shares(_file_forms, cell, values)), None):
        return file
    alike = [cell for cell, values in columns if is_like(cell, values)]
    if not alike or has_usual_name(record, rows):
        return None
    return alike[0] if len(alike) >= sum(is_unlike(cell, values) for cell, values in columns) else None


def stands_out(record: Record, rows: Sequence[Record]) -> bool:
    return has_usual_name(record, rows) or any(is_unlike(cell, values) for cell, values in columns_of(record, rows))


def is_only_names(record: Record, rows: Sequence[Record]) -> bool:
    columns = columns_of(record, rows)
    return any(is_unlike(*column) for column in columns) and not any(is_like(*column) for column in columns)


def has_usual_name(record: Record, rows: Sequence[Record]) -> bool:
    return any(
        _USUAL_NAME.fullmatch(cell) and 2 * sum(1 for value in values if _USUAL_NAME.fullmatch(value)) <= len(values)
        for cell, values in columns_of(record, rows)
    )


def columns_of(record: Record, rows: Sequence[Record]) -> list[tuple[str, list[str]]]:
    """Pairs each filled cell with the values below it."""
    if len(record.cells) > 1:
        rows = [row for row in rows if row.cells != record.cells]  # Tables that were joined repeat their heading.
    return [
        (_shortened(cell), [_shortened(value) for row in rows if (value := row.cell(column))])
        for column in range(min(len(record.cells), _COLUMNS_TO_JUDGE_BY))
        if (cell := record.cell(column))
    ]


def _shortened(cell: str) -> str:
    return cell if len(cell) < 200 else cell[:100] + cell[-100:]


def is_like(cell: str, values: Sequence[str]) -> bool:
    return cell in values or _shares(_forms, cell, values)


def _shares(forms_of: Callable[[str], set[tuple[str, str]]], cell: str, values: Sequence[str]) -> bool:
    forms = forms_of(cell)
    return bool(values) and 2 * sum(1 for value in values if forms & forms_of(value)) >= len(values)


def is_unlike(cell: str, values: Sequence[str]) -> bool:
    """Says whether this is a name above numbers, paths or ids, or in capitals above small letters."""
    are_data = all(re.search(r"[\d/]|\.\w+$", value) or (cell.isupper() and value.islower()) for value in values)
    return bool(values and are_data and WORDS.fullmatch(cell) and not is_like(cell, values))


def _file_forms(cell: str) -> set[tuple[str, str]]:
    """Returns a file's extension and where its path starts, which no heading shares with its values."""
    found = {"extension": re.search(r"\.[A-Za-z]\w*$", cell), "start": re.match(r"[^\s/]*/", cell)}
    return {(kind, each[0]) for kind, each in found.items() if each}


def _forms(cell: str) -> set[tuple[str, str]]:
    """Returns what the values of one column tend to share. A plain word has none of it."""
    if _NUMBER.fullmatch(cell):
        return {("number", "")}
    forms = set()
    if re.search(r"\d", cell):
        forms.add(("pattern", re.sub(r"\d+", "0", re.sub("[A-Za-z]+", "a", cell))))
    if re.fullmatch("[ACGTUN+-]{6,}", cell):
        forms.add(("bases", ""))
    if re.fullmatch(r"(?=.*\d)[0-9a-f-]{7,}", cell):
        forms.add(("digest", ""))
    if re.fullmatch(r"\S*/\S{3,}", cell):
        forms.add(("path", ""))
    if found := re.search(r"\.\w+$", cell):
        forms.add(("extension", found[0]))
    if found := re.match(r"[^\W_]{3,}[_-]", cell):
        forms.add(("prefix", found[0].ljust(len(cell))))
    return forms
