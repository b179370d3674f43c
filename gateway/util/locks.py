"""A lock that holds across login nodes, also where the file system's own locks do not.

The lock is a symbolic link, which every file system creates atomically. It names its holder, who keeps it fresh.
"""

import contextlib
import os
import socket
import threading
import time
import zlib
from functools import cache
from pathlib import Path
from typing import Self

from gateway.errors import StorageError

HEARTBEAT_SECONDS = 5.0
ABANDONED_AFTER = 30.0


class Lock:
    def __init__(self, path: Path, patience: float = 300) -> None:
        self.path = path
        self._patience = patience
        self._token = ""
        self._released = threading.Event()

    def __enter__(self) -> Self:
        deadline, pause = time.monotonic() + self._patience, 0.002
        while not self.try_acquire():
            if time.monotonic() > deadline:
                host, _, pid, *_ = (_holder(self.path) or "?::?").split(":")
                raise StorageError(f"{self.path} is still held by process {pid} on {host}. Let it finish, or end it.")
            time.sleep(pause * (0.5 + os.urandom(1)[0] / 256))
            pause = min(pause * 1.5, 0.1)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        # Under 60 bytes, so that the link needs no disk block.
        token = f"{_this_host()}:{os.getpid()}:{_started(os.getpid())}:{os.urandom(3).hex()}"
        if not (self._link(token) or (self._clear_if_abandoned() and self._link(token))):
            return False
        self._token, self._released = token, threading.Event()
        threading.Thread(target=self._beat, args=(self._released,), daemon=True).start()
        return True

    def release(self) -> None:
        self._released.set()
        if self.held():
            self.path.unlink(missing_ok=True)
        self._token = ""

    def held(self) -> bool:
        """It is false once a holder that was suspended for long has lost the lock."""
        return bool(self._token) and _holder(self.path) == self._token

    def is_stalled(self) -> bool:
        """Its holder seems suspended, and it cannot be taken from it yet."""
        with contextlib.suppress(OSError):
            if (holder := _holder(self.path)) and not self._abandoned(holder):
                host, pid, *_ = [*holder.rsplit(":", 3), ""]
                stopped = host == _this_host() and pid.isdecimal() and _status(int(pid))[:1] == [b"T"]
                return stopped or self._silent_for() > 2 * HEARTBEAT_SECONDS
        return False

    def _link(self, token: str) -> bool:
        try:
            os.symlink(token, self.path)
        except FileExistsError:
            # NFS may repeat a request that succeeded.
            return _holder(self.path) == token
        except FileNotFoundError:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return self._link(token)
        return True

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS) and self.held():
            with contextlib.suppress(OSError):
                os.utime(self.path, follow_symlinks=False)

    def _clear_if_abandoned(self) -> bool:
        holder = _holder(self.path)
        if holder is None or not self._abandoned(holder):
            return holder is None
        # Two processes that both saw the dead holder must not remove each other's new lock.
        guard = Lock(self.path.with_name(f"{self.path.name}~"))
        if not guard.try_acquire():
            return False
        try:
            if _holder(self.path) == holder:
                self.path.unlink(missing_ok=True)
        finally:
            guard.release()
        return True

    def _abandoned(self, holder: str) -> bool:
        host, pid, started, *_ = [*holder.rsplit(":", 3), "", ""]
        if host == _this_host() and pid.isdecimal() and _started(int(pid)) != started:
            return True
        return self._silent_for() > ABANDONED_AFTER

    def _silent_for(self) -> float:
        try:
            # The file server's clock decides, since two hosts' clocks may differ.
            os.utime(self.path.parent)
            return self.path.parent.stat().st_mtime - self.path.lstat().st_mtime
        except FileNotFoundError:
            return 0


def _holder(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return None


@cache
def _this_host() -> str:
    """Names where this process's id means something: one boot of one host, in one PID namespace."""
    identity = name = socket.gethostname()
    with contextlib.suppress(OSError):
        identity += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return f"{name[:20]}:{zlib.crc32(identity.encode()):08x}"


def _started(pid: int) -> str:
    """Tells a process from a later one with the same id. It is empty once the process is dead."""
    fields = _status(pid)
    return "" if fields[:1] in ([], [b"Z"]) else fields[19].decode()


def _status(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
