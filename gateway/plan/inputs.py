"""The outputs that a job takes from others."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.mounts import normal_path
from gateway.plan.plan import Plan
from gateway.plan.sweep import Matrix, task_count
from gateway.spec.document import KeyPath
from gateway.spec.job import Mount
from gateway.spec.sections import DeclaredOutput, Input


@dataclass(frozen=True)
class InputSource:
    folder: Path
    """Of the job that makes it."""
    name: str
    entries: int | None = None
    """How many it holds at least, once that job has succeeded. None if it need not exist."""

    @property
    def path(self) -> Path:
        return self.folder / "collected" / self.name

    def is_gone(self) -> bool:
        """The job's script looks again when it starts."""
        if self.entries is None:
            return False
        witness = self.path.with_name(f".{self.name}")
        if not self.path.exists() or (witness.is_symlink() and not witness.exists()):
            return True
        return self.path.is_dir() and len(os.listdir(self.path)) < self.entries


def source_of(wanted: Input, folder: Path, outputs: Sequence[DeclaredOutput], matrix: Matrix) -> InputSource:
    output = next(output for output in outputs if output.name == wanted.output)
    return InputSource(folder, output.name, None if output.optional else task_count(matrix) if matrix else 0)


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


def with_inputs(plan: Plan, inputs: Mapping[str, InputSource]) -> Plan:
    """`inputs` is by the place where each is mounted."""
    if not inputs:
        return plan
    paths = {normal_path(target): str(source.path) for target, source in inputs.items()}
    mounts = tuple(
        mount.model_copy(update={"source": paths[mount.target]}) if mount.target in paths else mount
        for mount in plan.mounts
    )
    required = [str(word) for each in inputs.values() if each.entries is not None for word in (each.path, each.entries)]
    return replace(
        plan, mounts=mounts, features=plan.features | {"inputs": [*paths.values()], "required_inputs": required}
    )
