"""Works out where outputs are published, and refuses paths that would harm something."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.pairing import describe_values
from gateway.site.config import expand_path
from gateway.spec.document import KeyPath
from gateway.spec.job import JobSpec
from gateway.spec.matrix import Matrix
from gateway.spec.placeholders import PLACEHOLDER, names_in
from gateway.store.ledger import ResultLedger

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SHELL_VARIABLE = re.compile(r"\$\{?(\w+)")


def destinations(spec: JobSpec, base: Path) -> dict[str, str]:
    """Returns each published output's absolute path, with placeholders as the runtime reads them."""
    tight = ((each.name, PLACEHOLDER.sub(_without_spaces, each.publish)) for each in spec.outputs if each.publish)
    return {name: str(expand_path(path, base)) for name, path in tight}


def _without_spaces(placeholder: re.Match[str]) -> str:
    return "${{" + placeholder[1].strip() + "}}"


def published_paths(destination: str, matrix: Matrix) -> dict[int, str]:
    """Returns the path of each task. A job that is no sweep counts as task 0."""
    pieces = PLACEHOLDER.split(destination)
    pattern = "%s".join(text.replace("%", "%%") for text in pieces[::2])
    return dict(
        zip(matrix.indexes, (os.path.normpath(pattern % row) for row in matrix.rows(pieces[1::2])), strict=True)
    )


def publishing_settings(draft: Draft) -> dict[str, Any]:
    """Every job of a run that publishes notes its checksums, since a result is traced through its parents."""
    words = [word for pair in destinations(draft.spec, draft.base).items() for word in pair]
    return {"traced": str(draft.base), "destinations": words, "ledger": words and draft.config.ledger_dir}


def check_publishing(run: Sequence[Draft]) -> bool:
    """Says whether the run publishes. The jobs must have their matrices, also those from their parents."""
    taken: dict[str, tuple[Draft, KeyPath, int]] = {}
    for draft in run:
        _check_watch(draft)
        for field, index, path in _paths(draft, run):
            if path in taken:
                draft.refuse(field, _describe_clash(draft, index, taken[path], f"would both publish at {path}"))
                break
            taken[path] = draft, field, index
    folders = {os.path.dirname(path): path for path in taken}
    for folder, inner in folders.items():
        if outer := next((str(each) for each in (Path(folder), *Path(folder).parents) if str(each) in taken), None):
            draft, field, index = taken[inner]
            draft.refuse(field, _describe_clash(draft, index, taken[outer], f"would publish at {outer} and inside it"))
            break
    return bool(taken)


def _describe_clash(draft: Draft, index: int, other: tuple[Draft, KeyPath, int], what: str) -> str:
    def named(job: Draft, task: int) -> str:
        return f'"{job.spec.name}"' + (f" with {describe_values(job.matrix.values_of(task))}" if job.matrix else "")

    cure = "Put the variables that tell them apart into the path" if draft.matrix else "Give each a path of its own"
    return f"{named(other[0], other[2])} and {named(draft, index)} {what}. {cure}."


def _check_watch(draft: Draft) -> None:
    for position, pattern in enumerate(draft.spec.reuse.watch or () if draft.spec.reuse else ()):
        _has_known_names(draft, ("reuse", "watch", position), pattern)
        for name in set(_SHELL_VARIABLE.findall(pattern)) & draft.matrix.keys():
            draft.refuse(("reuse", "watch", position), f"is not read by a shell. Write ${{{{ {name} }}}}.")


def _has_known_names(draft: Draft, field: KeyPath, text: str) -> bool:
    unknown = [name for name in names_in(text) if name not in draft.matrix]
    for name in unknown[:1]:
        cure = suggest(name, [*draft.matrix, *draft.spec.params])
        draft.refuse(field, f'"{name[:60]}" is neither a parameter nor a variable of the matrix. {cure}')
    return not unknown


def _paths(draft: Draft, run: Sequence[Draft]) -> Iterator[tuple[KeyPath, int, str]]:
    """Yields each task's path for each output that is sound."""
    absolute = destinations(draft.spec, draft.base)
    for position, output in enumerate(draft.spec.outputs):
        field: KeyPath = ("outputs", position, "publish")
        if not (output.publish and _has_known_names(draft, field, output.publish)):
            continue
        destination, matrix = absolute[output.name], draft.matrix
        if matrix.is_open:  # One match stands for all, and the node checks the real ones.
            matrix = matrix.with_matches([f"${{{{ {matrix.late} }}}}"])
        paths = published_paths(destination, matrix)
        if problem := _why_values_are_unfit(draft, destination, run) or _why_refused(draft, output.publish, paths):
            draft.refuse(field, problem)
        else:
            yield from ((field, index, path) for index, path in paths.items())


def _why_refused(draft: Draft, written: str, paths: Mapping[int, str]) -> str | None:
    if draft.base.parent == draft.config.projects_dir and not written.startswith(("/", "~", "$HOME", "${HOME}")):
        return "is relative. Over ssh, give a path of the cluster, like ~/results/table.csv."
    if draft.matrix.is_open and draft.matrix.late not in names_in(written):
        return f"is the same for every match of the glob. Put ${{{{ {draft.matrix.late} }}}} into it."
    for name in set(_SHELL_VARIABLE.findall(written)) & {*draft.matrix, *draft.spec.params}:
        return f"is not read by a shell. Write ${{{{ {name} }}}}."
    ledger = ResultLedger(draft.config.ledger_dir)
    watch = draft.spec.reuse and draft.spec.reuse.watch
    named = (*(value for values in draft.matrix.values() for value in values), *(watch or ()))
    inputs = {os.path.normpath(os.path.join(draft.base, each)) for each in named}.intersection(paths.values())
    for path in sorted(filter(os.path.isfile, inputs)):
        if not ledger.entry_for(os.path.realpath(path)):
            return f"would replace {path}, which the job is given to read. Publish into a folder, like results/."
    for path in filter(os.path.isdir, paths.values()):
        if not os.path.islink(path) and os.listdir(path) and not ledger.entry_for(os.path.realpath(path)):
            return f"would replace the folder {path}, which the gateway did not publish. Name a path inside it."
    return None


def _why_values_are_unfit(draft: Draft, destination: str, run: Sequence[Draft]) -> str | None:
    """A glob may give absolute paths, which go below the named folder."""
    globbed = {name for each in run for name, axis in each.spec.axes.items() if axis.glob}
    for name in names_in(destination):
        may_be_absolute = name in globbed or draft.request.is_recorded
        for value in dict.fromkeys(draft.matrix[name]):
            leaves = ".." in value.split("/") or (value.startswith("/") and not may_be_absolute)
            if leaves or not value.strip("./") or _CONTROL.search(value):
                cause = "would lead out of the folder" if leaves else "cannot name a file"
                return f"{describe_values({name: value})} {cause}. Change that value, or use another variable."
    return None
