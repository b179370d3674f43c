"""What a job can read, as places on the cluster, and what `reuse.ignore` takes out of that."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from gateway.errors import InputError
from gateway.plan.mounts import SYSTEM_FOLDERS, is_within, normal_path
from gateway.plan.packing import late_glob, late_pattern
from gateway.plan.plan import Plan
from gateway.site.config import Config, expand_path
from gateway.spec.globs import Glob
from gateway.spec.job import Mount
from gateway.store.reuse_notes import Access
from gateway.util.ids import JOB_ID

NEVER_COUNTED = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")

_VARIABLE = re.compile(r"\$([\w*?]+)|\$\{([\w*?]+)\}")
_WILDCARD = re.compile(r"(/\*\*(?=/|$)|\*+|\?|\[!?\]?[^]/]*\])")
_LOOKS_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]")


class Place(NamedTuple):
    path: str
    access: Access
    is_copied: bool = False
    """The job reads it from its snapshot."""


@dataclass(frozen=True)
class Readable:
    """Jobs with equal ones can read the same files."""

    base: Path
    places: tuple[Place, ...]
    outputs: tuple[str, ...]
    secrets: tuple[str, ...]
    gateways_own: re.Pattern[str]
    ignored: re.Pattern[str]
    """Both match real paths."""
    mounted: frozenset[str]
    """These count even inside a folder that is ignored."""

    def ignores(self, path: str) -> bool:
        for each in upwards(path):
            if self.ignored.fullmatch(each):
                return True
            if each in self.mounted:
                break
        return False

    def stops_at(self, path: str) -> bool:
        """Says whether a walk of the folder above leaves it out."""
        is_cache = path.rpartition("/")[2] in NEVER_COUNTED
        return is_cache or bool(self.gateways_own.fullmatch(path) or self.ignored.fullmatch(path))


def upwards(path: str) -> Iterator[str]:
    """Yields the path, and then each folder that it lies in but the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def access_at(path: str, places: Mapping[str, Access]) -> Access:
    return next((places[each] for each in upwards(path) if each in places), Access.INPUT)


def readable_by(plan: Plan, config: Config, run: Sequence[Plan]) -> Readable:
    base, on_snapshot = str(plan.base), plan.spec.base == "snapshot"
    from_laptop = on_snapshot and plan.base.parent == config.projects_dir
    mounts = [mount for mount in (*plan.mounts, *plan.home_mounts) if not _is_input(plan, mount)]

    def in_base(path: str, access: Access) -> Place:
        return Place(path, access, on_snapshot and is_within(path, base))

    def in_mount(path: str, mount: Mount, if_writable: Access) -> Place:
        access = Access.INPUT if mount.mode == "ro" else Access.SHARED if is_within(path, base) else if_writable
        return Place(path, access, is_within(path, base) and (from_laptop or (on_snapshot and _is_base(plan, mount))))

    places = [in_base(path, access) for path, access in _watched(plan)]
    places += [in_mount(mount.source, mount, Access.WRITABLE) for mount in mounts if not _is_base(plan, mount)]
    for path, holder in _named_files(plan):
        places.append(in_mount(path, holder, Access.SHARED) if holder else in_base(path, Access.SHARED))
    outputs = [output.origin for output in plan.outputs if output.how == "mount"]
    secrets = [file for name, file in plan.secret_files.items() if not ignores_variable(plan, name)]
    return Readable(
        base=plan.base,
        places=tuple(dict.fromkeys(places)),
        outputs=tuple(map(os.path.realpath, outputs)),
        secrets=tuple(map(os.path.realpath, secrets)),
        gateways_own=re.compile("|".join(_gateways_own(config, run))),
        ignored=re.compile("|".join(sorted(_ignored_paths(plan)))),
        mounted=frozenset(map(os.path.realpath, (base, *(mount.source for mount in mounts)))),
    )


def _is_base(plan: Plan, mount: Mount) -> bool:
    return mount.source == mount.target == str(plan.base)


def _is_input(plan: Plan, mount: Mount) -> bool:
    """A parent's output counts by the job that made it."""
    return any(normal_path(each.mount) == mount.target for each in plan.spec.inputs)


def _watched(plan: Plan) -> Iterator[tuple[str, Access]]:
    watch = plan.spec.reuse.watch if plan.spec.reuse else None
    if watch is None and plan.spec.base != "none":
        yield str(plan.base), Access.SHARED
    starts_elsewhere = not plan.image and plan.workdir and not is_within(plan.workdir, str(plan.base))
    if watch is None and starts_elsewhere and plan.workdir not in SYSTEM_FOLDERS:
        yield str(plan.workdir), Access.SHARED
    for pattern in watch or ():
        if (literal := expand_path(pattern, plan.base)).exists():
            yield str(literal), Access.SHARED if literal.is_dir() else Access.INPUT
        elif matches := glob.glob(os.path.expanduser(pattern), root_dir=plan.base, recursive=True):
            yield from ((os.path.normpath(plan.base / match), Access.SHARED) for match in matches)
        else:
            raise InputError(f"{literal} does not exist. Check reuse.watch.")


def _named_files(plan: Plan) -> Iterator[tuple[str, Mount | None]]:
    """Yields the files that the matrix or a script's --input names, each with the mount that holds it."""
    values = [value for values in plan.matrix.values() for value in values]
    values += [*(late_matches(plan) or ()), plan.script.value("input") if plan.script else ""]
    if plan.has_parents and (pattern := late_pattern(plan.spec)):
        values.append(_split_at_wildcard(pattern)[0])  # A parent has yet to make what it will match there.
    starts = {str(plan.base), plan.workdir or str(plan.base)}
    for value in dict.fromkeys(filter(None, values)):
        for start in sorted(starts):
            path, holder = _on_cluster(plan, value, start)
            # One that does not exist may be for the job or a parent to make.
            if path and path not in SYSTEM_FOLDERS and (_LOOKS_LIKE_A_PATH.search(value) or os.path.lexists(path)):
                yield path, holder


def _on_cluster(plan: Plan, text: str, start: str) -> tuple[str | None, Mount | None]:
    """Finds where a path of the job's lies on the cluster, if anywhere, and the mount that holds it."""
    if not plan.image:
        return os.path.normpath(os.path.join(start, text)), None
    path = os.path.normpath(text if text.startswith("~/") else os.path.join(start, text))
    holders = (mount for mount in (*plan.mounts, *plan.home_mounts) if is_within(path, mount.target))
    holder = max(holders, key=lambda mount: len(mount.target), default=None)
    if holder is None or _is_input(plan, holder):
        return None, None
    return holder.source + path.removeprefix(holder.target), holder


def late_matches(plan: Plan) -> set[str] | None:
    """Finds what a late glob would match now, unless there is none or it looks into a parent's output."""
    folder, pattern, prefix = late_glob(plan) or ("", "", "")
    if not folder or any(mount.source == folder and _is_input(plan, mount) for mount in plan.mounts):
        return None
    return set(Glob.compile(folder, pattern, prefix).matches())


def ignores_variable(plan: Plan, name: str) -> bool:
    named = filter(None, map(_VARIABLE.fullmatch, _ignored(plan)))
    return any(fnmatch.fnmatchcase(name, match[1] or match[2]) for match in named)


def _ignored(plan: Plan) -> Sequence[str]:
    return plan.spec.reuse.ignore if plan.spec.reuse else ()


def _gateways_own(config: Config, run: Iterable[Plan]) -> Iterator[str]:
    """Yields a regular expression for each folder that the gateway writes to, wherever it may lie."""
    folders = {*config.own_folders, *(plan.public_root for plan in run if plan.public_root)}
    yield from sorted(re.escape(os.path.realpath(folder)) for folder in folders)
    log_roots = {os.path.realpath(plan.log_root) for plan in run if plan.log_root}
    yield from (f"{re.escape(root)}/{JOB_ID.pattern}" for root in sorted(log_roots))


def _ignored_paths(plan: Plan) -> Iterator[str]:
    """Yields regular expressions. A path may be the cluster's or the container's, and may have links in it."""
    sources = {mount.source for mount in (*plan.mounts, *plan.home_mounts)}
    for text in (text for text in _ignored(plan) if not _VARIABLE.fullmatch(text)):
        for start, rest in {(text, ""), _split_at_wildcard(text)}:
            for path in filter(None, {str(expand_path(start, plan.base)), _on_cluster(plan, start, str(plan.base))[0]}):
                # What an ignored link leads to may still count in its own right.
                folder, name = (path, "") if rest or path in sources else os.path.split(path)
                yield re.escape(os.path.join(os.path.realpath(folder), name).rstrip("/")) + _as_regex(rest)


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """Returns the folder that a glob starts in, and the rest, which starts with a slash unless it is empty."""
    parts = pattern.rstrip("/").split("/")
    plain = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
    return "/".join(plain) or "/" * pattern.startswith("/"), "".join(f"/{part}" for part in parts[len(plain) :])


def _as_regex(pattern: str) -> str:
    def translated(wildcard: str) -> str:
        if wildcard.startswith("["):
            return fnmatch.translate(wildcard)[:-2]  # Less the anchor at its end.
        return {"/": "(?:/[^/]+)*", "*": "[^/]*", "?": "[^/]"}[wildcard[0]]

    pieces = _WILDCARD.split(pattern)
    return "".join(translated(piece) if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
