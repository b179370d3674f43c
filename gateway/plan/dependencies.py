"""How the jobs of a run depend on each other, and the order that follows from it."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from gateway.errors import InputError, suggest
from gateway.plan.draft import Draft
from gateway.spec.document import KeyPath
from gateway.spec.sections import MAX_JOBS
from gateway.util.ids import JOB_ID

_MOST_SUGGESTIONS = 10


def references(draft: Draft) -> Iterator[tuple[KeyPath, str]]:
    yield from ((("depends_on", index), each.job) for index, each in enumerate(draft.spec.depends_on))
    yield from ((("inputs", index), each.job) for index, each in enumerate(draft.spec.inputs))


def parents_first(drafts: Sequence[Draft], *, pipeline: bool) -> list[Draft]:
    """Keeps the file's order where it can. Notes on each draft the earlier jobs that it refers to."""
    positions: dict[str, int] = {}
    for position, draft in enumerate(drafts if pipeline else ()):
        if positions.setdefault(draft.spec.name, position) != position and "name" in draft.request.data:
            draft.refuse(("name",), f'"{draft.spec.name}" is the name of another job in this file. Rename one.')
    suggestions = iter(range(_MOST_SUGGESTIONS, 0, -1))

    def cure(name: str) -> str:
        return suggest(name, list(positions)[:500]) if next(suggestions, 0) else "Check its spelling."

    sorter: TopologicalSorter[int] = TopologicalSorter()
    for position, draft in enumerate(drafts):
        sorter.add(position)
        for path, reference in references(draft):
            if reference in positions:
                sorter.add(position, positions[reference])
            else:
                _look_outside(draft, path, reference, cure if positions else None)
        if sum(len(draft.earlier.get(each, [each])) for each in {name for _, name in references(draft)}) > MAX_JOBS:
            gather = "Put a few jobs in between, each of which waits for some of them."
            draft.refuse(("depends_on",), f"waits for more than {MAX_JOBS:,} jobs, which sbatch cannot take. {gather}")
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


def check_clusters(drafts: Sequence[Draft]) -> None:
    """A controller knows only its own jobs."""
    in_file = {draft.spec.name: draft.route for draft in drafts}
    for draft in drafts:
        for path, reference in references(draft):
            if draft.lookup and reference in draft.earlier:
                routes = draft.lookup.active_routes(draft.earlier[reference])
            else:
                routes = {in_file.get(reference, draft.route)}
            if routes - {draft.route}:
                cause = f'"{reference}" runs on another cluster, and Slurm cannot make a job wait for that.'
                draft.refuse(path, f"{cause} Run both on one cluster, or submit this job when that one has ended.")


def check_conditions(draft: Draft) -> None:
    must_succeed = {each.job for each in draft.spec.depends_on if each.when == "succeeded"}
    for index, each in enumerate(draft.spec.depends_on):
        if each.when == "unsuccessful" and each.job in must_succeed:
            draft.refuse(("depends_on", index), f'"{each.job}" would have to both succeed and not. Keep one.')
        elif not each.each and each.job in draft.spec.follows:
            draft.refuse(("depends_on", index), f'"{each.job}" is also listed with "each". Keep one.')


def _look_outside(draft: Draft, path: KeyPath, reference: str, cure: Callable[[str], str] | None) -> None:
    """`cure` is given in a pipeline."""
    unknown = f'"{reference}" is neither a job in this file nor the id of an earlier one.'
    # In a pipeline a mistyped name must not find an old job of that name.
    if cure and not JOB_ID.fullmatch(reference):
        draft.refuse(path, f"{unknown} {cure(reference)}")
    elif draft.lookup:
        try:
            draft.earlier[reference] = draft.lookup.jobs(reference)
        except InputError as error:
            draft.refuse(path, str(error))
        if path[0] == "inputs" and len(draft.earlier.get(reference, ())) > 1:
            draft.refuse(path, f'"{reference}" is a whole run. Name the job that makes the output.')
