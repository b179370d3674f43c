"""Gets one held copy of a script into Slurm, and finds out its id, whatever sbatch and its wrappers do."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.states import has_ended
from gateway.operations.context import Context
from gateway.slurm.rows import QueueRow
from gateway.slurm.sbatch import Accepted, Answer, Doubtful, Limited, Rejected, submit_held

_SECOND_LOOK_AFTER = 1.5
# Well within the time for which the controller remembers a job that has ended.
_LISTING_KEEPS = 20


@dataclass(frozen=True)
class Parcel:
    name: str
    script: Path
    options: Sequence[str]
    conditions: Sequence[str]
    own_account: bool


class Handover:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rows: list[QueueRow] | None = None
        self._listed_at = 0.0
        self._asking = threading.Lock()
        self._ids_checked = False
        self._kill_on_invalid_dependency = True

    def submit(self, parcel: Parcel) -> Answer:
        options = [*parcel.options, *([f"--dependency={','.join(parcel.conditions)}"] if parcel.conditions else [])]
        if parcel.conditions and self._kill_on_invalid_dependency:
            answer = self._submit(parcel, [*options, "--kill-on-invalid-dep=yes"])
            if not isinstance(answer, Rejected):
                return answer
            # Some sites forbid the option. A refresh then cancels what can never start.
            self._kill_on_invalid_dependency = False
        return self._submit(parcel, options)

    def listing(self, *, again: bool = False) -> list[QueueRow]:
        with self._asking:
            if self._rows is None or again or time.monotonic() - self._listed_at > _LISTING_KEEPS:
                self._listed_at, self._rows = time.monotonic(), self._context.slurm().jobs()
            return self._rows

    def find(self, name: str, *, again: bool = False) -> str | None:
        """The oldest live copy; failing that, one that somebody cancelled, since a cancel is never undone."""
        copies = [row for row in self.listing(again=again) if row.name == name]
        return min(copies, key=lambda row: (has_ended(row.state), int(row.slurm_id))).slurm_id if copies else None

    def _submit(self, parcel: Parcel, options: Sequence[str]) -> Answer:
        answer = submit_held(self._context.tools, parcel.script, options, own_account=parcel.own_account)
        if isinstance(answer, Limited):
            return answer
        if isinstance(answer, Accepted):
            return self._check_id(parcel.name, answer)
        # A wrapper can fail, and sbatch can time out, after the controller has taken the job.
        with suppress(SlurmUnavailableError):
            for pause in (0, _SECOND_LOOK_AFTER) if isinstance(answer, Doubtful) else (0,):
                time.sleep(pause)
                if copy := self.find(parcel.name, again=True):
                    return Accepted(copy)
        return answer

    def _check_id(self, name: str, answer: Accepted) -> Answer:
        """A number in a wrapper's banner may pass for an id. One look shows whether this wrapper's ids hold."""
        elsewhere = answer.cluster not in (None, self._context.cluster)
        if not elsewhere and (self._ids_checked or self._has_name(answer.slurm_id, name)):
            self._ids_checked = True
            return Accepted(answer.slurm_id)
        try:
            copy = self.find(name, again=True)
        except SlurmUnavailableError as error:
            self._ids_checked = answer.clean
            return answer if answer.clean else Doubtful(str(error).rstrip("."))
        if copy:
            self._ids_checked = copy == answer.slurm_id
            return Accepted(copy)
        return (
            answer if elsewhere else Doubtful(f"sbatch printed the id {answer.slurm_id}, but Slurm lists no such job")
        )

    def _has_name(self, slurm_id: str, name: str) -> bool:
        """Asks for one job, which costs the controller little however many it has."""
        with suppress(SlurmUnavailableError):
            return any((row.slurm_id, row.name) == (slurm_id, name) for row in self._context.slurm().jobs(slurm_id))
        return False
