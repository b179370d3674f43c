"""What the form has sent off. Each submission has a thread, so that a build outlasts the page that began it."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gateway.errors import GatewayError, UnknownJobError, log
from gateway.results import Job

_MOST_STEPS, _MOST_KEPT = 200, 50


@dataclass
class Submission:
    values: Mapping[str, str]
    """These are the fields of the form."""
    is_quick_deploy: bool
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    began: datetime = field(default_factory=lambda: datetime.now(UTC))
    steps: deque[str] = field(default_factory=lambda: deque(["Checking the job"], _MOST_STEPS))
    """These are the lines that `gateway submit` would have printed."""
    job: Job | None = None
    error: GatewayError | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    is_told: bool = False
    """Its user has seen its job, or is done with its refusal."""

    @property
    def name(self) -> str:
        return self.values.get("name") or "A job"


_current: ContextVar[Submission] = ContextVar("submission")


class _StepTaker(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if submission := _current.get(None):
            submission.steps.append(record.getMessage())


_STEP_TAKER = _StepTaker()


class Submissions:
    def __init__(self) -> None:
        self._all: list[Submission] = []
        self._lock = threading.Lock()
        log.addHandler(_STEP_TAKER)

    def start(self, submission: Submission, submit: Callable[[], Job]) -> Submission:
        """The same values, while they are still on their way, are the same submission."""
        with self._lock:
            for each in self._all:
                if each.values == submission.values and not each.ended.is_set():
                    return each
                # The same form, sent again, takes the place of its last try.
                each.is_told |= each.ended.is_set() and each.values.get("key") == submission.values.get("key")
            told = [each.id for each in self._all if each.is_told]
            self._all = [*(each for each in self._all if each.id not in told[:-_MOST_KEPT]), submission]
        threading.Thread(target=_run, args=(submission, submit), daemon=True).start()
        return submission

    def get(self, submission_id: str) -> Submission:
        for each in self._all:
            if each.id == submission_id:
                return each
        raise UnknownJobError("The dashboard has been restarted since. If the job is not under Jobs, submit it again.")

    def note_seen(self, job_id: str) -> None:
        for each in self._all:
            each.is_told |= each.job is not None and each.job.id == job_id

    def untold(self) -> list[Submission]:
        return [each for each in self._all if not each.is_told]


def _run(submission: Submission, submit: Callable[[], Job]) -> None:
    _current.set(submission)
    try:
        submission.job = submit()
    except GatewayError as error:
        submission.error = error
    except Exception:
        submission.error = GatewayError('The dashboard has failed. The terminal of "gateway ui" says where.')
        raise
    finally:
        submission.ended.set()
