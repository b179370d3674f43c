"""Runs Apptainer on the login node."""

import logging
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import GatewayError, InputError
from gateway.programs import search_path, small_environment
from gateway.site.model import ApptainerSettings
from gateway.units import format_duration, format_size

log = logging.getLogger("gateway")

_KEPT_VARIABLES = (
    *("LD_LIBRARY_PATH", "MODULEPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_RUNTIME_DIR", "APPTAINER_CONFIGDIR"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD", "APPTAINER_NO_HTTPS", "APPTAINER_NOHTTPS"),
)
_PROGRESS_EVERY = 5
_NOT_FOUND = 127


class PullError(InputError):
    """The registry has no such image for this user."""


@dataclass(frozen=True)
class Apptainer:
    settings: ApptainerSettings

    def require(self) -> None:
        if not self.settings.setup and not shutil.which(self._program, path=search_path()):
            raise self._missing()

    def pull(self, uri: str, target: Path) -> None:
        """Works in the folder of `target`, so that removing that folder removes every trace."""
        folder = target.parent
        variables = {"APPTAINER_TMPDIR": str(folder), "APPTAINER_CACHEDIR": str(folder), "TMPDIR": str(folder)}
        plain_http = ["--no-https"] if re.match(r"\w+://(localhost|127\.0\.0\.1)[:/]", uri) else []
        with (folder / "pull.log").open("w+", errors="replace") as output:
            with subprocess.Popen(
                self._command_line("pull", "--disable-cache", *plain_http, str(target), uri),
                env=small_environment(_KEPT_VARIABLES) | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as process:
                status = _wait_with_progress(process, folder)
            output.seek(0)
            if status:
                raise self._missing() if status == _NOT_FOUND else _pull_error(uri, output.read())

    @property
    def _program(self) -> str:
        return self.settings.path or "apptainer"

    def _command_line(self, *arguments: str) -> list[str]:
        modules = ["command -v module >/dev/null || source /etc/profile >/dev/null 2>&1"] if self.settings.setup else []
        return ["bash", "-c", "\n".join([*modules, *self.settings.setup, 'exec "$@"']), "-", self._program, *arguments]

    def _missing(self) -> GatewayError:
        return GatewayError(
            f'Apptainer ("{self._program}") is not installed here. Load its module, '
            "or set apptainer.path or apptainer.setup in the site file."
        )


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


def _pull_error(uri: str, output: str) -> GatewayError:
    said = " ".join(output.rpartition("FATAL:")[2].split())[-400:]
    if re.search(r"manifest.unknown|name.unknown|not found|404", output, re.IGNORECASE):
        return PullError(f"The image {uri} does not exist. Check its name and tag.")
    if re.search(r"unauthorized|denied|authentication required|401|403", output, re.IGNORECASE):
        return PullError(f"The image {uri} does not exist, or is private. Check its name.")
    if re.search(r"no space left|quota exceeded", output, re.IGNORECASE):
        return GatewayError(f"The image cache ran out of space while pulling {uri}. Free some, or move paths.images.")
    return GatewayError(f"The image {uri} could not be pulled. Check its name and the network. (Apptainer: {said})")
