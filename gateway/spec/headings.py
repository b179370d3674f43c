"""Tells a table's heading from the titles and comments above it.

The candidates are the first line, unless it is clearly no heading, and any rival that reads as one too. A single
candidate is the heading. With two, the table is refused, since a wrong guess would drop a task or make one up.

A cell is judged against the values below it. It is *like* them if it has their form, as SRR001 has that of SRR002, and
*unlike* them if it is a word above numbers, paths or ids. A *usual name*, like "sample" or "run_id", marks a heading.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile

from gateway.spec.separated import Record, TableError

Records = Sequence[Record]
_LONGEST_TITLE = 30
_COLUMNS_TO_JUDGE_BY = 100
_USUAL_NAME = re.compile(
    r"(?i:(\S+ ){0,2}(\S*[^a-z ])?(id|name|sample|subject|file|filename|path|url|run|accession|chrom))"
    r"|\S*[a-z](ID|Id|Name)|.*_(ID|NAME)"
)
_WORDS = re.compile(r"[#%$]? ?[^\W\d][\w .,:()\[\]%#/?'+°-]*")
_COMMON_COLUMN = re.compile(
    r"(?i)(gene|tissue|patient|chromosome|region|condition|model|dataset|seed|input|sample|subject|file|folder|dir)s?"
)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def find_heading(top: Records, comments: Records) -> Record:
    """`top` has the table's first records that are no comments, and `comments` the others up to there."""
    heading = _below_wide_title(top) or _in_comment(top, comments) or _below_narrow_title(top) or top[0]
    if heading.line > top[0].line:  # A title may have another below it.
        start = top.index(heading)
        if len(heading.filled) != len(top[0].filled):  # No heading stands above a narrow title.
            comments = [each for each in comments if each.line > top[start - 1].line]
        return find_heading(top[start:], comments)
    rows = [each for each in top if each.line > heading.line]
    if value := value_in(heading, rows):
        example = "SAMPLE" if len(heading.filled) == 1 else "SAMPLE,READS"
        cure = f'Start the table with a line that names its columns in words, like "{example}".'
        raise TableError(heading.line, f'"{value[:40]}" looks like a value, so the table has no heading. {cure}')
    if len(heading.cells) == 1:
        _refuse_spaces_as_separators(heading, rows)
    _refuse_second_heading(rows)
    return _among_rows(heading, rows) or heading


def _if_alone(rival: Record, is_alone: bool, first: Record, cure: str) -> Record:
    """A rival is another line that could be the heading. It `is_alone` if the first is clearly a title or a row."""
    if is_alone:
        return rival
    if rival.is_comment:
        raise TableError(rival.line, f"could be the heading, and so could line {first.line}. {cure}")
    raise TableError(first.line, f"could be the heading, or a title above line {rival.line}. {cure}")


def _in_comment(top: Records, comments: Records) -> Record | None:
    """Finds a heading that starts with #, as `#SampleID` does."""
    first, *rows = top
    above = (each._replace(cells=[each.cells[0].lstrip("# "), *each.cells[1:]]) for each in comments)
    names = [each for each in above if each.line < first.line and _names_the_columns(each, top)]
    if not names or has_usual_name(first, rows) or {*names[-1].filled} & {*first.filled}:
        return None
    cure = "If it names the columns, remove the #. If it is a comment, start it with ##."
    if usual := next((each for each in names if has_usual_name(each, top)), None):
        return _if_alone(usual, usual.cell(0) == "SampleID" or not is_only_names(first, rows), first, cure)
    is_row = not rows or bool(value_in(first, rows))
    return _if_alone(names[-1], is_row, first, cure) if is_row or not stands_out(first, rows) else None


def _names_the_columns(comment: Record, top: Records) -> bool:
    first = top[0]
    if comment.text.startswith(("##", "#q2:")) or not comment.filled or len(comment.cells) != len(first.cells):
        return False
    is_prose = ", " in comment.text and ", " not in first.text and any(" " in cell for cell in comment.cells)
    if is_prose or (len(comment.cells) == 1 and not re.fullmatch(r"#[\w.-]+", comment.text)):
        return False
    names_all = all(comment.cell(column) or not first.cell(column) for column in range(1, len(first.cells)))
    return names_all and not value_in(comment, top) and all(map(_WORDS.fullmatch, comment.filled))


def _below_narrow_title(top: Records) -> Record | None:
    """Finds the first line that fills the table's columns, if it is not the first of all."""
    used = _columns_in_use(top)
    start = len(list(takewhile(lambda record: not all(map(record.cell, used)), top)))
    if not 0 < start < min(len(top) - 1, _LONGEST_TITLE):
        return None
    title, heading, rows = top[:start], top[start], top[start + 1 :]
    if value_in(heading, rows) or all(len(row.cells) <= max(used) for row in rows):
        return None
    cure = "If it is a title, start it with #. If not, name every column, and quote the values that hold a separator."
    is_set_apart, all_names = heading.line > title[-1].last_line + 1, is_only_names(heading, rows)
    is_usual = has_usual_name(heading, rows)
    is_marked = is_set_apart or (all_names and is_usual)
    if (is_set_apart and all_names) or (is_marked and not has_usual_name(title[0], top[1:])):
        return heading
    are_single = all(len(each.filled) == 1 for each in title)
    if not are_single and (stands_out(title[0], top[1:]) or not stands_out(heading, rows)):
        return None
    is_padded = are_single and len(heading.filled) > 2 and len(title[0].cells) > 1
    # The values of a list may be sentences or commands, which have a space after each separator.
    is_clear = is_usual or (stands_out(heading, rows) and not re.search("[,;|] ", heading.text))
    return _if_alone(heading, is_clear or is_padded or _is_sentence(title[0]), title[0], cure)


def _columns_in_use(top: Records) -> list[int]:
    """Returns those that most rows fill, or else that any does. The first is left out, since it may have no name."""

    def counts(records: Records) -> Counter[int]:
        return Counter(column for each in records for column, cell in enumerate(each.cells) if column and cell.strip())

    lower = top[len(top) // 2 :]
    return [column for column, count in counts(lower).items() if 2 * count > len(lower)] or list(counts(top))


def _is_sentence(record: Record) -> bool:
    return len(record.filled) == 1 and len(record.filled[0].split()) > 2


def _below_wide_title(top: Records) -> Record | None:
    """A title that is as wide as the table shows by the empty line below it, or by reading like a sentence."""
    if len(top) < 3 or len(top[0].filled) != len(top[1].filled) or has_usual_name(top[0], top[1:]):
        return None
    first, second, *rows = top
    is_usual, all_names = has_usual_name(second, rows), is_only_names(second, rows)
    is_list, is_plain = len(first.cells) == 1, all(cell.isidentifier() for cell in first.filled)
    if not (all_names or is_usual or (is_list and _is_sentence(first))) or value_in(second, rows):
        return None
    is_set_apart = second.line > first.last_line + 1 and rows[0].line == second.last_line + 1
    has_prose_comma = ", " in first.text and '"' not in first.text and not any(", " in each.text for each in top[1:])
    is_marked = is_set_apart or has_prose_comma
    is_title = (is_marked and (not is_plain or (is_usual and all_names))) or (_is_sentence(first) and is_usual)
    may_be_title = is_marked or (is_usual and (all_names or is_list)) or (is_list and not is_plain)
    cure = "If it is a title, start it with #. If it is the heading, end the name of a column with _ID or _NAME."
    return _if_alone(second, is_title, first, cure) if is_title or may_be_title else None


def _among_rows(heading: Record, rows: Records) -> Record | None:
    """Lines like "Run ID,NS_042" above the true heading are as wide as a table of two columns."""
    is_label = heading.cell(0).endswith(":") and not heading.filled[-1].endswith(":")
    may_be_title = is_label or any(re.search(r"\d\d", cell) for cell in heading.filled[1:])
    for at, record in enumerate(rows[: min(len(rows) - 1, _LONGEST_TITLE)]):
        below = rows[at + 1 :]
        if len(record.filled) < 2 or record.cells == heading.cells or not all(map(_WORDS.fullmatch, record.filled)):
            continue
        columns = columns_of(record, below)
        is_marked = has_usual_name(record, below) or (is_label and not record.cell(0).endswith(":"))
        if is_marked and not any(is_like(*each) for each in columns) and (may_be_title or is_only_names(record, below)):
            cure = f"Start each line of a title with #. If line {record.line} is a task, make it the last row."
            return _if_alone(record, False, heading, cure)
    return None


def _refuse_spaces_as_separators(heading: Record, rows: Records) -> None:
    share_a_word = len(rows) > 1 and len({row.text.split()[0] for row in rows}) == 1
    if re.fullmatch(r"(?i)(?!id )\S+ name", heading.cell(0)) or (share_a_word and heading.cell(0).endswith(" ID")):
        return
    if rows and (words := len(heading.cell(0).split())) > 1 and all(len(row.text.split()) >= words for row in rows):
        cure = "Use commas, semicolons or tabs. If it is one column, write its name without spaces."
        raise TableError(heading.line, f"seems to have spaces between its columns. {cure}")


def _refuse_second_heading(rows: Records) -> None:
    """Below an empty line, it starts another table or ends a block of titles."""
    for at in range(1, len(rows) - 1):
        record, below = rows[at], rows[at + 1 :]
        is_set_apart = record.line > rows[at - 1].last_line + 1 and below[0].line == record.last_line + 1
        if is_set_apart and is_only_names(record, below):
            unlike = [is_unlike(*column) for column in columns_of(record, below)]
            if has_usual_name(record, below) or (len(unlike) > 1 and all(unlike)):
                cure = "Start the lines that are no tasks with #. If it is a task, remove the empty line above it."
                raise TableError(record.line, f"looks like a second heading. {cure}")


def could_be_a_value(name: str, values: Sequence[str]) -> bool:
    """Says whether nothing in a list shows that its first line is a heading, as with TP53 above EGFR."""
    are_data = all(_NUMBER.fullmatch(value) or re.search(r"/|\.[a-z]\w*$", value) for value in values)
    return not (are_data or _USUAL_NAME.fullmatch(name) or _COMMON_COLUMN.fullmatch(name))


def value_in(record: Record, rows: Records) -> str | None:
    """Returns a cell that looks like the values below it, unless the record has more of a heading than of a row."""
    columns = columns_of(record, rows)
    if len(record.cells) == 1 and not (_WORDS.fullmatch(cell := record.cell(0)) or _USUAL_NAME.fullmatch(cell)):
        return cell
    if file := next((cell for cell, values in columns if _shares(_file_forms, cell, values)), None):
        return file
    alike = [cell for cell, values in columns if is_like(cell, values)]
    if not alike or has_usual_name(record, rows):
        return None
    return alike[0] if len(alike) >= sum(is_unlike(*column) for column in columns) else None


def stands_out(record: Record, rows: Records) -> bool:
    return has_usual_name(record, rows) or any(is_unlike(*column) for column in columns_of(record, rows))


def is_only_names(record: Record, rows: Records) -> bool:
    columns = columns_of(record, rows)
    return any(is_unlike(*column) for column in columns) and not any(is_like(*column) for column in columns)


def has_usual_name(record: Record, rows: Records) -> bool:
    return any(
        _USUAL_NAME.fullmatch(cell) and 2 * sum(1 for value in values if _USUAL_NAME.fullmatch(value)) <= len(values)
        for cell, values in columns_of(record, rows)
    )


def columns_of(record: Record, rows: Records) -> list[tuple[str, list[str]]]:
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
    return bool(values and are_data and _WORDS.fullmatch(cell) and not is_like(cell, values))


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
