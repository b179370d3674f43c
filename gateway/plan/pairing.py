"""Which of a parent's tasks each task of a job with `each` or `by` follows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gateway.spec.matrix import Matrix


class PairingError(Exception):
    """Its words go on from the parent's name, and give the cause and the cure."""


def followed_tasks(child: Matrix, parent: Matrix, by: Sequence[str]) -> list[list[int]]:
    """Returns the parent's tasks for each of the child's, in the parent's order."""
    if not by:
        return [[task] for task in pair_tasks(child, parent)]
    if lacking := [name for name in by if name not in child]:
        raise PairingError(
            f"is grouped by {lacking[0]}, which this job's matrix lacks. Add it, or leave the matrix out."
        )
    groups, members = grouped(parent, by)
    return [members[group] for group in pair_tasks(child, groups)]


def grouped(matrix: Matrix, by: Sequence[str]) -> tuple[Matrix, list[list[int]]]:
    """Returns a row for each distinct value, as they first appear, and the tasks that have it."""
    members, names = defaultdict(list), list(dict.fromkeys(by))
    for index, values in enumerate(matrix.rows(names)):
        members[values].append(index)
    columns = {name: [values[at] for values in members] for at, name in enumerate(names)}
    return Matrix(columns, zipped=True), list(members.values())


def pair_tasks(child: Matrix, parent: Matrix) -> list[int]:
    """Finds for each of the child's tasks the parent's one task with the same values for the variables they share."""
    if list(child.items()) == list(parent.items()) and child.zipped == parent.zipped:
        return list(range(parent.count))  # The usual case, which need not spell out 100,000 tasks.
    shared = [name for name in parent if name in child]
    _refuse_near_names(child, parent)
    wanted, offered = child.rows(shared), parent.rows(shared)
    if wanted == offered and len(shared) == len(parent):
        return list(range(parent.count))  # The same list of tasks, in which a row may come twice.
    if not shared and max(parent.count, child.count) > 1:
        cure = f"Give this job's matrix {' and '.join(parent)} too, or leave it out."
        raise PairingError(f"shares no variable with this job, so their tasks cannot be paired. {cure}")
    tasks = defaultdict(list)
    for index, values in enumerate(offered):
        tasks[values].append(index)
    unpaired = next((values for values in wanted if len(tasks[values]) != 1), None)
    if unpaired is None:
        return [tasks[values][0] for values in wanted]
    which = describe_values(dict(zip(shared, unpaired, strict=True)))
    if not tasks[unpaired]:
        raise PairingError(f"has no task with {which}. Run it with that task, or take the task out of this job.")
    others = " and ".join(name for name in parent if name not in shared)
    cure = f"Give this job's matrix {others} too" if others else "Add a variable that tells them apart"
    raise PairingError(f'has {len(tasks[unpaired]):,} tasks with {which}, and "each" follows one. {cure}.')


def _refuse_near_names(child: Matrix, parent: Matrix) -> None:
    """They are most likely meant as one variable, and the tasks would be paired without it."""
    ours, theirs = (
        {name.replace("_", "").lower(): name for name in one if name not in other}
        for one, other in ((child, parent), (parent, child))
    )
    if near := min(ours.keys() & theirs.keys(), default=None):
        cure = "Spell them alike, or give one another name if they mean different things."
        raise PairingError(f"has {theirs[near]} where this job has {ours[near]}. {cure}")


def describe_values(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value[:60]!r}" for name, value in values.items())
