"""Files on their way between the two ends, in pieces."""

import hashlib
import os
import stat
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import InputError

_PIECE_BYTES = 256 * 1024


@dataclass(frozen=True)
class Piece:
    name: str
    """It counts from the folder that the piece goes into."""
    mode: int
    offset: int = 0
    data: bytes = b""
    """A link's data is its target."""
    is_last: bool = True


def stamp_of(path: str | Path) -> str | None:
    """Two files with equal stamps need no copying. A missing file has none."""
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
    """A folder comes without what it holds."""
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
    """A file gets its name once it is whole."""
    target = folder / piece.name
    parent = Path(os.path.realpath(target.parent))  # An earlier piece may have been a link.
    if ".." in Path(piece.name).parts or not parent.is_relative_to(folder.resolve()):
        raise InputError(f"{piece.name} would lie outside {folder}.")
    if stat.S_ISDIR(piece.mode):
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".gateway-partial.{os.getpid()}.{threading.get_native_id()}")
    try:
        if not piece.offset:
            partial.unlink(missing_ok=True)
        if stat.S_ISLNK(piece.mode):
            partial.symlink_to(os.fsdecode(piece.data))
        else:
            flags = os.O_WRONLY | (0 if piece.offset else os.O_CREAT)
            with open(os.open(partial, flags, piece.mode & 0o777 | 0o600), "wb") as file:
                file.seek(piece.offset)
                file.write(piece.data)
        if piece.is_last:
            partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
