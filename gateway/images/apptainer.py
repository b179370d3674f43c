"""Runs Apptainer on the login node."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import GatewayError, InputError
from gateway.images.reports import failure_of, tail_of, wait_with_progress
from gateway.images.work import Work, whole_script
from gateway.site.model import ApptainerSettings
from gateway.store.folders import remove_tree
from gateway.util.files import is_own_folder
from gateway.util.locks import Lock
from gateway.util.programs import run_program, search_path, small_environment

NEWER_RUNTIME = "Install Apptainer 1.1 or SingularityCE 3.10, or later."
# The first releases with --no-eval.
_OLDEST = {"apptainer": (1, 1), "singularity": (3, 10)}
_KEPT_VARIABLES = (
    *("LD_LIBRARY_PATH", "MODULEPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_RUNTIME_DIR", "APPTAINER_CONFIGDIR"),
    *("TMPDIR", "APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "MAMBA_EXE"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD", "APPTAINER_NO_HTTPS", "APPTAINER_NOHTTPS"),
    *("SINGULARITY_DOCKER_USERNAME", "SINGULARITY_DOCKER_PASSWORD", "SINGULARITY_NOHTTPS", "SINGULARITY_CONFIGDIR"),
)
_OCCUPIED = """for path; do for each in "$path"/* "$path"/.[!.]*; do
  if [ -f "$path" ] || [ -e "$each" ] || [ -L "$each" ]; then printf '%s\\n' "$path"; break; fi
done; done"""
_NOT_FOUND = 127
_ABANDONED_AFTER = 3600


class NoVersionError(GatewayError):
    """Apptainer does not run here."""


@dataclass(frozen=True)
class Apptainer:
    """Or SingularityCE, where there is no `apptainer`."""

    settings: ApptainerSettings
    unpack_root: Path | None = None

    def runs_here(self, memory: Path) -> bool:
        """If not, it may still run on the nodes. Refuses one that is too old. A yes is kept in `memory` for a day."""
        programs = [self.settings.path] if self.settings.path else ["apptainer", "singularity"]
        found = next(filter(None, (shutil.which(each, path=search_path()) for each in programs)), None)
        if not (found or self.settings.setup):
            return False
        facts = repr((found and (found, os.stat(found).st_mtime_ns), self.settings.setup))
        note = memory / f"apptainer-runs.{zlib.crc32(facts.encode(errors='replace')):08x}"
        if note.exists() and time.time() - note.stat().st_mtime < 86400:
            return True
        try:
            version = self.version()
        except NoVersionError:
            return False
        if complaint := too_old(version):
            raise InputError(f"{complaint} {NEWER_RUNTIME}")
        memory.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.touch()
        return True

    def carry_out(self, work: Work, key: str) -> None:
        """The caller holds the lock of `key`. The script outlives a kill of this process, to clean up."""
        marker = work.target.parent / f"{key}.{socket.gethostname()}.workspace"
        _remove_workspace(marker)
        script = whole_script(work, self.settings.path, self.unpack_root, marker)
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                self._command_line("bash", "-c", script),
                env=small_environment(_KEPT_VARIABLES),
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process:
                status = wait_with_progress(process, output.fileno(), marker, work)
            if status:
                raise self._missing() if status == _NOT_FOUND else failure_of(work, tail_of(output.fileno()))

    def occupied(self, image: Path, paths: Sequence[str]) -> list[str] | None:
        """Returns the paths at which the image has a file or a filled folder, or None if it cannot be asked."""
        options = ["--quiet", "exec", "--cleanenv", "--contain", "--no-mount", "home,cwd,tmp,hostfs", "--pwd", "/"]
        command = self._own_command(*options, str(image), "/bin/sh", "-c", _OCCUPIED, "-", *paths)
        try:
            done = run_program(command, small_environment(_KEPT_VARIABLES), 120)
        except subprocess.TimeoutExpired:
            return None
        return None if done.returncode else [path for path in paths if path in done.stdout.split("\n")]

    def version(self) -> str:
        """Like "apptainer version 1.4.5". The error gives the cause alone."""
        name = f'Apptainer ("{self.settings.path or "apptainer"}")'
        try:
            done = run_program(self._own_command("--version"), small_environment(_KEPT_VARIABLES), 60)
        except subprocess.TimeoutExpired:
            raise NoVersionError(f"{name} did not give its version within a minute.") from None
        if done.returncode == _NOT_FOUND and not self.settings.setup and "not found" in done.stderr:
            raise NoVersionError(f"{name} is not installed here.")
        if done.returncode or not done.stdout.strip():
            raise NoVersionError(f"{name} does not run: {' '.join(done.stderr.split())[-400:] or 'it printed nothing'}")
        return done.stdout.strip().rpartition("\n")[2]

    def _own_command(self, *arguments: str) -> list[str]:
        find = 'exec "$(command -v "${0:-apptainer}" || echo "${0:-singularity}")" "$@"'
        return self._command_line("sh", "-c", find, self.settings.path or "", *arguments)

    def _command_line(self, *arguments: str) -> list[str]:
        modules = ["command -v module >/dev/null || source /etc/profile >/dev/null 2>&1"] if self.settings.setup else []
        setup = ["{ :", *modules, *self.settings.setup, "} </dev/null"]
        return ["bash", "-c", "\n".join([*setup, 'exec "$@"']), "-", *arguments]

    def _missing(self) -> GatewayError:
        return GatewayError(
            f'Apptainer ("{self.settings.path or "apptainer"}") is not installed here. Load its module, '
            "or set apptainer.path or apptainer.setup in the site file."
        )


def too_old(version: str) -> str | None:
    found = re.search(r"(apptainer|singularity)\S* version (\d+)\.(\d+)", version)
    if found and (int(found[2]), int(found[3])) < _OLDEST[found[1]]:
        return f"{version} is too old to pass variables on unchanged."
    return None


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
