"""Tells a table's heading from the titles and comments above it, and refuses where that would be a guess.

A cell is judged against the values below it. It is *like* them if it has their form, as SRR001 has that of SRR002, and
*unlike* them if it is a word above numbers, paths or ids. A *usual name*, like "sample" or "run_id", marks a heading.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from gateway.spec.separated import Record, TableError

_LONGEST_TITLE = 30
_COLUMNS_TO_JUDGE_BY = 100
_USUAL_NAME = re.compile(
    r"(?i:(\S+ ){0,2}(\S*[^a-z ])?(id|name|sample|subject|file|filename|path|url|run|accession|chrom))"
    r"|\S*[a-z](ID|Id|Name)|.*_(ID|NAME)"
)
_WORDS = re.compile(r"[#%$]? ?[^\W\d][\w .,:()\[\]%#/?'+°-]*")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def find_heading(top: Sequence[Record], comments: Sequence[Record]) -> Record:
    """`top` has the table's first records that are no comments, and `comments` the others up to there."""
    while True:
        while len(top) > 2 and _is_title_as_wide_as_the_table(top):
            top = top[1:]
        heading = _commented_heading(top, comments)
        if heading or not (start := _end_of_narrow_title(top)):
            break
        comments, top = [each for each in comments if each.line > top[start - 1].line], top[start:]
    heading, rows = (heading, top) if heading else (top[0], top[1:])
    if value := _value_in(heading, rows):
        example = "SAMPLE" if len(heading.filled) == 1 else "SAMPLE,READS"
        cure = f'Start the table with a line that names its columns in words, like "{example}".'
        raise TableError(heading.line, f'"{value[:40]}" looks like a value, so the table has no heading. {cure}')
    if len(heading.cells) == 1:
        _refuse_spaces_as_separators(heading, rows)
    _refuse_second_heading(rows)
    return heading


def _commented_heading(top: Sequence[Record], comments: Sequence[Record]) -> Record | None:
    """Finds a heading that starts with #, as `#SampleID` does."""
    first, fitting = top[0], []
    for comment in (each for each in comments if each.line < first.line):
        record = comment._replace(cells=[comment.cells[0].lstrip("# "), *comment.cells[1:]])
        is_prose = ", " in record.text and ", " not in first.text
        is_prose |= len(record.cells) == 1 and not re.fullmatch(r"#[\w.-]+", record.text)
        is_remark = is_prose or record.text.startswith(("##", "#q2:")) or not record.filled
        names_all = all(record.cell(column) or not first.cell(column) for column in range(1, len(first.cells)))
        if not is_remark and len(record.cells) == len(first.cells) and names_all:
            fitting.append(record)
    names = [each for each in fitting if not _value_in(each, top) and all(map(_WORDS.fullmatch, each.filled))]
    if not names or _has_usual_name(first, top[1:]) or {*names[-1].filled} & {*first.filled}:
        return None
    if usual := next((each for each in names if _has_usual_name(each, top)), None):
        if usual.cell(0) == "SampleID" or not _is_only_names(first, top[1:]):
            return usual
    elif len(top) == 1 or _value_in(first, top[1:]):
        return names[-1]
    elif _stands_out(first, top[1:]):
        return None
    cure = "If it names the columns, remove the #. If it is a comment, start it with ##."
    raise TableError((usual or names[-1]).line, f"could be the heading, and so could line {first.line}. {cure}")


def _end_of_narrow_title(top: Sequence[Record]) -> int:
    """Counts the records above the first that fills the table's columns, if that one is a heading and they are not."""
    used = _columns_in_use(top)
    start = len(list(takewhile(lambda record: not all(map(record.cell, used)), top)))
    if not 0 < start < min(len(top) - 1, _LONGEST_TITLE):
        return 0
    title, heading, rows = top[:start], top[start], top[start + 1 :]
    if _value_in(heading, rows) or all(len(row.cells) <= max(used) for row in rows):
        return 0
    is_set_apart, is_only_names = heading.line > title[-1].end + 1, _is_only_names(heading, rows)
    if is_set_apart and is_only_names:
        return start
    if (is_set_apart or (is_only_names and _has_usual_name(heading, rows))) and not _has_usual_name(title[0], top[1:]):
        return start
    are_single = all(len(each.filled) == 1 for each in title)
    if not are_single and (_stands_out(title[0], top[1:]) or not _stands_out(heading, rows)):
        return 0
    is_padded = are_single and len(heading.filled) > 2 and len(title[0].cells) > 1
    # The values of a list may be sentences or commands, which have a space after each separator.
    is_clear = _has_usual_name(heading, rows) or (_stands_out(heading, rows) and not re.search("[,;|] ", heading.text))
    if is_clear or is_padded or _is_sentence(title[0]):
        return start
    cure = "If it is a title, start it with #. If not, name every column, and quote the values that hold a separator."
    raise TableError(title[0].line, f"could be the heading, or a title above the wider line {heading.line}. {cure}")


def _columns_in_use(top: Sequence[Record]) -> list[int]:
    """Returns those that most rows fill, or else that any does. The first is left out, since it may have no name."""

    def counts(records: Sequence[Record]) -> Counter[int]:
        return Counter(column for each in records for column, cell in enumerate(each.cells) if column and cell.strip())

    lower = top[len(top) // 2 :]
    return [column for column, count in counts(lower).items() if 2 * count > len(lower)] or list(counts(top))


def _is_sentence(record: Record) -> bool:
    return len(record.filled) == 1 and len(record.filled[0].split()) > 2


def _is_title_as_wide_as_the_table(top: Sequence[Record]) -> bool:
    """Such a title shows by the empty line below it, or by reading like a sentence."""
    first, second, *rows = top
    if len(first.filled) != len(second.filled) or _has_usual_name(first, top[1:]):
        return False
    is_usual, is_only_names = _has_usual_name(second, rows), _is_only_names(second, rows)
    is_list, is_plain = len(first.cells) == 1, all(cell.isidentifier() for cell in first.filled)
    if not (is_only_names or is_usual or (is_list and _is_sentence(first))) or _value_in(second, rows):
        return False
    is_set_apart = second.line > first.end + 1 and rows[0].line == second.end + 1
    has_prose_comma = ", " in first.text and '"' not in first.text and not any(", " in each.text for each in top[1:])
    is_marked = is_set_apart or has_prose_comma
    if (is_marked and (not is_plain or (is_usual and is_only_names))) or (_is_sentence(first) and is_usual):
        return True
    if is_marked or (is_usual and (is_only_names or is_list)) or (is_list and not is_plain):
        cure = "If it is a title, start it with #. If it is the heading, end the name of a column with _ID or _NAME."
        raise TableError(first.line, f"could be the heading, or a title above line {second.line}. {cure}")
    return False


def _refuse_spaces_as_separators(heading: Record, rows: Sequence[Record]) -> None:
    if rows and (words := len(heading.cell(0).split())) > 1 and all(len(row.text.split()) >= words for row in rows):
        cure = "Use commas, semicolons or tabs. If it is one column, write its name without spaces."
        raise TableError(heading.line, f"seems to have spaces between its columns. {cure}")


def _refuse_second_heading(rows: Sequence[Record]) -> None:
    """Below an empty line, it starts another table or ends a block of titles."""
    for at in range(1, len(rows) - 1):
        record, below = rows[at], rows[at + 1 :]
        if record.line > rows[at - 1].end + 1 and below[0].line == record.end + 1 and _is_only_names(record, below):
            unlike = [_is_unlike(*column) for column in _columns(record, below)]
            if _has_usual_name(record, below) or (len(unlike) > 1 and all(unlike)):
                cure = "Start the lines that are no tasks with #. If it is a task, remove the empty line above it."
                raise TableError(record.line, f"looks like a second heading. {cure}")


def _value_in(record: Record, rows: Sequence[Record]) -> str | None:
    """Returns a cell that looks like the values below it, unless the record has more of a heading than of a row."""
    columns = _columns(record, rows)
    if len(record.cells) == 1 and not (_WORDS.fullmatch(cell := record.cell(0)) or _USUAL_NAME.fullmatch(cell)):
        return cell
    alike = [cell for cell, values in columns if _is_like(cell, values)]
    if not alike or _has_usual_name(record, rows):
        return None
    return alike[0] if len(alike) >= sum(_is_unlike(cell, values) for cell, values in columns) else None


def _stands_out(record: Record, rows: Sequence[Record]) -> bool:
    return _has_usual_name(record, rows) or any(_is_unlike(cell, values) for cell, values in _columns(record, rows))


def _is_only_names(record: Record, rows: Sequence[Record]) -> bool:
    columns = _columns(record, rows)
    return any(_is_unlike(*column) for column in columns) and not any(_is_like(*column) for column in columns)


def _has_usual_name(record: Record, rows: Sequence[Record]) -> bool:
    return any(
        _USUAL_NAME.fullmatch(cell) and 2 * sum(1 for value in values if _USUAL_NAME.fullmatch(value)) <= len(values)
        for cell, values in _columns(record, rows)
    )


def _columns(record: Record, rows: Sequence[Record]) -> list[tuple[str, list[str]]]:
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


def _is_like(cell: str, values: Sequence[str]) -> bool:
    if not values:
        return False
    forms = _forms(cell)
    return cell in values or 2 * sum(1 for value in values if forms & _forms(value)) >= len(values)


def _is_unlike(cell: str, values: Sequence[str]) -> bool:
    """Says whether this is a name above numbers, paths or ids, or in capitals above small letters."""
    are_data = all(re.search(r"[\d/]|\.\w+$", value) or (cell.isupper() and value.islower()) for value in values)
    return bool(values and are_data and _WORDS.fullmatch(cell) and not _is_like(cell, values))


def _forms(cell: str) -> set[tuple[str, str]]:
    """Returns what the values of one column tend to share. A plain word has none of it."""
    if _NUMBER.fullmatch(cell):
        return {("number", "")}
    forms = set()
    if re.search(r"\d", cell):
        forms.add(("pattern", re.sub(r"\d+", "0", re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", cell)))))
    if re.fullmatch(r"(?=.*\d)[0-9a-f-]{7,}", cell):
        forms.add(("digest", ""))
    if re.fullmatch(r"\S*/\S{3,}", cell):
        forms.add(("path", ""))
    if found := re.search(r"\.\w+$", cell):
        forms.add(("extension", found[0]))
    if found := re.match(r"[^\W_]{3,}[_-]", cell):
        forms.add(("prefix", found[0].ljust(len(cell))))
    return forms
