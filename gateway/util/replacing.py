"""Replaces files and folders of the user's with new ones, each whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gateway.errors import InputError


@contextmanager
def replacing(folder: Path, names: Iterable[str], keeping: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a hidden folder to write them in. Once all are written, each takes the place of its namesake in `folder`.

    What stood there is removed, so it must hold none of `keeping`, and neither the user's home nor the current folder.
    """
    wanted, folder = set(map(Path, names)), folder.resolve()
    outermost = sorted(name for name in wanted if wanted.isdisjoint(name.parents))
    precious = [each.resolve() for each in (*keeping, Path.home(), Path.cwd())]
    for name in outermost:
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{name} would lie outside {folder}.")
        if lost := next((each for each in precious if each.is_relative_to(folder / name)), None):
            raise InputError(f"{folder / name} would be replaced, and with it {lost}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gateway-partial.", dir=folder) as work:
        yield Path(work, "new")
        for number, name in enumerate(outermost):
            _swap(Path(work, "new", name), folder / name, Path(work, f"old.{number}"))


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
