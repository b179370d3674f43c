"""Tells a table's heading from the titles and comments above it, and refuses where that would be a guess."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from gateway.spec.likeness import (
    WORDS,
    columns_of,
    has_usual_name,
    is_like,
    is_only_names,
    is_unlike,
    stands_out,
    value_in,
)
from gateway.spec.separated import Record, TableError

_LONGEST_TITLE = 30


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
    if value := value_in(heading, rows):
        example = "SAMPLE" if len(heading.filled) == 1 else "SAMPLE,READS"
        cure = f'Start the table with a line that names its columns in words, like "{example}".'
        raise TableError(heading.line, f'"{value[:40]}" looks like a value, so the table has no heading. {cure}')
    if len(heading.cells) == 1:
        _refuse_spaces_as_separators(heading, rows)
    _refuse_second_heading(rows)
    _refuse_heading_among_rows(heading, rows)
    return heading


def _commented_heading(top: Sequence[Record], comments: Sequence[Record]) -> Record | None:
    """Finds a heading that starts with #, as `#SampleID` does."""
    first, fitting = top[0], []
    for comment in (each for each in comments if each.line < first.line):
        record = comment._replace(cells=[comment.cells[0].lstrip("# "), *comment.cells[1:]])
        is_prose = ", " in record.text and ", " not in first.text and any(" " in cell for cell in record.cells)
        is_prose |= len(record.cells) == 1 and not re.fullmatch(r"#[\w.-]+", record.text)
        is_remark = is_prose or record.text.startswith(("##", "#q2:")) or not record.filled
        names_all = all(record.cell(column) or not first.cell(column) for column in range(1, len(first.cells)))
        if not is_remark and len(record.cells) == len(first.cells) and names_all:
            fitting.append(record)
    names = [each for each in fitting if not value_in(each, top) and all(map(WORDS.fullmatch, each.filled))]
    if not names or has_usual_name(first, top[1:]) or {*names[-1].filled} & {*first.filled}:
        return None
    if usual := next((each for each in names if has_usual_name(each, top)), None):
        if usual.cell(0) == "SampleID" or not is_only_names(first, top[1:]):
            return usual
    elif len(top) == 1 or value_in(first, top[1:]):
        return names[-1]
    elif stands_out(first, top[1:]):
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
    if value_in(heading, rows) or all(len(row.cells) <= max(used) for row in rows):
        return 0
    is_set_apart, all_names = heading.line > title[-1].end + 1, is_only_names(heading, rows)
    if is_set_apart and all_names:
        return start
    if (is_set_apart or (all_names and has_usual_name(heading, rows))) and not has_usual_name(title[0], top[1:]):
        return start
    are_single = all(len(each.filled) == 1 for each in title)
    if not are_single and (stands_out(title[0], top[1:]) or not stands_out(heading, rows)):
        return 0
    is_padded = are_single and len(heading.filled) > 2 and len(title[0].cells) > 1
    # The values of a list may be sentences or commands, which have a space after each separator.
    is_clear = has_usual_name(heading, rows) or (stands_out(heading, rows) and not re.search("[,;|] ", heading.text))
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
    if len(first.filled) != len(second.filled) or has_usual_name(first, top[1:]):
        return False
    is_usual, all_names = has_usual_name(second, rows), is_only_names(second, rows)
    is_list, is_plain = len(first.cells) == 1, all(cell.isidentifier() for cell in first.filled)
    if not (all_names or is_usual or (is_list and _is_sentence(first))) or value_in(second, rows):
        return False
    is_set_apart = second.line > first.end + 1 and rows[0].line == second.end + 1
    has_prose_comma = ", " in first.text and '"' not in first.text and not any(", " in each.text for each in top[1:])
    is_marked = is_set_apart or has_prose_comma
    if (is_marked and (not is_plain or (is_usual and all_names))) or (_is_sentence(first) and is_usual):
        return True
    if is_marked or (is_usual and (all_names or is_list)) or (is_list and not is_plain):
        cure = "If it is a title, start it with #. If it is the heading, end the name of a column with _ID or _NAME."
        raise TableError(first.line, f"could be the heading, or a title above line {second.line}. {cure}")
    return False


def _refuse_spaces_as_separators(heading: Record, rows: Sequence[Record]) -> None:
    share_a_word = len(rows) > 1 and len({row.text.split()[0] for row in rows}) == 1
    if re.fullmatch(r"(?i)(?!id )\S+ name", heading.cell(0)) or (share_a_word and heading.cell(0).endswith(" ID")):
        return
    if rows and (words := len(heading.cell(0).split())) > 1 and all(len(row.text.split()) >= words for row in rows):
        cure = "Use commas, semicolons or tabs. If it is one column, write its name without spaces."
        raise TableError(heading.line, f"seems to have spaces between its columns. {cure}")


def _refuse_second_heading(rows: Sequence[Record]) -> None:
    """Below an empty line, it starts another table or ends a block of titles."""
    for at in range(1, len(rows) - 1):
        record, below = rows[at], rows[at + 1 :]
        if record.line > rows[at - 1].end + 1 and below[0].line == record.end + 1 and is_only_names(record, below):
            unlike = [is_unlike(*column) for column in columns_of(record, below)]
            if has_usual_name(record, below) or (len(unlike) > 1 and all(unlike)):
                cure = "Start the lines that are no tasks with #. If it is a task, remove the empty line above it."
                raise TableError(record.line, f"looks like a second heading. {cure}")


def _refuse_heading_among_rows(heading: Record, rows: Sequence[Record]) -> None:
    """Lines like "Run ID,NS_042" above the true heading are as wide as a table of two columns."""
    is_label = heading.cell(0).endswith(":") and not heading.filled[-1].endswith(":")
    may_be_title = is_label or any(re.search(r"\d\d", cell) for cell in heading.filled[1:])
    for at, record in enumerate(rows[: min(len(rows) - 1, _LONGEST_TITLE)]):
        below = rows[at + 1 :]
        if len(record.filled) < 2 or record.cells == heading.cells or not all(map(WORDS.fullmatch, record.filled)):
            continue
        columns = columns_of(record, below)
        is_marked = has_usual_name(record, below) or (is_label and not record.cell(0).endswith(":"))
        if is_marked and not any(is_like(*each) for each in columns) and (may_be_title or is_only_names(record, below)):
            cure = f"Start each line of a title with #. If line {record.line} is a task, make it the last row."
            raise TableError(heading.line, f"could be the heading, or a title above line {record.line}. {cure}")
