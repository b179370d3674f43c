"""A matrix as tasks, and tasks as Slurm arrays."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from gateway.errors import InputError
from gateway.plan.draft import ClusterView, Draft
from gateway.site.config import expand_path
from gateway.slurm.values import number, ranges
from gateway.spec.matrix import ARRAY_INDEX, Matrix
from gateway.spec.sections import MAX_TASKS, Axis
from gateway.spec.tables import column_names, read_table

_USUAL_ARRAY_SIZE = 1001


def plan_matrix(draft: Draft, before: int) -> int:
    """Sets the draft's matrix. Returns how many tasks the file has with those `before`, and stops at the limit."""
    spec = draft.spec
    if spec.matrix is None:
        if spec.max_parallel and not spec.follows:
            draft.warnings.append("max_parallel has no effect without matrix.")
        return before
    if not spec.matrix:
        draft.refuse(("matrix",), "is empty. Give it a variable, like {SEED: [1, 2, 3]}, or leave it out.")
    draft.matrix = _combinations(draft) if isinstance(spec.matrix, dict) else _rows(draft, spec.matrix)
    if draft.matrix.is_array and not _is_only_indexes(draft.matrix):
        draft.refuse(("matrix",), "cannot be combined with the script's --array, whose indexes are numbers. Keep one.")
        draft.matrix = Matrix()
    for name in draft.matrix:
        if name in spec.secrets or name in draft.request.own.data.get("environment", ()):
            draft.refuse(("matrix", name), "is also set under environment or secrets. Keep one.")
    if (tasks := draft.matrix.count if draft.matrix else 0) > MAX_TASKS:
        draft.refuse(("matrix",), f"makes more than {MAX_TASKS:,} tasks. Split it, or do more in each task.")
    elif before + tasks > MAX_TASKS:
        draft.refuse(("matrix",), f"brings this file to more than {MAX_TASKS:,} tasks. Split the file.")
    return before + tasks


def _is_only_indexes(matrix: Matrix) -> bool:
    values = matrix[ARRAY_INDEX]
    are_numbers = all(re.fullmatch("0|[1-9][0-9]{0,6}", value) for value in values)
    return len(matrix) == 1 and are_numbers and len(set(values)) == len(values)


def _combinations(draft: Draft) -> Matrix:
    matrix, tasks = Matrix(of_script=bool(draft.spec.script)), 1
    for name, axis in draft.spec.axes.items():
        matrix[name] = values = list(map(str, _values(axis, draft)))
        if axis.when == "start":
            if matrix.late:
                draft.refuse(("matrix", name), 'is a second glob with "when: start". Keep one.')
            matrix.late = name
            continue
        if axis.glob and draft.has_parents and axis.when is None:
            cure = 'To match what they make, add "when: start"; if not, "when: submit".'
            draft.warnings.append(f"matrix.{name} is matched now, before the job's parents have run. {cure}")
        if not values:
            cure = 'If a parent makes the files, add "when: start".' if axis.glob and draft.has_parents else "Check it."
            cause = f"nothing in {draft.base} matches" if axis.glob else "has no values"
            draft.refuse(("matrix", name), f"{cause}, so there would be no tasks. {cure}")
        if (tasks := tasks * (len(values) or 1)) > MAX_TASKS:
            return Matrix({name: values for name, values in matrix.items() if values})
    return matrix


def _values(axis: Axis, draft: Draft) -> Sequence[object]:
    """At most one more than is allowed."""
    if axis.range:
        return range(*axis.range)[: MAX_TASKS + 1]
    if axis.glob and axis.when != "start":
        matches = glob.iglob(os.path.expanduser(axis.glob), root_dir=draft.base, recursive=True)
        return sorted(islice(matches, MAX_TASKS + 1))
    return axis.values or []


def _rows(draft: Draft, rows: str | Sequence[Mapping[str, str]]) -> Matrix:
    if isinstance(rows, str):
        if not os.path.isfile(path := expand_path(rows, draft.base)):
            draft.refuse(("matrix",), f"{path} is not a file. Name a table, or write it like {{SEED: [1, 2, 3]}}.")
            return Matrix()
        try:
            return read_table(path)
        except InputError as error:
            draft.problems += error.problems
            return Matrix()
    names = column_names(rows)
    for index, row in enumerate(rows):
        if len(row) < max(len(names), 1):
            missing = next((name for name in names if name not in row), "a variable")
            draft.refuse(("matrix", index), f"lacks {missing}. Give each row the same variables.")
            return Matrix()
    return Matrix({name: [row[name] for row in rows] for name in names}, zipped=bool(names))


def follow_sweeps(drafts: Sequence[Draft], cluster: ClusterView) -> None:
    """With `each`, a job that has no matrix of its own takes its parent's. Parents come first."""
    in_file: dict[str, Draft] = {}
    for draft in drafts:
        for index, link in (pair for pair in enumerate(draft.spec.depends_on) if pair[1].each):
            earlier = draft.earlier.get(link.job, ())
            if len(earlier) == 1 and cluster.find_matrix:
                problem = _follow(draft, cluster.find_matrix(earlier[0]))
            elif link.job in in_file and not in_file[link.job].problems:
                problem = _follow(draft, in_file[link.job].matrix)
            else:
                problem = "is a whole run. Name one of its sweeps." if earlier else None
            if problem:
                draft.refuse(("depends_on", index), f'"{link.job}" {problem}')
        in_file[draft.spec.name] = draft


def _follow(draft: Draft, theirs: Matrix) -> str | None:
    own = draft.matrix
    if not theirs:
        return 'is no sweep, so it has no tasks to follow. Remove "each".'
    if theirs.is_array:
        return 'is the array of a script, whose tasks cannot be followed one by one. Remove "each".'
    if not own:
        values = {name: [] if name == theirs.late else each for name, each in theirs.items()}
        draft.matrix = Matrix(values, zipped=theirs.zipped, late=theirs.late)
    elif own.is_open or theirs.is_open:
        return 'and this job cannot be paired before "when: start" has matched. Follow one sweep, and leave out matrix.'
    elif own.count != theirs.count:
        return f"has {theirs.count:,} tasks, and this job {own.count:,}. Leave out matrix, and it gets the same."
    return None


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
