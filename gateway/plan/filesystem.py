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


def plan_mounts(draft: Draft, data: Iterable[tuple[KeyPath, Mount]], site_mounts: Sequence[Mount]) -> tuple[Mount, ...]:
    """Outer folders first, so that none hides another."""
    spec = draft.spec
    if spec.image == NO_IMAGE:
        for name in ("mounts", "datasets", "inputs"):
            if getattr(spec, name):
                draft.refuse((name,), 'need a container, and "image: none" has none. Use the paths as they are.')
        return ()
    mounts: dict[str, Mount] = {}
    for place, mount in (*((("mounts", index), mount) for index, mount in enumerate(spec.mounts)), *data):
        source, target = expand_path(mount.source, draft.base), normal_path(mount.target)
        if place[0] == "mounts" and not os.path.exists(source):
            draft.refuse(place, f"{source} does not exist, or you may not see it. Check the path.")
        elif target in mounts:
            draft.refuse(place, f"{target} is the target of another mount. Keep one.")
        elif target == "/" or f"{target}/".startswith("/gateway/"):
            draft.refuse(place, f"{target} is in use by the container itself. Choose another target.")
        mounts[target] = Mount.model_construct(source=str(source), target=target, mode=mount.mode)
    if spec.base != "none":
        base = str(draft.base)
        if base in SYSTEM_FOLDERS or re.search(r"[\x00-\x1f]", base):
            draft.refuse(("base",), f'{base!r} cannot be mounted as the base folder. Use another, or set "base: none".')
        mounts.setdefault(base, Mount.model_construct(source=base, target=base, mode="rw"))
    for mount in reversed(site_mounts):
        source, target = expand_path(mount.source, draft.base), normal_path(mount.target)
        mounts.setdefault(target, Mount.model_construct(source=str(source), target=target, mode=mount.mode))
    return tuple(sorted(mounts.values(), key=lambda mount: mount.target.count("/")))


def plan_workdir(draft: Draft) -> str | None:
    spec = draft.spec
    if spec.workdir is None:
        return str(draft.base) if spec.command and spec.base != "none" else None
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


def normal_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
