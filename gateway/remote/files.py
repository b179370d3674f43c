"""Files on their way between the two ends, in pieces."""

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import InputError
from gateway.store.folders import remove_tree

_PIECE_BYTES = 256 * 1024
_PARTIAL = ".gateway-partial"


@dataclass(frozen=True)
class Piece:
    name: str
    """From the folder that it goes into."""
    mode: int
    offset: int = 0
    data: bytes = b""
    """Of a link, its target."""
    is_last: bool = True


def stamp_of(path: str | Path) -> str | None:
    """Equal for two that need no copying. None if there is nothing."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(mode):
        return f"@{os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return "/"
    with open(path, "rb") as file:
        return "x" * bool(mode & stat.S_IXUSR) + hashlib.file_digest(file, "sha256").hexdigest()[:32]


def pieces_of(name: str, path: Path, offset: int = 0) -> Iterator[Piece]:
    """Of a folder, only the folder itself."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        yield Piece(name, mode, data=os.fsencode(os.readlink(path)))
    elif stat.S_ISDIR(mode):
        yield Piece(name, mode)
    elif stat.S_ISREG(mode):
        with path.open("rb") as file:
            file.seek(offset)
            while len(data := file.read(_PIECE_BYTES)) == _PIECE_BYTES:
                yield Piece(name, mode, offset, data, is_last=False)
                offset += len(data)
            yield Piece(name, mode, offset, data)


def write_piece(folder: Path, piece: Piece) -> None:
    """A file gets its name once it is whole. Nothing is written through a link, or outside the folder."""
    target = folder / piece.name
    if ".." in target.parts[len(folder.parts) :] or not target.is_relative_to(folder):
        raise InputError(f"{piece.name} would lie outside {folder}.")
    for parent in (folder / each for each in reversed(Path(piece.name).parents[:-1])):
        _make_folder(parent)
    partial = target.with_name(_PARTIAL)
    if stat.S_ISDIR(piece.mode):
        _make_folder(target)
        return
    if not piece.offset:
        partial.unlink(missing_ok=True)
    if stat.S_ISLNK(piece.mode):
        partial.symlink_to(os.fsdecode(piece.data))
    else:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT, piece.mode & 0o777 | 0o600), "wb") as file:
            file.seek(piece.offset)
            file.write(piece.data)
    if piece.is_last:
        partial.replace(target)


def _make_folder(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    path.mkdir(exist_ok=True)


def make_way(path: Path) -> None:
    """For a file, where there was a folder."""
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
