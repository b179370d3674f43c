"""Renders a plan as the sbatch script of one submission."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from gateway.errors import InputError, Problem
from gateway.plan import quoting
from gateway.plan.allocation import time_limit
from gateway.plan.container import as_words, calls_module, command_words, torchrun_processes
from gateway.plan.dependencies import Parent, input_sources
from gateway.plan.mounts import is_within
from gateway.plan.plan import Plan
from gateway.plan.sweep import late_axes, late_glob
from gateway.site.config import Config
from gateway.slurm.values import ranges
from gateway.spec.job import Mount
from gateway.spec.matrix import Table
from gateway.util.files import TEMPLATES
from gateway.util.ids import PLACEHOLDER, new_id


class Places(NamedTuple):
    """The name of the `folder` is the job's id."""

    folder: Path
    parents: Mapping[str, Parent]
    """The keys are the names or ids that the job's file gives."""
    snapshot: Path | None = None
    table_writers: Sequence[str] = ()
    """These jobs may change its table before it starts."""


def table_writers(plan: Plan, run: Sequence[Plan], ids: Mapping[str, str]) -> list[str]:
    """A table is read at submission, so a sweep must not run if a job before it writes other rows there.

    In `run` parents come first, and `ids` is by their names.
    """
    if not (isinstance(plan.matrix, Table) and plan.spec.has_parents):
        return []
    names, writers = {plan.name}, set[str]()
    for each in (each for each in reversed(run) if each.name in names):
        names |= {link.job for link in each.spec.depends_on} | {link.job for link in each.spec.inputs}
        writers.update(*each.earlier.values())
        if each.matrix != plan.matrix:  # A sweep over the same rows reads the table, and does not make it.
            writers.add(ids[each.name])
    return sorted(writers)


def on_node(plan: Plan, places: Places, config: Config) -> Plan:
    """Returns the plan with the paths and the GPUs that the node uses, which is how templates see it.

    In a container a snapshot takes the base folder's path. On the bare node the job starts in the snapshot.
    """
    base, snapshot = str(plan.base), places.snapshot
    # Of a folder that came over ssh, what is mounted from inside it is taken from the snapshot too.
    came_over_ssh = plan.base.parent == config.projects_dir
    inputs, input_settings = input_sources(plan, places.parents)
    mounted_by_tasks = input_settings.get("task_inputs", [])[2::3]

    def moved(path: str) -> str:
        return str(snapshot) + path.removeprefix(base) if snapshot and is_within(path, base) else path

    def placed(mount: Mount) -> Mount:
        source = moved(mount.source) if came_over_ssh or mount.source == mount.target == base else mount.source
        return mount.model_copy(update={"source": inputs.get(mount.target, source)})

    features = dict(plan.features)
    if places.table_writers and isinstance(table := plan.matrix, Table):
        writers = [str(config.jobs_dir / job_id) for job_id in places.table_writers]
        features["table"] = [moved(str(table.path)), table.digest, *writers]
    if "traced" in features and not plan.image:
        features["traced"] = moved(base)
    if snapshot:
        features["snapshot"] = [snapshot, base if plan.image else snapshot]
    if snapshot and plan.spec.has_parents:
        features["lists_snapshot"] = "yes"
    return replace(
        plan,
        spec=plan.spec.with_whole_gpus(),
        base=plan.base if plan.image else snapshot or plan.base,
        workdir=moved(plan.workdir) if plan.workdir and not plan.image else plan.workdir,
        mounts=tuple(placed(mount) for mount in plan.mounts if mount.target not in mounted_by_tasks),
        home_mounts=tuple(map(placed, plan.home_mounts)),
        outputs=tuple(
            replace(output, origin=moved(output.origin)) if came_over_ssh or output.origin == output.path else output
            for output in plan.outputs
        ),
        features=features | input_settings,
    )


@cache
def _environment(site_templates: Path) -> jinja2.Environment:
    own, sites = jinja2.FileSystemLoader(TEMPLATES), jinja2.FileSystemLoader(site_templates)
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"gateway": own}), sites, own]),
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
    plan, folder = on_node(plan, places, config), places.folder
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
        template = _environment(config.templates_dir).get_template("job.sh.j2")
        settings = _settings(plan, folder, config)
        return template.render(plan=plan, spec=plan.spec, directives=directives, settings=settings)
    except jinja2.TemplateSyntaxError as error:
        place = f"{error.filename}:{error.lineno}"
        raise InputError(Problem(place, "", f"{error.message} Fix the template.")) from None
    except (jinja2.TemplateError, RecursionError, TypeError) as error:
        advice = 'It should start with {% extends "gateway/job.sh.j2" %} and override blocks.'
        raise InputError(Problem(str(config.templates_dir / "job.sh.j2"), "", f"{error}. {advice}")) from None


def preview_script(plan: Plan, config: Config, run: Sequence[Plan] = ()) -> str:
    """It differs from the real script only in the random part of each id, and in the checks of other jobs' files."""
    snapshot = config.snapshots_dir / f"{new_id('run', PLACEHOLDER)}.0/base" if plan.spec.base == "snapshot" else None
    parents = {}
    for name in {*plan.spec.follows, *(each.job for each in plan.spec.inputs)}:
        folder = config.jobs_dir / plan.earlier.get(name, [new_id(name, PLACEHOLDER)])[0]
        sibling = next((other for other in run if other.name == name and other is not plan), None)
        parents[name] = Parent(folder, sibling.spec.outputs, sibling.matrix) if sibling else Parent(folder)
    return render_script(plan, Places(config.jobs_dir / new_id(plan.name, PLACEHOLDER), parents, snapshot), config)


def _settings(plan: Plan, folder: Path, config: Config) -> dict[str, Any]:
    """Returns the script's shell variables. runtime.sh copies each to a name that starts with gw_."""
    spec, glob, folders = plan.spec, late_glob(plan), plan.output_folders
    # Apptainer makes no mount point inside another mount.
    inner = [mount for mount in plan.mounts if is_within(mount.target, *folders)]
    optional = {
        "gpus": spec.resources.gpu,
        "gpu_type": spec.resources.gpu and spec.resources.gpu_type,
        "servers": spec.launcher.parameter_servers,
        "secrets": [f"{variable}={path}" for variable, path in plan.secret_files.items()],
        "axes": [f"{name}={len(values)}" for name, values in plan.matrix.items()],
        "zipped": plan.matrix.zipped,
        "late_axis": plan.matrix.late,
        "late_glob": glob and [glob.folder, glob.prefix, *glob.steps],  # For `runtime/sweep/glob.sh`.
        # Only a glob that says "when: start" may match nothing.
        "needs_a_match": any(not spec.axes[name].when for name in late_axes(spec)),
        "packed": plan.packers > 0,
        "cold": bool(plan.why_cold),
        "task_timeout": plan.packers and spec.resources.timeout,
        "public_folder": plan.public_folder(folder),
        "ports": spec.ports,
        "prepare": as_words(spec.prepare, spec),
        "modules": spec.modules,
        "needs_module_system": bool(spec.modules) or calls_module(spec),
        "given": bool(plan.files),
        "submit_dir": None if plan.image else plan.base,
        "until_leader": spec.launcher.until == "leader" or spec.launcher.starts_a_cluster,
        "base": plan.base if spec.args and spec.base != "none" else None,
        "writable": plan.image and spec.writable,
        "as_root": plan.image and spec.user == "root",
        "path_first": plan.path,
        "unwanted": spec.unset,
        "home_mounts": [word for each in plan.home_mounts for word in (each.source, each.target[1:], each.mode)],
        "torchrun_processes": torchrun_processes(spec),
        "outputs": [
            word
            for each in plan.outputs
            for word in (each.name, each.path, "optional" if each.optional else "required", each.how, each.origin)
        ],
        "output_folders": folders,
        "inner_mounts": [word for mount in inner for word in (mount.source, mount.target)],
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
        "scratch_root": config.site.paths.scratch,
        "contained": "yes" if plan.image else "",
        "apptainer": config.site.apptainer.path,
        "needs": [*(mount.source for mount in (*plan.mounts, *plan.home_mounts)), *plan.secret_files.values()],
        "targets": [mount.target for mount in plan.mounts],
        "workdir": plan.workdir,
        "variables": [f"{name}={value}" for name, value in plan.environment.items()],
        **plan.features,
        **{name: "yes" if value is True else value for name, value in optional.items() if value},
        "command": command_words(spec),
    }
    if plan.script:
        from gateway.plan.batch_script import script_settings

        settings |= script_settings(plan.script, plan.matrix, folder, spec.args, plan.base)
    return settings | {"gw_settings": " ".join(settings)}
