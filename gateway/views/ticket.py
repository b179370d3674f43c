"""One text about a job, to paste into a support ticket. It holds no secret and no variable's value."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from gateway import __version__, formatting
from gateway.context import Context
from gateway.errors import GatewayError
from gateway.images.apptainer import Apptainer
from gateway.images.recipe import LOGIN
from gateway.reporting.details import first_task
from gateway.reporting.log_excerpts import tail_of_job
from gateway.results import JobDetail
from gateway.slurm.tools import SlurmTools
from gateway.store import queries
from gateway.store.folders import text_if_any
from gateway.store.secrets import SHORTEST_MASKED, Secrets
from gateway.store.tables import JobRow

HIDDEN = "***"
_ACCOUNTING = "JobID,State,ExitCode,NodeList,Start,End,Elapsed,Timelimit,ReqTRES,MaxRSS"
_MOST_LINES = 60
_WORD = r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|[^\s'"()])+"""
# The script's settings that hold the user's own text, which the request shows.
_USERS_SETTINGS = re.compile(rf"(?m)^(variables|command|prepare)=\((?:\s*{_WORD})*\s*\)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([A-Z_][A-Z0-9_]*|(?i:[\w-]*(?:token|passw(?:or)?d|secret|key)))=("[^"]*"|'[^']*'|[^\s,;'"]+)"""
)
# A login shell sets these, and the report could not be read without them.
_HARMLESS = re.compile(r"USER|LOGNAME|HOSTNAME|LANG|LC_\w+|SLURM_\w+|SBATCH_(?!EXPORT)\w+")


def report_of(context: Context, job: JobDetail) -> str:
    row, submission = context.read(queries.result_of, job.id)
    tools, given = context.tools.on(row.routed_to), row.files.path / "given"
    request = _without_blanks(job.spec)
    script = text_if_any(given / "script")
    values = [*_values_of(request), *_stored_values(given / "environment"), *_stored_values(row.files.path / "network")]
    values += [value for column in submission.sweep.values() for value in column[:1000]]
    values += context.config.site.container.environment.values()
    values += [value.strip("\"'") for _, value in _ASSIGNMENT.findall(f"{script} {job.spec['command']}")]
    sbatch = text_if_any(row.files.path / "job.sbatch")
    sections = {
        "Job": _summary(job),
        "Versions": _versions(context, tools),
        "Request": _without_assignments(
            yaml.safe_dump(_hidden(request), sort_keys=False, allow_unicode=True, width=200)
        ),
        "The user's script": _without_assignments(script),
        "Script": _USERS_SETTINGS.sub(rf"\1=({HIDDEN})", sbatch),
        "Slurm's view": _slurms_view(tools, job),
        "Events": "\n".join(
            f"{formatting.local_time(each.time)}  {each.kind}  {each.message or ''}" for each in job.events
        ),
        "Slurm's log": _last_lines(text_if_any(row.files.slurm_log)),
        "Last log lines": _without_assignments("\n".join(_log_tail(context, row, job))),
    }
    mask = _masking(values, Secrets(context.config.home))
    return "\n".join(f"== {title}\n{mask(text).strip()}\n" for title, text in sections.items() if text.strip())


def _summary(job: JobDetail) -> str:
    facts = {
        "id": f"{job.id}, of {job.user}",
        "state": formatting.listing(job.state, formatting.state_notes(job)),
        "message": job.message,
        "Slurm job": job.slurm_job_id and f"{job.slurm_job_id} on {job.cluster}",
        "nodes": formatting.abridged(job.nodes, 20),
        "image": formatting.listing(job.image, job.image_digest),
        "used": formatting.describe_usage(job),
        "folder": job.folder,
    }
    return "\n".join(f"{name}: {text}" for name, text in facts.items() if text)


def _versions(context: Context, tools: SlurmTools) -> str:
    slurm = _or_why_not(lambda: tools.on(None).ask("sbatch", "--version").strip())
    apptainer = _or_why_not(Apptainer(context.config.site.apptainer).version)
    python = f"Python {platform.python_version()} on {platform.platform()}"
    return "\n".join([f"slurm-gateway {__version__}", python, slurm, apptainer])


def _slurms_view(tools: SlurmTools, job: JobDetail) -> str:
    """Slurm reuses ids, so each question also names the user or the job."""
    if not (slurm_id := job.slurm_job_id):
        return "Slurm has not had this job."
    shown = _or_why_not(lambda: tools.ask("scontrol", "show", "job", slurm_id)).partition("\n\n")[0]
    if "JobName=" in shown and f"JobName={job.id}" not in shown:
        shown = "The controller has given its id to another job."
    options = (f"--jobs={slurm_id}", f"--user={os.getuid()}", "--duplicates", "--parsable2", f"--format={_ACCOUNTING}")
    return f"{shown}\n\n{_last_lines(_or_why_not(lambda: tools.ask('sacct', *options)))}"


def _or_why_not(ask: Callable[[], str]) -> str:
    try:
        return ask()
    except GatewayError as error:
        return str(error)


def _log_tail(context: Context, row: JobRow, job: JobDetail) -> list[str]:
    if job.attempts:
        return tail_of_job(row, job.attempts[-1])
    task = first_task(context, job.id, job.state) if job.state in ("failed", "lost") else None
    return tail_of_job(row, task.attempts[-1], task.index) if task else []


def _last_lines(text: str) -> str:
    first, *others = text.splitlines() or [""]
    return "\n".join([first, *["..."] * bool(others[_MOST_LINES:]), *others[-_MOST_LINES:]])


def _without_blanks(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    inner = {name: _without_blanks(each) for name, each in value.items()}
    return {
        name: each for name, each in inner.items() if each is not None and each is not False and each not in ([], {})
    }


def _variables_in(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from (request.get(name, {}) for name in ("environment", "params", "matrix"))
    yield request.get("build", {}).get("args", {})


def _values_of(request: dict[str, Any]) -> list[str]:
    return [value for each in _variables_in(request) for value in each.values() if isinstance(value, str)]


def _hidden(request: dict[str, Any]) -> dict[str, Any]:
    for variables in _variables_in(request):
        variables.update(dict.fromkeys(variables, HIDDEN))
    return request


def _stored_values(file: Path) -> Iterator[str]:
    """A path that came with the caller's shell is one that the report needs."""
    pairs = (pair.partition("=") for pair in text_if_any(file).split("\0"))
    return (value for name, _, value in pairs if not (_HARMLESS.fullmatch(name) or os.path.exists(value[:4000])))


def _without_assignments(text: str) -> str:
    return _ASSIGNMENT.sub(rf"\1={HIDDEN}", text)


def _masking(values: Iterable[str], secrets: Secrets) -> Callable[[str], str]:
    """A short value is hidden only behind its name, since elsewhere it cannot be told from other text."""
    lines = {line.strip() for value in values for line in value.splitlines()}
    wanted = sorted((line for line in lines if len(line) >= SHORTEST_MASKED), key=len, reverse=True)
    pattern = re.compile("|".join([LOGIN.pattern, *map(re.escape, wanted)]))
    return lambda text: pattern.sub(HIDDEN, secrets.mask(text))
