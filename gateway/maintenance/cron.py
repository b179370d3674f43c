"""Has cron run `sync`, or Slurm's scrontab where cron is forbidden."""

import os
import re
import shlex
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import GatewayError, InputError, log
from gateway.maintenance.sync_script import script_path, script_text
from gateway.plan.quoting import log_pattern, option
from gateway.site.clusters import LOCAL
from gateway.slurm.tools import complaint
from gateway.spec.request import read_request
from gateway.submission.planning import plan_on_cluster
from gateway.util.files import write_whole
from gateway.util.programs import run_program, search_path, user_name

_MARK = " # gateway sync --install"
_STARTED = "gateway-trial-started"
_UNCONFIRMED = 75
_SECONDS_FOR_A_NODE, _SECONDS_FOR_A_TRIAL = 60, 600


class Table:
    """It is the user's crontab, or their scrontab. Raises `GatewayError` if they may not have one."""

    def __init__(self, program: str, environment: Mapping[str, str]) -> None:
        self._program, self._environment = program, {**environment, "LC_ALL": "C"}
        self._lines = self._call("-l").splitlines()

    def put(self, home: str, entry: list[str]) -> None:
        """Replaces an earlier entry for the same home, with the options above it, and leaves all others alone."""
        kept: list[str] = []
        for line in self._lines:
            kept.append(line)
            if line.endswith(_MARK) and f" GATEWAY_HOME={home} " in line:
                kept.pop()
                while kept and re.match("(#DISABLED: )?#SCRON --job-name=gateway-sync ", kept[-1]):
                    kept.pop()
        if kept + entry != self._lines:
            self._call("-", "".join(f"{line}\n" for line in kept + entry))

    def _call(self, argument: str, text: str = "") -> str:
        name = os.path.basename(self._program)
        try:
            done = subprocess.run(
                [self._program, argument],
                input=os.fsencode(text),
                env=self._environment,
                capture_output=True,
                timeout=60,
            )
        except (OSError, subprocess.TimeoutExpired):
            raise GatewayError(f"{name} is not installed here, or does not answer.") from None
        said = " ".join((done.stderr + done.stdout).decode(errors="replace").split())
        if done.returncode and not (argument == "-l" and "no crontab" in said.lower()):
            raise GatewayError(f"{name} said: {said}")
        return "" if done.returncode else os.fsdecode(done.stdout)


def install_sync(context: Context) -> str:
    """Returns the line. Nothing changes unless it has worked once."""
    config = context.config
    home, script = _quoted(config.home), _quoted(script_path(config))
    minute = zlib.crc32(user_name().encode()) % 5  # So that a site's users do not all ask Slurm at once.
    try:
        table, options = Table("crontab", os.environ | {"PATH": search_path()}), None
        home, script = home.replace("%", r"\%"), script.replace("%", r"\%")
    except GatewayError as refusal:
        try:
            table = Table(context.tools.locate("scrontab"), context.tools.environment())
        except GatewayError as error:
            cure = 'Ask the admin for one of them, or run "gateway sync" every few minutes by other means.'
            raise GatewayError(f"{refusal}\n{error}\n{cure}") from None
        options = _slurm_options(context)
    _write_once_tried(context, options)
    line = f"{minute}-59/5 * * * * GATEWAY_HOME={home} /bin/sh {script} --stay 4m{_MARK}"
    table.put(home, [line] if options is None else [_scron_line(config.home, options), line])
    if options is not None:
        log.info("crontab is not open to you, so this is in your scrontab. It prints to %s.", config.home / "sync.log")
    return line


def _quoted(path: Path) -> str:
    if re.search(r"[\x00-\x1f\\]", text := str(path)):
        raise InputError(f"{text!r} holds a backslash or a control character, which cron cannot take. Rename it.")
    return shlex.quote(text)


def _slurm_options(context: Context) -> dict[str, Any]:
    """Plans a small job, which thus follows the site's rules. It has time to pull an image, if the queue allows it."""

    def planned(timeout: str) -> Mapping[str, Any]:
        job = {"name": "sync", "image": "none", "command": "true", "base": "none", "cluster": LOCAL, "workers": 1}
        request = read_request(job | {"resources": {"cpu": 1, "memory": "1G", "gpu": 0, "timeout": timeout}})
        return plan_on_cluster(context, request, quiet=True, dry=True)[0].directives

    try:
        options = planned("1h")
    except InputError:
        options = planned("10m")
    wanted = {name: value for name, value in options.items() if not re.match("mail-|(no-)?requeue|begin", name)}
    return {"job-name": "gateway-sync", **wanted}


def _scron_line(home: Path, options: Mapping[str, Any]) -> str:
    files = {"chdir": home, "output": log_pattern(str(home), "sync.log"), "open-mode": "truncate"}
    return " ".join(["#SCRON", *(option(name, value) for name, value in {**options, **files}.items())])


def _write_once_tried(context: Context, options: Mapping[str, Any] | None) -> None:
    final = script_path(context.config)
    final.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(trial := final.with_name(f".sync.{os.getpid()}.sh"), script_text(context.config))
    try:
        _try(context, trial, options)
        trial.replace(final)
    finally:
        trial.unlink(missing_ok=True)


def _try(context: Context, script: Path, options: Mapping[str, Any] | None) -> None:
    """Runs it as cron would, or as scrontab would on a node."""
    bare = ["/usr/bin/env", "-i", f"HOME={Path.home()}", f"LOGNAME={user_name()}", "PATH=/usr/bin:/bin", "/bin/sh"]
    words: Sequence[str] = [*bare, "-c", f'echo {_STARTED}; cd; exec /bin/sh "$0"', str(script)]
    if options is not None:
        flags = (f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items())
        words = context.tools.command_line("srun", "--quiet", f"--immediate={_SECONDS_FOR_A_NODE}", *flags, *words)
    try:
        done = run_program(words, context.tools.environment(), _SECONDS_FOR_A_TRIAL)
    except subprocess.TimeoutExpired:
        raise GatewayError('A trial of "gateway sync" did not end. Run that by hand, and then try again.') from None
    if _STARTED not in done.stdout:
        log.warning(
            'The line could not be tried on a node (%s). "gateway list" says if it never runs.', complaint("srun", done)
        )
    elif done.returncode not in (0, _UNCONFIRMED):
        where, cure = "in cron's bare environment", "Install the gateway so that it starts without your shell's set-up."
        if options is not None:
            where, cure = (
                "on a compute node",
                "scrontab needs an install that compute nodes see, and can write its home.",
            )
        raise GatewayError(f'"gateway sync" fails {where}: {complaint("sync", done)}\n{cure} Nothing was installed.')
