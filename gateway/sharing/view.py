"""What colleagues are told of a public job."""

import re
from dataclasses import asdict
from typing import Any

from gateway.lifecycle.states import Reason, State
from gateway.results import Attempt, JobDetail
from gateway.sharing.status import MOST_ATTEMPTS, MOST_LISTED, Status
from gateway.store.tables import JobRow

_AS_THEY_ARE = {
    *("id", "run_id", "position", "name", "user", "cluster", "project", "queue", "partition", "image_digest"),
    *("state", "reason", "exit_code", "tasks", "slurm_state", "cancel_requested"),
    *("created_at", "started_at", "ended_at", "state_changed_at", "estimated_start"),
}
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
_ATTEMPTS_WITH_NODES = 10


def status_of(job: JobRow, detail: JobDetail) -> Status:
    attempts = detail.attempts[:MOST_ATTEMPTS]
    events = [event for event in detail.events if event.kind in _EVENTS][-MOST_LISTED:]
    return Status.model_validate(
        {
            **job.to_dict(only=_AS_THEY_ARE),
            "format": 1,
            # A URL may carry a password or a token.
            "image": re.sub(r"(?<=://)[^/]*:[^/]*@(?=[^/]*/)|\?.*", "", job.image),
            "workers": detail.spec["workers"],
            "parameter_servers": detail.spec["launcher"]["parameter_servers"],
            "resources": detail.spec["resources"],
            "parents": detail.parents[:MOST_LISTED],
            "keeps_logs": job.log_dir is not None,
            "last_task": max(job.task_indexes(), default=None),
            "message": _IN_FEWER_WORDS.get(job.reason, job.message),
            "nodes": job.nodes[:MOST_LISTED],
            "attempts": [_attempt(each, len(attempts)) for each in attempts],
            "events": [{"time": each.time.timestamp(), "kind": each.kind, "attempt": each.attempt} for each in events],
            "usage": asdict(detail.usage),
            "tokens": detail.cost.spent,
            "slurm_ids": [int(claim) if claim.isdecimal() else 0 for claim in job.claims],
            "first_tasks": [array["first"] for array in job.arrays],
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
