"""Prints messages, tables, JSON and CSV. People get colour, and pipes the same text without it."""

import csv
import io
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import click

from gateway.results import plain

_STATE_COLOURS = {
    "created": "yellow",
    "queued": "yellow",
    "starting": "cyan",
    "running": "cyan",
    "terminating": "cyan",
    "succeeded": "green",
    "failed": "red",
    "lost": "magenta",
}

Rows = Iterable[Iterable[object]]


def printable(text: str) -> str:
    """Removes the control characters by which a name or a log could take over the terminal.

    A byte of a file's name that is not UTF-8 is shown as in \\xe9.
    """
    if text.isprintable():
        return text
    text = re.sub(r"[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", text)
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


class Styled(str):
    """This text is printable but for our own colours, so a table takes it as it is."""


def styled(text: str, colour: str | None = None, **style: Any) -> Styled:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return Styled(printable(text))
    return Styled(click.style(printable(text), fg=colour, **style))


def styled_state(state: str, notes: str = "") -> Styled:
    return styled(f"{state} ({notes})" if notes else state, _STATE_COLOURS.get(state))


def bar(share: float, width: int) -> str:
    return ("█" * int(share * width)).ljust(width, "░")


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def print_lines(lines: Iterable[str]) -> None:
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


def print_json(value: Any) -> None:
    data = plain(value)
    # Indenting takes the slow, pure Python path.
    click.echo(json.dumps(data, indent=2 if sys.stdout.isatty() or isinstance(data, dict) else None))


def print_table(headings: Sequence[str] | None, rows: Rows, indent: str = "") -> None:
    """Cells are never cut or wrapped, so that an id can always be copied whole."""
    lines: list[list[str]] = [[styled(heading, dim=True) for heading in headings]] if headings else []
    for row in rows:
        lines.append([cell if isinstance(cell, Styled) else printable(str(cell)) for cell in row])
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    print_lines(indent + "  ".join(map(_padded, line, widths)).rstrip() for line in lines)


def print_facts(facts: Iterable[tuple[str, str | None]]) -> None:
    rows = ((styled(label, dim=True), text) for label, text in facts if text)
    print_table(None, rows, "  ")


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))


def _width(cell: str) -> int:
    text = click.unstyle(cell) if "\x1b" in cell else cell
    if text.isascii():
        return len(text)
    # Accents and joiners take no column of their own, and East Asian characters and emoji take two.
    shown = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in shown)


def print_csv(heading: Sequence[str], rows: Rows) -> None:
    """Writes UTF-8, and a file's name byte for byte."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in chain([heading], rows))
    whole = re.sub(r"[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text.getvalue())  # A metric may hold half a character.
    sys.stdout.buffer.write(whole.encode(errors="surrogateescape"))


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, quoted or not. A plain number is none."""
    is_formula = isinstance(cell, str) and re.match(r"\t|\s*(?!-[0-9.]+(e-?[0-9]+)?\Z)[=+@-]", cell)
    return f"'{cell}" if is_formula else cell


def stop_printing() -> int:
    """Call it when the reader of a pipe has gone. It returns the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
