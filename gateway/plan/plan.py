"""A plan is a job with every question answered."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gateway.errors import Problem
from gateway.images.recipe import Recipe
from gateway.site.tariff import Price
from gateway.spec.document import Files
from gateway.spec.image import ImageReference
from gateway.spec.job import JobSpec, Mount
from gateway.spec.matrix import Matrix

if TYPE_CHECKING:
    from gateway.spec.batch_script import BatchScript

How = Literal["parent", "folder", "mount", "scratch", "own"]
"""An output is written into a bind of its parent or itself, copied from a mount or scratch, or already in place."""


@dataclass(frozen=True)
class KeptOutput:
    name: str
    path: str
    optional: bool
    how: How
    origin: str = ""

    @property
    def bound_at(self) -> str | None:
        return {"parent": posixpath.dirname(self.path), "folder": self.path}.get(self.how)


@dataclass(frozen=True)
class Plan:
    """Site templates see these fields under `plan`. What a job lacks, such as a container, is None."""

    queue: str | None
    partition: str | None
    """The job is expected to run here. `directives` has what sbatch is told."""
    price: Price
    billed: Price
    """This counts against a budget. It differs from `price` where the site's rates differ from Slurm's."""
    spec: JobSpec
    requested: dict[str, Any]
    """These are the fields as the user gave them, which `clone` starts from. `spec` has the defaults too."""
    base: Path
    image: ImageReference | None
    recipe: Recipe | None
    mounts: tuple[Mount, ...]
    home_mounts: tuple[Mount, ...]
    """Their targets start with ~, which only the node can expand."""
    path: tuple[str, ...]
    outputs: tuple[KeptOutput, ...]
    environment: dict[str, str]
    """It holds the site's variables and the job's."""
    workdir: str | None
    """None means the image's own."""
    log_root: Path | None
    public_root: Path | None
    collect_logs: bool
    directives: dict[str, Any]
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
    setup: tuple[str, ...]
    script: "BatchScript | None"
    files: Files
    route: str | None = None
    """It names the cluster, unless that is this host's own."""
    packers: int = 0
    """A packed sweep has at most this many Slurm jobs."""
    why_cold: str | None = None
    """For this reason each task of a packed sweep gets a container, or a shell, of its own."""
    warnings: tuple[str, ...] = ()
    doubts: tuple[Problem, ...] = ()
    """Slurm may refuse the job for these reasons, unless a filter or a QOS allows it."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def overcommitted(self) -> bool:
        return (self.spec.resources.cpu or self.processes) < self.processes

    @property
    def most_cost(self) -> float | None:
        """It counts one attempt of each task."""
        return None if self.matrix.is_open else self.price.at_most(self.matrix.count)

    @property
    def output_folders(self) -> list[str]:
        """The job's folders cover these paths in the container, outer ones first."""
        return sorted({output.bound_at for output in self.outputs if output.bound_at})

    def log_dir(self, folder: Path) -> Path | None:
        if not self.collect_logs:
            return None
        return self.public_folder(folder) or (self.log_root / folder.name if self.log_root else folder)

    def public_folder(self, folder: Path) -> Path | None:
        return self.public_root / folder.name if self.public_root else None
