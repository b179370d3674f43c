"""The script `sync.sh` in the home, which cron's line calls. It has the variables, and finds the gateway."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from gateway.site.config import Config
from gateway.spec.network import network_variables
from gateway.store.folders import FORMAT_VERSION, text_if_any
from gateway.util.files import write_whole
from gateway.util.programs import search_path

_KEPT = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SBATCH_ACCOUNT", "XDG_CONFIG_HOME", "MODULEPATH", "LD_LIBRARY_PATH"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
)


def script_path(config: Config) -> Path:
    return config.home / "sync.sh"


def script_text(config: Config) -> str:
    variables = {name: os.environ[name] for name in _KEPT if os.environ.get(name)} | {"PATH": search_path()}
    variables |= network_variables(config.site.container.pass_variables)
    variables |= dict(pair.split("=", 1) for pair in config.as_variables())
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return f'#!/bin/sh\n# Written by "gateway sync --install".\n{exports}{_calls()}'


def _calls() -> str:
    """The name on PATH comes first, since that is the link that an admin moves to a new install."""
    on_path, python = shutil.which("gateway"), shlex.quote(sys.executable)
    lines = [f"# format {FORMAT_VERSION}, python {sys.executable!a}"]
    if on_path and Path(on_path).resolve().parent == Path(sys.executable).parent.resolve():
        program = shlex.quote(os.path.abspath(on_path))
        lines.append(f'[ ! -x {program} ] || exec {program} sync "$@"')
    # -P: cron starts in the home folder, where a folder named gateway would be imported instead.
    lines.append(f'[ ! -x {python} ] || exec {python} -P -m gateway sync "$@"')
    lines.append("""exec bash --login -c 'exec gateway sync "$@"' gateway "$@\"""")
    return "".join(f"{line}\n" for line in lines)


def follow_upgrade(config: Config) -> None:
    """Points the script at this gateway, if the one that wrote it is gone, or cannot read what this one stores."""
    variables, found, rest = text_if_any(script_path(config), "surrogateescape").rpartition("\n# format ")
    version, _, python = rest.partition("\n")[0].partition(", python ")
    if found and version.isdecimal() and (int(version) < FORMAT_VERSION or not os.path.exists(python.strip("'\""))):
        with suppress(OSError):
            write_whole(script_path(config), f"{variables}\n{_calls()}")
