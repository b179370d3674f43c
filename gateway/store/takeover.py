"""What a retry takes over from the try before it: checkpoints, and a sweep's tasks that have succeeded."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

from gateway.errors import log
from gateway.lifecycle.evidence import Verdicts
from gateway.lifecycle.states import State
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import JobRow, SubmissionRow
from gateway.util.files import link_or_copy

_MOST_COPIED = 20 * 1024**3
_TAKEN_OVER = ("checkpoint", "outputs", "written")


@dataclass(frozen=True)
class Takeover:
    old: JobRow
    redone: list[int]
    resumed: list[str]
    """These paths in the job's folder have a checkpoint."""
    has_work: bool
    """Some of the new job's result comes from the old one."""

    @classmethod
    def of(cls, old: JobRow, tasks: Verdicts, *, fresh: bool) -> Self:
        folder = old.files
        succeeded = {index for index, verdict in tasks.items() if verdict.current.state is State.SUCCEEDED}
        redone = [index for index in old.layout.tasks() if index not in succeeded]
        places = ["."]
        if old.layout.is_sweep:
            places = [f"tasks/{index}" for index in folder.started_tasks().intersection(redone)]
        resumed = [place for place in places if not fresh and has_checkpoint(folder.path / place)]
        return cls(old, redone, resumed, bool(succeeded or resumed or old.task_sources))

    def give_to(self, new: JobRow, submission: SubmissionRow) -> None:
        if self.resumed or self.old.layout.is_sweep:
            new.files.make()
            new.fingerprint = _joint_fingerprint(self.old, new, submission)
        if self.resumed:
            log.info('%s resumes from the checkpoint of %s. "retry --fresh" starts over.', new.id, self.old.id)
        for place in self.resumed:
            _resume_from(Path(self.old.folder, place), Path(new.folder, place))
        if self.old.layout.is_sweep:
            new.task_sources = self.old.task_sources
            _link_tasks(self.old, new, set(self.redone))


def _joint_fingerprint(old: JobRow, new: JobRow, submission: SubmissionRow) -> dict[str, str]:
    """It is empty, so that the job is never reused, if the work that it takes over ran on anything else."""
    joint = new.fingerprint | {"tasks": old.fingerprint.get("tasks", "")}
    parts = {*joint, *old.fingerprint}
    differing = {part for part in parts if joint.get(part) != old.fingerprint.get(part)}
    # No task has run on a result that a parent had to bring about first, and has now replaced.
    if all(when in ("succeeded", "each") for _, when in submission.parents):
        differing -= {"parents", "whole parents"}
    return {} if differing else joint


def _link_tasks(old: JobRow, new: JobRow, redone: Collection[int]) -> None:
    """The tasks that succeeded before count towards the new sweep. A run is pruned whole, so the links last."""
    if (matches := Path(old.folder, "matches")).exists():
        shutil.copy(matches, new.folder)
    collected = Path(old.folder, "collected")
    copy = Path(new.folder, "collected")

    def skip(folder: str, _: list[str]) -> set[str]:
        return set(map(str, redone)) if Path(folder).parent == collected else set()

    if collected.is_dir():
        shutil.copytree(collected, copy, symlinks=True, ignore=skip, copy_function=link_or_copy, dirs_exist_ok=True)
    make_log_folder(new)
    for source, target in {(old.folder, new.folder), (old.log_dir or old.folder, new.log_dir or new.folder)}:
        before, after = os.path.realpath(f"{source}/tasks"), f"{target}/tasks"
        os.makedirs(after, exist_ok=True)
        for index in JobFolder(Path(source)).started_tasks().difference(redone):
            task = f"{before}/{index}"  # A `Path` for each would take most of the time.
            with suppress(FileExistsError):
                os.symlink(os.path.realpath(task) if os.path.islink(task) else task, f"{after}/{index}")


def has_checkpoint(folder: Path) -> bool:
    """The wrapper of `keep_alive` leaves a hidden file there, which is none."""
    with suppress(OSError):
        return any(not name.startswith(".command-ended.") for name in os.listdir(folder / "checkpoint"))
    return False


def _resume_from(old: Path, new: Path) -> None:
    """Gives a job or a task the checkpoint of the try before it, with the outputs and metrics that belong to it."""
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
    # `gw_prepare_outputs` follows this link to see how that try ended.
    (new / "resumed").symlink_to(os.path.relpath(old, new))


def _oldest_files(folders: Iterable[Path]) -> set[str]:
    """Checkpoints can take terabytes, so both tries share the old files. A program rewrites the newest, if any."""
    paths = (os.path.join(parent, name) for top in folders for parent, _, names in os.walk(top) for name in names)
    newest = sorted(((os.lstat(path), path) for path in paths), key=lambda pair: -pair[0].st_mtime_ns)
    sizes_before = accumulate((status.st_size for status, _ in newest), initial=0)
    return {path for (_, path), size in zip(newest, sizes_before, strict=False) if size >= _MOST_COPIED}
