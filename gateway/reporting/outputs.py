"""Finds, measures and copies a job's outputs, as `templates/runtime/data/outputs.sh` and `keep.sh` lay them out."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.lifecycle.states import State
from gateway.reporting.tasks import matrix_of
from gateway.results import Output
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.history import load_some_tasks, load_tasks
from gateway.store.snapshots import Snapshot
from gateway.store.takeover import has_checkpoint
from gateway.util.files import copy_entry, replacing, tree_of

_HOME = re.compile(r"(?:(try-\d+)\.)?(\d+)\.(\d+)")


def outputs_in(folder: Path, task: int | None = None, base: Path | None = None) -> list[Output]:
    """Lists the outputs of one job or task: the declared ones that exist, the rest of its output folder, and ours.

    `base` is the working copy of its snapshot, if the run has written there.
    """
    declared = {
        link.name: Path(os.path.normpath(link.parent / link.readlink()))
        for link in _entries(folder / "results")
        if link.is_symlink()
    }
    found = {name: path for name, path in declared.items() if os.path.isfile(path) or _entries(path)}
    for path in _entries(folder / "outputs"):
        if path not in declared.values():
            found[f"outputs/{path.name}" if path.name in declared else path.name] = path
    ours = {"checkpoint": folder / "checkpoint" if has_checkpoint(folder) else None, **_homes(folder), "base": base}
    for name, place in ours.items():
        if place and place not in found.values():
            found[f"gateway.{name}" if name in found or name in declared else name] = place
    return [Output(name=name, path=str(path), task=task) for name, path in found.items()]


def _homes(folder: Path) -> dict[str, Path]:
    """The last attempt's is "home". Others are named like "home.attempt-1", "home.worker-2" or "home.try-1"."""
    kept = [(match, path) for path in _entries(folder / "home") if (match := _HOME.fullmatch(path.name))]
    last = str(max(JobFolder(folder).record(), default=1)) if kept else ""

    def name_of(earlier_try: str | None, attempt: str, worker: str) -> str:
        is_usual = attempt == ("1" if earlier_try else last)
        parts = ("home", earlier_try, not is_usual and f"attempt-{attempt}", worker != "0" and f"worker-{worker}")
        return ".".join(part for part in parts if isinstance(part, str))

    return {name_of(match[1], match[2], match[3]): path for match, path in kept}


def written_base(snapshot: str | None) -> Path | None:
    return Path(snapshot) if snapshot and any(Snapshot(Path(snapshot)).writes()) else None


def outputs_of_tasks(folder: Path, only: Collection[int] | None = None) -> list[Output]:
    """Includes those that a retried sweep took over, which it has only in collected form."""
    found = [output for task in _numbered(folder / "tasks", only) for output in outputs_in(task, int(task.name))]
    own = {(output.name, output.task) for output in found}
    found += [
        Output(name=named.name, path=str(task), task=int(task.name))
        for named in (_entries(folder / "collected") if (folder / "tasks").is_dir() else ())
        for task in _numbered(named, only)
        if (named.name, int(task.name)) not in own
    ]
    return sorted(found, key=lambda output: output.task or 0)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path, only: Collection[int] | None) -> list[Path]:
    if only is None:
        return [path for path in _entries(folder) if path.name.isdecimal()]
    return [path for index in only if os.path.lexists(path := folder / str(index))]


@dataclass(frozen=True)
class JobOutputs:
    outputs: list[Output]
    roots: list[Path]
    """The outputs lie in these folders."""
    base: Path | None

    def measured(self) -> list[Output]:
        return [replace(each, size_bytes=sum(map(_size, self._files(each).values()))) for each in self.outputs]

    def as_copies(self) -> list[Output]:
        """Returns each with the relative path that its copy gets."""
        return [replace(each, path=str(_place_of_copy(each))) for each in self.measured()]

    def files(self) -> dict[str, Path]:
        """Returns every file, link and folder by the relative path of its copy."""
        return {name: path for output in self.outputs for name, path in self._files(output).items()}

    def _files(self, output: Output) -> dict[str, Path]:
        place = _place_of_copy(output)
        top = Path(output.path)
        if top == self.base:
            return {str(place / name): top / name for name in ("", *Snapshot(top).writes())}
        return dict(tree_of(place, top.resolve() if top.exists() else top, self.roots))

    def copy_to(self, folder: Path, home: Path) -> list[Output]:
        folder = Path(os.path.abspath(folder))
        sources = {each.name: Path(each.path) for each in self.outputs}
        for name, path in sources.items():
            if folder.resolve().is_relative_to(path.resolve()):
                raise InputError(f'{folder} lies in the output "{name}" itself. Choose another folder.')
        copies = self.as_copies()
        with replacing(folder, sources, home, keeping=[*self.roots, *sources.values()]) as partial:
            for name, path in self.files().items():
                copy_entry(path, partial / name)
        return [replace(each, path=str(folder / each.path)) for each in copies]


def outputs_of(context: Context, job_id: str, tasks: Collection[int] | None = None) -> JobOutputs:
    """Each output has the state of the job or task that wrote it. With `tasks`, only theirs are listed.

    No tasks at all leave those of the job as a whole.
    """
    with context.database.transaction() as session:
        job = queries.job_by_id(session, job_id)
        snapshot = queries.some_of_submissions(session, [job_id], "snapshot")[job_id].snapshot
        # A retried sweep takes over the tasks that succeeded in its earlier tries.
        roots = [Path(each.folder).resolve() for each in queries.tries_of(session, job)]
        roots += [Path(each.folder).resolve() for each in queries.jobs_by_id(session, job.task_sources)]
        own = job.layout.tasks() if tasks is None else job.layout.among(tasks)
        verdicts = load_tasks(session, job.id) if tasks is None else load_some_tasks(session, job.id, tasks)
    states = dict.fromkeys(own, State(job.state)) | {index: each.current.state for index, each in verdicts.items()}
    indexes = matrix_of(context, job).indexes if job.layout.is_sweep else ()
    if unknown := [task for task in tasks or () if task not in indexes]:
        cure = '"gateway status --tasks" lists them.' if job.layout.is_sweep else "It is no sweep."
        raise InputError(f"{job.id} has no task {unknown[0]}. {cure}")
    base = written_base(snapshot)
    whole = outputs_in(Path(job.folder), base=base) if not tasks else []
    outputs = [
        replace(each, state=State(job.state) if each.task is None else states.get(each.task, State.SUCCEEDED))
        for each in whole + outputs_of_tasks(Path(job.folder), tasks)
    ]
    return JobOutputs(outputs, roots + ([base.resolve()] if base else []), base)


def _size(path: Path) -> int:
    with suppress(OSError):
        return 0 if path.is_dir() and not path.is_symlink() else path.lstat().st_size
    return 0


def _place_of_copy(output: Output) -> Path:
    """A copy lies under the output's name, and a task's under NAME/INDEX."""
    if output.task is None:
        return Path(output.name)
    return Path(output.name, str(output.task), "" if os.path.isdir(output.path) else os.path.basename(output.path))
