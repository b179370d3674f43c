"""Copies of base folders, taken at submit."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.errors import InputError
from gateway.util.units import format_size

MOST_ENTRIES = 50_000

Rules = list[tuple[str, re.Pattern[str], bool]]
"""For each line of a .gitignore: its folder, its pattern, and whether it ignores. The first that matches decides."""

# pathspec does not know "[[:digit:]]" and its kin, so they are spelled out for it.
_CHARACTER_CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": " \t", "cntrl": "\x01-\x1f\x7f", "digit": "0-9",
    "graph": "0-~!-.", "lower": "a-z", "print": "0-~ -.", "punct": ":-@!-.[-`{-~", "space": " \t\n\r",
    "upper": "A-Z", "xdigit": "0-9a-fA-F",
}  # fmt: skip


def choose_files(
    base: Path, limit_mb: int, left_out: Collection[Path], otherwise: str = "live"
) -> list[os.DirEntry[str]]:
    """`otherwise` is the kind of base that needs no snapshot."""
    base = base.resolve()
    chosen: list[os.DirEntry[str]] = []
    size = 0
    for entry in project_files(base, left_out):
        chosen.append(entry)
        size += entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0
        if size > limit_mb * 1024**2 or len(chosen) > MOST_ENTRIES:
            limit = f"{MOST_ENTRIES:,} files" if len(chosen) > MOST_ENTRIES else format_size(limit_mb)
            raise InputError(
                f"base: {base} holds more than the {limit} that a snapshot may (reached at "
                f"{os.path.relpath(entry.path, base)}). "
                f'List data in .gitignore and mount it, or use "base: {otherwise}".'
            )
    return chosen


def digest_of(chosen: Iterable[os.PathLike[str]]) -> str:
    """Of names and contents."""
    digest = hashlib.sha256()
    for path in map(Path, chosen):
        is_link = path.is_symlink()
        digest.update(os.fsencode(f"\0{path}\0{os.readlink(path) if is_link else ''}"))
        if not is_link and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def take_snapshot(base: Path, chosen: Iterable[os.DirEntry[str]], target: Path) -> None:
    base = base.resolve()
    target.mkdir(mode=0o700, parents=True)
    for entry in chosen:
        copy = target / os.path.relpath(entry.path, base)
        if entry.is_dir(follow_symlinks=False):
            copy.mkdir()
        else:
            shutil.copy2(entry.path, copy, follow_symlinks=False)


def project_files(base: Path, left_out: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """Files, folders and links, less those that git would ignore. Git need not be installed."""
    top = next((folder for folder in (base, *base.parents) if (folder / ".git").exists()), base)
    above = [rules for folder in base.parents if folder.is_relative_to(top) for rules in _rules_in(folder)]
    return _walk(base, above, {str(each) for path in left_out for each in (path, path.resolve())})


def _walk(folder: Path, rules: Rules, left_out: Collection[str]) -> Iterator[os.DirEntry[str]]:
    rules = _rules_in(folder) + rules
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir(follow_symlinks=False)
        marked = entry.path + ("d\0" if is_folder else "f\0")
        matches = (ignores for start, pattern, ignores in rules if pattern.match(marked.removeprefix(start)))
        if entry.name == ".git" or entry.path in left_out or next(matches, False):
            continue
        if is_folder or entry.is_symlink() or entry.is_file():
            yield entry
        if is_folder:
            yield from _walk(Path(entry.path), rules, left_out)


def _rules_in(folder: Path) -> Rules:
    """In pathspec, a pattern also matches all that is inside a matching folder, so "!*/" would keep every file.

    A mark at the end of patterns and paths prevents that: "d" for a folder or "f" for a file, and then a NUL.
    """
    if not (file := folder / ".gitignore").is_file():
        return []
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules: Rules = []
    for line in reversed(file.read_text("utf-8-sig", "surrogateescape").splitlines()):
        line = re.sub(r"(?<!\\) +$", "", line)
        glob = re.sub(r"/\*\*$", "/**/*", line.removesuffix("/"))
        glob = re.sub(r"\[:(\w+):\](?=.*\])", lambda name: _CHARACTER_CLASSES.get(name[1], name[0]), glob)
        with suppress(ValueError, re.error):  # To git, a malformed pattern matches nothing.
            regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(glob + ("d\0" if line.endswith("/") else "?\0"))
            if regex:
                regex = re.sub(r"(?<!\\)\[\^(?!/)", "(?!/)[^", regex)  # Or "[!x]" would match a slash.
                rules.append((os.path.join(folder, ""), re.compile(regex, re.DOTALL), bool(ignores)))
    return rules
