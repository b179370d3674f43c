"""Refuses the rows of a sheet that are no tasks: units below the heading, and totals and notes at the end."""

import math
import re
import statistics
from collections.abc import Sequence

from gateway.spec.separated import TableError

_LONGEST_FOOTER = 5
_TOTAL = re.compile(
    r"(?i)(grand |sub-? ?)?(totals?|totale|totaal|gesamt|gesamtergebnis|summe|итого|[合总][计計])"
    r"( samples| count)? ?(:|\(.*\))?"
)
_AMOUNT = re.compile(r"[-$€£ ]*(\d[\d,. ']*([%$€£]| \w+)?)?")
_AVERAGE = re.compile(r"(?i)(mean|average|avg|median|mittelwert|moyenne)\.?:?")
_SUM = re.compile(r"(?i)\b(sum|totals?)\b")


def refuse_units(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> None:
    """Such a row has text above a column of numbers, and that text in brackets or nothing in the first column."""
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
        if not rest and " " in label and (is_set_apart or ": " in label) and _are_filled(columns[1:], index):
            raise TableError(lines[index], f"looks like a note below the table, and would run as a task. {cure}")


def _are_filled(columns: Sequence[Sequence[str]], rows: int) -> bool:
    return any(all(column[:rows]) for column in columns)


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
