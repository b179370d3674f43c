"""The cluster's copy of a base folder on a laptop. Each submit brings it up to date, and takes its snapshot from it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from gateway.remote.files import Piece, make_way, stamp_of, write_piece
from gateway.store.projects import ProjectCopy


@contextmanager
def updated_copy(
    projects: Path, origin: str, stamps: Mapping[str, str], fetch: Callable[[list[str]], Iterable[Piece]]
) -> Iterator[Path]:
    """Nothing else changes it meanwhile. What jobs have written into it stays."""
    name = re.sub(r"[^\w-]", "_", PurePath(origin).name)[:60] or "project"
    copy = ProjectCopy(projects / f"{name}.{hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]}")
    with copy.lock():
        # Or the .gitignore of a home that is a repository would apply.
        (copy.files / ".git").mkdir(parents=True, exist_ok=True)
        for gone in sorted(copy.sent() - stamps.keys(), reverse=True):
            path = copy.files / gone
            with suppress(OSError):
                if path.parent.resolve() == copy.files.resolve() / PurePath(gone).parent:
                    path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        copy.note_sent(stamps)
        for piece in fetch(list(_outdated(copy.files, stamps))):
            if stamps[piece.name] != "/":
                make_way(copy.files / piece.name)
            write_piece(copy.files, piece)
        yield copy.files


def _outdated(folder: Path, stamps: Mapping[str, str]) -> Iterator[str]:
    """All that is in a new folder counts, since a link may stand there now."""
    new_folders: set[str] = set()
    for name, stamp in stamps.items():
        if os.path.dirname(name) in new_folders or stamp_of(f"{folder}/{name}") != stamp:
            new_folders.update([name] * (stamp == "/"))
            yield name
