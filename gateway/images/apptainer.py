"""Runs Apptainer on the login node."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import GatewayError
from gateway.locations import TEMPLATES
from gateway.locks import Lock
from gateway.programs import run_program, search_path, small_environment
from gateway.site.model import ApptainerSettings
from gateway.spec.image import Source
from gateway.units import format_duration, format_size

log = logging.getLogger("gateway")

_KEPT_VARIABLES = (
    *("LD_LIBRARY_PATH", "MODULEPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_RUNTIME_DIR", "APPTAINER_CONFIGDIR"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD", "APPTAINER_NO_HTTPS", "APPTAINER_NOHTTPS"),
    *("SINGULARITY_DOCKER_USERNAME", "SINGULARITY_DOCKER_PASSWORD", "SINGULARITY_NOHTTPS", "SINGULARITY_CONFIGDIR"),
)
_OCCUPIED = """for path; do for each in "$path"/* "$path"/.[!.]*; do
  if [ -f "$path" ] || [ -e "$each" ] || [ -L "$each" ]; then printf '%s\\n' "$path"; break; fi
done; done"""
_PROGRESS_EVERY = 5
_NOT_FOUND = 127
_PARTIAL_ABANDONED_AFTER = 3600


class UnreachableError(GatewayError):
    """The registry gave no answer."""


@dataclass(frozen=True)
class Pull:
    source: Source
    digest: str | None
    target: Path
    auth_file: Path | None
    login: str | None = field(repr=False)

    def arguments(self, settings: ApptainerSettings, workspace: Path | None) -> list[str]:
        """For pull.sh, which reads the password from its file."""
        uri = self.source.at(self.digest).uri if self.digest else self.source.uri
        given = (settings.path, uri, self.target, self.digest, self.auth_file, workspace)
        return [*(str(value or "") for value in given), *(["--no-https"] if self.source.insecure else [])]


def pull_script() -> str:
    return (TEMPLATES / "pull.sh").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Apptainer:
    """Or SingularityCE, where there is no `apptainer`."""

    settings: ApptainerSettings

    def require(self) -> None:
        programs = [self.settings.path] if self.settings.path else ["apptainer", "singularity"]
        if not self.settings.setup and not any(shutil.which(each, path=search_path()) for each in programs):
            raise self._missing()

    def pull(self, pull: Pull, key: str) -> None:
        """The caller holds the lock of `key`. The script outlives a kill of this process, to clean up."""
        root = _workspace_root(pull.target.parent)
        prefix = _workspace_prefix(pull.target.parent) + key
        for leftover in root.glob(f"{prefix}-*"):
            _remove(leftover)
        workspace = root / f"{prefix}-{os.urandom(6).hex()}"
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with subprocess.Popen(
                self._command_line("bash", "-c", pull_script(), "pull", *pull.arguments(self.settings, workspace)),
                env=small_environment(_KEPT_VARIABLES),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process:
                status = _wait_with_progress(process, workspace)
            output.seek(0)
            if status:
                raise self._missing() if status == _NOT_FOUND else _pull_error(pull, output.read())

    def occupied(self, image: Path, paths: Sequence[str]) -> list[str] | None:
        """The paths at which the image has a file, or a folder with something in it. None if it cannot be asked."""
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
            raise GatewayError(f"{name} did not give its version within a minute.") from None
        if done.returncode == _NOT_FOUND and not self.settings.setup and "not found" in done.stderr:
            raise GatewayError(f"{name} is not installed here.")
        if done.returncode or not done.stdout.strip():
            raise GatewayError(f"{name} does not run: {' '.join(done.stderr.split())[-400:] or 'it printed nothing'}")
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


def remove_leftovers(cache: Path) -> None:
    """What pulls left when their whole host went down."""
    prefix = _workspace_prefix(cache)
    for workspace in _workspace_root(cache).glob(f"{prefix}*"):
        lock = Lock(cache / f"{workspace.name.removeprefix(prefix).partition('-')[0]}.lock")
        if lock.try_acquire():
            _remove(workspace)
            lock.release()
    for partial in cache.glob("*.partial"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - partial.stat().st_ctime > _PARTIAL_ABANDONED_AFTER:
                partial.unlink()


def _workspace_root(cache: Path) -> Path:
    """Apptainer's build splits and evaluates the path of its temporary folder."""
    return cache if re.fullmatch(r"[\w@+./-]+", str(cache)) else Path("/var/tmp")


def _workspace_prefix(cache: Path) -> str:
    return f"pull-{zlib.crc32(os.fsencode(cache)):08x}-"


def _remove(workspace: Path) -> None:
    """An unpacked image may hold folders that their owner cannot write to."""
    if not workspace.is_symlink():
        subprocess.run(["chmod", "-R", "u+rwX", workspace], check=False, capture_output=True, env=small_environment(()))
        shutil.rmtree(workspace, ignore_errors=True)


def _wait_with_progress(process: subprocess.Popen[bytes], folder: Path) -> int:
    started = time.monotonic()
    while True:
        try:
            return process.wait(_PROGRESS_EVERY)
        except subprocess.TimeoutExpired:
            log.info("  %s fetched and unpacked in %s", _size_of(folder), format_duration(time.monotonic() - started))


def _size_of(folder: Path) -> str:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.lstat(os.path.join(parent, name)).st_size
            except OSError:
                continue
    return format_size(total / 1024**2)


def _pull_error(pull: Pull, output: str) -> GatewayError:
    from gateway.images.registry import NoSuchImageError, wrong_password

    source = pull.source
    said = " ".join(output.rpartition("FATAL:")[2].split())
    if re.search(r"no space left|quota exceeded", said, re.IGNORECASE):
        return GatewayError(
            f'The image cache ran out of space while pulling {source.uri}. Run "gateway image prune", '
            "or move paths.images."
        )
    if re.search(r"manifest.unknown|name.unknown|404 not found|status(?: code)?:? 404", said, re.IGNORECASE):
        return NoSuchImageError.missing(source)
    if re.search(r"unauthorized|access.{,40}denied|denied:|authentication required|forbidden", said, re.IGNORECASE):
        return wrong_password(source) if pull.login else NoSuchImageError.private(source, None)
    unreachable = re.search(r"dial tcp|no such host|timeout|connection re|status code 5\d\d", said, re.IGNORECASE)
    if pull.login:
        said = said.replace(pull.login.partition(":")[2], "***")
    return (UnreachableError if unreachable else GatewayError)(
        f"The image {source.uri} could not be pulled. Check its name and the network. (Apptainer: {said[-400:]})"
    )
