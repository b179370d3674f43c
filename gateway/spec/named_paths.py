"""Finds the paths of the base folder that a job's fields name. A snapshot has them, whatever .gitignore says."""

import glob
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Any

from gateway.errors import InputError
from gateway.spec.globs import Glob
from gateway.spec.sections import ADDITIONS, MAX_TASKS, WHOLE_RECIPES
from gateway.spec.tables import read_table

Fields = Mapping[str, Any]

_LOCKED = ("uv", "pixi")


def read_by_job(fields: Fields, base: Path) -> set[str]:
    """Returns those that its program may read, from its command, its variables and its matrix."""
    texts = [fields.get("command"), fields.get("prepare")]
    pairs = [pair for text in texts if isinstance(text, str) for pair in _shell_words(text)]
    words = [word for before, word in pairs if _may_be_read(before, word)]
    words += [word for text in texts if isinstance(text, list) for word in text] + fields.get("args", [])
    variables = {name: [value] for name, value in (fields.get("params", {}) | fields.get("environment", {})).items()}
    words += [value for (value,) in variables.values()]
    matrix = _matrix_values(fields.get("matrix"), base)
    # A word may be an option with a path, a list of paths, or a program that quotes one.
    pieces = {piece for word in words for piece in (word, *re.split("[=:,'\"]", word))}
    pieces = {each for piece in pieces for each in _expanded(piece, variables | matrix | {"PWD": ["."]})}
    files = [fields[name] for name in ("script", "matrix") if isinstance(fields.get(name), str)]
    paths = set(_existing({*files, *fields.get("path", ()), *chain(*matrix.values())}, base, base))
    workdir = base / (fields.get("workdir") or "")
    for start in {base, workdir, *(workdir / word for before, word in pairs if before == "cd")}:
        paths |= {*_existing(pieces, start, base), *_matching(pieces, start, base)}
    # A job does not read what it is to make, or what a mount hides.
    hidden = [each["path"] for each in fields.get("outputs", ())]
    hidden += [each["target"] for each in fields.get("mounts", ())]
    starts = tuple(f"{os.path.relpath(base / each, base)}/" for each in hidden)
    return {path for path in paths if not f"{path}/".startswith(starts)}


def read_by_gateway(fields: Fields, base: Path) -> set[str]:
    """Returns those that are used where they lie, which have to travel from a laptop all the same."""
    build = fields.get("build") or {}
    recipes = [build.get(name) for name in (*ADDITIONS, *WHOLE_RECIPES, "context") if name not in _LOCKED]
    recipes += [
        f"{build[tool]}/{name}" for tool in _LOCKED if build.get(tool) for name in (f"{tool}.lock", ".python-version")
    ]
    places = [word for each in recipes if each for word in ([each] if isinstance(each, str) else each)]
    places += [each["source"] for each in fields.get("mounts", ())]
    image = fields.get("image") or ""
    places += [image] if image.startswith(".") or os.path.isfile(base / image) else []
    watched = (fields.get("reuse") or {}).get("watch") or ()
    return {*_existing([*places, *watched], base, base), *_matching(watched, base, base)}


def _shell_words(text: str) -> list[tuple[str, str]]:
    """Returns each word or operator with the one before it."""
    lexer = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:  # A here-document or a comment may hold a lone quote.
        words = re.findall(r"""[^\s'"`;|&()<>]+|[>;|&\n]""", text)
    return list(pairwise([";", *words]))


def _may_be_read(before: str, word: str) -> bool:
    """The name of a program or a module is no path, and neither a folder to work in nor a file to write is read."""
    is_program = re.fullmatch(r"[(;|&\n]+", before) and "/" not in word and "=" not in word
    return not is_program and before not in ("-m", "cd", ">")


def _expanded(word: str, variables: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yields it with each value of its variables. One that only the shell will know stands for any name."""
    parts = re.split(r"\$\{?(\w+)\}?", word)
    choices = [variables.get(part, ["*"]) if index % 2 else [part] for index, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_TASKS:
        choices = [["*"] if each[1:] else each for each in choices]
    if parts[0] or not parts[1:] or parts[1] in variables:  # Otherwise it may start anywhere, as with $HOME.
        yield from map("".join, product(*choices))


def _matrix_values(matrix: Any, base: Path) -> dict[str, Sequence[str]]:
    """Returns each variable's distinct values. Planning says what is wrong with a table or a glob."""
    columns: dict[str, Sequence[str]] = {}
    with suppress(InputError, ValueError):
        if isinstance(matrix, str) and os.path.isfile(table := base / os.path.expanduser(matrix)):
            columns |= read_table(table)
        elif isinstance(matrix, list) and matrix:
            columns |= {name: [row.get(name, "") for row in matrix] for name in matrix[0]}
        for name, axis in matrix.items() if isinstance(matrix, dict) else ():
            if isinstance(axis, list):
                columns[name] = axis
            elif "glob" in axis:
                columns[name] = Glob.compile(str(base), os.path.expanduser(axis["glob"])).matches()
    return {name: list(dict.fromkeys(values)) for name, values in columns.items()}


def _matching(patterns: Iterable[str], start: Path, base: Path) -> Iterator[str]:
    """A pattern with no letter in it, as in "2 * 3", names nothing in particular."""
    for pattern in patterns:
        is_glob = re.search(r"[*?[]", pattern) and re.search(r"\w", pattern)
        if is_glob and os.path.normpath(start / pattern).startswith(os.path.join(base, "")):
            yield from _existing(glob.iglob(pattern, root_dir=start, recursive=True), start, base)


def _existing(places: Iterable[str], start: Path, base: Path) -> Iterator[str]:
    """Yields each as a path below the base folder, and what it leads to if it is a link."""
    inside, real_inside = os.path.join(base, ""), os.path.join(base.resolve(), "")
    here = set(os.listdir(base))
    for place in places:
        path = os.path.normpath(os.path.join(start, place))
        name = path.removeprefix(inside)
        is_inside = name != path and name.partition("/")[0] in here
        if is_inside and path != os.path.normpath(start) and os.path.lexists(path):
            yield name
            if (real := os.path.realpath(path)).startswith(real_inside):
                yield real.removeprefix(real_inside)
