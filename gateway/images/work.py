"""A pull or a build, as a script that runs on the login node or in a job."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gateway.errors import GatewayError, log
from gateway.images.apptainer import KEPT_VARIABLES, NOT_FOUND, Apptainer, named_logins_file
from gateway.store.folders import remove_tree
from gateway.util.files import TEMPLATES, is_own_folder, size_of_tree
from gateway.util.locks import Lock
from gateway.util.programs import small_environment
from gateway.util.units import format_duration, format_size

OWN_LINE = "gateway: "
STEP_LINE = f"{OWN_LINE}Step "
_UNPACKING = "Unpacking in "
# An image's layers, their unpacked files and the SIF exist side by side. Files take about twice their packed size.
_ROOM_FACTOR = 4
_PROGRESS_EVERY = 5
_MOST_READ = 4 << 20
_ABANDONED_AFTER = 3600


@dataclass(frozen=True)
class Work:
    kind: Literal["pull", "build"]
    subject: str
    target: Path
    packed_bytes: int
    code: str
    explain_failure: Callable[[list[str]], GatewayError]
    digest: str | None = None
    after_jobs: Sequence[str] = ()

    def script(self, apptainer: Apptainer, marker: Path | None = None) -> str:
        settings = assignments(
            program=apptainer.settings.path,
            target=self.target,
            digest=self.digest,
            needed_mb=self.packed_bytes * _ROOM_FACTOR >> 20,
            unpack_root=apptainer.unpack_root,
            marker=marker,
            logins_file=named_logins_file(),
        )
        return f"{library('runtime/worker/mask.sh', 'images/make.sh')}{self.code}{settings}main\n"

    def run_here(self, apptainer: Apptainer, key: str) -> None:
        """The caller holds the lock of `key`. The script outlives a kill of this process, to clean up."""
        marker = self.target.parent / f"{key}.{socket.gethostname()}.workspace"
        _remove_workspace(marker)
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                apptainer.after_setup("bash", "-c", self.script(apptainer, marker)),
                env=small_environment(KEPT_VARIABLES),
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process:
                status = self._wait_with_progress(process, output.fileno(), marker)
            output.seek(max(output.seek(0, os.SEEK_END) - _MOST_READ, 0))
            lines = _lines(output.read())
        if status == NOT_FOUND:
            raise GatewayError(
                f'Apptainer ("{apptainer.settings.path or "apptainer"}") is not installed here. Load its module, '
                "or set apptainer.path or apptainer.setup in the site file."
            )
        if status:
            if lines and lines[-1].startswith(OWN_LINE) and not any(line.startswith(STEP_LINE) for line in lines):
                raise GatewayError(lines[-1].removeprefix(OWN_LINE))
            raise self.explain_failure(lines)

    def _wait_with_progress(self, process: subprocess.Popen[bytes], output: int, workspace: Path) -> int:
        started = told = time.monotonic()
        position, latest = 0, ""
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.3)
            unread = os.pread(output, max(os.fstat(output).st_size - position, 0), position)
            whole_lines = unread[: unread.rfind(b"\n") + 1]
            position += len(whole_lines)
            for line in _lines(whole_lines):
                latest = line
                if line.startswith(STEP_LINE):
                    log.info("%s", line.removeprefix(OWN_LINE))
                    told = time.monotonic()
                    latest = ""
            if process.returncode is not None:
                return process.returncode
            if time.monotonic() - told > _PROGRESS_EVERY:
                told = time.monotonic()
                elapsed = format_duration(told - started)
                if self.kind == "pull":
                    size = format_size(size_of_tree(workspace) / 1024**2)
                    log.info("  %s fetched and unpacked in %s", size, elapsed)
                else:
                    log.info("  %s  %s", elapsed, latest[:100])


def lack_of_room(last_words: str, lines: Sequence[str]) -> str | None:
    """Names the folder that has filled up, if the work has failed for that."""
    if not re.search(r"(?im)no space left|quota exceeded", last_words):
        return None
    if "/gateway/cache" in last_words:
        return 'The image cache is full. Run "gateway image prune", or move paths.images.'
    place = next(
        (line.removeprefix(_UNPACKING) for line in lines if line.startswith(_UNPACKING)), "Its temporary folder"
    )
    return f"{place} is full. Set APPTAINER_TMPDIR, or paths.unpack in the site file, to a folder with more room."


def _lines(output: bytes) -> list[str]:
    lines = output.decode(errors="replace").split("\n")
    # A progress bar redraws its line, and only its last state counts.
    return [line.rstrip().rpartition("\r")[2] for line in lines if line.strip()]


def assignments(**values: object) -> str:
    def words(items: Iterable[object]) -> str:
        return shlex.join("" if item is None else str(item) for item in items)

    return "".join(
        f"{name}=({words(value)})\n" if isinstance(value, list) else f"{name}={words([value])}\n"
        for name, value in values.items()
    )


def library(*names: str) -> str:
    return "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names)


def remove_leftovers(cache: Path) -> None:
    """Removes what pulls and builds left when their whole host went down. Nothing may be under way."""
    for marker in cache.glob(f"*.{socket.gethostname()}.workspace"):
        lock = Lock(cache / f"{marker.name.partition('.')[0]}.lock")
        if lock.try_acquire():
            _remove_workspace(marker)
            lock.release()
    for leftover in (*cache.glob("*.partial"), *cache.glob("pull-*")):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_ctime > _ABANDONED_AFTER:
                remove_tree(leftover) if leftover.is_dir() else leftover.unlink()


def _remove_workspace(marker: Path) -> None:
    if marker.is_symlink():
        if is_own_folder(workspace := marker.readlink()):
            with contextlib.suppress(OSError):
                remove_tree(workspace)
        marker.unlink()
