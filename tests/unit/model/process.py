"""Runs gateway commands in this process, on the clock of a Slurm in memory, and kills them as SIGKILL would.

A command dies just before one of its side effects. From then on every side effect fails, so its `except` and `finally`
blocks change nothing, and its locks stay behind.
"""

import errno
import os
import random
import sqlite3
import sys
import threading
import time
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from gateway import Gateway
from gateway.context import Context
from gateway.store import database

# Python's audit events that change a file, and which of their arguments names it.
FILE_EVENTS = {
    **dict.fromkeys(("open", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.utime"), 0),
    **dict.fromkeys(("os.symlink", "os.link", "os.rename"), 1),
}
SLURM_CHANGES = ("submit_held", "cancel", "hold", "release")


class Killed(BaseException):
    pass


class Process:
    running = threading.local()

    def __init__(self, root, slurm):
        self.killed_at = Counter()
        self._root, self._slurm = root, slurm
        self._random = random.Random(0)
        self._gateway = None
        self._effects_left, self._dead, self._eager, self._full = None, False, False, False

    def run(self, command, *, kill_at=None, eager=False, full=False):
        """Returns `command(gateway)`, or raises `Killed` at side effect number `kill_at`, counted from 0.

        With `eager`, Slurm's scheduler makes a pass after each call that reaches it. With `full`, no file or link
        can be made, as when the quota for inodes is used up.
        """
        self._effects_left, self._dead, self._eager, self._full = kill_at, False, eager, full
        try:
            with self._patched():
                self._gateway = self._gateway or Gateway(home=self._root / "state", site_file=self._root / "site.yaml")
                return command(self._gateway)
        finally:
            if self._dead:
                self._gateway = None
                for lock in (self._root / "state/locks").glob("*"):
                    os.utime(lock, (0, 0), follow_symlinks=False)  # Its heartbeat stopped long ago.
                raise Killed

    def side_effect(self, kind):
        if not self._dead and self._effects_left is not None:
            self._dead, self._effects_left = self._effects_left == 0, self._effects_left - 1
            self.killed_at[kind] += self._dead
        if self._dead:
            raise Killed

    def file_event(self, event, arguments):
        path = arguments[FILE_EVENTS[event]]
        if isinstance(path, int) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)):
            return
        path = os.fsdecode(path)
        if os.path.isabs(path) and not path.startswith(str(self._root)):
            return  # Python's own caches.
        if self._full and event in ("open", "os.mkdir", "os.symlink", "os.link") and not os.path.lexists(path):
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT), path)
        # To die at a lock leaves the same records as to die at the next effect, and locks would crowd those out.
        changes_nothing = event in ("os.mkdir", "open") and os.path.exists(path)
        if self._dead or not (changes_nothing or "/state/locks" in path):
            self.side_effect(event)

    def call_slurm(self, method, *arguments, **options):
        changes = method in SLURM_CHANGES and bool(arguments[0])
        if changes or self._dead:
            self.side_effect(f"before {method}")
        self.running.process = None  # What Slurm does to files is not this process's doing.
        try:
            return getattr(self._slurm, method)(*arguments, **options)
        finally:
            if self._eager:
                self._slurm.schedule()
            self.running.process = self
            if changes:
                self.side_effect(f"after {method}")

    @contextmanager
    def _patched(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Context, "slurm", lambda context: _Backend(self))
            patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=_Connection))
            patch.setattr(time, "time", self._slurm.now)
            patch.setattr(time, "monotonic", self._slurm.now)
            patch.setattr(time, "sleep", self._slurm.advance)
            patch.setattr(os, "urandom", self._random.randbytes)  # So that a schedule gives the same job ids again.
            patch.setattr(threading.Thread, "start", _start_unless_heartbeat)
            patch.setattr(database, "weakref", SimpleNamespace(finalize=_finalize_unwatched))
            self.running.process = self
            try:
                yield
            finally:
                self.running.process = None


class _Backend:
    def __init__(self, process):
        self._process = process

    def __getattr__(self, method):
        return partial(self._process.call_slurm, method)


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.execute("PRAGMA synchronous = OFF")  # A kill is no power cut.
        self._committed = 0

    def commit(self):
        if self.total_changes > self._committed:
            try:
                Process.running.process.side_effect("commit")
            except Killed:
                self.rollback()  # As the next reader would, from the journal.
                raise
        self._committed = self.total_changes
        super().commit()


def _start_unless_heartbeat(thread, start=threading.Thread.start):
    """No lock is held long enough to need its heartbeat, and starting the threads is slow."""
    if not thread.daemon:
        start(thread)


def _finalize_unwatched(thing, clean_up, *arguments, **options):
    """The garbage collector may run it during any later command, whose side effects it must not count among."""

    def unwatched():
        process, Process.running.process = getattr(Process.running, "process", None), None
        try:
            clean_up(*arguments, **options)
        finally:
            Process.running.process = process

    return weakref.finalize(thing, unwatched)


def _audit(event, arguments):
    if event in FILE_EVENTS and (process := getattr(Process.running, "process", None)):
        process.file_event(event, arguments)


sys.addaudithook(_audit)
