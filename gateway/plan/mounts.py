"""What a job sees of the cluster's files, and where it starts."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.site.config import Config, expand_path
from gateway.spec.document import KeyPath
from gateway.spec.job import NO_IMAGE, Mount

# Mounting one of these at its own path would hide the image's.
SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/tmp", "/usr", "/var"}


def plan_mounts(
    draft: Draft, data: Iterable[tuple[KeyPath, Mount]], site_mounts: Sequence[Mount], volumes: Path
) -> tuple[Mount, ...]:
    """Outer folders come first, so that none hides another."""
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
        missing = place[0] == "mounts" and not os.path.exists(source)
        if missing and draft.has_parents:
            draft.warnings.append(f"{source} does not exist yet. A parent has to make it, or the job will not start.")
        if missing and not draft.has_parents:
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
        has_command = spec.command or spec.script or (spec.args and spec.image == NO_IMAGE)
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


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def normal_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def dataset_mounts(draft: Draft, config: Config, must_exist: bool) -> Iterator[tuple[KeyPath, Mount]]:
    """Yields each mount with the place in the job file that asks for it."""
    for index, wanted in enumerate(draft.spec.datasets):
        place, entry = ("datasets", index), config.datasets.get(wanted.name)
        if entry is None:
            cure = (
                suggest(wanted.name, config.datasets) if config.datasets else "Add it to datasets in your config.yaml."
            )
            draft.refuse((*place, "name"), f'"{wanted.name}" is not a dataset. {cure}')
        elif wanted.mode == "rw" and entry.mode == "ro":
            draft.refuse((*place, "mode"), f'"{wanted.name}" is read-only in the catalogue. Use "mode: ro".')
        elif wanted.mount and not wanted.mount.startswith(("/", "~/")):
            draft.refuse((*place, "mount"), f'"{wanted.mount}" is not an absolute path. Write it like /data.')
        elif (missing := not os.path.exists(entry.path)) and must_exist:
            draft.refuse(place, f"{entry.path} does not exist, or you may not see it. Check the catalogue.")
        else:
            if missing:
                draft.warnings.append(f"{entry.path} does not exist here. It has to where the job is submitted.")
            target = wanted.mount or f"/datasets/{wanted.name}"
            yield place, Mount.model_construct(source=entry.path, target=target, mode=wanted.mode)


def refuse_writing_by_path(draft: Draft, config: Config) -> None:
    """A dataset that the catalogue keeps read-only stays so under `mounts`."""
    for index, mount in enumerate(draft.spec.mounts):
        if mount.mode == "ro":
            continue
        source = Path(os.path.realpath(expand_path(mount.source, draft.base)))
        holders = {
            name: folder
            for name, entry in config.datasets.items()
            if source.is_relative_to(folder := Path(os.path.realpath(entry.path)))
        }
        # The innermost entry decides, so that a site can open one folder of a dataset.
        name = max(holders, key=lambda name: len(holders[name].parts), default=None)
        if name and config.datasets[name].mode == "ro":
            message = f'{source} belongs to the dataset "{name}", which is read-only in the catalogue. Mount it "ro".'
            draft.refuse(("mounts", index), message)


# The base folder may be a whole home, and the links that matter lie near its top.
_MOST_ENTRIES = 2000
_MOST_NAMED = 3


def links_in(base: Path) -> list[str]:
    return [entry.path for entry in islice(_breadth_first(base), _MOST_ENTRIES) if entry.is_symlink()]


def dangling_warnings(links: Sequence[str], base: Path, mounts: Sequence[Mount]) -> list[str]:
    dangling = [(link, target) for link in links if (target := _unseen_target(link, mounts))]
    warnings = [
        f"the link {os.path.relpath(link, base)} leads to {target}, which the container will not see. "
        f'Add "{os.path.realpath(target)}:{target}" to mounts.'
        for link, target in dangling[:_MOST_NAMED]
    ]
    if rest := dangling[_MOST_NAMED:]:
        shared = os.path.commonpath([target for _, target in dangling])
        cure = "" if shared == "/" else f' Mounting "{shared}:{shared}" mends all of them.'
        warnings.append(f"the same goes for {len(rest)} more.{cure}")
    return warnings


def _unseen_target(link: str, mounts: Sequence[Mount]) -> str | None:
    if not os.path.exists(link):
        return None
    target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    # The image has system folders of its own.
    seen = [*(mount.target for mount in mounts), *(SYSTEM_FOLDERS - {"/", "/tmp", "/var"})]
    return None if any(is_within(target, folder) for folder in seen) else target


def _breadth_first(base: Path) -> Iterator[os.DirEntry[str]]:
    folders = deque([str(base)])
    while folders:
        try:
            with os.scandir(folders.popleft()) as entries:
                for entry in (each for each in entries if not each.name.startswith(".")):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
                        folders.append(entry.path)
        except OSError:
            continue
