"""What a job sees of the cluster's files, and where its logs and outputs go."""

import os
import posixpath
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.plan import How, KeptOutput
from gateway.site.config import expand_path
from gateway.spec.document import KeyPath
from gateway.spec.job import NO_IMAGE, Mode, Mount

# Mounting one of these at its own path would hide the image's.
SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/tmp", "/usr", "/var"}


def plan_mounts(draft: Draft) -> tuple[Mount, ...]:
    """Outer folders come first, so that none hides another."""
    spec, wanted = draft.spec, list(_wanted_mounts(draft))
    if spec.image == NO_IMAGE:
        cause = 'need a container, and "image: none" has none.'
        for name in ("mounts", "datasets", "inputs"):
            if getattr(spec, name):
                draft.refuse((name,), f"{cause} Use the paths as they are.")
        if draft.request.own.data.get("volumes"):
            draft.refuse(("volumes",), f"{cause} Use the folders in {draft.config.volumes_dir}.")
        return ()
    mounts: dict[str, Mount] = {}
    for place, mount in wanted:
        source, target = expand_path(mount.source, draft.base), _mount_point(mount.target)
        missing = place[0] == "mounts" and not os.path.exists(source)
        if missing and spec.has_parents:
            draft.warnings.append(f"{source} does not exist yet. A parent has to make it, or the job will not start.")
        if missing and not spec.has_parents:
            draft.refuse(place, f"{source} does not exist, or you may not see it. Check the path.")
        elif target in mounts:
            # A volume among the defaults gives way.
            if place[0] != "volumes" or draft.request.own.sets(place):
                draft.refuse(place, f"{target} is the target of another mount. Keep one.")
        elif target == "/" or is_within(target, "/gateway"):
            draft.refuse(place, f"{target} is in use by the container itself. Choose another target.")
        mounts.setdefault(target, _mount(source, target, mount.mode))
    if spec.base != "none":
        base = str(draft.base)
        if base in SYSTEM_FOLDERS or re.search(r"[\x00-\x1f]", base):
            draft.refuse(("base",), f'{base!r} cannot be mounted as the base folder. Use another, or set "base: none".')
        mounts.setdefault(base, _mount(base, base, "rw"))
    for mount in reversed([*draft.config.site.container.mounts, *draft.queue.container.mounts]):
        source, target = expand_path(mount.source, draft.base), _mount_point(mount.target)
        mounts.setdefault(target, _mount(source, target, mount.mode))
    return tuple(sorted(mounts.values(), key=lambda mount: mount.target.count("/")))


def _wanted_mounts(draft: Draft) -> Iterator[tuple[KeyPath, Mount]]:
    """Yields each mount with the place in the job file that asks for it."""
    spec = draft.spec
    for index, mount in enumerate(spec.mounts):
        yield ("mounts", index), mount
    catalogue = draft.config.datasets if spec.datasets else {}
    for index, wanted in enumerate(spec.datasets):
        place, entry = ("datasets", index), catalogue.get(wanted.name)
        if entry is None:
            cure = suggest(wanted.name, catalogue) if catalogue else "Add it to datasets in your config.yaml."
            draft.refuse((*place, "name"), f'"{wanted.name}" is not a dataset. {cure}')
        elif wanted.mode == "rw" and entry.mode == "ro":
            draft.refuse((*place, "mode"), f'"{wanted.name}" is read-only in the catalogue. Use "mode: ro".')
        elif wanted.mount and not wanted.mount.startswith(("/", "~/")):
            draft.refuse((*place, "mount"), f'"{wanted.mount}" is not an absolute path. Write it like /data.')
        else:
            if (missing := not os.path.exists(entry.path)) and draft.lookup:
                draft.refuse(place, f"{entry.path} does not exist, or you may not see it. Check the catalogue.")
            elif missing:
                draft.warnings.append(f"{entry.path} does not exist here. It has to where the job is submitted.")
            yield place, _mount(entry.path, wanted.mount or f"/datasets/{wanted.name}", wanted.mode)
    for index, each in enumerate(spec.inputs):
        yield ("inputs", index), _mount(each.output, each.mount, "ro")  # `input_sources` later finds the true source.
    for name, target in reversed(spec.volumes.items()):
        yield ("volumes", name), _mount(draft.config.volumes_dir / name, target, "rw")


def _mount(source: Path | str, target: str, mode: Mode) -> Mount:
    return Mount.model_construct(source=str(source), target=target, mode=mode)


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


def plan_public_root(draft: Draft) -> Path | None:
    if draft.spec.visibility != "public":
        return None
    if draft.spec.logs.dir is not None:
        draft.refuse(("logs", "dir"), "cannot move the logs of a public job. Remove it, or make the job private.")
    root = draft.config.public_dir
    if root is None:
        cure = "Make the job private, or ask an administrator to set paths.public in the site file."
        draft.refuse(("visibility",), f"is public, but this site has no folder for public jobs. {cure}")
    elif fault := _public_root_fault(root):
        cure = f'Make the job private, or ask an administrator to run "install -d -m 1777 {root}".'
        draft.refuse(("visibility",), f"is public, but the site's paths.public, {root}, {fault}. {cure}")
    return root


def _public_root_fault(root: Path) -> str | None:
    if not os.path.isdir(root):
        return "is not a folder"
    if not os.access(root, os.W_OK | os.X_OK):
        return "cannot be written by you"
    mode = root.stat().st_mode
    if mode & (stat.S_IWGRP | stat.S_IWOTH) and not mode & stat.S_ISVTX:
        return "is not sticky, so others could replace your job's folder"
    return None


def _mount_point(target: str) -> str:
    return "~" + normal_path(target[1:]).rstrip("/") if target.startswith("~") else normal_path(target)


def is_within(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def normal_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def refuse_writing_by_path(draft: Draft) -> None:
    """A dataset that the catalogue keeps read-only stays so under `mounts`."""
    for index, mount in enumerate(draft.spec.mounts):
        if mount.mode == "ro":
            continue
        source = Path(os.path.realpath(expand_path(mount.source, draft.base)))
        holders = {
            name: folder
            for name, entry in draft.config.datasets.items()
            if source.is_relative_to(folder := Path(os.path.realpath(entry.path)))
        }
        # The innermost entry decides, so that a site can open one folder of a dataset.
        name = max(holders, key=lambda name: len(holders[name].parts), default=None)
        if name and draft.config.datasets[name].mode == "ro":
            message = f'{source} belongs to the dataset "{name}", which is read-only in the catalogue. Mount it "ro".'
            draft.refuse(("mounts", index), message)


# The base folder may be a whole home, and the links that matter lie near its top.
_MOST_ENTRIES = 2000
_MOST_NAMED = 3


def links_in(base: Path) -> list[str]:
    """Looks breadth first, and not into hidden folders or virtual environments."""
    entries: list[os.DirEntry[str]] = []
    folders = deque([str(base)])
    while folders and len(entries) < _MOST_ENTRIES:
        with suppress(OSError), os.scandir(folders.popleft()) as listing:
            visible = (entry for entry in listing if not entry.name.startswith("."))
            for entry in islice(visible, _MOST_ENTRIES - len(entries)):
                entries.append(entry)
                if entry.is_dir(follow_symlinks=False) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
                    folders.append(entry.path)
    return [entry.path for entry in entries if entry.is_symlink()]


def dangling_warnings(links: Sequence[str], base: Path, mounts: Sequence[Mount]) -> list[str]:
    # The image has system folders of its own.
    seen = [*(mount.target for mount in mounts), *(SYSTEM_FOLDERS - {"/", "/tmp", "/var"})]
    dangling = []
    for link in filter(os.path.exists, links):
        target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        if not is_within(target, *seen):
            dangling.append((link, target))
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
    """Decides how each output gets into the job's folder. `templates/runtime/data/outputs.sh` carries it out."""
    kept: dict[str, KeptOutput] = {}
    for index, output in enumerate(draft.spec.outputs):
        path = normal_path(posixpath.join(draft.base, output.path))
        if output.name in kept:
            draft.refuse(("outputs", index, "name"), f'"{output.name}" names another output too. Rename one.')
        try:
            how, origin = _route(draft, output.path, path, mounts)
            if how == "mount" and draft.matrix and draft.spec.max_parallel != 1:
                cure = "Use a path in /output"
                if draft.spec.image == NO_IMAGE:
                    cure = "Write to $GATEWAY_JOB_OUTPUT_DIR, and call it /gateway/output here"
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
    if draft.spec.image == NO_IMAGE and not is_within(path, "/gateway/output"):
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
    if is_within(path, "/gateway", "/dev", "/proc", "/sys", "/.singularity.d"):
        raise ValueError(f"{path} is in use by the container itself. Use a path like /output.")
    parent, name = posixpath.split(path)
    if written.endswith("/"):
        return "folder", ""
    if parent not in _NEVER_COVERED:
        return "parent", ""
    if PurePosixPath(name).suffix:
        raise ValueError(f"{parent} cannot be made writable. Use /output/{name}, or end a folder's path with /.")
    return "folder", ""
