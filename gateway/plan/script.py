"""Renders a plan as an sbatch script."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gateway.errors import InputError, Problem
from gateway.locations import TEMPLATES
from gateway.plan import quoting
from gateway.plan.outputs import output_settings
from gateway.plan.plan import Plan
from gateway.plan.resources import time_limit
from gateway.plan.sweep import task_count

_ENTRYPOINT = "/.singularity.d/runscript"
# Inside the container, since Apptainer would unmount the image under whatever the command left running.
_KEEP_ALIVE = (
    '"$@" || echo "gateway: the command exited with code $?; keep_alive holds the container." >&2; '
    "while sleep 3600 || [ $? -gt 128 ]; do :; done; exit 127"
)
_BASH_OR_SH = 'if command -v bash >/dev/null; then exec bash -c "$0"; else exec sh -c "$0"; fi'


@cache
def runtime() -> str:
    """The shell library that each job gets a copy of, so that an upgrade cannot change a queued job."""
    return "\n".join(file.read_text(encoding="utf-8") for file in sorted((TEMPLATES / "runtime").glob("*.sh")))


@cache
def _environment(site_templates: Path) -> jinja2.Environment:
    own = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PrefixLoader({"gateway": own}), jinja2.FileSystemLoader(site_templates), own]
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # It costs more than it saves.
    )
    environment.filters.update(shell=quoting.shell, bind=quoting.bind)
    environment.globals.update(option=quoting.option)
    return environment


def render_script(plan: Plan, folder: Path, site_templates: Path) -> str:
    """The job's id is the name of its folder."""
    if re.search(r"[\x00-\x1f]", str(folder)):
        raise InputError(f"{str(folder)!r} holds a control character, which sbatch cannot take. Change GATEWAY_HOME.")
    directives = {"job-name": folder.name, **plan.directives, "chdir": folder}
    if plan.matrix:
        # sbatch's command line splits this where the cluster limits the size of an array.
        directives["array"] = f"0-{task_count(plan.matrix) - 1}" + (
            f"%{plan.spec.max_parallel}" if plan.spec.max_parallel else ""
        )
    directives |= {"output": quoting.log_pattern(str(folder), "slurm.log"), "open-mode": "append", "export": "ALL"}
    try:
        template = _environment(site_templates).get_template("job.sh.j2")
        return template.render(plan=plan, spec=plan.spec, directives=directives, settings=_settings(plan, folder))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(
            Problem(f"{error.filename}:{error.lineno}", "", f"{error.message} Fix the template.")
        ) from None
    except (jinja2.TemplateError, RecursionError, TypeError) as error:
        advice = 'It should start with {% extends "gateway/job.sh.j2" %} and override blocks.'
        raise InputError(Problem(str(site_templates / "job.sh.j2"), "", f"{error}. {advice}")) from None


def _settings(plan: Plan, folder: Path) -> dict[str, Any]:
    """The shell variables that runtime.sh reads."""
    spec = plan.spec
    optional = {
        "gpus": spec.resources.gpu,
        "gpu_type": spec.resources.gpu and spec.resources.gpu_type,
        "servers": spec.launcher.parameter_servers,
        "secrets": [f"{variable}={path}" for variable, path in plan.secret_files.items()],
        "axes": [f"{name}={len(values)}" for name, values in plan.matrix.items()],
        "public_folder": plan.public_folder(folder),
        "ports": spec.ports,
        "prepare": _arguments(spec.prepare),
        **output_settings(plan.outputs, plan.mounts),
    }
    return {
        "job_id": folder.name,
        "job_name": spec.name,
        "folder": folder,
        "logs": plan.log_dir(folder),
        "workers": spec.workers,
        "processes": plan.processes,
        "time_limit": time_limit(spec.resources) or 0,
        "disk_mb": spec.resources.disk or 0,
        "shm_mb": spec.resources.shm or 0,
        "scratch_root": plan.scratch_root,
        "contained": "yes" if plan.image else "",
        "apptainer": plan.apptainer,
        "needs": [*(mount.source for mount in plan.mounts), *plan.secret_files.values()],
        "replaced": [mount.target for mount in plan.mounts if mount.target in ("/tmp", "/var/tmp", "/dev/shm")],
        "workdir": plan.workdir,
        "variables": [f"{name}={value}" for name, value in plan.environment.items()],
        **plan.features,
        **{name: value for name, value in optional.items() if value},
        "command": _command(plan),
    }


def _command(plan: Plan) -> list[str]:
    words = _arguments(plan.spec.command, pipefail=plan.spec.checkpoint is not None)
    if not plan.spec.keep_alive:
        return words
    return ["/bin/sh", "-c", _KEEP_ALIVE, "keep_alive", *(words or [_ENTRYPOINT if plan.image else "true"])]


def _arguments(command: str | list[str] | None, *, pipefail: bool = False) -> list[str]:
    if isinstance(command, str) and pipefail:
        # Or "train | tee log" would exit 0 at its checkpoint, and pass for finished.
        command = f"(set -o pipefail) 2>/dev/null && set -o pipefail; {command}"
    return ["/bin/sh", "-c", _BASH_OR_SH, command] if isinstance(command, str) else command or []
