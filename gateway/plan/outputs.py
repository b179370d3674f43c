"""Decides how each output gets into the job's folder. `templates/runtime/data/outputs.sh` carries it out."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from gateway.plan.draft import Draft
from gateway.plan.mounts import SYSTEM_FOLDERS, is_within, normal_path
from gateway.plan.plan import How, KeptOutput
from gateway.spec.job import NO_IMAGE, Mount

_RUNTIME_FOLDERS: dict[str, tuple[How, str]] = {
    "/tmp": ("scratch", "tmp"),
    "/var/tmp": ("scratch", "tmp"),
    "/dev/shm": ("scratch", "shm"),
    "/gateway/home": ("scratch", "home"),
    "/gateway/output": ("own", "outputs"),
    "/gateway/checkpoint": ("own", "checkpoint"),
}
_NEVER_COVERED = SYSTEM_FOLDERS | {"/home", "/run", "/usr/local"}


def plan_outputs(draft: Draft, mounts: Sequence[Mount]) -> tuple[KeptOutput, ...]:
    kept: dict[str, KeptOutput] = {}
    for index, output in enumerate(draft.spec.outputs):
        path = normal_path(posixpath.join(draft.base, output.path))
        if output.name in kept:
            draft.refuse(("outputs", index, "name"), f'"{output.name}" names another output too. Rename one.')
        try:
            how, origin = _route(draft, output.path, path, mounts)
            if how == "mount" and draft.matrix and draft.spec.max_parallel != 1:
                cure = "Write to $GATEWAY_JOB_OUTPUT_DIR" if draft.spec.image == NO_IMAGE else "Use a path in /output"
                raise ValueError(f"{path} is shared by all tasks, which would overwrite each other's. {cure}.")
        except ValueError as error:
            draft.refuse(("outputs", index, "path"), str(error))
        else:
            kept[output.name] = KeptOutput(output.name, path, output.optional, how, origin)
    return tuple(kept.values())


def _route(draft: Draft, written: str, path: str, mounts: Sequence[Mount]) -> tuple[How, str]:
    if written.startswith("~") or "$" in written:
        raise ValueError("is taken as written, with no ~ or variables. Write it like /output/model.pt.")
    if path in _NEVER_COVERED:
        raise ValueError(f"{path} is a system folder. Use one like /output.")
    if draft.spec.image == NO_IMAGE:
        return "mount", path
    if draft.spec.base == "none" and not written.startswith("/"):
        raise ValueError('is relative, but "base: none" mounts no base folder. Give an absolute path.')
    places = dict(_RUNTIME_FOLDERS)
    places.update({mount.target: ("mount", mount.source) for mount in mounts})
    if holder := max((place for place in places if is_within(path, place)), key=len, default=None):
        if any(mount.target == holder and mount.mode == "ro" for mount in mounts):
            raise ValueError(f"{path} lies in {holder}, which is read-only. Use a path like /output.")
        how, origin = places[holder]
        return how, origin + path.removeprefix(holder)
    if any(is_within(path, place) for place in ("/gateway", "/dev", "/proc", "/sys", "/.singularity.d")):
        raise ValueError(f"{path} is in use by the container itself. Use a path like /output.")
    parent, name = posixpath.split(path)
    if written.endswith("/"):
        return "folder", ""
    if parent not in _NEVER_COVERED:
        return "parent", ""
    if PurePosixPath(name).suffix:
        raise ValueError(f"{parent} cannot be made writable. Use /output/{name}, or end a folder's path with /.")
    return "folder", ""


def output_folders(outputs: Sequence[KeptOutput]) -> list[str]:
    """Returns the paths in the container that a folder of the job's covers, outer ones first."""
    return sorted({output.bound_at for output in outputs if output.bound_at})


def output_settings(outputs: Sequence[KeptOutput], mounts: Sequence[Mount]) -> dict[str, Any]:
    folders = output_folders(outputs)
    # Apptainer makes no mount point inside another mount.
    inner = [mount for mount in mounts if any(is_within(mount.target, folder) for folder in folders)]
    return {
        "outputs": [
            word
            for each in outputs
            for word in (each.name, each.path, "optional" if each.optional else "required", each.how, each.origin)
        ],
        "output_folders": folders,
        "inner_mounts": [word for mount in inner for word in (mount.source, mount.target)],
    }
