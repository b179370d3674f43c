"""What goes into the lifecycle function, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from gateway.lifecycle.record import AttemptRecord
from gateway.lifecycle.states import Reason, State
from gateway.slurm.rows import AccountingRow, QueueRow


class Missing(Enum):
    ABSENT = "asked, and it knows no such job"
    UNAVAILABLE = "asked, and it gave no answer"
    UNASKED = "not asked"


@dataclass(frozen=True, slots=True)
class Evidence:
    """It is about one job or task. Rows are matched by id, user and name before they get here."""

    now: float
    uid: int
    controller: QueueRow | Missing = Missing.UNASKED
    accounting: Sequence[AccountingRow] | Missing = Missing.UNASKED
    """There is one row for each attempt, oldest first."""
    record: Mapping[int, AttemptRecord] = field(default_factory=dict)
    cancel_requested: bool = False
    dependency_failed: bool = False
    """A parent has ended in a way that rules the job out."""
    excess: str | None = None
    """It says how the job alone is above the limit that it waits for."""
    left_its_array: bool = False
    """Slurm no longer names this task, though it knows of the rest of its array."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """It says where one attempt stands."""

    number: int
    state: State
    reason: Reason | None = None
    message: str | None = None
    exit_code: int | None = None
    worker: int | None = None
    """This worker's failure ended the attempt."""
    nodes: tuple[str, ...] = ()
    started_at: float | None = None
    ended_at: float | None = None
    cpus: int | None = None
    memory_mb: int | None = None
    """`cpus` and `memory_mb` are per worker, as allocated."""
    time_limit: int | None = None
    elapsed: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    allocated: dict[str, float] | None = None
    """It covers all workers, as accounting has it."""

    @property
    def end_is_known(self) -> bool:
        return self.state.ended and self.state is not State.LOST


@dataclass(frozen=True, slots=True)
class Verdict:
    """It says where a job stands. Its last attempt speaks for it."""

    attempts: tuple[Outcome, ...] = (Outcome(1, State.QUEUED),)
    slurm_state: str | None = None
    estimated_start: float | None = None
    missing_since: float | None = None
    """That is when the controller was first seen not to know the job."""
    confirmed: bool = False
    """The controller is done with the job."""
    settled: bool = False
    """No source has anything to add."""

    @property
    def current(self) -> Outcome:
        return self.attempts[-1]
