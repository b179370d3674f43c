"""A plan is a job with every question answered."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.errors import Problem
from gateway.images.recipe import Recipe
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
    """It has all defaults applied."""
    requested: dict[str, Any]
    """These are the fields as the user gave them, which `clone` starts from."""
    base: Path
    queue: str | None
    partition: str | None
    """The job is expected to run here. `directives` has what sbatch is told."""
    image: ImageReference | None
    """It is None without a container."""
    recipe: Recipe | None
    mounts: tuple[Mount, ...]
    home_mounts: tuple[Mount, ...]
    """Their targets start with ~, which only the node can expand."""
    path: tuple[str, ...]
    outputs: tuple[KeptOutput, ...]
    environment: dict[str, str]
    """It holds the site's variables and the job's."""
    price: Price
    billed: Price
    """This counts against a budget. It differs from `price` where the site's rates differ from Slurm's."""
    workdir: str | None
    """None means the image's own."""
    log_root: Path | None
    public_root: Path | None
    """A private job has none."""
    collect_logs: bool
    directives: dict[str, Any]
    """These are sbatch's options for the resources and the queue."""
    cluster_options: tuple[str, ...]
    """These depend on what Slurm said. They go on sbatch's command line, so that `render` needs no Slurm."""
    features: dict[str, Any]
    """These shell variables switch on what only some jobs use."""
    processes: int
    """Each node runs this many."""
    mpi: str | None
    secret_files: dict[str, Path]
    matrix: Matrix
    earlier: dict[str, list[str]]
    """It maps each reference to a job outside the run to the ids that it means."""
    gpu_flag: str | None
    scratch_root: str | None
    apptainer: str | None
    setup: tuple[str, ...]
    script: BatchScript | None
    files: Files
    """These come with the job, and go into its folder."""
    route: str | None = None
    """It names the cluster, unless that is this host's own."""
    packers: int = 0
    """A packed sweep has at most this many Slurm jobs."""
    warnings: tuple[str, ...] = ()
    doubts: tuple[Problem, ...] = ()
    """Slurm may refuse the job for these reasons, unless a filter or a QOS allows it."""

    @property
    def overcommitted(self) -> bool:
        return (self.spec.resources.cpu or self.processes) < self.processes

    @property
    def has_parents(self) -> bool:
        return bool(self.spec.depends_on or self.spec.inputs)

    @property
    def most_cost(self) -> float | None:
        """It counts one attempt of each task."""
        return None if self.matrix.is_open else self.price.at_most(self.matrix.count)

    def log_dir(self, folder: Path) -> Path | None:
        if not self.collect_logs:
            return None
        return self.public_folder(folder) or (self.log_root / folder.name if self.log_root else folder)

    def public_folder(self, folder: Path) -> Path | None:
        return self.public_root / folder.name if self.public_root else None
