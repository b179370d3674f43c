"""Which nodes can run a job, and the most that Slurm will allocate on each of them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gateway.errors import suggest
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.resources import cpu_count, total_memory
from gateway.site.queues import Queue
from gateway.slurm import values
from gateway.slurm.rows import Node, Partition
from gateway.spec.job import Amounts, JobSpec
from gateway.util.units import count_of, format_size


def gpus_of(node: Node, gpu_type: str | None) -> int:
    return node.gpus.get(gpu_type, 0) if gpu_type else sum(node.gpus.values())


def as_sent(resources: Amounts, queue: Queue) -> Amounts:
    return resources.model_copy(update={"gpu": None}) if queue.gpu_style == "none" else resources


def fits(node: Node, resources: Amounts) -> bool:
    return (
        node.cpus >= (resources.cpu or 1)
        and (node.memory_mb >= (total_memory(resources) or 0) or not node.tracks_memory)
        and gpus_of(node, resources.gpu_type) >= (resources.gpu or 0)
        and (node.disk_mb == 0 or node.disk_mb >= (resources.disk or 0))
    )


def constraint_of(spec: JobSpec, queue: Queue) -> str:
    given = list(
        dict.fromkeys(filter(None, (queue.constraint, queue.slurm.get("constraint"), spec.slurm.get("constraint"))))
    )
    return "&".join(
        f"({each})" if len(given) > 1 and re.fullmatch(r"[^\[(]*\|[^\[(]*", each) else each for each in given
    )


def candidate_nodes(draft: Draft, cluster: ClusterView) -> list[Node]:
    """A filter may send a job that names no partition anywhere."""
    assumed = None if cluster.has_filter or not draft.partition else draft.partition.name
    return cluster.nodes_of(draft.named_partition or assumed, constraint_of(draft.spec, draft.queue))


def check_fit(draft: Draft, nodes: Sequence[Node], cluster: ClusterView, elsewhere: Callable[[], str | None]) -> None:
    """Slurm skips this check for a job that is submitted held."""
    resources, workers = as_sent(draft.spec.resources, draft.queue), draft.spec.workers
    fitting = sum(fits(node, resources) for node in nodes)
    if draft.problems or not nodes or fitting >= workers:
        return
    anywhere = cluster.has_filter and not draft.named_partition
    queue, cure = "the cluster" if anywhere else f'queue "{draft.shown_queue}"', elsewhere() or "Ask for less."
    types, memory = {kind for node in nodes for kind in node.gpus if kind}, total_memory(resources) or 0
    largest: list[tuple[str, int, int, Callable[[int], str]]] = [
        ("cpu", resources.cpu or 1, max(node.cpus for node in nodes), str),
        ("memory", memory, max(node.memory_mb if node.tracks_memory else memory for node in nodes), format_size),
        ("gpu", resources.gpu or 0, max(gpus_of(node, None) for node in nodes), str),
        ("disk", resources.disk or 0, max(node.disk_mb for node in nodes) or resources.disk or 0, format_size),
    ]
    faults: dict[tuple[str, ...], str] = {
        ("resources", name): f"{show(asked)} is more than any node of {queue} has ({show(most)}). {cure}"
        for name, asked, most, show in largest
        if asked > most
    }
    if resources.gpu and resources.gpu_type and resources.gpu_type not in types:
        faults["resources", "gpu_type"] = (
            f'{queue} has no "{resources.gpu_type}" GPUs. {suggest(resources.gpu_type, types)}'
        )
    too_few = f"{queue} has {count_of(fitting, 'node')} of that size, and the job needs {workers}. {cure}"
    for path, message in (faults or {("workers" if fitting else "resources",): too_few}).items():
        draft.doubt(path, message, sure=not cluster.may_change_jobs)


def is_exclusive(spec: JobSpec, queue: Queue | None = None) -> bool:
    option = ((queue.slurm if queue else {}) | spec.slurm).get("exclusive", "no")
    return bool(spec.resources.exclusive) or option.lower() in ("", "true", "yes")


@dataclass(frozen=True)
class Allocation:
    """For one worker in one partition. Where nodes differ, it is that on the largest."""

    spec: JobSpec
    queue: Queue
    partition: Partition | None
    cluster: ClusterView

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = (
            self.cluster.nodes_of(self.partition.name, constraint_of(self.spec, self.queue)) if self.partition else []
        )
        resources = as_sent(self.spec.resources, self.queue)
        return [node for node in nodes if fits(node, resources)]

    @property
    def takes_whole_nodes(self) -> bool:
        linear = self.cluster.settings.get("SelectType") == "select/linear"
        return is_exclusive(self.spec, self.queue) or linear or bool(self.partition and self.partition.whole_nodes)

    @property
    def gpus(self) -> int:
        if self.takes_whole_nodes and self.nodes:
            return max(gpus_of(node, None) for node in self.nodes)
        return self.spec.resources.gpu or 0

    @property
    def least_cpus(self) -> int:
        by_gpus = self._job_default("DefCpuPerGPU") * (self.spec.resources.gpu or 0)
        return self.spec.resources.cpu or max(cpu_count(self.spec), by_gpus)

    @cached_property
    def cpus(self) -> int:
        return max(map(self._cpus_on, self.nodes), default=self.least_cpus)

    @property
    def memory_mb(self) -> int:
        """Returns 0 if that is unknown."""
        if self.spec.resources.memory == "all":
            return self._largest_memory
        if (memory := total_memory(self.spec.resources)) and self.queue.memory_style != "none":
            per_cpu = self.queue.memory_style == "mem-per-cpu"
            return math.ceil(memory / self.least_cpus) * self.cpus if per_cpu else memory
        return max(memory or 0, self.default_memory_mb or self._largest_memory)

    @property
    def default_memory_mb(self) -> int:
        """A job that names no memory gets this much. It is 0 if that is unknown, or a whole node's."""
        if by_gpus := self._job_default("DefMemPerGPU") * (self.spec.resources.gpu or 0):
            return by_gpus
        partition = self.partition or Partition("")
        own = partition.default_memory_per_cpu, partition.default_memory_per_node
        per_cpu, per_node = own if any(own) else (self._setting("DefMemPerCPU"), self._setting("DefMemPerNode"))
        return per_cpu * self.cpus if per_cpu else per_node or 0

    @property
    def _largest_memory(self) -> int:
        return max((node.memory_mb for node in self.nodes if node.tracks_memory), default=0)

    def _cpus_on(self, node: Node) -> int:
        if self.takes_whole_nodes:
            return node.cpus
        cpus = self.least_cpus
        select = (self.partition and self.partition.select_parameters) or ""
        select = f"{select} {self.cluster.settings.get('SelectTypeParameters', '')}".upper()
        options = self.queue.slurm | self.spec.slurm
        if "ONE_TASK_PER_CORE" in select:
            cpus = max(cpus, 0 if self.spec.resources.cpu else cpu_count(self.spec) * node.threads_per_core)
        if options.get("hint") in ("nomultithread", "compute_bound") or options.get("threads-per-core") == "1":
            cpus *= node.threads_per_core
        if most_per_cpu := (self.partition and self.partition.max_memory_per_cpu) or self._setting("MaxMemPerCPU"):
            memory = node.memory_mb if self.spec.resources.memory == "all" else total_memory(self.spec.resources)
            cpus = max(cpus, math.ceil((memory or 0) / most_per_cpu))
        unit = node.threads_per_core * (node.cores_per_socket if "CR_SOCKET" in select else 1)
        return min(math.ceil(cpus / unit) * unit, node.cpus)

    def _setting(self, name: str) -> int:
        return values.number(self.cluster.settings.get(name, "")) or 0

    def _job_default(self, name: str) -> int:
        own = self.partition.job_defaults if self.partition else {}
        return int((values.resources(self.cluster.settings.get("JobDefaults", "")) | own).get(name, 0))
