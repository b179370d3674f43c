"""Chooses the files of a base folder that belong in a copy of it."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gateway.errors import InputError
from gateway.util.units import format_size

MOST_ENTRIES = 50_000

Rules = list[tuple[str, re.Pattern[str], bool]]
"""Each line of a .gitignore has its folder, its pattern, and whether it ignores. The first that matches decides."""

# The rules in a folder that the job names, and in an ignored one.
_EVERYTHING: Rules = []
_NOTHING: Rules = [("", re.compile(""), True)]

# pathspec does not know "[[:digit:]]" and its kin, so they are spelled out for it.
_CHARACTER_CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": " \t", "cntrl": "\x01-\x1f\x7f", "digit": "0-9",
    "graph": "0-~!-.", "lower": "a-z", "print": "0-~ -.", "punct": ":-@!-.[-`{-~", "space": " \t\n\r",
    "upper": "A-Z", "xdigit": "0-9a-fA-F",
}  # fmt: skip


def choose_files(
    base: Path, limit_mb: int, left_out: Collection[Path], otherwise: str = "live", named: Collection[str] = ()
) -> list[os.DirEntry[str]]:
    """Refuses more than a snapshot may hold. `otherwise` is the kind of base that needs no snapshot."""
    base = base.resolve()
    chosen: list[os.DirEntry[str]] = []
    size = 0
    for entry in project_files(base, left_out, named):
        chosen.append(entry)
        size += entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0
        if size > limit_mb * 1024**2 or len(chosen) > MOST_ENTRIES:
            limit = f"{MOST_ENTRIES:,} files" if len(chosen) > MOST_ENTRIES else format_size(limit_mb)
            reached = Path(entry.path).relative_to(base)
            cure = "List data in .gitignore, and mount it from its full path on the cluster"
            way = map(str, (reached, *reached.parents[:-1]))
            if name := next((each for each in way if each in named), None):
                cure = f"The job names {name}, so .gitignore does not apply. Mount it from its full path on the cluster"
            raise InputError(
                f"base: {base} holds more than the {limit} that a snapshot may (reached at {reached}). "
                f'{cure}, or use "base: {otherwise}".'
            )
    return chosen


def project_files(base: Path, left_out: Collection[Path], named: Collection[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yields the files, folders and links that git tracks or would add, and all that is at or below a `named` path."""
    top = next((folder for folder in (base, *base.parents) if (folder / ".git").exists()), base)
    above = [rules for folder in base.parents if folder.is_relative_to(top) for rules in _rules_in(folder)]
    never = {str(each) for path in left_out for each in (path, path.resolve())}
    whole = {str(base / path) for path in named}
    on_the_way = _with_folders(whole)
    tracked = cache(_tracked_in)

    def walk(folder: Path, repository: Path, rules: Rules) -> Iterator[os.DirEntry[str]]:
        rules = _EVERYTHING if rules is _EVERYTHING or str(folder) in whole else rules
        rules = rules if rules is _EVERYTHING or rules is _NOTHING else _rules_in(folder) + rules
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        repository = folder if any(entry.name == ".git" for entry in entries) else repository
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or entry.path in never or not (is_folder or entry.is_symlink() or entry.is_file()):
                continue
            is_ignored = _is_by_product(entry) if rules is _EVERYTHING else _is_ignored(entry, rules)
            if is_ignored and entry.path not in on_the_way and entry.path not in tracked(repository):
                continue
            yield entry
            if is_folder:
                yield from walk(Path(entry.path), repository, _NOTHING if is_ignored else rules)

    return walk(base, top, above)


def _is_ignored(entry: os.DirEntry[str], rules: Rules) -> bool:
    marked = entry.path + ("d\0" if entry.is_dir(follow_symlinks=False) else "f\0")
    return next((ignores for start, pattern, ignores in rules if pattern.match(marked.removeprefix(start))), False)


def _is_by_product(entry: os.DirEntry[str]) -> bool:
    """Python's caches and virtual environments are no part of a folder that a job names."""
    return entry.name == "__pycache__" or (entry.is_dir() and os.path.exists(f"{entry.path}/pyvenv.cfg"))


def _tracked_in(repository: Path) -> set[str]:
    """Returns the paths that git tracks, with their folders."""
    store = repository / ".git"
    if store.is_file():  # A submodule or a work tree, which may have been copied without its repository.
        store = repository / os.fsdecode(store.read_bytes()).removeprefix("gitdir:").strip()
    if not (store / "index").is_file():
        return set()
    # The repository may be a colleague's, so it is read and none of its hooks is run.
    command = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=", "-C", str(repository), "ls-files", "-z"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        listed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = "git is not installed" if isinstance(error, OSError) else os.fsdecode(error.stderr).strip()
        cure = f'Make "git ls-files" work in {repository}.'
        raise InputError(f"base: the files that git tracks cannot be listed: {cause}. {cure}") from None
    return _with_folders(f"{repository}/{name}" for name in os.fsdecode(listed).split("\0")[:-1])


def _with_folders(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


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
