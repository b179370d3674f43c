"""Turns a matrix into tasks. `spec/globs.py` says what a glob means."""

import copy
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.errors import InputError, Problem
from gateway.plan.draft import Draft
from gateway.plan.mounts import is_within, normal_path, plan_mounts
from gateway.plan.plan import Plan
from gateway.site.config import expand_path
from gateway.slurm.values import number
from gateway.spec.document import Files, read_bytes
from gateway.spec.globs import Glob, fixed_part
from gateway.spec.job import NO_IMAGE, JobSpec, Mount
from gateway.spec.matrix import ARRAY_INDEX, Matrix, Table
from gateway.spec.sections import MAX_TASKS

_USUAL_ARRAY_SIZE = 1001
MATCH_NOW = 'To match the files that are there now, give the glob "when: submit".'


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
        if name in spec.secrets or draft.request.own.sets(("environment", name)):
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
    late = late_axes(draft.spec)
    matrix, tasks = Matrix(late=next(iter(late), None), of_script=bool(draft.spec.script)), 1
    for name, axis in draft.spec.axes.items():
        if name in late:
            matrix[name] = []
        elif axis.glob:
            matrix[name] = _matches_now(draft, name, axis.glob)
        else:
            values = range(*axis.range)[: MAX_TASKS + 1] if axis.range else axis.values
            matrix[name] = list(map(str, values or ()))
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
        _check_heading(draft, table)
        return table
    names = list(dict.fromkeys(name for row in rows for name in row))
    for index, row in enumerate(rows):
        if len(row) < max(len(names), 1):
            missing = next((name for name in names if name not in row), "a variable")
            draft.refuse(("matrix", index), f"lacks {missing}. Give each row the same variables.")
            return Matrix()
    return Matrix({name: [row[name] for row in rows] for name in names}, zipped=bool(names))


def _check_heading(draft: Draft, table: Table) -> None:
    """A heading that could be a value has to be a variable that the job uses, or a list would lose its first task."""
    name = next(iter(table))
    if table.doubtful_heading and not any(
        re.search(rf"\b{name}\b", text) for text in texts_of(draft.spec, draft.request.files, draft.base)
    ):
        name = name[:60]
        cause = f"{name} could be the first value, since the job names no such variable"
        cure = (
            'Start the table with a heading, like "SAMPLE". '
            f'If the program reads ${name} itself, say so with "environment: {{COLUMN: {name}}}".'
        )
        draft.problems.append(Problem(f"{table.path}:{table.doubtful_heading}", "", f"{cause}. {cure}"))


def texts_of(spec: JobSpec, files: Files, base: Path) -> Iterator[str]:
    """Yields what the job runs, and the scripts that this names."""
    texts = [*spec.args, *spec.environment.values()]
    for command in (spec.command, spec.prepare):
        texts += [command] if isinstance(command, str) else command or []
    yield from texts
    yield from (content.decode(errors="replace") for content in files.values())
    for word in re.findall(r"[\w./-]+", " ".join(texts)):
        if word.endswith((".py", ".sh", ".R", ".r", ".pl", ".jl")) and os.path.isfile(base / word):
            with suppress(InputError):
                yield read_bytes(base / word).decode(errors="replace")


def largest_array(settings: Mapping[str, str]) -> int:
    most = number(settings.get("MaxArraySize", ""))
    if most == 0:
        raise InputError("This cluster has switched job arrays off, so it cannot run a matrix. List the jobs instead.")
    tasks = re.search(r"max_array_tasks=([1-9]\d*)", settings.get("SchedulerParameters", ""))
    return min(most or _USUAL_ARRAY_SIZE, int(tasks[1])) if tasks else most or _USUAL_ARRAY_SIZE


def late_axes(spec: JobSpec) -> list[str]:
    """Returns the variables whose glob is matched when the job starts, which in a job with parents is the default."""
    default = "start" if spec.has_parents else "submit"
    return [name for name, axis in spec.axes.items() if axis.glob and (axis.when or default) == "start"]


def late_pattern(spec: JobSpec) -> str | None:
    return next((spec.axes[name].glob for name in late_axes(spec)), None)


def with_tasks_fixed(plan: Plan, matrix: Matrix) -> Plan:
    """Returns the plan of a sweep whose late glob has been matched before it starts."""
    fixed = Matrix(matrix, zipped=matrix.zipped)
    return replace(plan, matrix=fixed, spec=plan.spec.model_copy(update={"matrix": None}))


def late_glob(plan: Plan) -> Glob | None:
    """Returns the glob that the packers match, if there is one."""
    pattern = late_pattern(plan.spec)
    return _locate(pattern, plan.base, plan.mounts) if pattern else None


def _locate(pattern: str, base: Path, mounts: Sequence[Mount]) -> Glob:
    """A pattern that starts in a mount looks into that mount's source. Any other looks at the path as it is."""
    pattern = os.path.expanduser(pattern)
    if (holder := mount_of(pattern, base, mounts)) is None:
        return Glob.compile(str(base), pattern)
    fixed = fixed_part(pattern)
    starts = [fixed[: at + 1] for at, character in enumerate(fixed) if character == "/"]
    if not pattern.startswith("/"):
        starts.insert(0, "")
    places = {start: normal_path(posixpath.join(base, start)) for start in starts}
    prefix = next((start for start in reversed(places) if places[start] == holder.target), fixed)
    folder = holder.source + places[prefix].removeprefix(holder.target)
    return Glob.compile(folder, pattern.removeprefix(prefix), prefix)


def mount_of(pattern: str, base: Path, mounts: Sequence[Mount]) -> Mount | None:
    folder = normal_path(posixpath.join(base, fixed_part(os.path.expanduser(pattern))))
    holders = (mount for mount in mounts if is_within(folder, mount.target))
    return max(holders, key=lambda mount: len(mount.target), default=None)


def _matches_now(draft: Draft, name: str, pattern: str) -> list[str]:
    """Returns nothing if the glob is refused."""
    trial = copy.copy(draft)
    trial.problems, trial.warnings = [], []  # What is wrong with the mounts is said when they are planned.
    mounts, path = plan_mounts(trial), ("matrix", name)
    holder = mount_of(pattern, draft.base, mounts)
    if holder and holder.target in {normal_path(each.mount) for each in draft.spec.inputs}:
        draft.refuse(path, 'looks into an input, which is not mounted before the job starts. Remove "when: submit".')
        return []
    if not (glob := _compiled(draft, name, pattern, mounts, must_exist=True)):
        return []
    try:
        matches = glob.matches()
    except InputError as error:
        draft.refuse(path, str(error).removeprefix("The glob "))
        return []
    if not matches:
        cure = 'If a parent makes the files, remove "when: submit".' if draft.spec.has_parents else "Check it."
        draft.refuse(path, f"nothing in {Path(glob.folder)} matches, so there would be no tasks. {cure}")
    return matches


def check_late_glob(draft: Draft, mounts: Sequence[Mount]) -> None:
    spec, late = draft.spec, late_axes(draft.spec)
    if not late:
        return
    for name in late[1:]:
        cure = 'Give all others "when: submit".'
        draft.refuse(("matrix", name), f"is a second glob to match at the start, and a job can have one. {cure}")
    path, pattern = ("matrix", late[0]), spec.axes[late[0]].glob or ""
    holder = mount_of(pattern, draft.base, mounts)
    if spec.image != NO_IMAGE and not holder:
        cure = f"Start it in the base folder, or at a mount. {MATCH_NOW}"
        draft.refuse(path, f"would match files that the container does not see. {cure}")
    else:
        _compiled(draft, late[0], pattern, mounts, must_exist=not (spec.has_parents or spec.start_at))


def _compiled(draft: Draft, name: str, pattern: str, mounts: Sequence[Mount], *, must_exist: bool) -> Glob | None:
    try:
        glob = _locate(pattern, draft.base, mounts)
    except ValueError as error:
        draft.refuse(("matrix", name), str(error))
        return None
    if must_exist and not glob.can_be_read:
        cause = f"looks in {Path(glob.folder)}, which does not exist or cannot be read"
        draft.refuse(("matrix", name), f"{cause}. Check the pattern.")
        return None
    return glob
