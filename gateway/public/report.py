"""Turns a published status into what users see."""

from datetime import UTC, datetime
from typing import Any

from gateway.jobs import Attempt, Cost, Event, Job, JobDetail, Usage
from gateway.lifecycle.states import Reason
from gateway.lifecycle.sweep import RETRY_ADVICE
from gateway.operations.summary import COPIED, TIMES, moment
from gateway.public.catalogue import PublicJob
from gateway.public.logs import log_tail
from gateway.store.public_status import AttemptStatus, Status

# The usual messages speak to the owner.
_ABOUT_THE_OWNER: dict[Reason | None, str] = {
    Reason.BY_USER: "Cancelled by its owner.",
    Reason.BY_ADMIN: "Cancelled by an administrator.",
    Reason.HELD: "Held.",
    Reason.LIMIT: "Waiting until other jobs end and bring its owner under a limit.",
}


def summary(job: PublicJob) -> Job:
    return Job(**_summary(job))


def detail(job: PublicJob) -> JobDetail:
    status = job.status
    return JobDetail(
        **_summary(job),
        spec={
            **{name: getattr(status, name) for name in ("name", "image", "queue", "project", "workers")},
            "resources": status.resources.model_dump(),
            "visibility": "public",
            "command": None,
        },
        attempts=[_attempt(number, each) for number, each in enumerate(status.attempts, 1)],
        events=[
            Event(time=datetime.fromtimestamp(each.time, UTC), kind=each.kind, attempt=each.attempt, message=None)
            for each in status.events
        ],
        outputs=[],
        usage=Usage(**status.usage.model_dump()),
        cost=Cost(spent=status.tokens, estimated_total=status.tokens),
        account=None,
        suggested_resources={},
        parents=status.parents,
        folder=None,
        log_tail=log_tail(job),
    )


def _summary(job: PublicJob) -> dict[str, Any]:
    status = job.status
    return {
        **{name: getattr(status, name) for name in (*COPIED, "state", "reason")},
        **{name: moment(getattr(status, name)) for name in TIMES},
        "message": _message(status),
        "stale": job.stale,
        "tasks": status.tasks and {state.value: count for state, count in status.tasks.items()},
    }


def _attempt(number: int, attempt: AttemptStatus) -> Attempt:
    times = {"started_at": moment(attempt.started_at), "ended_at": moment(attempt.ended_at)}
    fields: dict[str, Any] = {**vars(attempt), **times, "message": _message(attempt)}
    return Attempt(number=number, **fields)


def _message(about: Status | AttemptStatus) -> str | None:
    return _ABOUT_THE_OWNER.get(about.reason, about.message and about.message.replace(RETRY_ADVICE, ""))
