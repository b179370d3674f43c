"""Says which places a job can read, and which of them `reuse.ignore` takes out."""

import bisect
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse, takewhile
from pathlib import Path
from typing import NamedTuple

from gateway.errors import InputError
from gateway.plan.mounts import SYSTEM_FOLDERS, is_within, normal_path
from gateway.plan.plan import Plan
from gateway.plan.publishing import destinations, published_paths
from gateway.plan.sweep import late_glob, late_pattern, mount_of
from gateway.site.config import Config, expand_path
from gateway.spec.job import Mount
from gateway.spec.placeholders import PLACEHOLDER, filled, names_in
from gateway.store.reuse_notes import Access
from gateway.util.ids import JOB_ID

NEVER_COUNTED = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")

_VARIABLE = re.compile(r"\$([\w*?]+)|\$\{([\w*?]+)\}")
_WILDCARD = re.compile(r"(/\*\*(?=/|$)|\*+|\?|\[!?\]?[^]/]*\])")
LOOKS_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]")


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
    published: frozenset[str]
    """The run's own results count only where they are named."""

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
        return (
            is_cache
            or path in self.published
            or bool(self.gateways_own.fullmatch(path) or self.ignored.fullmatch(path))
        )


def upwards(path: str) -> Iterator[str]:
    """Yields the path, and then each folder that it lies in but the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def access_at(path: str, places: Mapping[str, Access]) -> Access:
    return next((places[each] for each in upwards(path) if each in places), Access.INPUT)


def readable_by(plan: Plan, config: Config, run: Sequence[Plan], naming: "Naming") -> Readable:
    base, matrix, matches = str(plan.base), plan.matrix, late_matches(plan)
    values = [value for values in matrix.values() for value in values]
    values += [*(matches or ()), plan.script.value("input") if plan.script else ""]
    if plan.spec.has_parents and (pattern := late_pattern(plan.spec)):
        values.append(_split_at_wildcard(pattern)[0])  # A parent has yet to make what it will match there.
    places = [*naming.common, *(place for value in dict.fromkeys(values) for place in naming.named_by(value))]
    if naming.patterns:
        known = matrix.with_matches(matches) if matches else matrix
        places += [place for index in known.indexes for place in naming.watched_by(known.values_of(index))]
        places += naming.watched_by_any() if matrix.is_open else ()
    outputs = [os.path.realpath(output.origin) for output in plan.outputs if output.how == "mount"]
    secrets = [file for name, file in plan.secret_files.items() if not ignores_variable(plan, name)]
    return Readable(
        base=plan.base,
        places=tuple(dict.fromkeys(places)),
        # An output that holds the whole base folder says nothing of who changes which file.
        outputs=tuple(path for path in outputs if not plan.base.resolve().is_relative_to(path)),
        secrets=tuple(map(os.path.realpath, secrets)),
        gateways_own=re.compile("|".join(_gateways_own(config, run))),
        ignored=re.compile("|".join(sorted(_ignored_paths(plan)))),
        mounted=frozenset(map(os.path.realpath, (base, *(mount.source for mount in _mounts(plan))))),
        published=frozenset(_published(run)),
    )


class Naming:
    """Finds the places that count for all of a job's tasks, and those that a task's values name."""

    def __init__(self, plan: Plan, config: Config) -> None:
        self._plan, self._base = plan, str(plan.base)
        self._on_snapshot = plan.spec.base == "snapshot"
        self._from_laptop = self._on_snapshot and plan.base.parent == config.projects_dir
        self._starts = sorted({self._base, plan.workdir or self._base})
        self._names_in = cache(lambda folder: sorted(os.listdir(folder)) if os.path.isdir(folder) else [])
        self._real = cache(os.path.realpath)
        self.named_by = cache(self._named_by)
        self.patterns = [each for each in (plan.spec.reuse and plan.spec.reuse.watch) or () if names_in(each)]
        self.common = [self._in_base(path, access) for path, access in _watched(plan)]
        self.common += [
            self._in_mount(each.source, each, Access.WRITABLE) for each in _mounts(plan) if not _is_base(plan, each)
        ]

    def watched_by(self, values: Mapping[str, str]) -> Iterator[Place]:
        for pattern in self.patterns:
            paths = [str(expand_path(filled(pattern, values), self._plan.base))]
            if _WILDCARD.search(pattern):
                escaped = {name: glob.escape(value) for name, value in values.items()}
                paths = self._matches(str(expand_path(filled(pattern, escaped), Path(glob.escape(self._base)))))
            yield from (self._in_base(path, Access.INPUT) for path in paths)

    def glob_starts(self, values: Mapping[str, str]) -> Iterator[str]:
        """Yields how the real paths begin that a task's globs match. A file that is gone matches none any more."""
        for pattern in filter(_WILDCARD.search, self.patterns):
            folder, name = os.path.split(filled(_WILDCARD.split(pattern)[0], values))
            yield os.path.join(self._real(expand_path(folder, self._plan.base)), name)

    def watched_by_any(self) -> Iterator[Place]:
        """While the values are not known, all of the folder in which a pattern starts may count."""
        for pattern in self.patterns:
            folder, _ = _split_at_wildcard(PLACEHOLDER.sub("*", pattern))
            yield self._in_base(str(expand_path(folder, self._plan.base)), Access.SHARED)

    def _matches(self, pattern: str) -> list[str]:
        """Each task may look into the same large folder."""
        folder, name = os.path.split(pattern)
        start = _WILDCARD.split(name)[0]
        if _WILDCARD.search(folder) or not start:
            return glob.glob(pattern, recursive=True)
        names = self._names_in(folder)
        near = takewhile(
            lambda each: each.startswith(start),
            (names[at] for at in range(bisect.bisect_left(names, start), len(names))),
        )
        return [f"{folder}/{each}" for each in fnmatch.filter(near, name)]

    def _named_by(self, value: str) -> list[Place]:
        found = (_on_cluster(self._plan, value, start) for start in self._starts if value)
        return [
            self._in_mount(path, holder, Access.SHARED) if holder else self._in_base(path, Access.SHARED)
            for path, holder in found
            # One that does not exist may be for the job or a parent to make.
            if path and path not in SYSTEM_FOLDERS and (LOOKS_LIKE_A_PATH.search(value) or os.path.lexists(path))
        ]

    def _in_base(self, path: str, access: Access) -> Place:
        return Place(path, access, self._on_snapshot and is_within(path, self._base))

    def _in_mount(self, path: str, mount: Mount, if_writable: Access) -> Place:
        is_inside = is_within(path, self._base)
        is_copied = is_inside and (self._from_laptop or (self._on_snapshot and _is_base(self._plan, mount)))
        access = Access.SHARED if is_inside else if_writable
        return Place(path, Access.INPUT if mount.mode == "ro" else access, is_copied)


def _mounts(plan: Plan) -> list[Mount]:
    return [mount for mount in (*plan.mounts, *plan.home_mounts) if not _is_input(plan, mount)]


def _published(run: Iterable[Plan]) -> Iterator[str]:
    real = cache(os.path.realpath)
    for plan in (plan for plan in run if not plan.matrix.is_open):
        for destination in destinations(plan.spec, plan.base).values():
            pairs = map(os.path.split, published_paths(destination, plan.matrix).values())
            yield from (os.path.join(real(folder), name) for folder, name in pairs)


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
    for pattern in filterfalse(names_in, watch or ()):
        if (literal := expand_path(pattern, plan.base)).exists():
            yield str(literal), Access.SHARED if literal.is_dir() else Access.INPUT
        elif matches := glob.glob(os.path.expanduser(pattern), root_dir=plan.base, recursive=True):
            yield from ((os.path.normpath(plan.base / match), Access.SHARED) for match in matches)
        else:
            raise InputError(f"{literal} does not exist. Check reuse.watch.")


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


def late_matches(plan: Plan, inputs: Mapping[str, str] | None = None) -> list[str] | None:
    """Finds what a late glob would match now. For one that looks into an input it needs their paths, by target."""
    holder = mount_of(late_pattern(plan.spec) or "", plan.base, plan.mounts)
    if holder and _is_input(plan, holder):
        if not inputs or holder.target not in inputs:
            return None
        plan = replace(plan, mounts=(holder.model_copy(update={"source": inputs[holder.target]}),))
    return late.matches() if (late := late_glob(plan)) else None


def ignores_variable(plan: Plan, name: str) -> bool:
    named = filter(None, map(_VARIABLE.fullmatch, plan.spec.reuse.ignore if plan.spec.reuse else ()))
    return any(fnmatch.fnmatchcase(name, match[1] or match[2]) for match in named)


def _gateways_own(config: Config, run: Iterable[Plan]) -> Iterator[str]:
    """Yields a regular expression for each folder that the gateway writes to, wherever it may lie."""
    folders = {*config.own_folders, *(plan.public_root for plan in run if plan.public_root)}
    yield from sorted(re.escape(os.path.realpath(folder)) for folder in folders)
    log_roots = {os.path.realpath(plan.log_root) for plan in run if plan.log_root}
    yield from (f"{re.escape(root)}/{JOB_ID.pattern}" for root in sorted(log_roots))


def _ignored_paths(plan: Plan) -> Iterator[str]:
    """Yields regular expressions. A path may be the cluster's or the container's, and may have links in it."""
    sources = {mount.source for mount in (*plan.mounts, *plan.home_mounts)}
    for text in filterfalse(_VARIABLE.fullmatch, plan.spec.reuse.ignore if plan.spec.reuse else ()):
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
