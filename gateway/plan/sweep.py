"""A matrix as tasks, and tasks as Slurm arrays."""

import glob
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from gateway.errors import InputError
from gateway.plan.draft import Draft
from gateway.slurm.values import number, ranges
from gateway.spec.sections import MAX_TASKS, Axis

_USUAL_ARRAY_SIZE = 1001
Matrix = Mapping[str, Sequence[str]]


def plan_matrix(draft: Draft) -> dict[str, list[str]]:
    spec = draft.spec
    if spec.matrix is None:
        if spec.max_parallel:
            draft.warnings.append("max_parallel has no effect without matrix.")
        return {}
    if not spec.matrix:
        draft.refuse(("matrix",), "is empty. Give it a variable, like {SEED: [1, 2, 3]}, or leave it out.")
    matrix = {name: list(map(str, _values(axis, draft))) for name, axis in spec.matrix.items()}
    for name, values in matrix.items():
        if not values:
            cause = f"nothing in {draft.base} matches" if spec.matrix[name].glob else "has no values"
            draft.refuse(("matrix", name), f"{cause}, so there would be no tasks. Check it.")
        if name in spec.secrets or name in draft.request.own.data.get("environment", ()):
            draft.refuse(("matrix", name), "is also set under environment or secrets. Keep one.")
    return matrix


def count_tasks(draft: Draft, before: int) -> int:
    """With those of the jobs before it. It lists no range and stops at the limit, so any matrix is refused at once."""
    tasks = 0
    for axis in (draft.spec.matrix or {}).values():
        if (tasks := (tasks or 1) * (len(_values(axis, draft)) or 1)) > MAX_TASKS:
            draft.refuse(("matrix",), f"makes more than {MAX_TASKS:,} tasks. Split it, or do more in each task.")
            return tasks
    if before + tasks > MAX_TASKS:
        draft.refuse(("matrix",), f"brings this file to more than {MAX_TASKS:,} tasks. Split the file.")
    return before + tasks


def _values(axis: Axis, draft: Draft) -> Sequence[object]:
    """At most one more than is allowed."""
    if axis.range:
        return range(*axis.range)[: MAX_TASKS + 1]
    if axis.glob:
        matches = glob.iglob(os.path.expanduser(axis.glob), root_dir=draft.base, recursive=True)
        return sorted(islice(matches, MAX_TASKS + 1))
    return axis.values or []


def task_count(matrix: Matrix) -> int:
    return math.prod(map(len, matrix.values()))


def values_of(matrix: Matrix, index: int) -> dict[str, str]:
    """The last variable changes fastest. `templates/runtime/sweep.sh` counts the same way."""
    chosen = {}
    for name, values in reversed(list(matrix.items())):
        index, position = divmod(index, len(values))
        chosen[name] = values[position]
    return {name: chosen[name] for name in matrix}


def largest_array(settings: Mapping[str, str]) -> int:
    most = number(settings.get("MaxArraySize", ""))
    if most == 0:
        raise InputError("This cluster has switched job arrays off, so it cannot run a matrix. List the jobs instead.")
    tasks = re.search(r"max_array_tasks=([1-9]\d*)", settings.get("SchedulerParameters", ""))
    return min(most or _USUAL_ARRAY_SIZE, int(tasks[1])) if tasks else most or _USUAL_ARRAY_SIZE


def split_into_arrays(indexes: Iterable[int], most: int) -> list[dict[str, Any]]:
    """MaxArraySize caps an array's index, not its count, so each array counts from its own `first` task."""
    blocks = groupby(sorted(indexes), key=lambda index: index // most * most)
    return [{"first": first, "tasks": ranges(index - first for index in block)} for first, block in blocks]
