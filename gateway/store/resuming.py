"""Gives a retry the checkpoint of the try before it, with the outputs and metrics that belong to that checkpoint."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from gateway.store.folders import JobFolder

_MOST_COPIED = 20 * 1024**3
_TAKEN_OVER = ("checkpoint", "outputs", "written")


def has_checkpoint(folder: Path) -> bool:
    """The wrapper of `keep_alive` leaves a hidden file there, which is none."""
    with suppress(OSError):
        return any(not name.startswith(".command-ended.") for name in os.listdir(folder / "checkpoint"))
    return False


def resume_from(old: Path, new: Path) -> None:
    """The folders are of a job or of a task. `gw_prepare_outputs` follows the link "resumed" to see how it ended."""
    if (old / "resumed").is_symlink() and not JobFolder(old).record():
        old = (old / "resumed").resolve()
    (new / "results").mkdir(parents=True, exist_ok=True)
    shared = _oldest_files([old / name for name in _TAKEN_OVER])

    def take(source: str, target: str) -> None:
        if os.path.isfile(source):
            link_or_copy(source, target) if source in shared else shutil.copy2(source, target)

    for name in (name for name in _TAKEN_OVER if (old / name).is_dir()):
        ignore = shutil.ignore_patterns(".command-ended.*")
        shutil.copytree(old / name, new / name, symlinks=True, ignore=ignore, copy_function=take)
    for file in (*old.glob("metrics.*"), *old.glob("results/.since")):
        shutil.copy2(file, new / file.relative_to(old))
    # No program writes to a home that has been kept.
    number = 1 + max((int(home.name.split(".")[0][4:]) for home in old.glob("home/try-*")), default=0)
    for home in old.glob("home/*"):
        name = home.name if home.name.startswith("try-") else f"try-{number}.{home.name}"
        shutil.copytree(home, new / "home" / name, symlinks=True, copy_function=link_or_copy)
    (new / "resumed").symlink_to(os.path.relpath(old, new))


def _oldest_files(folders: Iterable[Path]) -> set[str]:
    """Checkpoints can take terabytes, so both tries share the old files. A program rewrites the newest, if any."""
    paths = (os.path.join(parent, name) for top in folders for parent, _, names in os.walk(top) for name in names)
    newest = sorted(((os.lstat(path), path) for path in paths), key=lambda pair: -pair[0].st_mtime_ns)
    sizes_before = accumulate((status.st_size for status, _ in newest), initial=0)
    return {path for (_, path), size in zip(newest, sizes_before, strict=False) if size >= _MOST_COPIED}


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
