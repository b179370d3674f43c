"""Replaces files and folders of the user's with new ones, each whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.errors import InputError, log
from gateway.util.files import write_whole


@contextmanager
def replacing(folder: Path, names: Iterable[str], home: Path, keeping: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a hidden folder to write them in. Once all are written, each takes the place of its namesake in `folder`.

    A namesake must hold none of `keeping`, the gateway's `home`, the user's or the current folder. It is removed,
    unless it holds a file that no earlier copy put there. `home` has a list of those.
    """
    wanted, folder = set(map(Path, names)), folder.resolve()
    outermost = sorted(name for name in wanted if wanted.isdisjoint(name.parents))
    precious = [each.resolve() for each in (*keeping, home, Path.home(), Path.cwd())]
    for name in outermost:
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{name} would lie outside {folder}.")
        if lost := next((each for each in precious if each.is_relative_to(folder / name)), None):
            raise InputError(f"{folder / name} would be replaced, and with it {lost}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gateway-partial.", dir=folder) as work:
        yield Path(work, "new")
        for number, name in enumerate(outermost):
            new, place, aside = Path(work, "new", name), folder / name, Path(work, f"old.{number}")
            listed, files = home / "copies" / hashlib.sha256(os.fsencode(place)).hexdigest()[:32], _files_in(new)
            copied = set(os.fsdecode(listed.read_bytes()).split("\0")) if listed.exists() else set()
            if users := _files_in(place) - files - copied - {"."}:
                aside = place.with_name(f".{place.name}.before-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
            _swap(new, place, aside)
            if users:
                log.warning("%s held files that no copy put there, such as %s. It is now %s.", place, min(users), aside)
            with suppress(OSError):
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                listed.parent.mkdir(exist_ok=True)
                write_whole(listed, "\0".join(files))


def _files_in(top: Path) -> set[str]:
    """Returns their relative paths. What is no folder is just "."."""
    if top.is_symlink() or not top.is_dir():
        return {"."}
    return {os.path.relpath(path, top) for path in top.rglob("*") if path.is_symlink() or not path.is_dir()}


def _swap(new: Path, place: Path, aside: Path) -> None:
    """A file replaces a file in one step. A folder has to be moved aside first."""
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        if os.path.lexists(place) and (new.is_dir() or place.is_dir()):
            place.rename(aside)
        new.replace(place)
    except BaseException:
        if os.path.lexists(aside) and not os.path.lexists(place):
            aside.rename(place)
        raise


def copy_entry(source: Path, target: Path) -> None:
    """Of a folder, it makes only the folder itself."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
    elif source.is_dir():
        target.mkdir(exist_ok=True)
