"""Gives a retry the checkpoint of the try before it, with the outputs and metrics that belong to that checkpoint."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from gateway.store.folders import JobFolder

_LARGEST_COPY = 64 * 1024**2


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
    for name in ("checkpoint", "outputs", "written"):
        if (old / name).is_dir():
            ignore = shutil.ignore_patterns(".command-ended.*")
            shutil.copytree(old / name, new / name, symlinks=True, ignore=ignore, copy_function=_share)
    for file in (*old.glob("metrics.*"), *old.glob("results/.since")):
        shutil.copy2(file, new / file.relative_to(old))
    (new / "resumed").symlink_to(os.path.relpath(old, new))


def _share(source: str, target: str) -> None:
    """Checkpoints can take terabytes, so both tries have the same large files, as a job's attempts do."""
    if os.path.getsize(source) > _LARGEST_COPY:
        link_or_copy(source, target)
    elif os.path.isfile(source):
        shutil.copy2(source, target)


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
