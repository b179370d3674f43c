"""Points a plan at the copy of its base folder."""

from dataclasses import replace
from pathlib import Path

from gateway.plan.outputs import is_within
from gateway.plan.plan import Plan


def on_snapshot(plan: Plan, snapshot: Path) -> Plan:
    """In a container the copy takes the original's path. On the bare node the job starts in the copy."""
    base = str(plan.base)

    def moved(path: str) -> str:
        return str(snapshot) + path.removeprefix(base) if is_within(path, base) else path

    mounts = tuple(
        mount.model_copy(update={"source": str(snapshot)}) if mount.source == mount.target == base else mount
        for mount in plan.mounts
    )
    outputs = tuple(
        replace(output, origin=moved(output.path)) if output.origin == output.path else output
        for output in plan.outputs
    )
    workdir = moved(plan.workdir) if plan.workdir and plan.image is None else plan.workdir
    return replace(plan, mounts=mounts, outputs=outputs, workdir=workdir)
