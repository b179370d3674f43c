"""How a job's tasks map to Slurm jobs. A job is a single one, a few arrays, or one array of packers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, Self

from gateway.lifecycle.protocol import Claim
from gateway.slurm.values import indexes, ranges, spans


@dataclass(frozen=True)
class Layout:
    """A part is what one call of sbatch submits, and what one claim commits to."""

    arrays: Sequence[dict[str, Any]] = ()
    """Each part of a sweep has its `first` task, and its `tasks` counted from that one. A cut part has none."""
    packers: int = 0
    """A packed sweep has so many Slurm jobs. They are its one part, and share all of its tasks."""

    @classmethod
    def of_sweep(cls, tasks: Sequence[int], largest_array: int, packers: int = 0) -> Self:
        """MaxArraySize caps an array's index, not its count, so each array counts from its own first task."""
        if packers:
            return cls([{"first": 0, "tasks": ranges(tasks)}], min(packers, len(tasks) or packers, largest_array))
        blocks = groupby(sorted(tasks), key=lambda index: index // largest_array * largest_array)
        return cls([{"first": first, "tasks": ranges(index - first for index in block)} for first, block in blocks])

    @classmethod
    def without_tasks(cls) -> Self:
        """It is that of a sweep which reuses them all."""
        return cls([{"first": 0, "tasks": ""}])

    @property
    def is_sweep(self) -> bool:
        return bool(self.arrays)

    @property
    def is_packed(self) -> bool:
        return bool(self.packers)

    @property
    def has_array_tasks(self) -> bool:
        """Each of its tasks is a Slurm job of its own."""
        return self.is_sweep and not self.is_packed

    @property
    def parts(self) -> int:
        return len(self.arrays) or 1

    @property
    def awaits_matches(self) -> bool:
        """It is a sweep that gets its tasks when it starts, and has none so far."""
        return self.is_packed and not self.arrays[0]["tasks"]

    @property
    def of_packers(self) -> "Layout":
        """Slurm knows the packers as it knows the tasks of an array."""
        return Layout([{"first": 0, "tasks": f"0-{self.packers - 1}"}])

    def tasks(self, parts: Iterable[int] | None = None) -> list[int]:
        return list(chain.from_iterable(self._spans(parts)))

    @property
    def task_count(self) -> int:
        return sum(map(len, self._spans()))

    def among(self, tasks: Collection[int]) -> set[int]:
        """Returns those that it has, without going through all of its own."""
        wanted, found = set(tasks), set[int]()
        for span in self._spans():
            found.update(wanted.intersection(span) if len(span) < len(wanted) else filter(span.__contains__, wanted))
        return found

    def _spans(self, parts: Iterable[int] | None = None) -> list[range]:
        arrays = self.arrays if parts is None else [self.arrays[part] for part in parts]
        own = ((array["first"], span) for array in arrays for span in spans(array["tasks"]))
        return [range(first + span.start, first + span.stop, span.step) for first, span in own]

    def first_task(self, part: int) -> int:
        """Returns the task that index 0 of this part stands for."""
        return int(self.arrays[part]["first"]) if part < len(self.arrays) else 0

    def slurm_array(self, part: int) -> str:
        """Returns the indexes of this part as sbatch takes them. It is empty for a part that was cut."""
        return str((self.of_packers if self.is_packed else self).arrays[part]["tasks"])

    def slurm_jobs(self, parts: Iterable[int] | None = None) -> int:
        """Counts them as a submit limit does."""
        return self.packers or (len(self.tasks(parts)) if self.is_sweep else 1)

    def arrays_after_cuts(self, claims: Iterable[Claim]) -> list[dict[str, Any]]:
        """A part that a claim has cut becomes an empty one, followed by its two halves."""
        arrays = list(self.arrays)
        for part, claim in enumerate(claims):
            if claim.cut and (tasks := indexes(arrays[part]["tasks"])):
                pieces = ((), tasks[: claim.cut], tasks[claim.cut :])
                arrays[part : part + 1] = [arrays[part] | {"tasks": ranges(each)} for each in pieces]
        return arrays
