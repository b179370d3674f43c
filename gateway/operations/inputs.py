"""Finds the folders of the jobs whose outputs a job mounts."""

from collections.abc import Mapping
from pathlib import Path

from gateway.errors import InputError
from gateway.operations.context import Context
from gateway.plan.inputs import undeclared
from gateway.plan.plan import Plan
from gateway.store import queries


def input_folders(context: Context, plan: Plan, siblings: Mapping[str, str]) -> dict[str, Path]:
    """`siblings` has the id of each job that is being submitted, by name."""
    folders = {}
    for each in plan.spec.inputs:
        if each.job not in plan.earlier:
            folders[each.job] = context.config.jobs_dir / siblings[each.job]
            continue
        with context.database.transaction() as session:
            (job,) = queries.jobs_by_id(session, plan.earlier[each.job])
            outputs = queries.submissions_of(session, [job.id])[job.id].spec.get("outputs", ())
        if problem := undeclared(each, [output["name"] for output in outputs]):
            raise InputError(f"{plan.spec.name}: inputs: {problem}")
        folders[each.job] = Path(job.folder)
    return folders
