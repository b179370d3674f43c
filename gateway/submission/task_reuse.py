"""Finds the tasks of a sweep whose results earlier sweeps hold. A task is known by its values, whatever its index."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from gateway.context import Context
from gateway.lifecycle.states import State
from gateway.plan.pairing import PairingError, followed_tasks
from gateway.plan.plan import Plan
from gateway.plan.sweep import texts_of
from gateway.spec.matrix import Matrix
from gateway.store import queries
from gateway.store.history import load_tasks
from gateway.store.origins import Origin, origins_of, read_checksums, stamps_in
from gateway.store.snapshots import Snapshot
from gateway.store.tables import JobRow, SubmissionRow
from gateway.submission.read_files import ReadFiles
from gateway.util.units import count_of

Key = tuple[tuple[tuple[str, str], ...], int]
"""It has a task's values, and tells apart the tasks that have the same."""

_MOST_COMPARED = 4
_MOST_REASONS = 4
_NEW = "new"


@dataclass(frozen=True)
class Sweep:
    """Its tasks are made, or will be, at these origins."""

    matrix: Matrix
    origins: Mapping[int, Origin]

    @classmethod
    def recorded(cls, job: JobRow, submission: SubmissionRow) -> "Sweep":
        return cls(matrix := submission.sweep, origins_of(job.files.path, matrix.indexes))

    def followed_by(self, child: Matrix, by: Sequence[str]) -> list[list[Origin]]:
        return [[self.origins[task] for task in tasks] for tasks in followed_tasks(child, self.matrix, by)]


def can_reuse_by_task(plan: Plan) -> bool:
    """A script's array may divide its work by its size, a call is no value, and a mount has room for one result."""
    is_of_calls = plan.files and not plan.script
    return bool(plan.matrix) and not (
        plan.matrix.is_array or is_of_calls or any(each.how == "mount" for each in plan.outputs)
    )


def keys_of(matrix: Matrix, *, by_index: bool = False) -> list[Key]:
    names, seen = sorted(matrix), Counter[tuple[str, ...]]()
    keys = []
    for index, row in enumerate(matrix.rows(names)):
        keys.append((tuple(zip(names, row, strict=True)), index if by_index else seen[row]))
        seen[row] += 1
    return keys


def why_outputs_are_unfit(plan: Plan, origin: Origin, jobs: Path) -> str | None:
    """A published output shares its files with the job's own, so an edit to one is an edit to both."""
    folder = origin.folder_in(jobs)
    kept = read_checksums(folder)["kept"] if plan.outputs else {}
    try:
        ended = os.stat(f"{folder}/record").st_mtime_ns
    except OSError:
        return "the folder of its earlier result is gone"
    for output in plan.outputs:
        stamps = stamps_in(f"{folder}/results/{output.name}")
        collected = f"{jobs}/{origin.job}/collected/{output.name}{'' if origin.task is None else f'/{origin.task}'}"
        is_collected = os.path.lexists(collected)
        if (stamps or is_collected or not output.optional) and not (stamps and is_collected):
            return f'its output "{output.name}" is gone'
        now = sorted(f"{size}:{time // 10**9}" for size, time in stamps.values())
        differs = output.name in kept and now != sorted(kept[output.name].split(",")[:-1])
        if differs or any(time > ended for _, time in stamps.values()):
            return f'its output "{output.name}" has changed'
    return None


class TaskFinder:
    def __init__(
        self, context: Context, plan: Plan, matrix: Matrix, parents: Sequence[Sweep], files: ReadFiles
    ) -> None:
        """`parents` are those that it follows, in their order."""
        self._context, self._plan, self._matrix, self._files = context, plan, matrix, files
        self._lineage = [
            each.followed_by(matrix, by) for each, by in zip(parents, plan.spec.follows.values(), strict=True)
        ]
        self._open = {key: index for index, key in enumerate(self._keys(matrix))}
        self._reasons: dict[Key, str] = {}
        self.origins: dict[int, Origin] = {}

    def look_in(self, sweeps: Sequence[JobRow]) -> None:
        """The newest comes first. Each has links to the tasks that it has reused, so few have to be read."""
        compared = 0
        for job in sweeps:
            if not self._open or compared == _MOST_COMPARED:
                break
            compared += self._take_from(job)

    @property
    def why_the_rest_runs(self) -> str | None:
        counts = Counter(self._reasons.get(key, _NEW) for key in self._open)
        if len(counts) == 1 and not self.origins and _NEW not in counts:
            return next(iter(counts))
        words = [
            f"{count_of(count, 'task')} {'is' if count == 1 else 'are'} new" if why == _NEW else f"for {count:,} {why}"
            for why, count in counts.most_common(_MOST_REASONS)
        ]
        rest = len(self._open) - sum(count for _, count in counts.most_common(_MOST_REASONS))
        return "; ".join(words + [f"and {rest:,} more"] * bool(rest)) or None

    def _take_from(self, job: JobRow) -> bool:
        """Says whether its files had to be compared."""
        _, submission = self._context.read(queries.job_and_submission, job.id)
        theirs = {key: index for index, key in enumerate(self._keys(submission.sweep))}
        if self._open.keys().isdisjoint(theirs):
            return False
        if not (alike := dict(self._alike(job, submission, theirs))):
            return False
        tasks = {key: dict(key[0]) for key in (*theirs, *self._keys_now)}
        touched = self._files.touched(job, tasks, dropped=theirs.keys() - self._keys_now)
        # What a task wrote in a snapshot cannot be told from what the others did.
        if submission.snapshot and any(Snapshot(Path(submission.snapshot)).writes()):
            touched = f"{job.id} or its run wrote in the snapshot"
        jobs = Path(job.folder).parent
        for key, origin in alike.items():
            why = touched if isinstance(touched, str) else touched.get(key)
            if why := why or why_outputs_are_unfit(self._plan, origin, jobs):
                self._reasons.setdefault(key, why)
            else:
                self.origins[self._open.pop(key)] = origin
        return True

    def _alike(self, job: JobRow, submission: SubmissionRow, theirs: Mapping[Key, int]) -> Iterator[tuple[Key, Origin]]:
        """Yields the open tasks that have succeeded there, after the same tasks of their parents."""
        sweep, lineage = Sweep.recorded(job, submission), self._lineage_of(submission)
        failed = set[int]()
        if job.state != State.SUCCEEDED:
            verdicts = self._context.read(load_tasks, job.id).items()
            failed = set(job.layout.tasks()) - {
                index for index, each in verdicts if each.current.state is State.SUCCEEDED
            }
        for key in [key for key in self._open if key in theirs]:
            old, new = theirs[key], self._open[key]
            if old in failed:
                self._reasons.setdefault(key, f"there is no result in {job.id}")
            elif lineage is None or [each[old] for each in lineage] != [each[new] for each in self._lineage]:
                self._reasons.setdefault(key, "the tasks that it follows are others")
            else:
                yield key, sweep.origins[old]

    def _lineage_of(self, submission: SubmissionRow) -> list[list[list[Origin]]] | None:
        """Returns None if a parent has been pruned."""
        with self._context.database.transaction() as session:
            parents = [queries.result_of(session, each.id) for each in queries.jobs_by_id(session, submission.follows)]
        try:
            pairs = zip(parents, submission.follows.values(), strict=True)
            return [Sweep.recorded(*parent).followed_by(submission.sweep, by) for parent, by in pairs]
        except (ValueError, PairingError):
            return None

    def _keys(self, matrix: Matrix) -> list[Key]:
        return keys_of(matrix, by_index=self._reads_its_index)

    @cached_property
    def _keys_now(self) -> list[Key]:
        return self._keys(self._matrix)

    @cached_property
    def _reads_its_index(self) -> bool:
        plan = self._plan
        texts = chain(texts_of(plan.spec, plan.files, plan.base), self._files.programs())
        return any("GATEWAY_JOB_TASK_INDEX" in text for text in texts)
