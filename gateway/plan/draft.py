"""What planning works on: a job with the problems found so far, and what is known of the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from gateway.errors import Problem
from gateway.plan.plan import Plan
from gateway.site.config import Config
from gateway.site.model import NO_PARTITION, Queue
from gateway.slurm.accounts import Association, Qos, QosAccess, default_account
from gateway.slurm.rows import Node, Partition
from gateway.slurm.sbatch import Forecast
from gateway.slurm.values import satisfies
from gateway.spec.document import KeyPath
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, blame, merge, strongest
from gateway.spec.matrix import Matrix
from gateway.spec.request import JobRequest
from gateway.store.secrets import Secrets
from gateway.util.programs import user_name

_FILTERS = ("JobSubmitPlugins", "CliFilterPlugins")


@dataclass(frozen=True)
class ClusterView:
    """Slurm says this of the cluster and the user. Without an answer it is empty, and all is taken on trust."""

    partitions: Sequence[Partition] = ()
    nodes: Sequence[Node] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    access: Sequence[QosAccess] = ()
    associations: Sequence[Association] = ()
    is_wrapped: bool = False

    @cached_property
    def has_filter(self) -> bool:
        return any(self.settings.get(name, "(null)") not in ("(null)", "") for name in _FILTERS)

    @cached_property
    def may_change_jobs(self) -> bool:
        """If something may, only Slurm can say where a job goes, and whether it fits there."""
        return self.has_filter or self.is_wrapped

    @property
    def default_partition(self) -> Partition | None:
        return next((each for each in self.partitions if each.default), None)

    def partition_of(self, name: str, queue: Queue) -> str | None:
        """Returns what sbatch is told. A queue with no partition of its own or of its name may be a QOS or a route."""
        if queue.partition:
            return None if queue.partition == NO_PARTITION and not self.partition(NO_PARTITION) else queue.partition
        is_route = self.partitions and not self.partition(name) and (queue.qos or queue.constraint or self.has_filter)
        return None if is_route else name

    def usual_qos(self, account: str | None) -> str | None:
        account = account.lower() if account else default_account(self.associations, user_name())
        return next((each.usual for each in self.access if each.account == account), None)

    def partition(self, name: str | None) -> Partition | None:
        return next((each for each in self.partitions if each.name == name), None)

    def nodes_of(self, partitions: str | None, constraint: str | None = None) -> list[Node]:
        """A job that names no partition goes to the default one, unless a filter may send it anywhere."""
        if not partitions and self.default_partition and not self.has_filter:
            partitions = self.default_partition.name
        names = set(partitions.split(",")) if partitions else None
        nodes = (node for node in self.nodes if names is None or names.intersection(node.partitions))
        return [node for node in nodes if not constraint or satisfies(node.features, constraint)]


class Lookup(Protocol):
    """Answers for what a job refers to. Only a job that is about to be submitted has one, so it has to exist by now."""

    def cluster(self, route: str | None) -> ClusterView:
        """Raises an `InputError` if there is no cluster of that name."""

    def jobs(self, reference: str) -> list[str]:
        """Returns the ids of the recorded jobs that the reference means."""

    def active_routes(self, job_ids: Sequence[str]) -> set[str | None]:
        """Returns the clusters on which some of these jobs are still active."""

    def matrix(self, job_id: str) -> Matrix: ...

    def forecast(self, trial: Plan) -> Forecast | None:
        """Returns what Slurm would do with the job, if that is worth asking."""

    def would_reject(self, trial: Plan) -> bool:
        """Asks Slurm in any case, and refuses nothing."""


@dataclass
class Draft:
    """A draft is a job while it is planned. `route` names its cluster, unless that is this host's own."""

    request: JobRequest
    route: str | None
    config: Config
    cluster: ClusterView
    lookup: Lookup | None
    layers: list[Layer] = field(default_factory=list)
    """The weakest comes first."""
    spec: JobSpec = field(init=False)
    queue_name: str | None = None
    queue: Queue = field(default_factory=Queue.empty)
    named_partition: str | None = None  # sbatch is told this.
    matrix: Matrix = field(default_factory=Matrix)
    earlier: dict[str, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    doubts: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def base(self) -> Path:
        return self.request.base

    @property
    def partition(self) -> Partition | None:
        """It is the named one, or else the default. It is None if Slurm was not asked, or several are named."""
        return self.cluster.partition(self.named_partition) if self.named_partition else self.cluster.default_partition

    @property
    def shown_queue(self) -> str | None:
        return self.queue_name or (self.partition.name if self.partition else None)

    @property
    def fields(self) -> dict[str, Any]:
        return merge(*(layer.data for layer in self.layers))

    def refuse(self, path: KeyPath, message: str, *, sure: bool = True) -> None:
        """Unless the fault is `sure`, it is only a doubt, and Slurm is asked before a refusal."""
        source = strongest(self.layers, path)
        # The user can change only the shape, not its amounts.
        blamed = ("resources", "shape") if source and source.at[:1] == ("shapes",) else path
        problem = blame(self.layers, blamed, message, self.request.own)
        if not sure:
            self.doubts.append(problem)
        # A field that was set aside as broken has an error of its own.
        elif not self.is_broken(str(path[0])) or (len(path) > 1 and path[0] == "resources"):
            self.problems.append(problem)

    def require_secret(self, path: KeyPath, name: str | None) -> None:
        if name and self.lookup and (missing := Secrets(self.config.home).missing(name)):
            self.refuse(path, missing)

    @property
    def is_packed(self) -> bool:
        spec = self.spec
        return bool(spec.follows or (self.matrix and (spec.pack or spec.resources.tasks_per_gpu or self.matrix.late)))

    def is_broken(self, name: str) -> bool:
        return any(name in layer.broken for layer in self.layers)
