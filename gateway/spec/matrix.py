"""A sweep's tasks, as the values that each one gets."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

ARRAY_INDEX = "SLURM_ARRAY_TASK_ID"


class Matrix(dict[str, list[str]]):
    """A matrix maps each variable to its values. It is empty for a job that is no sweep."""

    def __init__(
        self,
        values: Mapping[str, list[str]] | None = None,
        *,
        zipped: bool = False,
        late: str | None = None,
        of_script: bool = False,
    ) -> None:
        """`zipped` values are the columns of a table. The variable `late` gets its values when the sweep starts."""
        super().__init__(values or {})
        self.zipped, self.late, self._of_script = zipped, late, of_script

    @property
    def is_array(self) -> bool:
        """The tasks of a script's --array keep their numbers."""
        return self._of_script and ARRAY_INDEX in self

    @property
    def indexes(self) -> Sequence[int]:
        return sorted(map(int, self[ARRAY_INDEX])) if self.is_array else range(self.count)

    @property
    def count(self) -> int:
        """A job that is no sweep counts as one task."""
        return len(next(iter(self.values()))) if self.zipped else math.prod(map(len, self.values()))

    @property
    def is_open(self) -> bool:
        """Says whether the number of tasks is still unknown."""
        return self.late is not None and not self[self.late]

    def values_of(self, index: int) -> dict[str, str]:
        """The last variable changes fastest. `templates/runtime/sweep/tasks.sh` counts the same way."""
        if self.is_array:
            return {ARRAY_INDEX: str(index)}
        if self.zipped:
            return {name: column[index] for name, column in self.items()}
        chosen = {}
        for name, values in reversed(self.items()):
            index, position = divmod(index, len(values))
            chosen[name] = values[position]
        return {name: chosen[name] for name in self}

    def rows(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """Returns the values of these variables for each task."""
        if self.zipped and names:
            return list(zip(*(self[name] for name in names), strict=True))
        return [tuple(map(task.__getitem__, names)) for task in map(self.values_of, self.indexes)]

    def with_matches(self, matches: Sequence[str]) -> "Matrix":
        """Returns an open matrix as it is once its glob has found these."""
        return Matrix({**self, str(self.late): list(matches)}, zipped=self.zipped, late=self.late)

    def as_field(self) -> dict[str, list[str]] | list[dict[str, str]]:
        """Returns the `matrix` of a job with exactly these tasks."""
        return list(map(self.values_of, range(self.count))) if self.zipped else dict(self)


class Table(Matrix):
    """A table is a matrix that was read from a file. `digest` is the SHA-256 of the file as it was read."""

    path: Path
    digest: str
    left_out: str | None = None
    """It says what the file holds besides the rows, in words for a summary."""
    doubtful_heading: int | None = None
    """This is the line of a lone column's name, if that could as well be its first value."""

    @property
    def summary(self) -> str:
        """Names its variables, so that a row that was taken for the heading shows."""
        names = [f"${name[:40]}" for name in islice(self, 6)] + ["..."] * (len(self) > 6)
        return ", ".join(filter(None, [f"with {' '.join(names)}", self.left_out]))
