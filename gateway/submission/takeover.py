"""What a retry takes over from the try before it: checkpoints, and a sweep's tasks that have succeeded."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gateway.errors import log
from gateway.lifecycle.evidence import Verdict
from gateway.lifecycle.states import State
from gateway.store.folders import JobFolder
from gateway.store.log_folders import make_log_folder
from gateway.store.resuming import has_checkpoint, link_or_copy, resume_from
from gateway.store.tables import JobRow, SubmissionRow


@dataclass(frozen=True)
class Takeover:
    old: JobRow
    redone: list[int]
    resumed: list[str]
    """These paths in the job's folder have a checkpoint."""
    has_work: bool
    """Some of the new job's result comes from the old one."""

    @classmethod
    def of(cls, old: JobRow, tasks: Mapping[int, Verdict], *, fresh: bool) -> Self:
        folder = old.files
        succeeded = {index for index, verdict in tasks.items() if verdict.current.state is State.SUCCEEDED}
        redone = [index for index in old.layout.tasks() if index not in succeeded]
        places = (
            [f"tasks/{index}" for index in folder.started_tasks().intersection(redone)]
            if old.layout.is_sweep
            else ["."]
        )
        resumed = [place for place in places if not fresh and has_checkpoint(folder.path / place)]
        return cls(old, redone, resumed, bool(succeeded or resumed))

    def give_to(self, new: JobRow, submission: SubmissionRow) -> None:
        before, after = Path(self.old.folder), Path(new.folder)
        if self.resumed or self.old.layout.is_sweep:
            after.mkdir(mode=0o700, parents=True, exist_ok=True)
            new.fingerprint = _joint_fingerprint(self.old, new, submission)
        if self.resumed:
            log.info('%s resumes from the checkpoint of %s. "retry --fresh" starts over.', new.id, self.old.id)
        for place in self.resumed:
            resume_from(before / place, after / place)
        if self.old.layout.is_sweep:
            _link_collected(before, after, set(map(str, self.redone)))
            _link_tasks(self.old, new, set(self.redone))


def _joint_fingerprint(old: JobRow, new: JobRow, submission: SubmissionRow) -> dict[str, str]:
    """It is empty, so that the job is never reused, if the work that it takes over ran on anything else."""
    joint = new.fingerprint | {"tasks": old.fingerprint.get("tasks", "")}
    differing = {part for part in {*joint, *old.fingerprint} if joint.get(part) != old.fingerprint.get(part)}
    # No task has run on a result that a parent had to bring about first, and has now replaced.
    if all(when in ("succeeded", "each") for _, when in submission.parents):
        differing.discard("parents")
    return {} if differing else joint


def _link_collected(old: Path, new: Path, redone: Collection[str]) -> None:
    """The tasks that succeeded before count towards the new sweep's outputs."""
    collected = old / "collected"
    if (old / "matches").exists():
        shutil.copy(old / "matches", new)

    def skip(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name in redone] if Path(folder).parent == collected else []

    if collected.is_dir():
        shutil.copytree(
            collected, new / "collected", symlinks=True, ignore=skip, copy_function=link_or_copy, dirs_exist_ok=True
        )


def _link_tasks(old: JobRow, new: JobRow, redone: Collection[int]) -> None:
    """So do their logs and other files. A run is pruned whole, so the links last."""
    make_log_folder(new)
    for source, target in {(old.folder, new.folder), (old.log_dir or old.folder, new.log_dir or new.folder)}:
        before, after = JobFolder(Path(source)), JobFolder(Path(target))
        (after.path / "tasks").mkdir(parents=True, exist_ok=True)
        for index in before.started_tasks().difference(redone):
            with suppress(FileExistsError):
                after.task(index).path.symlink_to(before.task(index).path.resolve())
