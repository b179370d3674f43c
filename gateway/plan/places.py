"""Turns a plan's paths into those of one submission, which has its own folder, snapshot and parents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gateway.plan.inputs import Parent, input_sources
from gateway.plan.mounts import is_within
from gateway.plan.plan import Plan
from gateway.site.config import Config
from gateway.spec.job import Mount
from gateway.spec.matrix import Table


class Places(NamedTuple):
    folder: Path
    """The job's own folder, whose name is its id."""
    parents: Mapping[str, Parent]
    """The keys are the names or ids that the job's file gives."""
    snapshot: Path | None = None
    table_writers: Sequence[str] = ()
    """The ids of the jobs that may change its table before it starts."""


def table_writers(plan: Plan, run: Sequence[Plan], ids: Mapping[str, str]) -> list[str]:
    """A table is read at submission, so a sweep must not run if a job before it writes other rows there.

    In `run` parents come first, and `ids` is by their names.
    """
    if not (isinstance(plan.matrix, Table) and plan.has_parents):
        return []
    names, writers = {plan.spec.name}, set[str]()
    for each in (each for each in reversed(run) if each.spec.name in names):
        names |= {link.job for link in each.spec.depends_on} | {link.job for link in each.spec.inputs}
        writers.update(*each.earlier.values())
        if each.matrix != plan.matrix:  # A sweep over the same rows reads the table, and does not make it.
            writers.add(ids[each.spec.name])
    return sorted(writers)


def for_templates(plan: Plan, places: Places, config: Config) -> Plan:
    """Returns the plan as templates see it, with the paths that the node uses.

    In a container a snapshot takes the base folder's path. On the bare node the job starts in the snapshot.
    """
    base, snapshot = str(plan.base), places.snapshot
    # Of a folder that came over ssh, what is mounted from inside it is taken from the snapshot too.
    came_over_ssh = plan.base.parent == config.projects_dir
    inputs, input_settings = input_sources(plan, places.parents)

    def moved(path: str) -> str:
        return str(snapshot) + path.removeprefix(base) if snapshot and is_within(path, base) else path

    def placed(mount: Mount) -> Mount:
        source = moved(mount.source) if came_over_ssh or mount.source == mount.target == base else mount.source
        return mount.model_copy(update={"source": inputs.get(mount.target, source)})

    settings = dict(plan.features)
    if places.table_writers and isinstance(table := plan.matrix, Table):
        writers = [str(config.jobs_dir / job_id) for job_id in places.table_writers]
        settings["table"] = [moved(str(table.path)), table.digest, *writers]
    if snapshot:
        settings["snapshot"] = [snapshot, base if plan.image else snapshot]
    if snapshot and plan.has_parents:
        settings["lists_snapshot"] = "yes"
    mounted_by_tasks = input_settings.get("task_inputs", [])[2::3]
    return replace(
        plan,
        base=plan.base if plan.image else snapshot or plan.base,
        workdir=moved(plan.workdir) if plan.workdir and not plan.image else plan.workdir,
        mounts=tuple(placed(mount) for mount in plan.mounts if mount.target not in mounted_by_tasks),
        home_mounts=tuple(map(placed, plan.home_mounts)),
        outputs=tuple(
            replace(output, origin=moved(output.origin)) if came_over_ssh or output.origin == output.path else output
            for output in plan.outputs
        ),
        features=settings | input_settings,
    )
