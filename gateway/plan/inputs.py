"""Mounts other jobs' outputs. A plan names the job, and gets its folder once every job has an id."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.filesystem import normal_path
from gateway.plan.plan import Plan
from gateway.spec.document import KeyPath
from gateway.spec.job import Mount
from gateway.spec.relations import Input


def input_mounts(draft: Draft) -> Iterator[tuple[KeyPath, Mount]]:
    for index, each in enumerate(draft.spec.inputs):
        yield ("inputs", index), Mount.model_construct(source=each.output, target=each.mount, mode="ro")


def check_inputs(drafts: Sequence[Draft]) -> None:
    """Against the jobs of the same file."""
    declared = {draft.spec.name: draft for draft in drafts}
    for draft in drafts:
        for index, each in enumerate(draft.spec.inputs):
            parent = declared.get(each.job, draft)
            known = parent is not draft and not parent.is_broken("outputs")
            if known and (problem := undeclared(each, [output.name for output in parent.spec.outputs])):
                draft.refuse(("inputs", index, "output"), problem)


def undeclared(wanted: Input, names: Collection[str]) -> str | None:
    if wanted.output in names:
        return None
    cure = suggest(wanted.output, names) if names else "Add it to that job's outputs."
    return f'{wanted.job} declares no output "{wanted.output}". {cure}'


def with_inputs(plan: Plan, folders: Mapping[str, Path]) -> Plan:
    """`folders` has the folder of each job that an input names."""
    sources = {normal_path(each.mount): str(folders[each.job] / "collected" / each.output) for each in plan.spec.inputs}
    mounts = tuple(
        mount.model_copy(update={"source": sources[mount.target]}) if mount.target in sources else mount
        for mount in plan.mounts
    )
    return replace(plan, mounts=mounts, features={**plan.features, "inputs": [*sources.values()]}) if sources else plan
