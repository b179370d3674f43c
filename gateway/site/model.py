"""The site file. Each field's description feeds the reference page."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from gateway.spec.fields import (
    Count,
    Line,
    Megabytes,
    Model,
    OneOrMany,
    Positive,
    SiteSeconds,
    SiteTimeLimit,
    Text,
    Word,
    if_text,
    matching,
)
from gateway.spec.image import HOST, architecture_named
from gateway.spec.job import Amounts, Command, Environment, Mount, Ports, Priority, SecretName
from gateway.spec.sbatch_options import SbatchOptions, SrunOptions
from gateway.spec.sections import ShellLines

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
    stall_timeout: SiteSeconds | None = Field(
        None, description="The silence that [ends an attempt](unattended.md#hangs), with a unit. Scripts do not get it."
    )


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
        [],
        description="More [variables to pass on](sites.md#fast-networks-and-proxies), like `OMPI_*`.",
    )
    rocm: bool = Field(True, description="Whether Apptainer's `--rocm` brings the node's AMD libraries into the image.")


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


class Paths(Model):
    """Where things are kept. `$USER`, `$HOME` and `~` are expanded."""

    state: Line | None = Field(
        None,
        description="Each user's state folder, unless they set `$GATEWAY_HOME`. A relative path starts at the home.",
    )
    jobs: Line | None = Field(None, description="Job folders. Default: `jobs` in `$GATEWAY_HOME`.")
    images: Line | None = Field(None, description="The image cache. Default: `images` in `$GATEWAY_HOME`.")
    shared_images: Line | None = Field(None, description="A read-only image cache for everyone, consulted first.")
    volumes: Line | None = Field(None, description="Users' volumes. Default: `volumes` in `$GATEWAY_HOME`.")
    unpack: Line | None = Field(
        None, description="Where pulls and builds unpack, unless `$APPTAINER_TMPDIR` is set. Default: a local disk."
    )
    public: Line | None = Field(None, description="Where public jobs are shown: a folder like `/tmp`, of mode 1777.")
    scratch: Line | None = Field(
        None, description="Node-local space for `/tmp`; variables expand on the node. Default: its `$TMPDIR` or `/tmp`."
    )
    templates: Line | None = Field(
        None,
        description="A folder whose `job.sh.j2` overrides blocks of the script. Default: `templates` beside this file.",
    )


class SlurmSettings(Model):
    """How to reach Slurm."""

    bin_dir: Line | None = Field(None, description="Where sbatch and its siblings are. Default: on `PATH`.")
    backend: Literal["commands", "pyslurm"] = Field(
        "commands", description="What reads and controls jobs: Slurm's commands, or [pyslurm](pyslurm.md)."
    )
    command_timeout: SiteTimeLimit = Field(60, description="How long one Slurm call may take.")
    submits_at_once: Annotated[int, Field(ge=1, le=32)] = Field(
        4, description="How many sbatch calls may overlap for a run of many independent jobs."
    )
    min_poll_interval: SiteSeconds = Field(
        0, description="The least time between two refreshes, shared by all of a user's commands."
    )
    patience: SiteTimeLimit = Field(
        600, description="How long `wait` bears with an unreachable Slurm, or with a job that needs a person."
    )


class ApptainerSettings(Model):
    """How to reach Apptainer."""

    path: Line | None = Field(None, description="The program. Default: `apptainer` on `PATH`, or else `singularity`.")
    setup: ShellLines = Field([], description="Shell lines to run first, like `module load apptainer`.")


class Registry(Model):
    """A place that bare image names are looked up in."""

    name: Word = Field(description="What a job's `registry` says.")
    host: Annotated[
        Text,
        matching(
            rf"(?a)(?:{HOST})(?:/[a-z0-9]+(?:[._-]+[a-z0-9]+)*)*",
            "is not a host. Write it like registry.example.org:5000, with no scheme.",
        ),
    ] = Field(description="`HOST[:PORT][/PREFIX]`.")
    insecure: bool = Field(False, description="Use plain HTTP.")
    auth: SecretName | None = Field(None, description="The name of each user's secret that holds `user:password`.")


def _distinct_names(registries: list[Registry]) -> list[Registry]:
    names = [registry.name for registry in registries]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'two are named "{repeated[0]}". Rename one.')
    return registries


RegistryList = Annotated[list[Registry], AfterValidator(_distinct_names)]


class CatalogueEntry(Model):
    """Where a dataset is."""

    shorthand = "path"

    path: Line = Field(description="A folder or file. `$USER`, `$HOME` and `~` are expanded.")
    mode: Literal["ro", "rw"] | None = Field(None, description="`ro` forbids jobs to mount it writable.")
    description: Line | None = Field(None, description="What it holds.")


class OwnCatalogues(Model):
    """A user's own file may list these beside its job fields."""

    registries: RegistryList = Field([])
    datasets: dict[Word, CatalogueEntry] = Field({})


class CatalogueImage(Model):
    """An image that users pick by name, with defaults for the jobs that run it."""

    shorthand = "image"

    image: Line = Field(description="A Docker name, an Apptainer URI or an absolute path.")
    description: Line | None = Field(None, description="Shown to users.")
    command: Command | None = Field(None, description="Default: the image's entrypoint.")
    ports: Ports = Field([], description="The ports that the command listens on.")
    environment: Environment = Field({}, description="Variables.")


class PullResources(Model):
    """What a pull job gets."""

    cpu: Positive | None = Field(None, description="CPUs. Default: 2, where the queue allows that.")
    memory: Megabytes | None = Field(None, description="Memory. Default: 2G, likewise.")
    timeout: SiteTimeLimit | None = Field(None, description="Time limit, with a unit. Default: the queue's.")


class Pulls(Model):
    """Where images are pulled and built."""

    as_job: bool = Field(
        False, description="Pull and build in a Slurm job that the real one waits for, even if the login node could."
    )
    queue: Line | None = Field(None, description="The pull job's queue. Default: `default_queue`.")
    resources: PullResources = Field(default_factory=PullResources.empty, description="What a pull job gets.")


class LogSettings(Model):
    """What becomes of jobs' output."""

    collect: bool = Field(True, description="Whether output is kept when a job does not say.")
    retention: SiteTimeLimit | None = Field(
        None, description="`sync` and `prune` delete a job's logs this long after its end. Default: never."
    )


class JobRecords(Model):
    """What becomes of jobs that have ended."""

    retention: SiteTimeLimit | None = Field(
        None, description="`sync` removes a job, with its logs and outputs, this long after its end. Default: never."
    )


class Site(Model):
    """What a cluster offers. Everything is optional."""

    default_queue: Line | None = Field(None, description="The queue of a job that names none.")
    queues: dict[Word, Queue] = Field({}, description="Default: one for each partition.")
    shapes: dict[Word, Shape] = Field({}, description="Sizes of worker, for `resources.shape`.")
    projects: dict[Line, Project] = Field({}, description="Jobs may also name projects not listed.")
    groups: dict[Line, Group] = Field({}, description="Settings by Unix group.")
    container: Container = Field(default_factory=Container.empty, description="What every container gets.")
    images: dict[Word, CatalogueImage] = Field({}, description="Names for a job's `image`.")
    registries: RegistryList = Field(
        [], description="Where a bare image name is looked up, in order. Default: Docker Hub."
    )
    own_registries: bool = Field(True, description="Whether users may add registries, or name another host.")
    datasets: dict[Word, CatalogueEntry] = Field({}, description="[Datasets](data.md), by name.")
    snapshot_limit: Megabytes = Field(500, description="The most that `base: snapshot` copies.")
    pulls: Pulls = Field(default_factory=Pulls.empty, description="Where images are pulled and built.")
    paths: Paths = Field(default_factory=Paths.empty, description="Where things are kept.")
    logs: LogSettings = Field(default_factory=LogSettings.empty, description="What becomes of jobs' output.")
    jobs: JobRecords = Field(default_factory=JobRecords.empty, description="What becomes of jobs that have ended.")
    slurm: SlurmSettings = Field(default_factory=SlurmSettings.empty, description="How to reach Slurm.")
    apptainer: ApptainerSettings = Field(default_factory=ApptainerSettings.empty, description="How to reach Apptainer.")
