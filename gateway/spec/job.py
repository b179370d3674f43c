"""The job file. Each field's description feeds the JSON Schema and the reference page."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PlainValidator, Tag

from gateway.spec import sections
from gateway.spec.fields import (
    Gpus,
    Line,
    Megabytes,
    Memory,
    Model,
    MountTarget,
    OneOrMany,
    Positive,
    Seconds,
    TaskValue,
    Text,
    TimeLimit,
    VariableName,
    Word,
    as_list,
    as_text,
    matching,
)
from gateway.spec.sbatch_options import SbatchOptions, SrunOptions
from gateway.spec.variables import as_variables, not_reserved
from gateway.util.ids import SECRET_NAME
from gateway.util.units import parse_duration

NO_IMAGE = "none"


def _variables(value: Any) -> Any:
    """Docker Compose's list of NAME=VALUE reads the same as a mapping."""
    if not (isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value)):
        return value
    pairs = dict(item.split("=", 1) for item in value)
    if len(pairs) < len(value):
        raise ValueError("sets a variable twice. Keep one.")
    return pairs


def _secrets(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return value
    return {variable: secret or variable for variable, _, secret in (name.partition("=") for name in names)}


def _volumes(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError('must be a mapping, like {cache: ~/.cache}. For a path of the cluster, use "mounts".')
    return value


def _command(value: Any) -> str | list[str]:
    is_list = isinstance(value, list | tuple)
    words = [as_text(word) for word in (value if is_list else [value])]
    if not all(isinstance(word, str) for word in words):
        raise ValueError('must be text or a list of words. If it holds ": " or starts with a bracket, quote it.')
    if not words or not words[0].strip():
        raise ValueError("is empty. Give a command, or leave the field out.")
    return words if is_list else str(words[0])


def _moment(value: Any) -> str:
    """Returns a time in UTC, or `now+SECONDSs`, which stays relative so that a repeated request is the same."""
    text = str(value).strip()
    if delay := re.fullmatch(r"(?:now\s*)?\+\s*(.+)|now", text):
        return f"now+{parse_duration(delay[1] or '0s')}s"
    try:
        return datetime.fromisoformat(text).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        advice = "Write it like 2030-01-31T22:00 (local time), 2030-01-31T22:00Z or now+2h."
        raise ValueError(f'"{text[:40]}" is not a date and time. {advice}') from None


def _matrix(value: Any) -> Any:
    """Its keys become the names of variables, as a table's headings do."""
    value = value if isinstance(value, Mapping) else as_list(value, sections.MAX_TASKS + 1)
    return list(map(_keyed_by_variables, value)) if isinstance(value, list) else _keyed_by_variables(value)


def _keyed_by_variables(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return dict(zip(as_variables(map(str, value)), value.values(), strict=True))


def _form_of_matrix(value: Any) -> str:
    return "[rows]" if isinstance(value, list | tuple) else "[axes]" if isinstance(value, dict) else "[file]"


OwnVariable = Annotated[VariableName, AfterValidator(not_reserved)]
Environment = Annotated[
    dict[OwnVariable, Text], BeforeValidator(_variables, json_schema_input_type=dict[str, Text | None] | list[str])
]
SecretName = Annotated[
    Text, matching(SECRET_NAME, "is not the name of a secret. Store the value with gateway secret set.")
]
SecretVariables = Annotated[
    dict[OwnVariable, SecretName], BeforeValidator(_secrets, json_schema_input_type=dict[str, str] | list[str] | str)
]
MatrixField = Annotated[
    Annotated[dict[OwnVariable, sections.Axis], Tag("[axes]")]
    | Annotated[list[dict[OwnVariable, TaskValue]], Tag("[rows]")]
    | Annotated[Line, Tag("[file]")],
    Discriminator(_form_of_matrix),
    BeforeValidator(_matrix),
]
ReuseField = Annotated[
    sections.Reuse | None,
    BeforeValidator(
        lambda value: None if str(value).lower() == "false" else value,
        json_schema_input_type=sections.Reuse | bool | None,
    ),
]
Command = Annotated[str | list[str], PlainValidator(_command, json_schema_input_type=Text | list[Text])]
Moment = Annotated[str, BeforeValidator(_moment)]
Version = Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]
ModuleName = Annotated[Line, matching(r"[^-\s]\S*", "is not the name of one module. Write it like [gcc/13, openmpi].")]
Mode = Literal["ro", "rw"]
Priority = Literal["low", "normal", "high"]
Port = Annotated[int, Field(ge=1, le=65535)]
Ports = Annotated[OneOrMany[Port], AfterValidator(lambda ports: list(dict.fromkeys(ports)))]


class Mount(Model):
    """A folder or file of the cluster, seen inside the container."""

    shorthand = "source"

    source: Line = Field(
        description="Path on the cluster. `~` is your home; a relative path starts at the base folder."
    )
    target: MountTarget = Field(description="Path in the container. `~` is its home.")
    mode: Mode = Field("rw", description="`ro` makes it read-only.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        parts = data.split(":")
        if len(parts) not in (2, 3):
            cure = "For a path with a colon, write {source: ..., target: ...}."
            raise ValueError(f'"{data[:60]}" is not SOURCE:TARGET or SOURCE:TARGET:ro. {cure}')
        return dict(zip(("source", "target", "mode"), parts, strict=False))


class Amounts(Model):
    """The size of a worker."""

    cpu: Positive | None = Field(None, description="CPUs. Default: the site's, and at least one for each process.")
    memory: Memory | None = Field(None, description="Memory, like `4G`, or `all` of the node's. A bare number is MB.")
    gpu: Gpus | None = Field(
        None, description="GPUs. With a share of one, like `0.25`, a sweep is [packed](sweeps.md#packing)."
    )
    gpu_type: Word | None = Field(None, description="The kind of GPU, as Slurm names it.")
    disk: Megabytes | None = Field(None, description="Scratch space guaranteed at `/tmp`.")
    shm: Megabytes | None = Field(None, description="Space guaranteed at `/dev/shm`. It is added to `memory`.")
    exclusive: bool | None = Field(None, description="`true` takes whole nodes, with all their CPUs and GPUs.")

    @property
    def gpus(self) -> int:
        """Counts the whole GPUs that a worker sees."""
        return math.ceil(self.gpu or 0)

    @property
    def tasks_per_gpu(self) -> int | None:
        """It is None unless `gpu` is a share. The margin is for floats, in which 1 / (1 / 93) is less than 93."""
        return int(min(1 / self.gpu, sections.MAX_TASKS) + 1e-9) if self.gpu and self.gpu < 1 else None


class Resources(Amounts):
    """What each worker gets."""

    shape: Word | None = Field(None, description="One of the site's shapes, which `gateway queues` lists.")
    timeout: TimeLimit | None = Field(
        None, description="Time limit, like `90m` or `12:00:00`. A bare number is seconds."
    )


class Logs(Model):
    """What becomes of the job's output."""

    collect: bool | None = Field(None, description="Whether output is kept. The site sets the default.")
    dir: Line | None = Field(None, description="Keep logs in a folder named after the job, below this one.")


class JobSettings(Model):
    """Everything about a job but its name: what defaults may set."""

    version: Version = Field(1, description="The version of the file format.")
    image: Line | None = Field(
        None,
        description="A Docker name, an Apptainer URI, a `.sif` or sandbox path, a name of the site's, or `none`.",
    )
    command: Command | None = Field(
        None, description="Text runs under bash (or sh); a list meets no shell. Default: the image's entrypoint."
    )
    args: list[Text] = Field(
        [],
        description="Words for the image's entrypoint in place of its `CMD`, a list `command` or a `script`.",
    )
    script: Line | None = Field(None, description="An [sbatch script](scripts.md), in place of `image` and `command`.")
    build: sections.Build | None = Field(None, description="What to [build](building.md) into the image.")
    writable: bool = Field(
        False,
        description="Let the job write anywhere in the image, and use its home. A Dockerfile turns it on.",
    )
    user: Literal["self", "root"] = Field("self", description="`root` makes the job root inside its container.")
    prepare: Command | None = Field(
        None, description="Runs once on every node, in the container, before any worker starts."
    )
    registry: Word | None = Field(None, description="The one registry to ask for a bare name. Default: each in order.")
    registry_auth: SecretName | None = Field(None, description="A secret that holds the registry's `user:password`.")
    workdir: Line | None = Field(None, description="Where the command starts. Default: the base folder.")
    base: Literal["live", "snapshot", "none"] = Field(
        "live",
        description="`live` mounts the job file's folder at its own path, `snapshot` a copy, `none` nothing.",
    )
    environment: Environment = Field({}, description="Variables, which arrive exactly as written.")
    modules: OneOrMany[ModuleName] = Field(
        [], description="[Environment modules](scripts.md#without-a-container) to load on each node."
    )
    params: dict[OwnVariable, Text] = Field(
        {}, description="[Parameters](pipelines.md#parameters) with their defaults, for `--param` to set."
    )
    path: sections.Lines = Field([], description="Folders to put before the image's `PATH`.")
    unset: OneOrMany[VariableName] = Field([], description="Variables to remove.")
    secrets: SecretVariables = Field(
        {}, description="`[NAME]` or `{VARIABLE: secret-name}`, from `gateway secret set`."
    )
    mounts: OneOrMany[Mount] = Field([], description="`SOURCE:TARGET[:ro]`, or `{source, target, mode}`.")
    volumes: Annotated[dict[Word, MountTarget], BeforeValidator(_volumes)] = Field(
        {}, description="`{NAME: TARGET}`: [folders](data.md#volumes) that outlive jobs."
    )
    datasets: OneOrMany[sections.Dataset] = Field([], description="[Datasets](data.md) to mount, by name.")
    outputs: list[sections.DeclaredOutput] = Field([], description="Files and folders to [keep](data.md).")
    resources: Resources = Field(default_factory=Resources.empty, description="What each worker gets.")
    timeout: TimeLimit | None = Field(None, exclude=True, description="The same as `resources.timeout`.")
    workers: Positive = Field(1, description="Nodes, allocated together.")
    launcher: sections.Launcher = Field(
        default_factory=sections.Launcher.empty, description="A launcher's name, or the full form."
    )
    retries: sections.Retries = Field(
        default_factory=sections.Retries.empty, description="A number of retries, or the full form."
    )
    checkpoint: sections.Checkpoint | None = Field(None, description="Continue past the time limit, in new attempts.")
    stall_timeout: Seconds | None = Field(
        None,
        description="End an attempt that is [silent](unattended.md#hangs) for this long, like `20m`. `0` is never.",
    )
    depends_on: Annotated[OneOrMany[sections.Dependency], BeforeValidator(sections.reference_to)] = Field(
        [], description="Names in the same file, ids of earlier jobs, or `{job, when, each, by}`."
    )
    inputs: list[sections.Input] = Field([], description="Other jobs' outputs, read-only.")
    matrix: MatrixField | None = Field(
        None,
        description="A [sweep](sweeps.md): variables to combine, a list of rows, or a CSV, TSV or JSON Lines file.",
    )
    pack: bool = Field(False, description="Run the tasks in [a few Slurm jobs](sweeps.md#packing).")
    max_parallel: Positive | None = Field(None, description="The most tasks that run at once.")
    max_failures: sections.MaxFailures | None = Field(
        None,
        description="[Cancel the rest](unattended.md#failing-fast) after this many failed tasks, like `20` or `5%`.",
    )
    reuse: ReuseField = Field(None, description="`true` or `{watch: [PATHS]}` [skips](reuse.md) an unchanged job.")
    cluster: Word | None = Field(None, description="One of your [clusters](clusters.md). Default: this host's own.")
    queue: Line | None = Field(None, description="A queue of the site; without a site file, a partition.")
    project: Line | None = Field(None, description="Groups jobs, and is charged if the site maps it to an account.")
    priority: Priority = Field("normal", description="The queue says what each means.")
    visibility: Literal["private", "public"] = Field(
        "private", description="`public` lets colleagues [see](sharing.md) the job's status and logs."
    )
    ports: Ports = Field([], description="Ports that the job [listens on](interactive.md#ports).")
    keep_alive: bool = Field(False, description="Hold the container until its timeout, also after the command ends.")
    logs: Logs = Field(default_factory=Logs.empty, description="What becomes of the job's output.")
    notify: sections.Notify | None = Field(None, description="[Alerts](alerts.md) by email and by webhook.")
    start_at: Moment | None = Field(None, description="Earliest start, like `2030-01-31T22:00` or `now+2h`.")
    slurm: SbatchOptions = Field({}, description="Extra sbatch options by long name. `true` gives a bare flag.")
    slurm_step: SrunOptions = Field({}, description="Extra srun options for the workers, like `cpu-bind`.")

    @property
    def axes(self) -> dict[str, sections.Axis]:
        return self.matrix if isinstance(self.matrix, dict) else {}

    @property
    def has_parents(self) -> bool:
        return bool(self.depends_on or self.inputs)

    @property
    def follows(self) -> dict[str, list[str]]:
        """Names the sweeps whose tasks this job's tasks wait for, each with the variables that group those, if any."""
        return {each.job: each.by for each in self.depends_on if each.pairing}

    def given(self) -> dict[str, Any]:
        """Returns the fields that were set, in their full form, ready to merge or to store."""
        data = self.model_dump(mode="json", exclude_unset=True)
        if "reuse" in data and self.reuse is None:
            data["reuse"] = False  # None would read as not given.
        if self.timeout:
            data["resources"] = {**data.get("resources", {}), "timeout": self.timeout}
        return data

    def model_post_init(self, context: Any) -> None:
        if self.timeout and self.resources.timeout not in (None, self.timeout):
            raise ValueError("timeout and resources.timeout differ. Keep one.")


class JobSpec(JobSettings):
    """One container job."""

    name: Annotated[Line, Field(max_length=1000)] = Field(description="Any one line of text.")

    def with_whole_gpus(self) -> "JobSpec":
        """Returns the job with the one GPU that it sees in place of a share."""
        if not self.resources.tasks_per_gpu:
            return self
        return self.model_copy(update={"resources": self.resources.model_copy(update={"gpu": 1})})
