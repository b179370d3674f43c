"""Measures and copies a job's outputs."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway.errors import InputError
from gateway.jobs import Output
from gateway.operations.context import Context
from gateway.store.outputs import outputs_in, outputs_of_tasks


def measured_outputs(context: Context, job_id: str) -> list[Output]:
    (job,) = context.load([job_id])
    found = outputs_in(Path(job.folder)) + outputs_of_tasks(Path(job.folder))
    return [replace(output, size_bytes=_size(os.path.realpath(output.path))) for output in found]


def _size(path: str) -> int:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_size for file in (files if os.path.isdir(path) else [path]) if os.path.lexists(file))


def copy_outputs(outputs: Sequence[Output], folder: Path) -> list[Output]:
    """Each under its name, and a sweep's under NAME/INDEX. Files that are there already are replaced."""
    folder = Path(os.path.abspath(folder))
    if inside := next((each for each in outputs if folder.resolve().is_relative_to(Path(each.path).resolve())), None):
        raise InputError(f'{folder} lies in the output "{inside.name}" itself. Choose another folder.')
    copies = []
    for output in outputs:
        source, target = Path(output.path), folder / output.name
        if output.task is not None:
            target = target / str(output.task) / ("" if source.is_dir() else source.name)
        _copy(source.resolve() if source.exists() else source, target)
        copies.append(replace(output, path=str(target)))
    return copies


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.parent.resolve() / source.name == target.parent.resolve() / target.name:
        return
    if source.is_symlink() or source.is_file():
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        for entry in source.iterdir():
            _copy(entry, target / entry.name)
