"""The outputs that a job takes from others."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.mounts import normal_path
from gateway.plan.pairing import pair_tasks
from gateway.plan.plan import Plan
from gateway.spec.job import JobSpec
from gateway.spec.matrix import Matrix
from gateway.spec.sections import DeclaredOutput, Input


@dataclass(frozen=True)
class Parent:
    folder: Path
    outputs: Sequence[DeclaredOutput] | None = None
    """It is None where the job's outputs are unknown."""
    matrix: Matrix = field(default_factory=Matrix)


@dataclass(frozen=True)
class InputSource:
    folder: Path
    name: str
    entries: int | None = None
    """It holds at least this many once its job has succeeded. With None, it need not exist."""

    @property
    def path(self) -> Path:
        return self.folder / "collected" / self.name

    def is_gone(self) -> bool:
        """Says whether a required output is missing. The job's script looks again when it starts."""
        if self.entries is None:
            return False
        if not self.path.exists() or self.was_purged():
            return True
        return self.path.is_dir() and len(os.listdir(self.path)) < self.entries

    def was_purged(self) -> bool:
        """Says whether it was made, and the file that `gw_link_witness` chose is gone."""
        links = self.path, self.path.with_name(f".{self.name}")
        return any(link.is_symlink() and not link.exists() for link in links)


def source_of(parent: Parent, name: str, *, succeeded: bool = True) -> InputSource:
    is_required = any(output.name == name and not output.optional for output in parent.outputs or ())
    if succeeded and is_required and not parent.matrix.is_open:
        return InputSource(parent.folder, name, parent.matrix.count if parent.matrix else 0)
    return InputSource(parent.folder, name)


def must_succeed(spec: JobSpec, parent: str) -> bool:
    """An input implies that its job succeeds, unless `depends_on` says how that has to end."""
    links = [link for link in spec.depends_on if link.job == parent]
    return not links or any(link.when == "succeeded" and not link.each for link in links)


def check_inputs(drafts: Sequence[Draft]) -> None:
    """Checks the inputs that come from jobs of the same file."""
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


def input_sources(plan: Plan, parents: Mapping[str, Parent]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Returns the path of each input by where it is mounted, and the script's settings for the parents."""
    spec, paths = plan.spec, {}
    settings: dict[str, list[str]] = defaultdict(list)
    settings["follows"] = [str(parents[name].folder) for name in spec.follows]
    pairs = [_pairs(plan.matrix, parents[name].matrix) for name in spec.follows]
    settings["pairs"] = pairs if any(pairs) else []
    for wanted in spec.inputs:
        parent, target = parents[wanted.job], normal_path(wanted.mount)
        if wanted.job in spec.follows:
            settings["task_inputs"] += [str(parent.folder), wanted.output, target]
            continue
        source = source_of(parent, wanted.output, succeeded=must_succeed(spec, wanted.job))
        paths[target] = str(source.path)
        settings["inputs"].append(paths[target])
        settings["required_inputs"] += [] if source.entries is None else [paths[target], str(source.entries)]
        settings["swept_inputs"] += [str(parent.folder), target] if parent.matrix else []
    return paths, {key: each for key, each in settings.items() if each}


def _pairs(child: Matrix, parent: Matrix) -> str:
    """`templates/runtime/sweep/follow.sh` reads this. It is empty if each task follows the one with its own index."""
    tasks = [] if child.is_open or not parent else pair_tasks(child, parent)
    return "" if tasks == list(range(len(tasks))) else " ".join(map(str, tasks))
