"""A job with every question answered."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gateway.errors import Problem
from gateway.images.recipe import Recipe
from gateway.plan.mounts import is_within
from gateway.plan.outputs import KeptOutput
from gateway.site.tariff import Price
from gateway.spec.batch_script import BatchScript
from gateway.spec.image import ImageReference
from gateway.spec.job import JobSpec, Mount
from gateway.spec.matrix import Matrix
from gateway.spec.request import Files


@dataclass(frozen=True)
class Plan:
    """Site templates see this as `plan`."""

    spec: JobSpec
    """With all defaults applied."""
    requested: dict[str, Any]
    """As the user gave it, which is what `clone` starts from."""
    base: Path
    queue: str | None
    partition: str | None
    """Where the job is expected to run. `directives` has what sbatch is told."""
    image: ImageReference | None
    """None without a container."""
    recipe: Recipe | None
    mounts: tuple[Mount, ...]
    home_mounts: tuple[Mount, ...]
    """Those whose target starts with ~, which only the node can expand."""
    path: tuple[str, ...]
    outputs: tuple[KeptOutput, ...]
    environment: dict[str, str]
    """The site's variables and the job's."""
    price: Price
    billed: Price
    """What counts against a budget. It differs from `price` where the site's rates differ from Slurm's."""
    workdir: str | None
    """None for the image's own."""
    log_root: Path | None
    public_root: Path | None
    """None for a private job."""
    collect_logs: bool
    directives: dict[str, Any]
    """sbatch options for the resources and the queue."""
    cluster_options: tuple[str, ...]
    """Options that depend on what Slurm said. They go on sbatch's command line, so that `render` needs no Slurm."""
    features: dict[str, Any]
    """Shell variables that switch on what only some jobs use."""
    processes: int
    """On each node."""
    mpi: str | None
    secret_files: dict[str, Path]
    matrix: Matrix
    earlier: dict[str, list[str]]
    """The ids meant by each reference to a job outside the run."""
    gpu_flag: str | None
    scratch_root: str | None
    apptainer: str | None
    setup: tuple[str, ...]
    script: BatchScript | None
    files: Files
    """What comes with the job, for its folder."""
    route: str | None = None
    """The cluster, unless it is this host's own."""
    packers: int = 0
    """The most Slurm jobs that a packed sweep may have."""
    warnings: tuple[str, ...] = ()
    doubts: tuple[Problem, ...] = ()
    """Why Slurm may refuse it, unless a filter or a QOS comes to its aid."""

    @property
    def overcommitted(self) -> bool:
        return (self.spec.resources.cpu or self.processes) < self.processes

    @property
    def has_parents(self) -> bool:
        return bool(self.spec.depends_on or self.spec.inputs)

    @property
    def most_cost(self) -> float | None:
        """For one attempt of each task."""
        return None if self.matrix.is_open else self.price.at_most(self.matrix.count)

    def log_dir(self, folder: Path) -> Path | None:
        if not self.collect_logs:
            return None
        return self.public_folder(folder) or (self.log_root / folder.name if self.log_root else folder)

    def public_folder(self, folder: Path) -> Path | None:
        return self.public_root / folder.name if self.public_root else None


def on_snapshot(plan: Plan, snapshot: Path, *, with_mounts: bool = False) -> Plan:
    """In a container the copy takes the original's path. On the bare node the job starts in the copy.

    `with_mounts` also takes what is mounted from inside the base folder from the copy.
    """
    base = str(plan.base)

    def moved(path: str) -> str:
        return str(snapshot) + path.removeprefix(base) if is_within(path, base) else path

    def copied(mount: Mount) -> Mount:
        return (
            mount.model_copy(update={"source": moved(mount.source)})
            if with_mounts or mount.source == mount.target == base
            else mount
        )

    mounts, home_mounts = tuple(map(copied, plan.mounts)), tuple(map(copied, plan.home_mounts))
    outputs = tuple(
        replace(output, origin=moved(output.origin)) if with_mounts or output.origin == output.path else output
        for output in plan.outputs
    )
    listing = {"lists_snapshot": "yes"} if plan.has_parents else {}
    workdir = moved(plan.workdir) if plan.workdir and plan.image is None else plan.workdir
    return replace(
        plan,
        mounts=mounts,
        home_mounts=home_mounts,
        outputs=outputs,
        workdir=workdir,
        features=plan.features | {"snapshot": [snapshot, base if plan.image else snapshot]} | listing,
        base=plan.base if plan.image else snapshot,
    )
