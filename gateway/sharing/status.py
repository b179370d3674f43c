"""The status file of a public job. Only what is named here leaves the owner, and only this much is believed."""

import os
import re
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.results import Attempt, JobDetail
from gateway.store.tables import JobRow
from gateway.util.ids import JOB_ID

STATUS_FILE = "status.json"
MOST_ATTEMPTS = 1000
_MOST_LISTED = 256
"""It limits the nodes, the events and the parents."""
END_OF_TIME = 2**33

_LONGEST_TEXT = 2000
# Control characters, line breaks, and the marks that reorder text.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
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
# A part takes far more memory in a row than in a status file, which a stranger may have filled with them.
_MOST_PARTS = 10_000


def _one_line(text: str) -> str:
    return (text if text.isprintable() else _NOT_TEXT.sub(" ", text))[:_LONGEST_TEXT]


Text = Annotated[str, AfterValidator(_one_line)]
Id = Annotated[str, Field(pattern=f"^{JOB_ID.pattern}$")]
Moment = Annotated[float, Field(ge=0, le=END_OF_TIME)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Count = Annotated[int, Field(ge=0, le=10**15)]


class _Part(BaseModel):
    """Unknown fields are passed over, so a later version may add some and keep the format's number."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class _Standing(_Part):
    state: State
    reason: Reason | None
    message: Text | None
    exit_code: Count | None
    nodes: Annotated[list[Text], Field(max_length=_MOST_LISTED)]
    started_at: Moment | None
    ended_at: Moment | None


class AttemptStatus(_Standing):
    worker: Count | None


class EventStatus(_Part):
    time: Moment
    kind: Text
    attempt: Count | None


class Resources(_Part):
    cpu: Count | None
    memory: Count | None
    gpu: Count | None
    gpu_type: Text | None
    disk: Count | None
    shm: Count | None
    shape: Text | None
    timeout: Count | None


class UsageStatus(_Part):
    elapsed_seconds: Amount | None = None
    cpu_seconds: Amount | None = None
    peak_memory_mb: Amount | None = None
    gpu_utilization: Amount | None = None
    cpu_efficiency: Amount | None = None
    memory_efficiency: Amount | None = None


class Status(_Standing):
    format: Literal[1]
    id: Id
    run_id: Id
    position: Count
    name: Text
    user: Text
    cluster: Text
    project: Text | None
    queue: Text | None
    partition: Text | None
    image: Text
    image_digest: Text | None
    workers: Count
    parameter_servers: Count
    resources: Resources
    parents: Annotated[list[Id], Field(max_length=_MOST_LISTED)]
    keeps_logs: bool
    last_task: Count | None
    """A sweep has it as its highest index."""

    tasks: dict[State, Count] | None
    created_at: Moment
    state_changed_at: Moment
    estimated_start: Moment | None
    attempts: Annotated[list[AttemptStatus], Field(max_length=MOST_ATTEMPTS)]
    events: Annotated[list[EventStatus], Field(max_length=_MOST_LISTED)]
    usage: UsageStatus
    tokens: Amount | None

    slurm_ids: list[Annotated[int, Field(ge=0, le=2**32 - 16)]]
    """Each part has one, which is 0 if it was never submitted."""
    first_tasks: list[Count]
    """Each part of a sweep starts at its index here."""
    slurm_state: Text | None
    routed: bool
    """The site's sbatch has sent it to another cluster."""
    cancel_requested: bool


def status_of(job: JobRow, detail: JobDetail, message: str | None) -> Status:
    attempts = detail.attempts[:MOST_ATTEMPTS]
    events = [event for event in detail.events if event.kind in _EVENTS][-_MOST_LISTED:]
    fields = job.to_dict(only=Status.model_fields) | {
        "format": 1,
        # A URL may carry a password or a token.
        "image": re.sub(r"(?<=://)[^/]*:[^/]*@(?=[^/]*/)|\?.*", "", job.image),
        "workers": detail.spec["workers"],
        "parameter_servers": detail.spec["launcher"]["parameter_servers"],
        "resources": detail.spec["resources"],
        "parents": detail.parents[:_MOST_LISTED],
        "keeps_logs": job.log_dir is not None,
        "last_task": max(job.layout.tasks(), default=None),
        "message": _IN_FEWER_WORDS.get(job.reason, message),
        "nodes": job.nodes[:_MOST_LISTED],
        "attempts": [_attempt(each, len(attempts)) for each in attempts],
        "events": [{"time": each.time.timestamp(), "kind": each.kind, "attempt": each.attempt} for each in events],
        "usage": asdict(detail.usage),
        "tokens": detail.cost.spent,
        "slurm_ids": [int(claim) if claim.isdecimal() else 0 for claim in job.claims],
        "first_tasks": list(map(job.layout.first_task, range(job.layout.parts))) if job.layout.is_sweep else [],
        "routed": job.routed_to is not None,
    }
    return Status.model_validate(fields)


def _attempt(attempt: Attempt, count: int) -> dict[str, Any]:
    return asdict(attempt) | {
        "message": _IN_FEWER_WORDS.get(attempt.reason, attempt.message),
        "nodes": attempt.nodes[:_MOST_LISTED] if attempt.number > count - _ATTEMPTS_WITH_NODES else [],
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
