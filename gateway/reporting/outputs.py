"""Finds, measures and copies a job's outputs, as `templates/runtime/data.sh` lays them out."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, UnknownJobError
from gateway.results import Output
from gateway.store import queries


def outputs_in(folder: Path, task: int | None = None) -> list[Output]:
    """Those of one job, or of one task: the declared ones that exist, then the rest of its output folder."""
    declared = {
        link.name: Path(os.path.normpath(link.parent / link.readlink()))
        for link in entries(folder / "results")
        if link.is_symlink()
    }
    found = {name: path for name, path in declared.items() if os.path.isfile(path) or entries(path)}
    for path in entries(folder / "outputs"):
        if path not in declared.values():
            found[f"outputs/{path.name}" if path.name in declared else path.name] = path
    return [Output(name=name, path=str(path), task=task) for name, path in found.items()]


def outputs_of_tasks(folder: Path) -> list[Output]:
    """With those that a retried sweep took over, which it has only in collected form."""
    found = [output for task in _numbered(folder / "tasks") for output in outputs_in(task, int(task.name))]
    own = {(output.name, output.task) for output in found}
    found += [
        Output(name=named.name, path=str(task), task=int(task.name))
        for named in (entries(folder / "collected") if (folder / "tasks").is_dir() else ())
        for task in _numbered(named)
        if (named.name, int(task.name)) not in own
    ]
    return sorted(found, key=lambda output: output.task or 0)


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.name.isdecimal()]


def measured_outputs(context: Context, job_id: str) -> list[Output]:
    (job,) = context.load([job_id])
    found = outputs_in(Path(job.folder)) + outputs_of_tasks(Path(job.folder))
    return [replace(output, size_bytes=_size(os.path.realpath(output.path))) for output in found]


def locate_output(context: Context, job_id: str, name: str, task: int | None) -> tuple[Path, list[Path]]:
    (job,) = context.load([job_id])
    with context.database.transaction() as session:
        # A retried sweep takes over the tasks of its earlier tries.
        roots = [Path(each.folder).resolve() for each in queries.tries_of(session, job)]
    for output in outputs_in(Path(job.folder)) if task is None else outputs_of_tasks(Path(job.folder)):
        if (output.name, output.task) == (name, task):
            return Path(output.path), roots
    raise UnknownJobError(f'{job_id} has no output "{name}".')


def _size(path: str) -> int:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_size for file in (files if os.path.isdir(path) else [path]) if os.path.lexists(file))


def place_of_copy(output: Output) -> Path:
    """Under its name, and a sweep's under NAME/INDEX."""
    if output.task is None:
        return Path(output.name)
    return Path(output.name, str(output.task), "" if os.path.isdir(output.path) else os.path.basename(output.path))


def copy_outputs(outputs: Sequence[Output], folder: Path) -> list[Output]:
    """Files that are there already are replaced."""
    folder = Path(os.path.abspath(folder))
    if inside := next((each for each in outputs if folder.resolve().is_relative_to(Path(each.path).resolve())), None):
        raise InputError(f'{folder} lies in the output "{inside.name}" itself. Choose another folder.')
    copies = []
    for output in outputs:
        source, target = Path(output.path), folder / place_of_copy(output)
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
