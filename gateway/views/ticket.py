"""One text about a job, to paste into a support ticket. It holds no secret and no variable's value."""

import copy
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from gateway import __version__, formatting
from gateway.context import Context
from gateway.errors import GatewayError
from gateway.images.apptainer import Apptainer
from gateway.reporting.log_excerpts import tail_of_job
from gateway.reporting.tasks import telling_task
from gateway.results import JobDetail
from gateway.slurm.tools import SlurmTools
from gateway.store import queries
from gateway.store.folders import text_if_any
from gateway.store.secrets import Secrets
from gateway.views.redacting import HIDDEN, SHELL_WORD, Redactor

_ACCOUNTING = "JobID,State,ExitCode,NodeList,Start,End,Elapsed,Timelimit,ReqTRES,MaxRSS"
_MOST_LINES = 60
_MOST_TASKS = 1000
# The script's settings that hold the user's own text, which the request shows.
_USERS_SETTINGS = re.compile(rf"(?m)^(variables|command|prepare)=\((?:\s*{SHELL_WORD})*\s*\)")
# A login shell sets these, and the report could not be read without them.
_HARMLESS = re.compile(r"USER|LOGNAME|HOSTNAME|LANG|LC_\w+|SLURM_\w+|SBATCH_(?!EXPORT)\w+|CONDA_DEFAULT_ENV")
_EPOCH = re.compile(r"(?:(?<=Time=)|(?<=Eval=)|(?<=\|))1[0-9]{9}\b")


def report_of(context: Context, job: JobDetail) -> str:
    row, submission = context.read(queries.result_of, job.id)
    tools, given = context.tools.on(row.routed_to), row.files.path / "given"
    task = telling_task(context, job) if submission.matrix else None
    attempts = task.attempts if task else job.attempts
    request, script = _without_blanks(copy.deepcopy(job.spec)), text_if_any(given / "script")

    redactor = Redactor(secrets := Secrets(context.config.home))
    redactor.learn(_stored_variables(given / "environment"))
    redactor.learn(_stored_variables(row.files.path / "network"))
    redactor.learn(context.config.site.container.environment.items())
    redactor.learn((name, value) for name, column in submission.sweep.items() for value in column[:_MOST_TASKS])
    redactor.learn(task.values.items() if task else ())
    for variables in _variables_in(request):
        redactor.learn((name, value) for name, value in variables.items() if isinstance(value, str))
        variables.update(dict.fromkeys(variables, HIDDEN))
    request, script = _each_text(request, redactor.shell), redactor.shell(script)

    events = (
        f"{formatting.local_time(each.time)}  {each.kind}  {redactor.log(each.message or '')}" for each in job.events
    )
    sections = {
        "Job": _summary(job, redactor),
        "Versions": _versions(context, tools),
        "Request": yaml.safe_dump(_each_text(request, redactor.log), sort_keys=False, allow_unicode=True, width=200),
        "The user's script": redactor.log(script),
        "Script": redactor.values(_USERS_SETTINGS.sub(rf"\1=({HIDDEN})", text_if_any(row.files.script))),
        "Slurm's view": _EPOCH.sub(lambda found: _as_time(int(found[0])), _slurms_view(tools, job)),
        "Events": "\n".join(events),
        "Slurm's log": redactor.log(_last_lines(text_if_any(row.files.slurm_log))),
        "Last log lines" + (f" of task {task.index}" if task else ""): redactor.log(
            "\n".join(tail_of_job(row, attempts[-1], task.index if task else None) if attempts else ())
        ),
    }
    return "\n".join(f"== {title}\n{secrets.mask(text).strip()}\n" for title, text in sections.items() if text.strip())


def _summary(job: JobDetail, redactor: Redactor) -> str:
    facts = {
        "id": f"{job.id}, of {job.user}",
        "state": formatting.listing(job.state, formatting.state_notes(job)),
        "message": redactor.log(job.message or ""),
        "Slurm job": job.slurm_job_id and f"{job.slurm_job_id} on {job.cluster}",
        "nodes": formatting.abridged(job.nodes, 20),
        "image": redactor.values(formatting.listing(job.image, job.image_digest)),
        "used": formatting.describe_usage(job),
        "folder": job.folder,
        "time zone": time.strftime("%Z (%z)"),
    }
    return "\n".join(f"{name}: {text}" for name, text in facts.items() if text)


def _as_time(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(epoch))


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
    """A matrix is a mapping, a list of rows, or the name of a table."""
    matrix = request.get("matrix")
    rows = matrix if isinstance(matrix, list) else [matrix]
    places = (request.get("environment"), request.get("params"), request.get("build", {}).get("args"), *rows)
    return (each for each in places if isinstance(each, dict))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _stored_variables(file: Path) -> Iterator[tuple[str, str]]:
    """A path that came with the caller's shell is one that the report needs."""
    for name, _, value in (pair.partition("=") for pair in text_if_any(file).split("\0") if pair):
        if not (_HARMLESS.fullmatch(name) or os.path.exists(value[:4000])):
            yield name, value
