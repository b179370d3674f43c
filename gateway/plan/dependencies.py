"""How the jobs of a run depend on each other: their order, and the outputs that they take as inputs."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from gateway.errors import InputError, suggest
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.mounts import normal_path
from gateway.plan.plan import Plan
from gateway.spec.document import KeyPath
from gateway.spec.job import Mount
from gateway.spec.sections import Input
from gateway.util.ids import JOB_ID


def references(draft: Draft) -> Iterator[tuple[KeyPath, str]]:
    yield from ((("depends_on", index), each.job) for index, each in enumerate(draft.spec.depends_on))
    yield from ((("inputs", index), each.job) for index, each in enumerate(draft.spec.inputs))


def parents_first(drafts: Sequence[Draft], cluster: ClusterView, *, pipeline: bool) -> list[Draft]:
    """Otherwise in the file's order. Notes on each draft the earlier jobs that it refers to."""
    positions: dict[str, int] = {}
    for position, draft in enumerate(drafts if pipeline else ()):
        if positions.setdefault(draft.spec.name, position) != position and "name" in draft.request.data:
            draft.refuse(("name",), f'"{draft.spec.name}" is the name of another job in this file. Rename one.')
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for position, draft in enumerate(drafts):
        sorter.add(position)
        _check_conditions(draft)
        for path, reference in references(draft):
            if reference in positions:
                sorter.add(position, positions[reference])
            else:
                _look_outside(draft, path, reference, cluster, positions)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [drafts[position] for position in error.args[1]]
        names = " -> ".join(draft.spec.name for draft in cycle[:12]) + (" -> ..." if cycle[12:] else "")
        cycle[0].refuse(("depends_on",), f"these jobs wait for each other: {names}. Remove one dependency.")
        return list(drafts)
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        ordered.append(drafts[position := heapq.heappop(ready)])
        sorter.done(position)
    return ordered


def _check_conditions(draft: Draft) -> None:
    must_succeed = {each.job for each in draft.spec.depends_on if each.when == "succeeded"}
    must_succeed |= {each.job for each in draft.spec.inputs}
    for index, each in enumerate(draft.spec.depends_on):
        if each.when == "unsuccessful" and each.job in must_succeed:
            draft.refuse(
                ("depends_on", index),
                f'"{each.job}" would have to both succeed and not. Keep one, or drop it from inputs.',
            )


def _look_outside(draft: Draft, path: KeyPath, reference: str, cluster: ClusterView, siblings: dict[str, int]) -> None:
    unknown = f'"{reference}" is neither a job in this file nor the id of an earlier one.'
    # In a pipeline a mistyped name must not find an old job of that name.
    if siblings and not JOB_ID.fullmatch(reference):
        draft.refuse(path, f"{unknown} {suggest(reference, list(siblings)[:500])}")
    elif cluster.find_jobs:
        try:
            draft.earlier[reference] = cluster.find_jobs(reference)
        except InputError as error:
            draft.refuse(path, str(error))
        if path[0] == "inputs" and len(draft.earlier.get(reference, ())) > 1:
            draft.refuse(path, f'"{reference}" is a whole run. Name the job that makes the output.')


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
