"""What a job sees of the cluster's files, and where it starts."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gateway.plan.draft import Draft
from gateway.site.config import expand_path
from gateway.spec.document import KeyPath
from gateway.spec.job import NO_IMAGE, Mount

# Mounting one of these at its own path would hide the image's.
SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/tmp", "/usr", "/var"}


def plan_mounts(
    draft: Draft, data: Iterable[tuple[KeyPath, Mount]], site_mounts: Sequence[Mount], volumes: Path
) -> tuple[Mount, ...]:
    """Outer folders first, so that none hides another."""
    spec = draft.spec
    if spec.image == NO_IMAGE:
        for name in ("mounts", "datasets", "inputs"):
            if getattr(spec, name):
                draft.refuse((name,), 'need a container, and "image: none" has none. Use the paths as they are.')
        if draft.request.own.data.get("volumes"):
            draft.refuse(("volumes",), f'need a container, and "image: none" has none. Use the folders in {volumes}.')
        return ()
    mounts: dict[str, Mount] = {}
    named = [
        (("volumes", name), Mount.model_construct(source=str(volumes / name), target=target, mode="rw"))
        for name, target in reversed(spec.volumes.items())
    ]
    for place, mount in (*((("mounts", index), mount) for index, mount in enumerate(spec.mounts)), *data, *named):
        source, target = expand_path(mount.source, draft.base), _mount_point(mount.target)
        if place[0] == "mounts" and not os.path.exists(source):
            draft.refuse(place, f"{source} does not exist, or you may not see it. Check the path.")
        elif target in mounts:
            # A volume among the defaults gives way.
            if place[0] != "volumes" or draft.request.own.sets(place):
                draft.refuse(place, f"{target} is the target of another mount. Keep one.")
        elif target == "/" or f"{target}/".startswith("/gateway/"):
            draft.refuse(place, f"{target} is in use by the container itself. Choose another target.")
        mounts.setdefault(target, Mount.model_construct(source=str(source), target=target, mode=mount.mode))
    if spec.base != "none":
        base = str(draft.base)
        if base in SYSTEM_FOLDERS or re.search(r"[\x00-\x1f]", base):
            draft.refuse(("base",), f'{base!r} cannot be mounted as the base folder. Use another, or set "base: none".')
        mounts.setdefault(base, Mount.model_construct(source=base, target=base, mode="rw"))
    for mount in reversed(site_mounts):
        source, target = expand_path(mount.source, draft.base), _mount_point(mount.target)
        mounts.setdefault(target, Mount.model_construct(source=str(source), target=target, mode=mount.mode))
    return tuple(sorted(mounts.values(), key=lambda mount: mount.target.count("/")))


def plan_workdir(draft: Draft) -> str | None:
    spec = draft.spec
    if spec.workdir is None:
        has_command = spec.command or (spec.args and spec.image == NO_IMAGE)
        return str(draft.base) if has_command and spec.base != "none" else None
    if spec.workdir.startswith("/") and spec.image != NO_IMAGE:
        return normal_path(spec.workdir)
    workdir = expand_path(spec.workdir, draft.base)
    if spec.base == "none" and spec.image != NO_IMAGE:
        draft.refuse(("workdir",), 'is relative, but "base: none" mounts no base folder. Give an absolute path.')
    elif not os.path.isdir(workdir):
        draft.refuse(("workdir",), f"{workdir} is not a folder. Create it, or check the path.")
    return str(workdir)


def plan_log_root(draft: Draft) -> Path | None:
    if draft.spec.logs.dir is None:
        return None
    root = expand_path(draft.spec.logs.dir, draft.base)
    existing = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        draft.refuse(("logs", "dir"), f"{existing} is not a folder that you can write to. Choose another.")
    return root


def _mount_point(target: str) -> str:
    return "~" + normal_path(target[1:]).rstrip("/") if target.startswith("~") else normal_path(target)


def normal_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
