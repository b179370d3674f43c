"""What users are told: the log, and errors, each of which carries the exit code of the command line."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger("gateway")


class GatewayError(Exception):
    """Something went wrong, and the message says what to do about it."""

    exit_code = 1
    about = ""
    """It is the job's field that is at fault, where the message names none."""


@dataclass(frozen=True)
class Problem:
    place: str
    field: str
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, self.field, self.message) if part)


class InputError(GatewayError):
    """The input is bad, or Slurm will never accept the request. Nothing runs."""

    exit_code = 2
    _MOST_SHOWN = 100

    def __init__(self, *problems: Problem | str) -> None:
        unique = dict.fromkeys(Problem("", "", item) if isinstance(item, str) else item for item in problems)
        self.problems = tuple(unique)
        lines = [str(problem) for problem in self.problems[: self._MOST_SHOWN]]
        if len(self.problems) > self._MOST_SHOWN:
            lines.append(f"... and {len(self.problems) - self._MOST_SHOWN} more.")
        super().__init__("\n".join(lines))

    @classmethod
    def at(cls, place: object, message: str) -> "InputError":
        return cls(Problem(str(place), "", message))


class UnknownJobError(InputError):
    """No recorded job answers to the given id or name."""


class KeyTakenError(InputError):
    """The key belongs to a run that asked for something else."""

    run_id = ""


class SlurmUnavailableError(GatewayError):
    """Slurm is not installed, or did not answer."""

    exit_code = 69


class ClusterUnreachableError(SlurmUnavailableError):
    """ssh did not get through to the gateway on a cluster, or the connection dropped."""


class StorageError(GatewayError):
    """The gateway's own records cannot be read or written."""


class UnwritableError(StorageError):
    """The disk is full or read-only, or a suspended command holds the record. A copy of it can still be used."""


class DamagedDatabaseError(StorageError):
    """`doctor --rebuild` is the cure."""


class WaitTimeoutError(GatewayError, TimeoutError):
    """`wait` ran out of time. The jobs go on."""

    exit_code = 124


class JobError(GatewayError):
    """A call's job ended without its result. `reason` is one of the lifecycle's, like "out_of_memory"."""

    def __init__(self, message: str, job_id: str = "", task: int | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.job_id, self.task, self.reason = job_id, task, reason


class FieldError(ValueError):
    """A field's value is wrong. Whoever catches this knows where it was written."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def about(field: str) -> Iterator[None]:
    try:
        yield
    except GatewayError as error:
        error.about = error.about or field
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the cure for a name that is not among the choices."""
    from difflib import get_close_matches

    names = sorted(choices)
    if close := get_close_matches(word[:100].lower(), names, n=1) or get_close_matches(word[:100], names, n=1):
        return f'Did you mean "{close[0]}"?'
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."


def require_numbered(job_id: str, kind: str, number: int | None, numbers: range) -> None:
    """Checks the number of a worker or an attempt. None asks for none in particular."""
    if number is not None and number not in numbers:
        raise InputError(f"{job_id} has no {kind} {number}. Its {kind}s are {numbers.start} to {numbers.stop - 1}.")
