"""Turns the owner's rows into the published status, and that into rows for a reader."""

import os
import re
from dataclasses import asdict
from typing import Any

from gateway.lifecycle.evidence import Outcome
from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import RETRY_ADVICE
from gateway.results import Attempt, JobDetail
from gateway.sharing.status import MOST_ATTEMPTS, MOST_LISTED, Status
from gateway.store.history import outcome_from
from gateway.store.tables import JobRow

_EVENTS = {*State, "submitted", "started", "requeued", "cancel_requested", "held", "released"}
# The owner's messages for these quote other programs, and may name a secret, a private path or an address.
_IN_FEWER_WORDS: dict[str | None, str] = {
    Reason.LAUNCH_FAILED: "The command could not be started.",
    Reason.MISSING_OUTPUT: "The command succeeded, but left a required output missing.",
    Reason.REJECTED: "Slurm rejected the job.",
    Reason.UNCONFIRMED: "Slurm has not confirmed it.",
    Reason.SUBMIT_LIMIT: "Slurm takes no more of its owner's jobs for now.",
    Reason.DEPENDENCY: "Waiting for the jobs that it depends on.",
    Reason.DEPENDENCY_FAILED: "Never ran, because a job that it depends on did not end as required.",
}
# The usual messages speak to the owner.
_ABOUT_THE_OWNER: dict[str | None, str] = {
    Reason.BY_USER: "Cancelled by its owner.",
    Reason.BY_ADMIN: "Cancelled by an administrator.",
    Reason.HELD: "Held.",
    Reason.LIMIT: "Waiting until other jobs end and bring its owner under a limit.",
}
_ATTEMPTS_WITH_NODES = 10
# A part takes far more memory in a row than in a status file, which a stranger may have filled with them.
_MOST_PARTS = 10_000


def status_of(job: JobRow, detail: JobDetail) -> Status:
    attempts = detail.attempts[:MOST_ATTEMPTS]
    events = [event for event in detail.events if event.kind in _EVENTS][-MOST_LISTED:]
    return Status.model_validate(
        {
            **job.to_dict(only=Status.model_fields),
            "format": 1,
            # A URL may carry a password or a token.
            "image": re.sub(r"(?<=://)[^/]*:[^/]*@(?=[^/]*/)|\?.*", "", job.image),
            "workers": detail.spec["workers"],
            "parameter_servers": detail.spec["launcher"]["parameter_servers"],
            "resources": detail.spec["resources"],
            "parents": detail.parents[:MOST_LISTED],
            "keeps_logs": job.log_dir is not None,
            "last_task": max(job.layout.tasks(), default=None),
            "message": _IN_FEWER_WORDS.get(job.reason, job.message),
            "nodes": job.nodes[:MOST_LISTED],
            "attempts": [_attempt(each, len(attempts)) for each in attempts],
            "events": [{"time": each.time.timestamp(), "kind": each.kind, "attempt": each.attempt} for each in events],
            "usage": asdict(detail.usage),
            "tokens": detail.cost.spent,
            "slurm_ids": [int(claim) if claim.isdecimal() else 0 for claim in job.claims],
            "first_tasks": list(map(job.layout.first_task, range(job.layout.parts))) if job.layout.is_sweep else [],
            "routed": job.routed_to is not None,
        }
    )


def _attempt(attempt: Attempt, count: int) -> dict[str, Any]:
    return asdict(attempt) | {
        "message": _IN_FEWER_WORDS.get(attempt.reason, attempt.message),
        "nodes": attempt.nodes[:MOST_LISTED] if attempt.number > count - _ATTEMPTS_WITH_NODES else [],
        "started_at": attempt.started_at and attempt.started_at.timestamp(),
        "ended_at": attempt.ended_at and attempt.ended_at.timestamp(),
    }


def row_of(status: Status) -> JobRow:
    """The row lets the usual code judge and show the job. It is never stored, and names no folder to read."""
    claims = [str(slurm_id or NO_COPY) for slurm_id in status.slurm_ids[:_MOST_PARTS]]
    return JobRow(
        **status.model_dump(mode="json", include=set(JobRow.model_fields)),
        folder=os.devnull,
        claims=claims,
        slurm_job_id=next((claim for claim in claims if claim != NO_COPY), None),
        arrays=[{"first": first} for first in status.first_tasks[:_MOST_PARTS]],
    )


def attempts_of(status: Status) -> tuple[Outcome, ...]:
    return tuple(outcome_from(vars(each) | {"number": number}) for number, each in enumerate(status.attempts, 1))


def message_for_reader(reason: str | None, message: str | None) -> str | None:
    return _ABOUT_THE_OWNER.get(reason, message and message.replace(RETRY_ADVICE, ""))
