"""Renders a plan as an sbatch script."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gateway.errors import InputError, Problem
from gateway.plan import quoting
from gateway.plan.batch_script import script_settings
from gateway.plan.container import as_words, calls_module, command_words
from gateway.plan.inputs import Parent
from gateway.plan.outputs import output_settings
from gateway.plan.packing import late_glob_setting, needs_a_match
from gateway.plan.places import Places, for_templates
from gateway.plan.plan import Plan
from gateway.plan.resources import time_limit, torchrun_processes
from gateway.site.config import Config
from gateway.slurm.values import ranges
from gateway.util.files import TEMPLATES
from gateway.util.ids import PLACEHOLDER, new_id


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


def render_script(plan: Plan, places: Places, config: Config) -> str:
    plan, folder, site_templates = for_templates(plan, places, config), places.folder, config.templates_dir
    if re.search(r"[\x00-\x1f]", str(folder)):
        raise InputError(f"{str(folder)!r} holds a control character, which sbatch cannot take. Change GATEWAY_HOME.")
    directives = {"job-name": folder.name, **plan.directives, "chdir": folder}
    if plan.packers:
        directives["array"] = f"0-{plan.packers - 1}"
    elif plan.matrix:
        # sbatch's command line splits this where the cluster limits the size of an array.
        tasks = ranges(plan.matrix.indexes) if plan.matrix.is_array else f"0-{plan.matrix.count - 1}"
        directives["array"] = tasks + (f"%{plan.spec.max_parallel}" if plan.spec.max_parallel else "")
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


def preview_script(plan: Plan, config: Config, run: Sequence[Plan] = ()) -> str:
    """It differs from the real script only in the random part of each id, and in the checks of other jobs' files."""
    snapshot = config.snapshots_dir / f"{new_id('run', PLACEHOLDER)}.0/base" if plan.spec.base == "snapshot" else None
    parents = {}
    for name in {*plan.spec.follows, *(each.job for each in plan.spec.inputs)}:
        folder = config.jobs_dir / plan.earlier.get(name, [new_id(name, PLACEHOLDER)])[0]
        sibling = next((other for other in run if other.spec.name == name and other is not plan), None)
        parents[name] = Parent(folder, sibling.spec.outputs, sibling.matrix) if sibling else Parent(folder)
    return render_script(plan, Places(config.jobs_dir / new_id(plan.spec.name, PLACEHOLDER), parents, snapshot), config)


def _settings(plan: Plan, folder: Path) -> dict[str, Any]:
    """Returns the script's shell variables. runtime.sh copies each to a name that starts with gw_."""
    spec = plan.spec
    optional = {
        "gpus": spec.resources.gpu,
        "gpu_type": spec.resources.gpu and spec.resources.gpu_type,
        "servers": spec.launcher.parameter_servers,
        "secrets": [f"{variable}={path}" for variable, path in plan.secret_files.items()],
        "axes": [f"{name}={len(values)}" for name, values in plan.matrix.items()],
        "zipped": "yes" if plan.matrix.zipped else "",
        "late_axis": plan.matrix.late,
        "late_glob": late_glob_setting(plan),
        "needs_a_match": "yes" if needs_a_match(spec) else "",
        "packed": "yes" if plan.packers else "",
        "task_timeout": plan.packers and spec.resources.timeout,
        "public_folder": plan.public_folder(folder),
        "ports": spec.ports,
        "prepare": as_words(spec.prepare, spec),
        "modules": spec.modules,
        "needs_module_system": "yes" if spec.modules or calls_module(spec) else "",
        "given": "yes" if plan.files else "",
        "submit_dir": None if plan.image else plan.base,
        "until_leader": "yes" if spec.launcher.until == "leader" or spec.launcher.starts_a_cluster else "",
        "base": plan.base if spec.args and spec.base != "none" else None,
        "writable": "yes" if plan.image and spec.writable else "",
        "as_root": "yes" if plan.image and spec.user == "root" else "",
        "path_first": plan.path,
        "unwanted": spec.unset,
        "home_mounts": [word for each in plan.home_mounts for word in (each.source, each.target[1:], each.mode)],
        "torchrun_processes": torchrun_processes(spec),
        **output_settings(plan.outputs, plan.mounts),
    }
    settings = {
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
        "needs": [*(mount.source for mount in (*plan.mounts, *plan.home_mounts)), *plan.secret_files.values()],
        "targets": [mount.target for mount in plan.mounts],
        "workdir": plan.workdir,
        "variables": [f"{name}={value}" for name, value in plan.environment.items()],
        **plan.features,
        **{name: value for name, value in optional.items() if value},
        "command": command_words(spec),
    }
    if plan.script:
        settings |= script_settings(plan.script, plan.matrix, folder, spec.args)
    return settings | {"gw_settings": " ".join(settings)}
