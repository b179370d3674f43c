"""Checks the user's folders, their locks and the database."""

import errno
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gateway.context import Context
from gateway.errors import DamagedDatabaseError, StorageError
from gateway.results import Check
from gateway.store import queries
from gateway.store.database import Database, file_locks_work
from gateway.store.folders import size_now
from gateway.util.files import FULL
from gateway.util.locks import ABANDONED_AFTER, Lock
from gateway.util.programs import user_name
from gateway.util.units import MB_PER_GB, count_of, format_size

_LEAST_MB, _COMFORTABLE_MB = 10, MB_PER_GB
_MOVE_HOME = "set GATEWAY_HOME to a folder of your own that compute nodes share"
_HOST_ONLY_LOCKS = {"nolock", "localflock", "local_lock=all", "local_lock=posix"}


def check_storage(context: Context) -> Iterator[Check]:
    config = context.config
    yield (state := _check_state(config.home))
    for name, key, folder in (("job folder", "jobs", config.jobs_dir), ("image folder", "images", config.images_dir)):
        moved = bool(getattr(config.site.paths, key))
        if moved or (state.status != "failed" and os.path.lexists(folder)):
            check = _check_writable(name, folder, f"ask the admin to correct paths.{key}" if moved else _MOVE_HOME)
            if moved or check.status == "failed":
                yield check
    if state.status == "failed":
        yield from (Check(name, "skipped", "Needs the state folder.") for name in ("locks", "database"))
        return
    yield (locks := _check_locks(context.database))
    failed = locks.status == "failed"
    yield Check("database", "skipped", "Needs locks.") if failed else _check_database(context.database)


def _check_state(home: Path) -> Check:
    name = "state folder"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = home.stat()
    except OSError as error:
        return _unwritable(name, home, error, _MOVE_HOME)
    if status.st_uid != os.getuid():
        return Check(name, "failed", f"{home} belongs to {user_name(status.st_uid)}.", f"Instead, {_MOVE_HOME}.")
    mode, make_private = stat.S_IMODE(status.st_mode), f"chmod 700 {shlex.quote(str(home))}"
    if mode & 0o022:
        return Check(name, "failed", f"{home} has mode {mode:o}, so others could replace your jobs.", make_private)
    check = _check_writable(name, home, _MOVE_HOME)
    if check.status == "ok" and mode & 0o077:
        return Check(name, "warning", f"{home} has mode {mode:o}, so others can look into it.", make_private)
    return check


def _check_writable(name: str, folder: Path, move_it: str) -> Check:
    """A folder that is not there yet will be made in the nearest one that is."""
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        # Only a write that reaches the server meets a quota.
        with tempfile.NamedTemporaryFile(dir=existing, prefix=".doctor") as probe:
            probe.write(os.urandom(64 * 1024))
            probe.flush()
            os.fsync(probe.fileno())
        space = os.statvfs(existing)
    except OSError as error:
        return _unwritable(name, folder, error, move_it)
    free = space.f_bavail * space.f_frsize / 1024**2
    if space.f_blocks and free < _COMFORTABLE_MB:
        return Check(name, "failed" if free < _LEAST_MB else "warning", f"{folder} has {format_size(free)} free.", FULL)
    kind, _ = mount_of(existing)
    if kind in ("tmpfs", "ramfs"):
        detail = f"{folder} is in this host's memory, which other hosts cannot see."
        return Check(name, "warning", detail, f"Unless this is the only node, {move_it}.")
    return Check(name, "ok", f"{folder} ({kind or 'unknown file system'}, {format_size(free)} free)")


def _unwritable(name: str, folder: Path, error: OSError, move_it: str) -> Check:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = FULL if full else f"Check the path and its permissions, or {move_it}."
    return Check(name, "failed", f"{folder} cannot be written ({error.strerror}).", cure)


def mount_of(folder: Path, table: Path = Path("/proc/self/mounts")) -> tuple[str | None, set[str]]:
    """The type and the options of a folder's file system."""
    try:
        rows = [line.split(" ") for line in table.read_text(errors="surrogateescape").splitlines()]
    except OSError:
        return None, set()
    real, found = folder.resolve(), {}
    for _, escaped, kind, options, *_ in rows:
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if real.is_relative_to(point):
            found[len(point)] = kind, set(options.split(","))
    return found[max(found)] if found else (None, set())


def _check_locks(database: Database) -> Check:
    name = "locks"
    try:
        with database.lock(f"doctor.{os.urandom(4).hex()}", patience=1) as held:
            exclusive = not Lock(held.path).try_acquire()
        native = file_locks_work(database.home)
    except (OSError, StorageError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        detail = f"No lock, which is a symbolic link, can be made in {database.home / 'locks'} ({cause})."
        return Check(name, "failed", detail, f"Check its permissions. If its file system has no links, {_MOVE_HOME}.")
    if not exclusive:
        return Check(name, "failed", "A lock could be taken twice.", f"On another file system, {_MOVE_HOME}.")
    host_only = sorted(mount_of(database.home)[1] & _HOST_ONLY_LOCKS)
    if native and not host_only:
        return Check(name, "ok", "File locks work, and so do the gateway's own")
    how = f"stop at this host ({host_only[0]})" if native else "are refused"
    return Check(name, "ok", f"File locks {how}. The gateway's own work, and are enough")


def _check_database(database: Database) -> Check:
    name, rebuild = "database", '"gateway doctor --rebuild" sets it aside and restores it from the job folders.'
    # Opening it would make an empty one, and the next command would then not restore it.
    if size_now(database.path) == 0 or not os.path.lexists(database.path):
        return Check(name, "ok", "There is none. The next command makes it, from the job folders if there are any")
    try:
        with database.lock("database", patience=ABANDONED_AFTER + 10):
            pass
        fault = database.first_fault()
        with database.transaction() as session:
            jobs = queries.count_jobs(session, queries.Filter())
    except DamagedDatabaseError as error:
        fault = str(error)
    except StorageError as error:
        cause, _, cure = str(error).rpartition(". ")
        return Check(name, "failed", f"{cause}.", cure)
    if fault:
        return Check(name, "failed", f"{database.path} is damaged.", rebuild)
    return Check(name, "ok", f"{database.path} is sound, with {count_of(jobs, 'job')}")
