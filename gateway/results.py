"""What the gateway reports. `--json` prints the same fields."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from gateway.lifecycle.states import ON_NODES, Reason, State


@dataclass(frozen=True, kw_only=True)
class Attempt:
    number: int
    state: State
    reason: Reason | None
    message: str | None
    exit_code: int | None
    worker: int | None
    """This worker's failure ended the attempt."""
    node: str | None = None
    """It failed on this node. Where it had several, and no one worker failed, there is none."""
    nodes: list[str]
    started_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Task:
    index: int
    values: dict[str, str]
    state: State
    reason: Reason | None
    message: str | None
    exit_code: int | None
    nodes: list[str]
    started_at: datetime | None
    ended_at: datetime | None
    silent_since: datetime | None = None
    attempts: list[Attempt]


@dataclass(frozen=True, kw_only=True)
class Event:
    time: datetime
    kind: str
    attempt: int | None
    message: str | None


@dataclass(frozen=True, kw_only=True)
class Output:
    """`path` is a path of the host. Only `Gateway.outputs` gives the size, and the state of its job or task."""

    name: str
    path: str
    size_bytes: int | None = None
    task: int | None = None
    state: State | None = None


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Usage counts all attempts. Utilization and efficiencies are percentages of what was allocated."""

    elapsed_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    gpu_utilization: float | None = None
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Costs are in tokens. `estimated_total` is the cost at the time limit, and after the end the final cost."""

    spent: float | None = None
    estimated_total: float | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """This is how a job stood when it was asked about. Another user's job has no `run_name`."""

    id: str
    run_id: str
    name: str
    user: str
    cluster: str
    project: str | None
    state: State
    reason: Reason | None
    message: str | None
    exit_code: int | None
    stale: bool
    """Slurm could not be asked, so this is the last that is known."""
    queue: str | None
    partition: str | None
    slurm_job_id: str | None
    slurm_state: str | None
    image: str
    image_digest: str | None
    nodes: list[str]
    tasks: dict[str, int] | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    state_changed_at: datetime
    estimated_start: datetime | None
    silent_since: datetime | None = None
    """It runs, and has shown no sign of life since then, which is unusually long for it."""
    run_name: str | None = None
    skipped: bool = False
    """It was cancelled because all went well, as an alarm is."""
    reused_from: str | None = None
    tasks_reused: int = 0
    """So many of the `tasks` that have succeeded were not run, since earlier jobs had their results."""

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self))


@dataclass(frozen=True)
class GitSource:
    commit: str
    dirty: bool
    """There was a change that was not committed. The job's folder has it, as a diff."""


@dataclass(frozen=True, kw_only=True)
class JobDetail(Job):
    """`status` and `wait` give a job in full. Another user's job has no `folder`."""

    spec: dict[str, Any]
    attempts: list[Attempt]
    events: list[Event]
    outputs: list[Output]
    usage: Usage
    cost: Cost
    estimated_end: datetime | None = None
    """The present attempt reaches its time limit then."""
    account: str | None
    qos: str | None = None
    suggested_resources: dict[str, Any]
    """Smaller values for `resources`, where a job that succeeded used far less than it asked."""
    parents: list[str]
    """These are the ids of the jobs that it depends on."""
    folder: str | None
    log_tail: list[str]
    """These are the last lines of a failed job's log."""
    registry: str | None = None
    """Its image was pulled from this host."""
    source: GitSource | None = None
    """Its base folder was at this git commit."""
    key: str | None = None
    """Its run was submitted with this."""


@dataclass(frozen=True, kw_only=True)
class Preview:
    """This is what `submit` would send. A job with `reuse` has either `reused_from` or `why_it_runs`."""

    name: str
    queue: str | None
    summary: str
    spec: dict[str, Any]
    script: str
    cost: Cost
    held_back: int = 0
    """A submit limit would hold back this many of its tasks for now. A job that is no sweep counts as one."""
    reused_from: str | None = None
    why_it_runs: str | None = None
    tasks_to_run: int | None = None
    """It is None for a job that is no sweep, or whose tasks are not known yet."""
    tasks_reused: int = 0
    why_cold: str | None = None
    """For this reason the tasks of a packed sweep start cold, each in a container or a shell of its own."""
    why_it_builds: str | None = None
    """For this reason its image would be built first."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run is one submission, with its retries."""

    id: str
    name: str
    key: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    state: State
    counts: dict[str, int]
    """It counts the jobs by state, where `skipped` stands for those that were cancelled because all went well."""
    failed: list[str] = field(default_factory=list)
    """These are the names of its jobs that have failed or are lost."""
    retried: int
    """`retry` has replaced this many jobs."""
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    duration_seconds: float | None
    cost: Cost


@dataclass(frozen=True, kw_only=True)
class Slot:
    """A slot is one time of a schedule. `date` and `time` are by the clock of its time zone."""

    date: str
    time: str
    key: str
    state: str
    """It is `due`, `skipped`, or the state of its run."""
    run_id: str | None
    overdue: bool


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    name: str
    file: str
    cron: str
    timezone: str
    missed: str
    paused: bool
    next_slot: datetime | None
    due: int
    overdue: int
    """So many slots should have been submitted by now, or have run past `late_after`."""
    problem: str | None
    """For this reason its next slot cannot be submitted."""
    slots: list[Slot]


@dataclass(frozen=True, kw_only=True)
class Result:
    task: int | None
    """A job that is no sweep has none."""
    state: State
    values: dict[str, str]
    metrics: dict[str, Any]
    job: str | None = None


def result_columns(results: Iterable[Result], taken: Iterable[str] = ()) -> dict[str, tuple[str, str]]:
    """Maps each heading to its field of `Result` and its name there. One that is `taken` gets that field in front."""
    listed, headings = list(results), set(taken)
    columns = {}
    for group in ("values", "metrics"):
        for name in dict.fromkeys(name for each in listed for name in getattr(each, group)):
            headings.add(heading := f"{group}.{name}" if name in headings else name)
            columns[heading] = group, name
    return columns


@dataclass(frozen=True)
class StepInput:
    path: str
    checksum: str | None
    made_by: str | None = None
    """It is the output of this JOB or JOB/TASK."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """A step is one job or task that ran. Checksums are SHA-256."""

    job: str
    name: str
    task: int | None
    values: dict[str, str]
    params: dict[str, str]
    command: str | list[str] | None
    image: str
    image_digest: str | None
    source: GitSource | None
    inputs: list[StepInput]
    outputs: dict[str, str]
    """It has the checksum of each, by name."""
    parents: list[str]
    """Each is another step, as JOB or JOB/TASK."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The steps that made a result come first, then their parents. The other fields are a published file's."""

    path: str | None = None
    output: str | None = None
    checksum: str | None = None
    changed: bool | None = None
    steps: list[Step]


@dataclass(frozen=True, kw_only=True)
class CachedImage:
    names: list[str]
    """There are none once its tag has moved on."""
    digest: str | None
    source: str | None
    path: str
    size_bytes: int
    shared: bool
    pulled_at: datetime
    last_used_at: datetime
    active_jobs: list[str]


@dataclass(frozen=True)
class Volume:
    name: str
    path: str
    size_bytes: int
    active_jobs: list[str]


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    path: str
    mode: str
    """It is `rw` if jobs may ask to write to it, or else `ro`."""
    description: str | None
    exists: bool


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """It counts a queue's nodes that are in service. Queues may share nodes."""

    nodes: int
    cpu: int
    memory_mb: int
    gpu: int


@dataclass(frozen=True, kw_only=True)
class QosInfo:
    name: str
    usage_factor: float
    """Each token counts this many times."""
    limits: dict[str, int]
    """The keys are `timeout`, `running_jobs`, `queued_jobs`, and amounts like `gpu_per_node` and `memory_per_user`."""
    budget: float | None
    balance: float | None
    """These two are in tokens, and shared by all who use it."""


@dataclass(frozen=True, kw_only=True)
class QueueInfo:
    """Sizes are MB and times are seconds. What only Slurm knows is None when it did not answer."""

    name: str
    description: str | None
    partition: str
    """It is empty for a queue that leaves the choice to Slurm."""
    state: str | None
    default: bool
    allowed: bool
    gpu_type: str | None
    defaults: dict[str, Any]
    limits: dict[str, int]
    """Each is the lowest of the queue's, the partition's and those of the user's groups."""
    rates: dict[str, float] | None
    priorities: list[str]
    shapes: dict[str, dict[str, Any]]
    total: Capacity | None
    free: Capacity | None
    """`nodes` counts those that are wholly idle."""
    jobs_waiting: int | None
    qos: list[QosInfo] = field(default_factory=list)
    """These are the partition's own, and those that the user's jobs may have here."""
    cluster: str | None = None


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Amounts are in tokens. `limit` and `balance` are None for an account without a budget."""

    account: str
    user: str | None
    """It is set for one user's share of the account."""
    projects: list[str]
    limit: float | None
    used: float
    reserved: float
    """Running jobs will add this much if they reach their time limits."""
    balance: float | None


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """Hours are allocated ones. Efficiencies are percentages, over the attempts that accounting has measured."""

    group: str | None
    jobs: int
    cpu_hours: float
    gpu_hours: float
    tokens: float
    cpu_efficiency: float | None
    memory_efficiency: float | None


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    cure: str | None = None
    """Every failure and warning has one."""


# Only `front_end/` returns the classes below, so they may change from one release to the next.


@dataclass(frozen=True)
class LogChunk:
    attempt: int
    worker: int
    stream: Literal["stdout", "stderr"]
    text: str
    """Bytes that are not UTF-8 are kept, as by the error handler `surrogateescape`."""
    time: float = 0

    def valid_text(self) -> str:
        return self.text.encode(errors="surrogateescape").decode(errors="replace")


@dataclass(frozen=True)
class GpuSample:
    index: int
    percent: int
    memory_mb: int


@dataclass(frozen=True)
class Sample:
    """A sample is one node's use in the `seconds` before `time`, which counts from the epoch."""

    time: int
    attempt: int
    seconds: int
    cpu_percent: int
    """It is a share of the CPUs that the job has on the node."""
    memory_mb: float
    peak_memory_mb: float
    """It covers this attempt so far, like `peak_scratch_mb`."""
    memory_limit_mb: int
    """It is 0 if there is none."""
    scratch_mb: float
    peak_scratch_mb: float
    gpus: tuple[GpuSample, ...]


COUNTERS = ("step", "global_step", "iteration", "epoch")


@dataclass
class Metrics:
    last: dict[str, Any] = field(default_factory=dict)
    """It holds each key's last value. One that is no finite number, such as NaN, is None."""
    history: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    axes: dict[str, str] = field(default_factory=dict)
    """It names the counter, like `step`, that was written beside each key."""
    steps: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """These are that counter's values."""
    thinning: float = 1
    """Each value of `history` stands for so many, since a large file is read in pieces."""
    broken_lines: int = 0


def is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300  # type: ignore[arg-type]


@dataclass(frozen=True)
class Measurements:
    id: str
    metrics: Metrics
    samples: dict[int, list[Sample]]


@dataclass(frozen=True)
class SiteUsage:
    group: str | None
    jobs: int
    """Each task of a sweep is one."""
    users: int
    cpu_hours: float
    gpu_hours: float
    tokens: float


@dataclass(frozen=True)
class Waste:
    """Shares are percentages of what was held. What accounting has not measured is None."""

    group: str
    jobs: int
    """Each attempt is one."""
    tokens: float
    unused_tokens: float | None
    cpu_used: float | None
    memory_used: float | None
    gpu_used: float | None
    time_used: float | None
    worst_job: str | None
    """This Slurm job left the most tokens unused."""
    asked: dict[str, int]
    fitted: dict[str, int]
    """These two are that job's `cpu`, `memory`, `gpu` and `timeout`, for each node. What it ran out of has no fit."""


JobRef = Job | str | int
"""A reference is a job, its id, the id's suffix, its Slurm job id, or its name.

A list also takes a run's id or name.
`status`, `logs` and `wait` also take the id or suffix of another user's public job.
"""
Jobs = JobRef | Iterable[JobRef]
Progress = Callable[[Mapping[str, int]], None] | None


def listed(jobs: Jobs) -> Iterable[JobRef]:
    return [jobs] if isinstance(jobs, JobRef) else jobs


def references_of(jobs: Jobs) -> list[str]:
    return [job.id if isinstance(job, Job) else str(job) for job in listed(jobs)]


def place_in_list(job: Job) -> tuple[bool, bool, float]:
    """Running jobs come first, then waiting ones, then those that have ended; the newest first in each."""
    return job.state.ended, job.state not in ON_NODES, -job.created_at.timestamp()


def plain(value: Any) -> Any:
    """Returns the value in a form that is ready for JSON."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return value.value if isinstance(value, State | Reason) else value
