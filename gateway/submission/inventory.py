"""Lists the files that a job can read, with all that their links lead to, less what `reuse.ignore` takes out."""

import errno
import fnmatch
import glob
import hmac
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, takewhile
from pathlib import Path
from typing import NamedTuple

from gateway.errors import InputError
from gateway.plan.mounts import SYSTEM_FOLDERS, is_within, normal_path
from gateway.plan.plan import Plan
from gateway.plan.sweep import late_glob, late_pattern, mount_of
from gateway.site.config import Config, expand_path
from gateway.spec.job import Mount
from gateway.store.folders import size_now
from gateway.store.reuse_notes import FOLDER, Access, DigestCache, FileState, Inventory, Stamp
from gateway.store.snapshots import Files
from gateway.util.files import write_whole
from gateway.util.ids import JOB_ID

MOST_FILES = 100_000
_NEVER_COUNTED = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")

_MOST_LINKS = 40  # Linux follows no more in one path.
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
_OF_THE_KERNEL = re.compile("/(dev|proc|sys)(/|$)")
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
        is_cache = path.rpartition("/")[2] in _NEVER_COUNTED
        return is_cache or bool(self.gateways_own.fullmatch(path) or self.ignored.fullmatch(path))


def upwards(path: str) -> Iterator[str]:
    """Yields the path, and then each folder that it lies in but the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def access_at(path: str, places: Mapping[str, Access]) -> Access:
    return next((places[each] for each in upwards(path) if each in places), Access.INPUT)


def readable_by(plan: Plan, config: Config, run: Sequence[Plan]) -> Readable:
    base = str(plan.base)
    on_snapshot = plan.spec.base == "snapshot"
    from_laptop = on_snapshot and plan.base.parent == config.projects_dir
    mounts = [mount for mount in (*plan.mounts, *plan.home_mounts) if not _is_input(plan, mount)]

    def in_base(path: str, access: Access) -> Place:
        return Place(path, access, on_snapshot and is_within(path, base))

    def in_mount(path: str, mount: Mount, if_writable: Access) -> Place:
        is_inside = is_within(path, base)
        is_copied = is_inside and (from_laptop or (on_snapshot and _is_base(plan, mount)))
        access = Access.SHARED if is_inside else if_writable
        return Place(path, Access.INPUT if mount.mode == "ro" else access, is_copied)

    places = [in_base(path, access) for path, access in _watched(plan)]
    places += [in_mount(mount.source, mount, Access.WRITABLE) for mount in mounts if not _is_base(plan, mount)]
    for path, holder in _named_files(plan):
        places.append(in_mount(path, holder, Access.SHARED) if holder else in_base(path, Access.SHARED))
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
    if plan.spec.has_parents and (pattern := late_pattern(plan.spec)):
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
    late = late_glob(plan)
    holder = mount_of(late_pattern(plan.spec) or "", plan.base, plan.mounts)
    return None if not late or (holder and _is_input(plan, holder)) else set(late.matches())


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


def inventory_of(readable: Readable, snapshot: Files, digests: DigestCache) -> Inventory:
    copied, linked = _read_snapshot(readable, snapshot, digests)
    walk = _Walk(readable)
    walk.through([*(place for place in readable.places if not place.is_copied), *linked])
    files = {path: FileState(Stamp.of(os.lstat(path)), _secret_digest(Path(path))) for path in readable.secrets}
    # The smallest come first, since a command reads only so much.
    for path, status in sorted(walk.found.items(), key=lambda pair: pair[1].st_size):
        if path not in files:
            stamp = Stamp.of(status)
            digest = digests.digest(path, stamp) if stat.S_ISREG(status.st_mode) else None
            files[path] = FileState(stamp, _content(path, status.st_mode, digest))
    declared = dict.fromkeys(readable.secrets, Access.INPUT) | dict.fromkeys(readable.outputs, Access.OUTPUT)
    return Inventory(
        files=files,
        copied=copied,
        places=walk.places | declared,
        tops=[*walk.tops, *readable.secrets],
        left_out=[*_NEVER_COUNTED, *sorted(walk.skipped.difference(walk.tops))],
    )


def _content(path: str, mode: int, digest: str | None) -> str | None:
    if stat.S_ISLNK(mode):
        return f"@{os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return FOLDER
    return f"{digest}x" if digest and mode & stat.S_IXUSR else digest


def _secret_digest(secret: Path) -> str:
    """Its key lies among the secrets, so that nobody who lacks those can try out guesses on it."""
    key = secret.with_name(".reuse-key")
    if not key.exists():
        write_whole(key, os.urandom(32))
    return hmac.new(key.read_bytes(), secret.read_bytes(), "sha256").hexdigest()[:32]


def _read_snapshot(readable: Readable, snapshot: Files, digests: DigestCache) -> tuple[dict[str, str], list[Place]]:
    """Returns the content of the files that count in it, and the places outside it that its links lead to."""
    base = readable.base.resolve()
    copied = (place.path for place in readable.places if place.is_copied)
    wanted = {os.path.normpath(base / os.path.relpath(path, readable.base)) for path in copied}
    unread = {str(base / name): file for name, file in snapshot.items()}
    contents, linked = {}, []
    while wanted:
        on_the_way = {folder for path in wanted for folder in upwards(path)}
        chosen = [path for path in unread if path in on_the_way or not wanted.isdisjoint(upwards(path))]
        wanted = set()
        for path in chosen:
            if readable.ignores(path) or not set(_NEVER_COUNTED).isdisjoint(Path(path).relative_to(base).parts):
                continue
            mode = os.lstat(file := unread.pop(path)).st_mode
            contents[path] = str(_content(file, mode, digests.read(file) if stat.S_ISREG(mode) else None))
            if stat.S_ISLNK(mode):
                target = Path(os.path.normpath(Path(path).parent / (text := os.readlink(file))))
                wanted.add(str(target))
                if os.path.isabs(text) or not target.is_relative_to(base):
                    linked.append(Place(str(target), Access.SHARED))
    return contents, linked


class _Walk:
    """It finds each file once, under its real path, so links may form cycles."""

    def __init__(self, readable: Readable) -> None:
        self.found: dict[str, os.stat_result] = {}
        self.places: dict[str, Access] = {}
        self.tops: dict[str, None] = {}
        self.skipped: set[str] = set()
        self._readable = readable
        self._links = deque[str]()
        self._nfs = _nfs_devices()

    def through(self, places: list[Place]) -> None:
        # Outer places come first, so that those inside them need no walk of their own.
        for place in sorted(places, key=lambda place: len(place.path)):
            if real := self._reach(place.path):
                self.places[real] = max(place.access, self.places.get(real, Access.INPUT))
                self._enter(real)
        while self._links:
            link = self._links.popleft()
            if (real := self._reach(link)) and real not in self.found:
                if self.places.keys().isdisjoint(upwards(real)):
                    self.places[real] = access_at(link, self.places)
                self._enter(real)

    def _reach(self, path: str) -> str | None:
        """Notes the links on the way to it, and returns its real path unless that does not count."""
        *links, real = _way_to(path)
        is_mounted = not self._readable.mounted.isdisjoint(upwards(real))
        if _OF_THE_KERNEL.match(real) or any(map(self._readable.ignores, [real] if is_mounted else [*links, real])):
            return None
        for link in (link for link in links if link not in self.found):
            self.tops[link] = None
            self._note(link)
        return real

    def _enter(self, top: str) -> None:
        if top in self.found:
            return
        status = self._note(top)
        # The job's list of the folder above shows it, should it appear.
        if status or os.path.dirname(top) not in self.found:
            self.tops[top] = None
        folders = [top] if status and stat.S_ISDIR(status.st_mode) else []
        while folders:
            for entry in _entries_of(folders.pop()):
                if self._readable.stops_at(entry.path):
                    if entry.is_dir() and entry.name not in _NEVER_COUNTED:
                        self.skipped.add(entry.path)
                    continue
                status = None if entry.path in self.found else self._note(entry.path)
                if status and stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
                elif entry.is_symlink():  # It may have been noted on the way to only a part of what it leads to.
                    self._links.append(entry.path)

    def _note(self, path: str) -> os.stat_result | None:
        """Returns None for a file that the job could not get at either."""
        try:
            status = os.lstat(path)
            if status.st_dev in self._nfs and stat.S_ISREG(status.st_mode):
                size_now(Path(path))  # It opens the file.
                status = os.lstat(path)
        except OSError as error:
            if error.errno in _OUT_OF_REACH:
                return None
            raise
        self.found[path] = status
        if len(self.found) > MOST_FILES:
            raise InputError(
                f"it can read more than the {MOST_FILES:,} files that reuse compares (reached at {path}). "
                "List what does not matter under reuse.ignore."
            )
        return status


def _entries_of(folder: str) -> Iterable[os.DirEntry[str]]:
    try:
        return os.scandir(folder)
    except OSError as error:
        # In a folder that can be entered but not listed, the job may still read files by their names.
        if error.errno in _OUT_OF_REACH and not os.access(folder, os.X_OK):
            return []
        raise


def _way_to(path: str) -> Iterator[str]:
    """Yields each link that is followed to reach it, and last its real path."""
    real = ""
    parts = path.split("/")[::-1]
    followed = 0
    while parts:
        if (name := parts.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            real, folder = f"{real}/{name}", real
            if followed < _MOST_LINKS and os.path.islink(real):
                yield real
                text = os.readlink(real)
                parts += text.split("/")[::-1]
                real, followed = "" if text.startswith("/") else folder, followed + 1
    yield real or "/"


def _nfs_devices() -> set[int]:
    """There, what `stat` says of a file that another host has changed may be a minute old until it is opened."""
    with suppress(OSError):
        found = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - nfs4? ", Path("/proc/self/mountinfo").read_bytes())
        return {os.makedev(int(major), int(minor)) for major, minor in found}
    return set()
