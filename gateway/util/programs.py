"""Finds and runs other programs: no shell, an environment that we build, and a time limit."""

import contextlib
import grp
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO

# cron's PATH is short, and `env -i` has none.
_USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/opt/slurm/bin")


@cache
def user_name(uid: int | None = None) -> str:
    """Goes by the uid, since cron sets no USER."""
    uid = os.getuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@cache
def group_names() -> frozenset[str]:
    names = set()
    for gid in {os.getgid(), *os.getgroups()}:
        with contextlib.suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return frozenset(names)


def search_path(first: str | None = None) -> str:
    folders = [first or "", *os.environ.get("PATH", "").split(":"), *_USUAL_FOLDERS]
    return ":".join(dict.fromkeys(folder for folder in folders if folder.startswith("/")))


def small_environment(keep: Iterable[str], first_on_path: str | None = None) -> dict[str, str]:
    name = user_name()
    kept = {variable: os.environ[variable] for variable in keep if variable in os.environ}
    return kept | {"PATH": search_path(first_on_path), "HOME": str(Path.home()), "USER": name, "LOGNAME": name}


class Program:
    """A program runs from the moment that it is made."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], timeout: float, into: IO[str] | None = None
    ) -> None:
        self._deadline, self._finished = time.monotonic() + timeout, False
        self._process = subprocess.Popen(
            arguments,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def close(self) -> None:
        """Unless it has given its result, kills it and all that it started."""
        try:
            if not self._finished:
                os.killpg(self._process.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        except PermissionError:
            return  # It has become another user's, and waiting for it might never end.
        self._process.__exit__(None, None, None)

    def result(self) -> subprocess.CompletedProcess[str]:
        """Raises `subprocess.TimeoutExpired`. One that finished while nobody looked has a moment to be read."""
        output, errors = self._process.communicate(timeout=max(self._deadline - time.monotonic(), 0.1))
        self._finished = True
        return subprocess.CompletedProcess(self._process.args, self._process.returncode, output or "", errors)


def run_program(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    """Raises `subprocess.TimeoutExpired` once the program and all that it started are dead."""
    with contextlib.closing(Program(arguments, environment, timeout)) as program:
        return program.result()
