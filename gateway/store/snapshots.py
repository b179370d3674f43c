"""Copies of base folders, taken at submit."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from gateway.errors import InputError
from gateway.store.gitignore import Rule, is_ignored, rules_above, rules_in
from gateway.util.units import format_size

MOST_ENTRIES = 50_000


def take_snapshot(base: Path, target: Path, limit_mb: int, left_out: Collection[Path]) -> None:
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
                f'{os.path.relpath(entry.path, base)}). List data in .gitignore and mount it, or use "base: live".'
            )
    target.mkdir(mode=0o700, parents=True)
    for entry in chosen:
        copy = target / os.path.relpath(entry.path, base)
        if entry.is_dir(follow_symlinks=False):
            copy.mkdir()
        else:
            shutil.copy2(entry.path, copy, follow_symlinks=False)


def project_files(base: Path, left_out: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """Files, folders and links, less those that git would ignore."""
    return _walk(base, rules_above(base), {str(each) for path in left_out for each in (path, path.resolve())})


def _walk(folder: Path, rules: list[Rule], left_out: Collection[str]) -> Iterator[os.DirEntry[str]]:
    rules = rules + rules_in(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or entry.path in left_out or is_ignored(entry.path, is_folder, rules):
            continue
        if is_folder or entry.is_symlink() or entry.is_file():
            yield entry
        if is_folder:
            yield from _walk(Path(entry.path), rules, left_out)
