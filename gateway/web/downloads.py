"""Hands out and lists files, and nothing that a link in them leads to elsewhere."""

import os
import re
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.responses import StreamingResponse

_CHUNK = 1 << 20
_EXTENSION = re.compile(r"(?<=.)(\.[a-z]{2,5}(?=\.(gz|bz2|xz|zst)$))?\.\w{1,12}$")


@dataclass(frozen=True)
class Entry:
    name: str
    is_folder: bool
    size: int
    changed_at: datetime
    leads_outside: bool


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
            outside = each.is_symlink() and not is_inside(os.path.realpath(Path(real, each.name)), roots)
            with suppress(OSError):
                status = each.stat(follow_symlinks=not outside)
                changed_at = datetime.fromtimestamp(min(max(status.st_mtime, 0), 1e11), UTC)
                found.append(Entry(each.name, stat.S_ISDIR(status.st_mode), status.st_size, changed_at, outside))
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
    for parent, folders, files in os.walk(folder):
        links = (each for each in folders if Path(parent, each).is_symlink())
        for path in (Path(parent), *(Path(parent, each) for each in sorted([*files, *links]))):
            status = path.lstat()
            entry = tarfile.TarInfo(str(name / path.relative_to(folder)))
            entry.mode = status.st_mode & 0o777
            entry.mtime = int(status.st_mtime)
            if stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
                yield entry.tobuf()
            elif stat.S_ISLNK(status.st_mode):
                entry.type = tarfile.SYMTYPE
                entry.linkname = os.readlink(path)
                yield entry.tobuf()
            elif stream := _open_inside(path, roots):
                entry.size = os.fstat(stream.fileno()).st_size
                yield entry.tobuf()
                yield from _content(stream, entry.size)
                yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
