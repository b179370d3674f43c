"""When and where the glob of a matrix is matched. `spec/globs.py` says what it means."""

import copy
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gateway.errors import InputError
from gateway.plan.draft import Draft
from gateway.plan.inputs import all_mounts
from gateway.plan.mounts import is_within, normal_path
from gateway.site.config import Config
from gateway.spec.globs import Glob, fixed_part
from gateway.spec.job import NO_IMAGE, JobSpec, Mount

MATCH_NOW = 'To match the files that are there now, give the glob "when: submit".'


class Location(NamedTuple):
    """The arguments of `Glob.compile`."""

    folder: str
    """The cluster's folder to look in."""
    pattern: str
    """What to match below it."""
    prefix: str
    """What a match has before it when the program gets it."""


def late_axes(spec: JobSpec) -> list[str]:
    """Returns the variables whose glob is matched when the job starts, which in a job with parents is the default."""
    default = "start" if spec.depends_on or spec.inputs else "submit"
    return [name for name, axis in spec.axes.items() if axis.glob and (axis.when or default) == "start"]


def locate(pattern: str, base: Path, mounts: Sequence[Mount]) -> Location:
    """A pattern that starts in a mount looks into that mount's source. Any other looks at the path as it is."""
    pattern = os.path.expanduser(pattern)
    if (holder := _mount_of(pattern, base, mounts)) is None:
        return Location(str(base), pattern, "")
    fixed = fixed_part(pattern)
    starts = [fixed[: at + 1] for at, character in enumerate(fixed) if character == "/"]
    places = {start: normal_path(posixpath.join(base, start)) for start in [""] * (pattern[0] != "/") + starts}
    prefix = next((start for start in reversed(places) if places[start] == holder.target), fixed)
    return Location(holder.source + places[prefix].removeprefix(holder.target), pattern.removeprefix(prefix), prefix)


def _mount_of(pattern: str, base: Path, mounts: Sequence[Mount]) -> Mount | None:
    folder = normal_path(posixpath.join(base, fixed_part(os.path.expanduser(pattern))))
    holders = (mount for mount in mounts if is_within(folder, mount.target))
    return max(holders, key=lambda mount: len(mount.target), default=None)


def matches_now(draft: Draft, name: str, pattern: str, config: Config) -> list[str]:
    """Returns nothing if the glob is refused."""
    trial = copy.copy(draft)
    trial.problems, trial.warnings = [], []  # What is wrong with the mounts is said when they are planned.
    mounts, path = all_mounts(trial, config, must_exist=False), ("matrix", name)
    holder = _mount_of(pattern, draft.base, mounts)
    if holder and holder.target in {normal_path(each.mount) for each in draft.spec.inputs}:
        draft.refuse(path, 'looks into an input, which is not mounted before the job starts. Remove "when: submit".')
        return []
    if not (glob := _compiled(draft, name, pattern, mounts, must_exist=True)):
        return []
    try:
        matches = glob.matches()
    except InputError as error:
        draft.refuse(path, str(error).removeprefix("The glob "))
        return []
    if not matches:
        cure = 'If a parent makes the files, remove "when: submit".' if draft.has_parents else "Check it."
        draft.refuse(path, f"nothing in {Path(glob.folder)} matches, so there would be no tasks. {cure}")
    return matches


def check_late_glob(draft: Draft, mounts: Sequence[Mount]) -> None:
    spec, late = draft.spec, late_axes(draft.spec)
    if not late:
        return
    for name in late[1:]:
        cure = 'Give all others "when: submit".'
        draft.refuse(("matrix", name), f"is a second glob to match at the start, and a job can have one. {cure}")
    path, pattern = ("matrix", late[0]), spec.axes[late[0]].glob or ""
    holder = _mount_of(pattern, draft.base, mounts)
    if spec.image != NO_IMAGE and not holder:
        cure = f"Start it in the base folder, or at a mount. {MATCH_NOW}"
        draft.refuse(path, f"would match files that the container does not see. {cure}")
    else:
        _compiled(draft, late[0], pattern, mounts, must_exist=not (draft.has_parents or spec.start_at))


def _compiled(draft: Draft, name: str, pattern: str, mounts: Sequence[Mount], *, must_exist: bool) -> Glob | None:
    try:
        glob = Glob.compile(*locate(pattern, draft.base, mounts))
    except ValueError as error:
        draft.refuse(("matrix", name), str(error))
        return None
    if must_exist and not glob.can_be_read:
        cause = f"looks in {Path(glob.folder)}, which does not exist or cannot be read"
        draft.refuse(("matrix", name), f"{cause}. Check the pattern.")
        return None
    return glob
