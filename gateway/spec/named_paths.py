"""Finds the paths of the base folder that a job's fields name. A snapshot has them, whatever .gitignore says."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.errors import InputError
from gateway.spec.globs import Glob
from gateway.spec.sections import ADDITIONS, WHOLE_RECIPES
from gateway.spec.tables import read_table

Fields = Mapping[str, Any]


def read_by_job(fields: Fields, base: Path) -> set[str]:
    """Returns those that its program may read, from its command, its variables and its matrix."""
    texts = [fields.get("command"), fields.get("prepare")]
    words = [word for text in texts for word in (_shell_words(text) if isinstance(text, str) else text or ())]
    words += [*fields.get("args", ()), *fields.get("environment", {}).values(), *fields.get("params", {}).values()]
    pieces = {piece for word in words for piece in (word, *re.split("[=:,]", word))}
    places = {*pieces, *fields.get("path", ()), fields.get("script") or "", *_matrix_values(fields.get("matrix"), base)}
    workdir = base / (fields.get("workdir") or "")
    paths = {*_existing(places, base, base), *_existing(pieces, workdir, base), *_matching(pieces, workdir, base)}
    # A job does not read what it is to make, or what a mount hides.
    hidden = [each["path"] for each in fields.get("outputs", ())]
    hidden += [each["target"] for each in fields.get("mounts", ())]
    starts = tuple(f"{os.path.relpath(base / each, base)}/" for each in hidden)
    return {path for path in paths if not f"{path}/".startswith(starts)}


def read_by_gateway(fields: Fields, base: Path) -> set[str]:
    """Returns those that are used where they lie, which have to travel from a laptop all the same."""
    build = fields.get("build") or {}
    recipes = [build.get(name) for name in (*ADDITIONS, *WHOLE_RECIPES, "context")]
    places = [word for each in recipes if each for word in ([each] if isinstance(each, str) else each)]
    places += [each["source"] for each in fields.get("mounts", ())]
    image = fields.get("image") or ""
    places += [image] if image.startswith(".") or os.path.isfile(base / image) else []
    watched = (fields.get("reuse") or {}).get("watch") or ()
    return {*_existing([*places, *watched], base, base), *_matching(watched, base, base)}


def _shell_words(text: str) -> list[str]:
    """Leaves out the names of programs and modules, where the command goes with cd, and where it sends its output."""
    lexer = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:  # A here-document or a comment may hold a lone quote.
        words = re.findall(r"""[^\s'"`;|&()<>]+|[>;|&\n]""", text)
    kept = [
        word
        for before, word in zip([";", *words], words, strict=False)
        if before not in ("cd", "-m", ">") and ("/" in word or "=" in word or not re.fullmatch(r"[(;|&\n]+", before))
    ]
    # A quoted word may be a program in its turn.
    return [*kept, *(piece for word in kept for piece in re.findall(r"""['"]([^'"]+)['"]""", word))]


def _matrix_values(matrix: Any, base: Path) -> Iterator[str]:
    if isinstance(matrix, str):
        yield matrix
        with suppress(InputError):  # Planning says what is wrong with it.
            if os.path.isfile(table := base / os.path.expanduser(matrix)):
                yield from (value for column in read_table(table).values() for value in column)
    elif isinstance(matrix, dict):
        for axis in matrix.values():
            if isinstance(axis, list):
                yield from axis
            elif "glob" in axis:
                with suppress(ValueError):
                    yield from Glob.compile(str(base), os.path.expanduser(axis["glob"])).matches()
    else:
        yield from (value for row in matrix or () for value in row.values())


def _matching(patterns: Iterable[str], start: Path, base: Path) -> Iterator[str]:
    """A pattern with no letter in it, as in "2 * 3", names nothing in particular."""
    for pattern in patterns:
        if re.search(r"[*?[]", pattern) and re.search(r"\w", pattern) and not pattern.startswith(("/", "..")):
            yield from _existing(glob.iglob(pattern, root_dir=start, recursive=True), start, base)


def _existing(places: Iterable[str], start: Path, base: Path) -> Iterator[str]:
    """Yields each as a path below the base folder, and what it leads to if it is a link."""
    inside, real_inside = os.path.join(base, ""), os.path.join(base.resolve(), "")
    here = set(os.listdir(base))
    for place in places:
        path = os.path.normpath(os.path.join(start, place))
        name = path.removeprefix(inside)
        if place and name != path and name.partition("/")[0] in here and os.path.lexists(path) and path != str(start):
            yield name
            if (real := os.path.realpath(path)).startswith(real_inside):
                yield real.removeprefix(real_inside)
