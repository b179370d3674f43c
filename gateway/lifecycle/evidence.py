"""What goes into the lifecycle function, and what comes out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from gateway.lifecycle.nodes import failed_node
from gateway.lifecycle.states import Reason, State
from gateway.slurm.rows import AccountingRow, QueueRow

_LINE = re.compile(r"^@ (\d{1,12}) ([1-9]\d{0,4}) (\w+)((?: \w+=\S*)*)(?: -- (.*))?\n", re.MULTILINE | re.ASCII)
_REASONS = {reason.value: reason for reason in Reason}


@dataclass(frozen=True, slots=True)
class Entry:
    time: int
    kind: str
    fields: dict[str, str]
    text: str

    def number(self, name: str) -> int | None:
        value = self.fields.get(name, "")
        return int(value) if re.fullmatch(r"[0-9]{1,15}", value) else None

    @property
    def reason(self) -> Reason | None:
        return _REASONS.get(self.fields.get("reason", ""))


@dataclass(slots=True)
class AttemptRecord:
    """It is what a job wrote of one attempt in its own folder, as `templates/runtime/record.sh` describes it."""

    entries: list[Entry] = field(default_factory=list)

    def last(self, kind: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.kind == kind), None)

    @property
    def silent_since(self) -> float | None:
        """It is None unless the job's own watcher finds the silence unusual."""
        last = next((entry for entry in reversed(self.entries) if entry.kind in ("silent", "heard")), None)
        return last.time - (last.number("for") or 0) if last and last.kind == "silent" else None


def parse_record(text: str) -> dict[int, AttemptRecord]:
    """Returns the attempts by number. A line that is half written, or not ours, is passed over."""
    attempts: dict[int, AttemptRecord] = {}
    for time, attempt, kind, pairs, words in _LINE.findall(text):
        fields = dict(pair.split("=", 1) for pair in pairs.split(" ") if pair)
        attempts.setdefault(int(attempt), AttemptRecord()).entries.append(Entry(int(time), kind, fields, words))
    return attempts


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
    given_up: bool = False
    """The cancel was requested by the task's own sweep, which has reached its `max_failures`."""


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
    def node(self) -> str | None:
        return failed_node(self.reason, self.worker, self.nodes)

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
    silent_since: float | None = None

    @property
    def current(self) -> Outcome:
        return self.attempts[-1]


Verdicts = Mapping[int, Verdict]
"""They are those of a sweep's tasks, or of its packers, by index."""
