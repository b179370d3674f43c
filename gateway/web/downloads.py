"""Hands out and lists files, and nothing that a link in them leads to elsewhere."""

import os
import re
import stat
import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.responses import StreamingResponse

from gateway.util.files import tree_of

_CHUNK = 1 << 20
_EXTENSION = re.compile(r"(?<=.)(\.[a-z]{2,5}(?=\.(gz|bz2|xz|zst)$))?\.\w{1,12}$")


@dataclass(frozen=True)
class Entry:
    name: str
    is_folder: bool
    size: int
    changed_at: datetime
    leads_outside: bool
    is_readable: bool


def name_for(name: str, path: Path, task: int | None) -> str:
    """Returns an output's name, with its task and the file's own extension."""
    extension = found[0] if path.is_file() and (found := _EXTENSION.search(path.name)) else ""
    return os.path.basename(name).removesuffix(extension) + ("" if task is None else f".task-{task}") + extension


def entries_in(folder: Path, roots: list[Path]) -> list[Entry]:
    """Lists the folders first. It checks what was opened, like `_open_inside`."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not is_inside(real := os.readlink(f"/proc/self/fd/{handle}"), roots):
            raise HTTPException(403, "That lies outside this folder.")
        found = []
        for each in os.scandir(handle):
            target = os.path.realpath(Path(real, each.name)) if each.is_symlink() else None
            outside = target is not None and not (is_inside(target, roots) and os.path.exists(target))
            with suppress(OSError):
                status = each.stat(follow_symlinks=not outside)
                changed_at = datetime.fromtimestamp(min(max(status.st_mtime, 0), 1e11), UTC)
                is_folder, is_readable = stat.S_ISDIR(status.st_mode), os.access(Path(real, each.name), os.R_OK)
                found.append(Entry(each.name, is_folder, status.st_size, changed_at, outside, is_readable))
        return sorted(found, key=lambda entry: (not entry.is_folder, entry.name.casefold()))
    finally:
        os.close(handle)


def download(filename: str, path: Path, roots: list[Path]) -> StreamingResponse:
    """Sends a file as it is, and a folder as a tar file."""
    if path.is_dir() and is_inside(os.path.realpath(path), roots):
        content = _tar(path.resolve(), filename, roots)
        headers = as_attachment(f"{filename}.tar")
    elif stream := _open_inside(path, roots):
        size = os.fstat(stream.fileno()).st_size
        content = _content(stream, size)
        headers = as_attachment(filename) | {"content-length": str(size)}
    else:
        raise HTTPException(403, f'"{filename}" is not a plain file inside its folder.')
    return StreamingResponse(content, 200, headers, "application/octet-stream")


def url_path(name: str) -> str:
    return quote(os.fsencode(name), safe="")


def as_attachment(filename: str) -> dict[str, str]:
    return {"content-disposition": f"attachment; filename*=UTF-8''{url_path(filename)}"}


def is_inside(path: str, roots: list[Path]) -> bool:
    return any(Path(path).is_relative_to(root) for root in roots)


def _open_inside(path: Path, roots: list[Path]) -> BinaryIO | None:
    """Checks what was opened, since a running job may change a link at any moment."""
    try:
        handle = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        opened = f"/proc/self/fd/{handle}"
        safe = stat.S_ISREG(os.fstat(handle).st_mode) and is_inside(os.readlink(opened), roots)
        return open(opened, "rb") if safe and os.access(opened, os.R_OK) else None
    finally:
        os.close(handle)


def _content(stream: BinaryIO, size: int) -> Iterator[bytes]:
    with stream:
        while size > 0 and (chunk := stream.read(min(size, _CHUNK))):
            size -= len(chunk)
            yield chunk
    if size > 0:
        raise OSError("The file shrank while it was being sent.")


def _tar(folder: Path, name: str, roots: list[Path]) -> Iterator[bytes]:
    """What cannot go into it is named in a file beside the folder."""
    left_out = []
    for place, path in tree_of(Path(name), folder, roots):
        try:
            entry, stream = _member(place, path, folder, roots)
        except OSError as error:
            left_out.append(f"{place}: {error.strerror}\n")
            continue
        yield entry.tobuf()
        if stream:
            yield from _content(stream, entry.size)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    if text := os.fsencode("".join(left_out)):
        note = tarfile.TarInfo(f"{name}.LEFT-OUT.txt")
        note.size, note.mtime = len(text), int(time.time())
        yield note.tobuf() + text + bytes(-note.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(place: str, path: Path, folder: Path, roots: list[Path]) -> tuple[tarfile.TarInfo, BinaryIO | None]:
    status, entry, stream = path.lstat(), tarfile.TarInfo(place), None
    entry.mode, entry.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
        entry.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(status.st_mode):
        entry.type, target = tarfile.SYMTYPE, Path(os.path.realpath(path))
        # `tree_of` has followed all links but those that stay within one tree, and those that must not be followed.
        if not (os.path.exists(target) and is_inside(str(target), roots)) or (
            target != folder and folder.is_relative_to(target)
        ):
            raise OSError(0, f"It is a link to {os.readlink(path)}, which is missing or outside this folder")
        if not os.access(target, os.R_OK):
            raise OSError(0, "You may not read it")
        entry.linkname = os.path.relpath(target, path.parent)
    elif stream := _open_inside(path, roots):
        entry.size = os.fstat(stream.fileno()).st_size
    else:
        is_usual = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        raise OSError(0, "You may not read it" if is_usual else "It is no plain file")
    return entry, stream
