"""How jobs depend on each other: their order, their tasks and their inputs."""

import heapq
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from gateway.errors import InputError, suggest
from gateway.plan.draft import Draft, Lookup
from gateway.plan.mounts import normal_path
from gateway.plan.pairing import PairingError, describe_values, followed_tasks, grouped
from gateway.plan.plan import Plan
from gateway.spec.document import KeyPath
from gateway.spec.matrix import Matrix
from gateway.spec.sections import MAX_JOBS, DeclaredOutput, Input
from gateway.util.ids import JOB_ID

_MOST_SUGGESTIONS = 10


@dataclass(frozen=True)
class Parent:
    """Another job reads this one's outputs, or follows its tasks."""

    folder: Path
    outputs: Sequence[DeclaredOutput] = ()
    matrix: Matrix = field(default_factory=Matrix)

    def path_of(self, output: str) -> Path:
        return self.folder / "collected" / output

    def least_entries(self, output: str) -> int | None:
        """After a success the output holds this many. With None, it need not exist."""
        required = [each.name for each in self.outputs if not each.optional]
        if output not in required or self.matrix.is_open:
            return None
        return self.matrix.count if self.matrix else 0

    def has_lost(self, output: str) -> bool:
        """Says whether a required output is missing. The child's script looks again when it starts."""
        path, entries = self.path_of(output), self.least_entries(output)
        if entries is None:
            return False
        if not path.exists() or self.was_purged(output):
            return True
        return path.is_dir() and len(os.listdir(path)) < entries

    def was_purged(self, output: str) -> bool:
        """Says whether the output was made, and the file that `gw_link_witness` chose is gone."""
        links = self.path_of(output), self.path_of(f".{output}")
        return any(link.is_symlink() and not link.exists() for link in links)


def references(draft: Draft) -> Iterator[tuple[KeyPath, str]]:
    yield from ((("depends_on", index), each.job) for index, each in enumerate(draft.spec.depends_on))
    yield from ((("inputs", index), each.job) for index, each in enumerate(draft.spec.inputs))


def check_conditions(draft: Draft) -> None:
    must_succeed = {each.job for each in draft.spec.depends_on if each.when == "succeeded"}
    for index, each in enumerate(draft.spec.depends_on):
        if each.when == "unsuccessful" and each.job in must_succeed:
            draft.refuse(("depends_on", index), f'"{each.job}" would have to both succeed and not. Keep one.')
        elif each.job in (follows := draft.spec.follows) and not (each.pairing and each.by == follows[each.job]):
            field = "by" if follows[each.job] else "each"
            draft.refuse(("depends_on", index), f'"{each.job}" is also listed with "{field}". Keep one.')


def parents_first(drafts: Sequence[Draft], *, pipeline: bool) -> list[Draft]:
    """Keeps the file's order where it can. Notes on each draft the earlier jobs that it refers to."""
    positions: dict[str, int] = {}
    for position, draft in enumerate(drafts if pipeline else ()):
        if positions.setdefault(draft.spec.name, position) != position and "name" in draft.request.data:
            draft.refuse(("name",), f'"{draft.spec.name}" is the name of another job in this file. Rename one.')
    choices, typos = list(positions)[:500], 0
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for position, draft in enumerate(drafts):
        sorter.add(position)
        for path, reference in references(draft):
            if reference in positions:
                sorter.add(position, positions[reference])
            elif positions and not JOB_ID.fullmatch(reference):
                # In a pipeline a mistyped name must not find an old job of that name.
                cure = suggest(reference, choices) if typos < _MOST_SUGGESTIONS else "Check its spelling."
                draft.refuse(path, f'"{reference}" is neither a job in this file nor the id of an earlier one. {cure}')
                typos += 1
            elif draft.lookup:
                _look_up(draft, draft.lookup, path, reference)
        parents = {name for _, name in references(draft)}
        if sum(len(draft.earlier.get(each, [each])) for each in parents) > MAX_JOBS:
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


def _look_up(draft: Draft, lookup: Lookup, path: KeyPath, reference: str) -> None:
    try:
        draft.earlier[reference] = lookup.jobs(reference)
    except InputError as error:
        draft.refuse(path, str(error))
    if path[0] == "inputs" and len(draft.earlier.get(reference, ())) > 1:
        draft.refuse(path, f'"{reference}" is a whole run. Name the job that makes the output.')


def check_parents(drafts: Sequence[Draft]) -> None:
    """In `drafts` parents come first."""
    in_file = {draft.spec.name: draft for draft in drafts}
    before: dict[str, Draft] = {}
    for draft in drafts:
        _check_cluster(draft, in_file)
        _follow_sweeps(draft, before)
        before[draft.spec.name] = draft
    for draft in drafts:
        for index, each in enumerate(draft.spec.inputs):
            parent = in_file.get(each.job, draft)
            known = parent is not draft and not parent.is_broken("outputs")
            if known and (problem := undeclared(each, [output.name for output in parent.spec.outputs])):
                draft.refuse(("inputs", index, "output"), problem)


def _check_cluster(draft: Draft, in_file: Mapping[str, Draft]) -> None:
    """A controller knows only its own jobs."""
    for path, reference in references(draft):
        if draft.lookup and reference in draft.earlier:
            routes = draft.lookup.active_routes(draft.earlier[reference])
        else:
            routes = {in_file.get(reference, draft).route}
        if routes - {draft.route}:
            cause = f'"{reference}" runs on another cluster, and Slurm cannot make a job wait for that.'
            draft.refuse(path, f"{cause} Run both on one cluster, or submit this job when that one has ended.")


def _follow_sweeps(draft: Draft, in_file: Mapping[str, Draft]) -> None:
    """A job with `each` or `by` and no matrix of its own takes that of the first parent with the most variables."""
    followed, inherits = _followed(draft, in_file), not draft.matrix
    if inherits and followed:
        theirs = max(followed.values(), key=len)
        # A lone parent's matches are read on the node, so that the job is the same whether or not they are known yet.
        late = theirs.late if theirs.is_open or len(followed) == 1 else None
        values = {name: [] if name == late else each for name, each in theirs.items()}
        draft.matrix = Matrix(values, zipped=theirs.zipped, late=late)
    for index, theirs in followed.items():
        # A lone parent's matrix needs no pairing with itself, and a matrix that was refused has none.
        if not ((inherits and len(followed) == 1) or draft.problems):
            _check_pairing(draft, index, theirs, inherits=inherits)


def _followed(draft: Draft, in_file: Mapping[str, Draft]) -> dict[int, Matrix]:
    """Returns the matrix of each sweep that the job follows, or that of its groups, by its place in `depends_on`."""
    followed: dict[str, tuple[int, Matrix]] = {}
    for index, link in (pair for pair in enumerate(draft.spec.depends_on) if pair[1].pairing):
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
            draft.refuse(path, f'"{link.job}" is no sweep, so it has no tasks to follow. Remove "{link.pairing}".')
        elif theirs.is_array:
            cause = "is the array of a script, whose tasks cannot be followed one by one"
            draft.refuse(path, f'"{link.job}" {cause}. Remove "{link.pairing}".')
        elif unknown := [name for name in link.by if name not in theirs]:
            draft.refuse((*path, "by"), f'"{link.job}" has no variable {unknown[0]}. {suggest(unknown[0], theirs)}')
        elif link.by and theirs.is_open:
            cure = 'Give its glob "when: submit".'
            draft.refuse((*path, "by"), f'the tasks of "{link.job}" are not known before it starts. {cure}')
        else:
            followed.setdefault(link.job, (index, grouped(theirs, link.by)[0] if link.by else theirs))
    return dict(followed.values())


def _check_pairing(draft: Draft, index: int, theirs: Matrix, *, inherits: bool) -> None:
    path, link = ("depends_on", index), draft.spec.depends_on[index]
    parent = link.job
    if draft.matrix.is_open or theirs.is_open:
        cure = 'Follow one sweep and leave out matrix, or give the glob "when: submit".'
        draft.refuse(path, f'"{parent}" and this job cannot be paired, since a glob is matched at the start. {cure}')
        return
    try:
        followed = {task for (task,) in followed_tasks(draft.matrix, theirs, link.by)}
    except PairingError as error:
        draft.refuse(path, f'"{parent}" {error}')
        return
    if inherits and len(followed) < theirs.count:
        which = describe_values(theirs.values_of(min(set(theirs.indexes) - followed)))
        cure = "Give this job a matrix with the tasks that you want."
        draft.refuse(path, f'"{parent}" has a task with {which}, which another parent lacks. {cure}')


def undeclared(wanted: Input, names: Collection[str]) -> str | None:
    if wanted.output in names:
        return None
    cure = suggest(wanted.output, names) if names else "Add it to that job's outputs."
    return f'{wanted.job} declares no output "{wanted.output}". {cure}'


def input_sources(plan: Plan, parents: Mapping[str, Parent]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Returns the path of each input by where it is mounted, and the script's settings for the parents."""
    spec, paths = plan.spec, {}
    settings: dict[str, list[str]] = defaultdict(list)
    settings["follows"] = [str(parents[name].folder) for name in spec.follows]
    pairs = [_pairs(plan.matrix, parents[name].matrix, by) for name, by in spec.follows.items()]
    settings["pairs"] = pairs if any(pairs) else []
    for wanted in spec.inputs:
        parent, target = parents[wanted.job], normal_path(wanted.mount)
        if spec.follows.get(wanted.job):
            need = "optional" if parent.least_entries(wanted.output) is None else "required"
            gathered = str(len(settings["grouped_inputs"]) // 3)
            settings["grouped_inputs"] += [str(parent.folder), wanted.output, need]
            settings["task_inputs"] += [
                "-",
                gathered,
                target,
                "-",
                f"{gathered}.jsonl",
                f"/gateway/values{target}.jsonl",
            ]
            continue
        if wanted.job in spec.follows:
            settings["task_inputs"] += [str(parent.folder), wanted.output, target]
            continue
        # An input implies that its job succeeds, unless `depends_on` says how that has to end.
        links = [link for link in spec.depends_on if link.job == wanted.job]
        must_succeed = not links or any(link.when == "succeeded" for link in links)
        paths[target] = str(parent.path_of(wanted.output))
        settings["inputs"].append(paths[target])
        if must_succeed and (entries := parent.least_entries(wanted.output)) is not None:
            settings["required_inputs"] += [paths[target], str(entries)]
        settings["swept_inputs"] += [str(parent.folder), target] if parent.matrix else []
    return paths, {key: each for key, each in settings.items() if each}


def _pairs(child: Matrix, parent: Matrix, by: Sequence[str]) -> str:
    """`templates/runtime/sweep/follow.sh` reads this. It is empty if each task follows the one with its own index."""
    groups = [] if child.is_open or not parent else followed_tasks(child, parent, by)
    is_usual = all(tasks == [index] for index, tasks in enumerate(groups))
    return "" if is_usual else " ".join(",".join(map(str, tasks)) for tasks in groups)
