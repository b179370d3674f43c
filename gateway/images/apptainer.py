"""Finds Apptainer on the login node, or SingularityCE in its place, and asks it about itself and about images."""

import os
import re
import shutil
import subprocess
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import GatewayError, InputError
from gateway.site.model import ApptainerSettings
from gateway.spec.network import PROXIES
from gateway.store.folders import text_if_any
from gateway.util.programs import run_program, search_path, small_environment

NEWER_RUNTIME = "Install Apptainer 1.1 or SingularityCE 3.10, or later."
# The first releases with --no-eval.
_OLDEST = {"apptainer": (1, 1), "singularity": (3, 10)}
KEPT_VARIABLES = (
    *("LD_LIBRARY_PATH", "MODULEPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_RUNTIME_DIR", "APPTAINER_CONFIGDIR"),
    *("TMPDIR", "APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "MAMBA_EXE"),
    *PROXIES,
    *("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD", "APPTAINER_NO_HTTPS", "APPTAINER_NOHTTPS"),
    *("SINGULARITY_DOCKER_USERNAME", "SINGULARITY_DOCKER_PASSWORD", "SINGULARITY_NOHTTPS", "SINGULARITY_CONFIGDIR"),
)
_OCCUPIED = """for path; do for each in "$path"/* "$path"/.[!.]*; do
  if [ -f "$path" ] || [ -e "$each" ] || [ -L "$each" ]; then printf '%s\\n' "$path"; break; fi
done; done"""
NOT_FOUND = 127


@dataclass(frozen=True)
class Apptainer:
    settings: ApptainerSettings
    unpack_root: Path | None = None

    def runs_here(self, memory: Path) -> bool:
        """Refuses one that is too old. A yes is kept in `memory` for a day. After a no, it may still run on nodes."""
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
        except GatewayError:
            return False
        if complaint := too_old(version):
            raise InputError(f"{complaint} {NEWER_RUNTIME}")
        memory.mkdir(mode=0o700, parents=True, exist_ok=True)
        note.touch()
        return True

    def occupied(self, image: Path, paths: Sequence[str]) -> list[str] | None:
        """Returns the paths at which the image has a file or a filled folder, or None if it cannot be asked."""
        options = ["--quiet", "exec", "--cleanenv", "--contain", "--no-mount", "home,cwd,tmp,hostfs", "--pwd", "/"]
        try:
            done = self._run(*options, str(image), "/bin/sh", "-c", _OCCUPIED, "-", *paths, timeout=120)
        except subprocess.TimeoutExpired:
            return None
        return None if done.returncode else [path for path in paths if path in done.stdout.split("\n")]

    def version(self) -> str:
        """Returns a line like "apptainer version 1.4.5". The error gives the cause alone."""
        name = f'Apptainer ("{self.settings.path or "apptainer"}")'
        try:
            done = self._run("--version", timeout=60)
        except subprocess.TimeoutExpired:
            raise GatewayError(f"{name} did not give its version within a minute.") from None
        if done.returncode == NOT_FOUND and not self.settings.setup and "not found" in done.stderr:
            raise GatewayError(f"{name} is not installed here.")
        if done.returncode or not done.stdout.strip():
            raise GatewayError(f"{name} does not run: {' '.join(done.stderr.split())[-400:] or 'it printed nothing'}")
        return done.stdout.strip().rpartition("\n")[2]

    def _run(self, *arguments: str, timeout: float) -> subprocess.CompletedProcess[str]:
        find = 'exec "$(command -v "${0:-apptainer}" || echo "${0:-singularity}")" "$@"'
        command = self.after_setup("sh", "-c", find, self.settings.path or "", *arguments)
        return run_program(command, small_environment(KEPT_VARIABLES), timeout)

    def after_setup(self, *arguments: str) -> list[str]:
        modules = ["command -v module >/dev/null || source /etc/profile >/dev/null 2>&1"] if self.settings.setup else []
        setup = ["{ :", *modules, *self.settings.setup, "} </dev/null"]
        return ["bash", "-c", "\n".join([*setup, 'exec "$@"']), "-", *arguments]


def named_logins_file() -> str | None:
    """Returns the file of registry logins that the user has named to Apptainer or to SingularityCE."""
    named = map(os.environ.get, ("APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE", "SINGULARITY_AUTHFILE"))
    return next((os.path.abspath(os.path.expanduser(file)) for file in named if file), None)


def has_own_login(host: str) -> bool:
    """Says whether Apptainer may log in there by itself."""
    usual = ("~/.apptainer/docker-config.json", "~/.singularity/docker-config.json", "~/.docker/config.json")
    files = [named] if (named := named_logins_file()) else map(os.path.expanduser, usual)
    by_variable = os.environ.get("APPTAINER_DOCKER_PASSWORD") or os.environ.get("SINGULARITY_DOCKER_PASSWORD")
    return bool(by_variable) or any(host in text_if_any(file) for file in files)


def too_old(version: str) -> str | None:
    found = re.search(r"(apptainer|singularity)\S* version (\d+)\.(\d+)", version)
    if found and (int(found[2]), int(found[3])) < _OLDEST[found[1]]:
        return f"{version} is too old to pass variables on unchanged."
    return None
