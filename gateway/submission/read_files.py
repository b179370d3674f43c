"""The files that a job can read now, beside those that earlier jobs could."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from gateway.plan.plan import Plan
from gateway.spec.matrix import Matrix
from gateway.store.folders import JobFolder, text_if_any
from gateway.store.reuse_notes import Access, Decision, Inventory, read_notes
from gateway.store.tables import JobRow
from gateway.submission.changes import SOURCE_CODE, Comparison, PastJob
from gateway.submission.file_owners import FileOwners, Task
from gateway.submission.readable import Naming, Readable, ignores_variable

_LARGEST_PROGRAM = 1024**2


class ReadFiles:
    def __init__(
        self, plan: Plan, naming: Naming, readable: Readable, now: Inventory, pipeline: Callable[[str], list[PastJob]]
    ) -> None:
        self._plan, self._naming, self._readable, self._now, self._pipeline = plan, naming, readable, now, pipeline
        self._compared: dict[str, Comparison | str] = {}

    def decide(self, job: JobRow) -> Decision:
        """It gives no reason to run if all is as the job saw it or left it."""
        return Decision(why_it_runs=found) if isinstance(found := self._compare(job), str) else found.decide()

    def touched(
        self, job: JobRow, tasks: Mapping[Task, Mapping[str, str]], dropped: Collection[Task] = ()
    ) -> dict[Task, str] | str:
        """Says what has changed for each of the tasks with these values, or else for all."""
        if isinstance(found := self._compare(job), str):
            return found
        paths = (
            FileOwners(self._naming, tasks, self._now).touched_by(found.changes, set(dropped)) if found.changes else {}
        )
        if isinstance(paths, str):
            return found.describe(paths)
        return next(iter(found.overwritten.values()), None) or {
            task: found.describe(each) for task, each in paths.items()
        }

    def programs(self) -> Iterator[str]:
        """Yields the text of its source code, and of the files that `watch` names one by one."""
        now = self._now
        named = {os.path.realpath(place.path) for place in self._naming.common}
        for path in (*now.files, *now.copied):
            if (path in named or path.lower().endswith(SOURCE_CODE)) and os.path.isfile(path):
                yield text_if_any(path) if os.path.getsize(path) < _LARGEST_PROGRAM else ""

    def with_inputs_of(self, matrix: Matrix, reused: Collection[int]) -> Inventory:
        """A file that appears in the folder of a task which does not run is no write of the sweep's."""

        def values(tasks: Iterable[int]) -> set[str]:
            return {value for index in tasks for value in matrix.values_of(index).values()}

        theirs = values(reused) - values(index for index in matrix.indexes if index not in reused)
        paths = (place.path for value in theirs for place in self._naming.named_by(value))
        inputs = dict.fromkeys(map(os.path.realpath, filter(os.path.isdir, paths)), Access.INPUT)
        return replace(self._now, places={**self._now.places, **inputs})

    def _compare(self, job: JobRow) -> Comparison | str:
        if not job.files.manifest.exists():
            return f"the folder of {job.id} is gone"
        if name := _changed_variable(self._plan, job.files):
            return f"the variable {name} has changed"
        if job.id not in self._compared:
            notes, pipeline = read_notes(job.files.path), partial(self._pipeline, job.run_id)
            unlisted = f"{job.id} left no list of the files that it could read"
            self._compared[job.id] = (
                Comparison(job.id, notes, self._now, self._readable, pipeline) if notes else unlisted
            )
        return self._compared[job.id]


def _changed_variable(plan: Plan, folder: JobFolder) -> str | None:
    """Finds one that a script inherits, and that the job in this folder did not get with the same value."""
    if not plan.script:
        return None
    pairs = (pair.partition("=") for pair in os.fsdecode(folder.read("given/environment") or b"").split("\0")[:-1])
    before = replace(plan.script, variables={name: value for name, _, value in pairs}).lasting_variables
    now = plan.script.lasting_variables
    replaced = {*plan.environment, *plan.secret_files, *plan.spec.unset}
    changed = (name for name in sorted({*before, *now} - replaced) if before.get(name) != now.get(name))
    return next((name for name in changed if not ignores_variable(plan, name)), None)
