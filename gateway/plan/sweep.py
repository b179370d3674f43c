"""A matrix as tasks, and tasks as Slurm arrays."""

import os
import re
from collections.abc import Mapping, Sequence

from gateway.errors import InputError
from gateway.plan.draft import Draft
from gateway.plan.globs import late_axes, matches_now
from gateway.plan.pairing import PairingError, describe_values, pair_tasks
from gateway.plan.variables import check_heading
from gateway.site.config import Config, expand_path
from gateway.slurm.values import number
from gateway.spec.matrix import ARRAY_INDEX, Matrix, column_names
from gateway.spec.sections import MAX_TASKS

_USUAL_ARRAY_SIZE = 1001


def plan_matrix(draft: Draft, config: Config, before: int) -> int:
    """Sets the draft's matrix. Returns how many tasks the file has with those `before`, and stops at the limit."""
    spec = draft.spec
    if spec.matrix is None:
        if spec.max_parallel and not spec.follows:
            draft.warnings.append("max_parallel has no effect without matrix.")
        return before
    if not spec.matrix:
        draft.refuse(("matrix",), "is empty. Give it a variable, like {SEED: [1, 2, 3]}, or leave it out.")
    draft.matrix = _combinations(draft, config) if isinstance(spec.matrix, dict) else _rows(draft, spec.matrix)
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


def _combinations(draft: Draft, config: Config) -> Matrix:
    late = late_axes(draft.spec)
    matrix, tasks = Matrix(late=next(iter(late), None), of_script=bool(draft.spec.script)), 1
    for name, axis in draft.spec.axes.items():
        if name in late:
            matrix[name] = []
        elif axis.glob:
            matrix[name] = matches_now(draft, name, axis.glob, config)
        else:
            matrix[name] = list(map(str, range(*axis.range)[: MAX_TASKS + 1] if axis.range else axis.values or ()))
            if not matrix[name]:
                draft.refuse(("matrix", name), "has no values, so there would be no tasks. Check it.")
        if (tasks := tasks * (len(matrix[name]) or 1)) > MAX_TASKS:
            return Matrix({name: values for name, values in matrix.items() if values})
    return matrix


def _rows(draft: Draft, rows: str | Sequence[Mapping[str, str]]) -> Matrix:
    if isinstance(rows, str):
        from gateway.spec.tables import read_table

        if not os.path.isfile(path := expand_path(rows, draft.base)):
            draft.refuse(("matrix",), f"{path} is not a file. Name a table, or write it like {{SEED: [1, 2, 3]}}.")
            return Matrix()
        try:
            table = read_table(path)
        except InputError as error:
            draft.problems += error.problems
            return Matrix()
        check_heading(draft, table)
        return table
    names = column_names(rows)
    for index, row in enumerate(rows):
        if len(row) < max(len(names), 1):
            missing = next((name for name in names if name not in row), "a variable")
            draft.refuse(("matrix", index), f"lacks {missing}. Give each row the same variables.")
            return Matrix()
    return Matrix({name: [row[name] for row in rows] for name in names}, zipped=bool(names))


def follow_sweeps(drafts: Sequence[Draft]) -> None:
    """Checks that each job with `each` can be paired with its parents, which come first."""
    in_file: dict[str, Draft] = {}
    for draft in drafts:
        followed = _followed(draft, in_file)
        inherits = not draft.matrix
        if inherits and followed:
            draft.matrix = _inherited(list(followed.values()))
        for index, theirs in followed.items():
            # A lone parent's matrix needs no pairing with itself, and a matrix that was refused has none.
            if not ((inherits and len(followed) == 1) or draft.problems):
                _check_pairing(draft, index, theirs, inherits=inherits)
        in_file[draft.spec.name] = draft


def _followed(draft: Draft, in_file: Mapping[str, Draft]) -> dict[int, Matrix]:
    """Returns the matrix of each sweep that the job follows, by its place in `depends_on`."""
    followed: dict[str, tuple[int, Matrix]] = {}
    for index, link in (pair for pair in enumerate(draft.spec.depends_on) if pair[1].each):
        earlier, path = draft.earlier.get(link.job, ()), ("depends_on", index)
        if len(earlier) == 1 and draft.lookup:
            theirs = draft.lookup.matrix(earlier[0])
        elif link.job in in_file and not in_file[link.job].problems:
            theirs = in_file[link.job].matrix
        else:
            if earlier:
                draft.refuse(path, f'"{link.job}" is a whole run. Name one of its sweeps.')
            continue
        if not theirs:
            draft.refuse(path, f'"{link.job}" is no sweep, so it has no tasks to follow. Remove "each".')
        elif theirs.is_array:
            cause = "is the array of a script, whose tasks cannot be followed one by one"
            draft.refuse(path, f'"{link.job}" {cause}. Remove "each".')
        else:
            followed.setdefault(link.job, (index, theirs))
    return dict(followed.values())


def _inherited(parents: Sequence[Matrix]) -> Matrix:
    """A job with no matrix of its own takes that of the first parent with the most variables."""
    theirs = max(parents, key=len)
    # A lone parent's matches are read on the node, so that the job is the same whether or not they are known by now.
    late = theirs.late if theirs.is_open or len(parents) == 1 else None
    return Matrix(
        {name: [] if name == late else each for name, each in theirs.items()}, zipped=theirs.zipped, late=late
    )


def _check_pairing(draft: Draft, index: int, theirs: Matrix, *, inherits: bool) -> None:
    path, parent = ("depends_on", index), draft.spec.depends_on[index].job
    if draft.matrix.is_open or theirs.is_open:
        cure = 'Follow one sweep and leave out matrix, or give the glob "when: submit".'
        draft.refuse(path, f'"{parent}" and this job cannot be paired, since a glob is matched at the start. {cure}')
        return
    try:
        followed = set(pair_tasks(draft.matrix, theirs))
    except PairingError as error:
        draft.refuse(path, f'"{parent}" {error}')
        return
    if inherits and len(followed) < theirs.count:
        which = describe_values(theirs.values_of(min(set(theirs.indexes) - followed)))
        cure = "Give this job a matrix with the tasks that you want."
        draft.refuse(path, f'"{parent}" has a task with {which}, which another parent lacks. {cure}')


def largest_array(settings: Mapping[str, str]) -> int:
    most = number(settings.get("MaxArraySize", ""))
    if most == 0:
        raise InputError("This cluster has switched job arrays off, so it cannot run a matrix. List the jobs instead.")
    tasks = re.search(r"max_array_tasks=([1-9]\d*)", settings.get("SchedulerParameters", ""))
    return min(most or _USUAL_ARRAY_SIZE, int(tasks[1])) if tasks else most or _USUAL_ARRAY_SIZE
