"""The parts of a job file that have fields of their own."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_serializer

from gateway.spec.fields import (
    ContainerPath,
    Count,
    Line,
    Model,
    OneOrMany,
    Positive,
    Seconds,
    TaskValue,
    Text,
    TimeLimit,
    VariableName,
    Word,
    as_list,
    if_text,
    matching,
)
from gateway.util.ids import SECRET_NAME
from gateway.util.units import parse_size

Lines = OneOrMany[Line]
ShellLines = OneOrMany[Text]
ADDITIONS = ("apt", "conda", "requirements", "pip", "uv", "pixi", "run")
WHOLE_RECIPES = ("dockerfile", "definition")


class Build(Model):
    """What to add to `image`, or a file that describes the whole image. Paths start at the base folder."""

    apt: Lines = Field([], description="Debian packages.")
    conda: Line | None = Field(None, description="An `environment.yml`. Its environment comes first on `PATH`.")
    requirements: Line | None = Field(None, description="A `requirements.txt`.")
    pip: Lines = Field([], description="Python packages, as pip names them.")
    uv: Line | None = Field(None, description="A folder with a `uv.lock`, which is installed exactly.")
    pixi: Line | None = Field(None, description="A folder with a `pixi.lock`, which is installed exactly.")
    groups: Lines = Field([], description="uv's extras and groups, or pixi's environment. Default: the tool's own.")
    run: ShellLines = Field([], description="Shell commands, run last, as root.")
    dockerfile: Line | None = Field(None, description="A Dockerfile, in place of `image`.")
    target: Line | None = Field(None, description="The Dockerfile's stage to build. Default: the last.")
    definition: Line | None = Field(None, description="An Apptainer definition file, in place of `image`.")
    args: dict[VariableName, Text] = Field({}, description="Build arguments for either file.")
    context: Line | None = Field(None, description="The folder that either file copies from. Default: the base folder.")

    @property
    def file(self) -> str | None:
        """Names the file that describes the whole image, if one does."""
        return self.dockerfile or self.definition


class Dataset(Model):
    """A dataset of the site's catalogue, or of your own."""

    shorthand = "name"

    name: Word = Field(description="Its name in the catalogue.")
    mount: Line | None = Field(None, description="Path in the container. Default: `/datasets/NAME`.")
    mode: Literal["ro", "rw"] = Field("ro", description="`rw` makes it writable, if the catalogue allows that.")


class DeclaredOutput(Model):
    """A file or folder to keep."""

    name: Word = Field(description="What `gateway outputs` and other jobs' `inputs` call it.")
    path: Line = Field(description="Path in the container. A relative one starts at the base folder.")
    optional: bool = Field(False, description="Whether the job may succeed without it.")
    publish: Line | None = Field(
        None,
        description="[Put it](results.md#publishing) at this path of the cluster, which may hold `${{ VARIABLE }}`.",
    )


_OTHER_NAMES = {
    **dict.fromkeys(("horovod", "chainer", "cntk", "caffe2", "custommpi"), "mpi"),
    **dict.fromkeys(("caffe", "custom"), "plain"),
    "pytorch": "torch",
}


class Launcher(Model):
    """How the command is started on the workers."""

    shorthand = "type"

    type: Annotated[
        Literal["plain", "torch", "tensorflow", "mpi", "lightning", "jax", "ray", "dask"],
        if_text(lambda name: _OTHER_NAMES.get(name.lower(), name.lower()), str),
    ] = Field("plain", description="One of the [launchers](distributed.md#launchers).")
    processes_per_node: Positive | None = Field(
        None, description="In place of one per GPU. Under `plain`, how many a bare `torchrun` starts."
    )
    parameter_servers: Count = Field(0, description="Extra processes beside the workers, for `tensorflow`.")
    until: Literal["all", "leader"] | None = Field(
        None, description="`leader` ends the job when its first process ends. Default: that for `ray` and `dask`."
    )

    @property
    def starts_a_cluster(self) -> bool:
        """Under such a launcher, the command runs on worker 0 alone."""
        return self.type in ("ray", "dask")

    @property
    def lets_processes_rejoin(self) -> bool:
        return self.type in ("plain", "tensorflow")

    def processes(self, gpus: float | None) -> int:
        """Returns how many srun starts on each node."""
        one_per_worker = self.type not in ("torch", "mpi", "jax")
        return 1 if one_per_worker else self.processes_per_node or int(gpus or 0) or 1


FinalEvent = Literal["succeeded", "failed", "cancelled", "lost"]
RunEvent = Literal[FinalEvent, "task_failed", "stalled", "late"]
EventName = Literal["started", "requeued", RunEvent]
_ENDS: tuple[FinalEvent, ...] = get_args(FinalEvent)
THRESHOLDS = ("running_longer_than", "memory_above", "cpu_below", "gpu_below", "disk_above")


def _percent(value: Any) -> float:
    try:
        number = float(str(value).removesuffix("%"))
    except ValueError:
        number = 0
    if not 1 <= number <= 100:
        raise ValueError("is not a percentage from 1 to 100. Write it like 20%.")
    return number


def _level(text: str) -> str:
    if text.endswith("%"):
        return f"{_percent(text):g}%"
    if text.replace(".", "").isdecimal():
        raise ValueError("has no unit. Write it like 90% or 30G.")
    return f"{parse_size(text)}M"


def level_in_mb(level: str, whole_mb: int) -> float:
    return float(level[:-1]) * (whole_mb / 100 if level.endswith("%") else 1)


def _not_the_url(text: str) -> str:
    if "/" in text or ":" in text:  # The message must not repeat it.
        raise ValueError('must name a secret, not hold the URL. Store the URL with "gateway secret set NAME".')
    return text


Percent = Annotated[float, BeforeValidator(_percent, json_schema_input_type=str | float)]
Level = Annotated[Text, AfterValidator(_level)]
Address = Annotated[Text, matching(r"(?a)\w[\w.+=@-]{0,253}", "is not one address. Write it like ada@example.org.")]
WebhookSecret = Annotated[
    Text,
    AfterValidator(_not_the_url),
    matching(SECRET_NAME, "is not the name of a secret. Store the URL with gateway secret set."),
]


class RunNotify(Model):
    """Alerts for a whole run: at its first failure, or else at its end."""

    webhook_secret: WebhookSecret | None = Field(None, description="A secret that holds the URL to post to.")
    email: Address | None = Field(None, description="Slurm mails each job that fails, and the end of the last ones.")
    events: OneOrMany[RunEvent] = Field(
        default_factory=lambda: list[RunEvent]([*_ENDS, "late"]),
        description="Which [events](alerts.md#events) to tell of. Default: each end, and `late`.",
    )

    def model_post_init(self, context: Any) -> None:
        if not (self.webhook_secret or self.email):
            raise ValueError("names nobody to tell. Add email or webhook_secret.")


class Notify(Model):
    """Alerts by email and by webhook."""

    events: OneOrMany[EventName] = Field(
        default_factory=lambda: list[EventName]([*_ENDS, "task_failed", "late"]),
        description="Which [events](alerts.md#events) to tell of. Default: each end, `task_failed` and `late`.",
    )
    email: Address | None = Field(None, description="Slurm mails the events to this address.")
    webhook_secret: WebhookSecret | None = Field(
        None, description="A secret that holds the URL to which events and thresholds are posted."
    )
    running_longer_than: TimeLimit | None = Field(None, description="Alert once the job has run this long.")
    memory_above: Level | None = Field(None, description="Alert above this much memory on a node, like `90%` or `30G`.")
    cpu_below: Percent | None = Field(None, description="Alert when a node's CPUs stay below this percentage for 5m.")
    gpu_below: Percent | None = Field(None, description="Alert when a GPU stays below this percentage for 5m.")
    disk_above: Level | None = Field(
        None, description="Alert above this much scratch on a node, like `50G`, or `90%` of `resources.disk`."
    )


Tries = Annotated[int, Field(ge=0, le=1000)]
Factor = Annotated[float, Field(ge=1, le=100)]
ExitCode = Annotated[int, Field(ge=1, le=255)]


class Retries(Model):
    """What to do when the job fails. Preemption and node failure spend no retries."""

    shorthand = "job"

    job: Tries = Field(0, description="How often the whole job is started again.")
    replica: Tries = Field(
        0, description="How often a failed worker is [restarted](unattended.md#restarting-in-place) in place."
    )
    exit_codes: OneOrMany[ExitCode] = Field(
        [], description="Retry only after these. Default: after any failure but a timeout."
    )
    delay: Seconds = Field(0, description="The least time before a retry.")
    memory_factor: Factor | None = Field(None, description="Multiplies the memory after an out-of-memory kill.")
    timeout_factor: Factor | None = Field(None, description="Retries after a timeout, and multiplies the time limit.")


class _Switch(Model):
    """`true` turns such a section on, with its defaults."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {} if str(data).lower() == "true" else data


class Checkpoint(_Switch):
    """Warns the program before its time limit, and continues it in a new attempt unless it then exits 0."""

    signal: Annotated[
        Literal["USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "URG", "XCPU"],
        if_text(lambda name: name.upper().removeprefix("SIG"), str),
    ] = Field("USR1", description="The warning.")
    before: TimeLimit | None = Field(
        None, description="How long before the limit it comes; at least 15s. Default: 2m, or half of a shorter limit."
    )
    max_continuations: Tries = Field(10, description="After this many the job fails as `timeout`.")


MAX_TASKS = 100_000
MAX_JOBS = 10_000


def _count_or_share(value: Any) -> int | str:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{1,9}", text) and int(text):
        return int(text)
    if (share := re.fullmatch(r"([0-9]{0,3}\.?[0-9]{1,2}) ?%", text)) and 0 < float(share[1]) <= 100:
        return f"{float(share[1]):g}%"
    raise ValueError("is neither a number of tasks nor a share of them. Write it like 20 or 5%, or leave it out.")


MaxFailures = Annotated[int | str, PlainValidator(_count_or_share, json_schema_input_type=Positive | str)]
Bound = Annotated[int, Field(ge=-(10**15), le=10**15)]


def reference_to(job: Any) -> Any:
    """In Python, a job that was submitted stands for its id, and a spec for its name."""
    return getattr(job, "id", None) or getattr(job, "name", job)


JobReference = Annotated[Line, BeforeValidator(reference_to)]


class Dependency(Model):
    """A job that has to end first."""

    shorthand = "job"

    @classmethod
    def expand(cls, data: Any) -> Any:
        return super().expand(reference_to(data))

    job: JobReference = Field(description="A name in the same file, or the id of an earlier job or run.")
    when: Literal["succeeded", "unsuccessful", "ended"] = Field(
        "succeeded", description="The end to wait for. `unsuccessful` is failed or cancelled."
    )
    each: bool = Field(False, description="Start each task once the task of that sweep with its values has succeeded.")
    by: OneOrMany[VariableName] = Field(
        [],
        description="Have a task for each [group](sweeps.md#grouping) of that sweep's tasks with equal values here.",
    )

    @property
    def pairing(self) -> str | None:
        """Names the field by which the job's tasks follow those of the parent, if they do."""
        return "by" if self.by else "each" if self.each else None

    def model_post_init(self, context: Any) -> None:
        if self.each and self.by:
            raise ValueError('"each" follows one task, and "by" a group of them. Keep one.')
        if self.pairing and self.when != "succeeded":
            cause = f'"{self.pairing}" waits for {"tasks" if self.by else "a task"} to succeed'
            raise ValueError(f'{cause}, so it cannot go with "when: {self.when}". Keep one.')


class Input(Model):
    """Another job's output, read-only. It implies a dependency on that job."""

    job: JobReference = Field(description="A name in the same file, or the id of an earlier job.")
    output: Word = Field(description="The name of one of its outputs.")
    mount: ContainerPath = Field(description="Where it appears in the container.")


def _pair(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("must be [FROM, BELOW], like [0, 100].")
    return value


class Axis(Model):
    """The values of one variable in a sweep: a list, a glob or a range."""

    shorthand = "values"

    values: list[TaskValue] | None = Field(None, description="The values. A bare list means this.")
    glob: Line | None = Field(None, description="The paths that match, from the base folder.")
    when: Literal["submit", "start"] | None = Field(
        None, description="When `glob` is matched. Default: `start` in a job with parents, otherwise `submit`."
    )
    range: Annotated[list[Bound], BeforeValidator(_pair)] | None = Field(None, description="`[FROM, BELOW]`.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict):
            if len(data.keys() - ({"when"} if "glob" in data else set())) != 1 or data.keys() == {"when"}:
                raise ValueError("must be a list, {glob: PATTERN} or {range: [FROM, BELOW]}. Give one of them.")
            return data
        values = as_list(data, MAX_TASKS + 1)
        return {"values": values if isinstance(values, list) else [values]}

    @model_serializer
    def _as_written(self) -> Any:
        if self.values is not None:
            return self.values
        return {name: value for name, value in self if value is not None}


class Reuse(_Switch):
    """Skips the job if an earlier one has succeeded with the same fields, image, parents and files."""

    watch: Lines | None = Field(
        None,
        description="The paths or globs of the base folder that count, like `raw/${{ SAMPLE }}/`. Default: all.",
    )
    ignore: Lines = Field([], description="Paths and globs that do not count, and variables written as `$NAME`.")
