"""Tables and colour for people, and the same text unwrapped for pipes."""

import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence

import click

from gateway.cli.common import printable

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


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return printable(text) if plain else click.style(printable(text), fg=colour, bold=bold or None, dim=dim or None)


def styled_state(state: str, text: str | None = None) -> str:
    return styled(text or state, _STATE_COLOURS.get(state))


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Cells are never cut or wrapped, so that an id can always be copied whole."""
    lines = [[styled(heading, dim=True) for heading in headings]] if headings else []
    lines += [list(row) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    padded = (
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
    click.echo("".join(f"{indent}{line.rstrip()}\n" for line in padded), nl=False)


def _width(cell: str) -> int:
    text = click.unstyle(cell) if "\x1b" in cell else cell
    if text.isascii():
        return len(text)
    # Accents and joiners take no column of their own, and East Asian characters and emoji take two.
    shown = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in shown)
