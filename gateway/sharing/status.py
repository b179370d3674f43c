"""The status file of a public job. Only what is named here leaves the owner, and only this much is believed."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from gateway.lifecycle.states import Reason, State
from gateway.util.ids import JOB_ID

STATUS_FILE = "status.json"
MOST_ATTEMPTS = 1000
MOST_LISTED = 256
"""It limits the nodes, the events and the parents."""
END_OF_TIME = 2**33

_LONGEST_TEXT = 2000
# Control characters, line breaks, and the marks that reorder text.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
    nodes: Annotated[list[Text], Field(max_length=MOST_LISTED)]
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
    parents: Annotated[list[Id], Field(max_length=MOST_LISTED)]
    keeps_logs: bool
    last_task: Count | None
    """A sweep has it as its highest index."""

    tasks: dict[State, Count] | None
    created_at: Moment
    state_changed_at: Moment
    estimated_start: Moment | None
    attempts: Annotated[list[AttemptStatus], Field(max_length=MOST_ATTEMPTS)]
    events: Annotated[list[EventStatus], Field(max_length=MOST_LISTED)]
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
