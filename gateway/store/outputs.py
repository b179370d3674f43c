"""Finds the outputs in a job's folder, as `templates/runtime/data.sh` lays them out."""

import os
from pathlib import Path

from gateway.jobs import Output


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
