"""The part of the site file that says where jobs run, how large they may be, and what they cost."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from gateway.spec.fields import (
    Count,
    Line,
    Megabytes,
    Model,
    OneOrMany,
    Positive,
    SiteTimeLimit,
    Text,
    Word,
    if_text,
    matching,
)
from gateway.spec.image import architecture_named
from gateway.spec.job import Amounts, Environment, Mount, Priority
from gateway.spec.sbatch_options import SbatchOptions, SrunOptions

NO_PARTITION = "none"
Rate = Annotated[float, Field(ge=0, le=1e9)]


def _as_option(text: str) -> str:
    return text.removeprefix("--").replace("_", "-")


def _memory_option(text: str) -> str:
    name = _as_option(text)
    return {"per-node": "mem", "per-cpu": "mem-per-cpu", "per-gpu": "mem-per-gpu"}.get(name, name)


def _absolute_source(mount: Mount) -> Mount:
    if not mount.source.startswith(("/", "~", "$HOME", "${HOME}")):
        raise ValueError(f'"{mount.source[:60]}" is a relative path, which would differ for each job. Start it with /.')
    return mount


Architecture = Annotated[Literal["amd64", "arm64", "ppc64le", "riscv64", "s390x"], if_text(architecture_named)]
VariablePattern = Annotated[Text, matching(r"(?a)[A-Za-z_]\w*\*?", "is not a name, or the start of one and a *.")]
SiteMount = Annotated[Mount, AfterValidator(_absolute_source)]


class Defaults(Amounts):
    """What a job gets when it does not say."""

    timeout: SiteTimeLimit | None = Field(None, description="Time limit, with a unit.")
    image: Line | None = Field(None, description="The image.")


class Shape(Amounts):
    """A size of worker that users pick by name."""

    queue: Line | None = Field(None, description="The queue of a job that names this shape and no queue.")
    timeout: SiteTimeLimit | None = Field(None, description="Time limit, with a unit.")
    description: Line | None = Field(None, description="Shown to users.")

    def resources(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"queue", "description"})


class Limits(Model):
    """The most that a job may ask for. A request above one is refused, never reduced."""

    cpu: Positive | None = Field(None, description="CPUs per worker.")
    memory: Megabytes | None = Field(None, description="Memory per worker, `shm` included.")
    gpu: Count | None = Field(None, description="GPUs per worker.")
    disk: Megabytes | None = Field(None, description="Scratch space per worker.")
    workers: Positive | None = Field(None, description="Workers.")
    timeout: SiteTimeLimit | None = Field(None, description="Time limit, with a unit.")


class Rates(Model):
    """Tokens per hour."""

    cpu: Rate = Field(0, description="For each CPU.")
    memory_gb: Rate = Field(0, description="For each GB of memory.")
    gpu: Rate = Field(0, description="For each GPU.")
    node: Rate = Field(0, description="For each node.")


class PrioritySettings(Model):
    """What a priority means to Slurm."""

    nice: Annotated[int, Field(ge=0, le=2_147_483_645)] | None = Field(None, description="Lowers the job's priority.")
    qos: Word | None = Field(None, description="In place of the queue's QOS.")


class Container(Model):
    """What every container gets. A job's own mount or variable of the same name wins."""

    mounts: OneOrMany[SiteMount] = Field(
        [], description="`SOURCE:TARGET[:ro]`. `$USER`, `$HOME` and `~` are expanded in the source."
    )
    environment: Environment = Field({}, description="Variables.")
    pass_variables: OneOrMany[VariablePattern] = Field(
        [], description="Variables of the node to pass on, like `FI_*`, beside `SLINGSHOT_*` and `PALS_*`."
    )


class Queue(Model):
    """A name that users pick, and what it means to Slurm."""

    partition: Line | None = Field(
        None, description="The Slurm partition, or `none` to leave it to Slurm. Default: the queue's name."
    )
    cluster: Word | None = Field(
        None, description="[Another cluster](clusters.md#under-one-slurm-database) of the same Slurm database."
    )
    description: Line | None = Field(None, description="Shown to users.")
    account: Word | None = Field(None, description="Charged when the job's project has none. Default: the user's own.")
    qos: Word | None = Field(None, description="The Slurm QOS.")
    constraint: Line | None = Field(None, description="Node features, as for sbatch. A job's own are added.")
    groups: OneOrMany[Line] = Field([], description="The Unix groups that may use it. Default: everyone.")
    architecture: Architecture | None = Field(
        None, description="Its nodes' processors, for which images are pulled. Default: the login node's."
    )
    gpu_type: Word | None = Field(None, description="The kind of GPU that jobs get.")
    gpu_vendor: Literal["nvidia", "amd"] = Field(
        "nvidia", description="Chooses Apptainer's `--nv` or `--rocm`. Unless it is given, a node may say `amd`."
    )
    memory_style: Annotated[Literal["mem", "mem-per-cpu", "mem-per-gpu", "none"], if_text(_memory_option)] = Field(
        "mem", description="The sbatch option for memory, rounded up. `none` is for whole nodes."
    )
    gpu_style: Annotated[Literal["gres", "gpus-per-node", "gpus", "none"], if_text(_as_option)] = Field(
        "gres", description="The sbatch option for GPUs. `none` is for queues that give them unasked."
    )
    mpi: Word | None = Field(None, description="srun's plugin for MPI jobs, unless their MPI is known to need another.")
    slurm: SbatchOptions = Field({}, description="Extra sbatch options by long name.")
    slurm_step: SrunOptions = Field({}, description="Extra srun options for the workers.")
    defaults: Defaults = Field(default_factory=Defaults.empty, description="What a job gets when it does not say.")
    limits: Limits = Field(default_factory=Limits.empty, description="The most that a job may ask for.")
    priorities: dict[Priority, PrioritySettings] = Field(
        {}, description="What `low`, `normal` and `high` mean. Default: `low` is `nice: 1000`."
    )
    rates: Rates | None = Field(None, description="Tokens per hour. Default: what Slurm bills.")
    container: Container = Field(default_factory=Container.empty, description="Added to the site's `container`.")


class Group(Model):
    """Settings for the members of a Unix group."""

    default_queue: Line | None = Field(None, description="In place of the site's.")
    defaults: Defaults = Field(default_factory=Defaults.empty, description="In place of the queue's.")
    limits: Limits = Field(default_factory=Limits.empty, description="In addition to the queue's.")
    own_registries: bool | None = Field(None, description="In place of the site's.")


class Project(Model):
    """A name that jobs are grouped and charged under."""

    shorthand = "account"

    account: Word | None = Field(None, description="The Slurm account to charge.")
    description: Line | None = Field(None, description="Shown to users.")
