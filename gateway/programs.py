"""Finds and runs other programs: no shell, an environment that we build, and a time limit."""

import contextlib
import grp
import os
import pwd
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

# cron's PATH is short, and `env -i` has none.
_USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/opt/slurm/bin")


@cache
def user_name(uid: int | None = None) -> str:
    """From the uid, since cron sets no USER."""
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


def run_program(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    """Raises `subprocess.TimeoutExpired` once the program and all that it started are dead."""
    with subprocess.Popen(
        arguments,
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)
