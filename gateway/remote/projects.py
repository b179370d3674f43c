"""The cluster's copy of a base folder on a laptop. Each submit brings it up to date, and takes its snapshot from it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from gateway.remote.wire import Piece, stamp_of, write_piece
from gateway.store.folders import project_lock, remove_tree
from gateway.store.source import Code


@contextmanager
def updated_copy(
    projects: Path, origin: str, stamps: Mapping[str, str], fetch: Callable[[list[str]], Iterable[Piece]]
) -> Iterator[Path]:
    """No job writes to it, and nothing else changes it meanwhile."""
    name = re.sub(r"[^\w-]", "_", PurePath(origin).name)[:60] or "project"
    copy = projects / f"{name}.{hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]}"
    with project_lock(copy):
        # Or the .gitignore of a home that is a repository would apply.
        (copy / ".git").mkdir(parents=True, exist_ok=True)
        os.utime(copy)
        same = set(_keep_same(str(copy), "", stamps))
        for piece in fetch([name for name in stamps if name not in same]):
            write_piece(copy, piece)
        yield copy


def note_code(copy: Path, sent: Sequence[Any] | None, described: str) -> None:
    """Keeps what the laptop's git has said, where `Code.in_base` and a build look for it."""
    (copy / ".git/described").write_text(described, encoding="utf-8")
    (copy / ".git/source").unlink(missing_ok=True)
    if sent:
        Code(*sent).write_to(copy / ".git")


def _keep_same(top: str, below: str, stamps: Mapping[str, str]) -> Iterator[str]:
    """Yields the names that need no copying, and removes the rest."""
    for entry in list(os.scandir(os.path.join(top, below))):
        name, is_folder = os.path.join(below, entry.name), entry.is_dir(follow_symlinks=False)
        if name in stamps and stamp_of(entry.path) == stamps[name]:
            yield name
            if is_folder:
                yield from _keep_same(top, name, stamps)
        elif name == ".git":
            continue
        elif is_folder:
            remove_tree(Path(entry.path))
        else:
            os.unlink(entry.path)
