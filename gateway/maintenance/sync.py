"""Does all that waits for somebody to look, and has cron do it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError
from gateway.lifecycle.states import ACTIVE
from gateway.maintenance.prune import expire_jobs, expire_logs
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.summaries import summaries
from gateway.results import Job
from gateway.site.config import Config
from gateway.store.queries import Filter, most_relevant
from gateway.util.programs import search_path, user_name


def sync(context: Context, send_alerts: Callable[[], None]) -> list[Job]:
    """Returns the active jobs."""
    trouble = refresh(context, ask=Ask.IF_UNSETTLED, held_back=True)
    send_alerts()
    expire_logs(context)
    if trouble:
        raise SlurmUnavailableError(trouble)
    expire_jobs(context)
    return summaries(context, context.read(most_relevant, Filter(ACTIVE), None))


_MARK = " # gateway sync --install"
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "XDG_CONFIG_HOME")
_ELSEWHERE = 'Run "gateway sync" every few minutes by other means, such as scrontab.'


def install_sync(config: Config) -> str:
    """Returns the line. It replaces an earlier one for the same home, and leaves all others alone."""
    line = _cron_line(config)
    home = f" GATEWAY_HOME={_quoted(str(config.home))} "
    before = [os.fsdecode(each) for each in _crontab("-l").splitlines()]
    after = [each for each in before if each == line or not (each.endswith(_MARK) and home in each)]
    if line not in after:
        after.append(line)
    if after != before:
        _crontab("-", "\n".join(after) + "\n")
    return line


def _cron_line(config: Config) -> str:
    variables = {"GATEWAY_HOME": str(config.home)}
    if config.site_file.exists():
        variables["GATEWAY_SITE_CONFIG"] = str(config.site_file)
    variables |= {name: os.environ[name] for name in _KEPT if os.environ.get(name)}
    # Only what is needed of PATH, since cron refuses a long line.
    slurm = [str(Path(found).parent)] if (found := shutil.which("sbatch", path=search_path())) else []
    variables["PATH"] = ":".join(dict.fromkeys([*slurm, "/usr/bin", "/bin"]))
    words = " ".join(f"{name}={_quoted(value)}" for name, value in variables.items())
    # -P: cron starts in the home folder, where a folder named gateway would be imported instead.
    minute = zlib.crc32(user_name().encode()) % 5  # So that a site's users do not all ask Slurm at once.
    return f"{minute}-59/5 * * * * {words} {_quoted(sys.executable)} -P -m gateway sync{_MARK}"


def _quoted(text: str) -> str:
    if re.search(r"[\x00-\x1f\\]", text):
        raise InputError(f"{text!r} holds a backslash or a control character, which cron cannot take. Rename it.")
    return shlex.quote(text).replace("%", r"\%")


def _crontab(argument: str, text: str = "") -> bytes:
    environment = os.environ | {"PATH": search_path(), "LC_ALL": "C"}
    try:
        done = subprocess.run(
            ["crontab", argument], input=os.fsencode(text), env=environment, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        raise GatewayError(f"crontab is not installed here, or does not answer. {_ELSEWHERE}") from None
    has_none_yet = argument == "-l" and b"no crontab" in done.stderr.lower()
    if done.returncode and not has_none_yet:
        raise GatewayError(f"crontab said: {done.stderr.decode(errors='replace').strip()}\n{_ELSEWHERE}")
    return done.stdout
