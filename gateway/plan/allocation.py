"""What a job needs, what Slurm will allocate for it at most, and what that costs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from gateway.plan.draft import ClusterView, Draft
from gateway.plan.plan import Plan
from gateway.site.model import Queue
from gateway.site.tariff import Price, Tariff
from gateway.slurm import values
from gateway.slurm.rows import Node, Partition
from gateway.spec.job import Amounts, JobSpec, Resources
from gateway.spec.matrix import Table
from gateway.util.units import MB_PER_GB, count_of, format_duration, format_gpus, format_size, format_tokens


def processes_per_node(spec: JobSpec) -> int:
    return spec.launcher.processes(spec.resources.gpu)


def cpu_count(spec: JobSpec) -> int:
    return spec.resources.cpu or processes_per_node(spec)


def total_memory(resources: Amounts) -> int | None:
    """/dev/shm counts against a job's memory, so it is guaranteed only if it comes on top. For `all` it is None."""
    if resources.memory == "all":
        return None
    return (resources.memory or MB_PER_GB) + resources.shm if resources.shm else resources.memory


def time_limit(resources: Resources) -> int | None:
    """Slurm counts whole minutes."""
    return resources.timeout and math.ceil(resources.timeout / 60) * 60


def gpus_of(node: Node, gpu_type: str | None) -> int:
    return node.gpus.get(gpu_type, 0) if gpu_type else sum(node.gpus.values())


def largest(nodes: Sequence[Node], gpu_type: str | None = None) -> dict[str, int]:
    """Returns the most that any of the nodes has. It leaves out memory and disk where Slurm knows of none."""
    amounts = {
        "cpu": max(node.cpus for node in nodes),
        "memory": max(node.memory_mb if node.tracks_memory else 0 for node in nodes),
        "gpu": max(gpus_of(node, gpu_type) for node in nodes),
        "disk": max(node.disk_mb for node in nodes),
    }
    return {name: most for name, most in amounts.items() if most or name in ("cpu", "gpu")}


def as_sent(resources: Amounts, queue: Queue) -> Amounts:
    return resources.model_copy(update={"gpu": None}) if queue.gpu_style == "none" else resources


def fits(node: Node, resources: Amounts) -> bool:
    return (
        node.cpus >= (resources.cpu or 1)
        and (node.memory_mb >= (total_memory(resources) or 0) or not node.tracks_memory)
        and gpus_of(node, resources.gpu_type) >= resources.gpus
        and (node.disk_mb == 0 or node.disk_mb >= (resources.disk or 0))
    )


def constraint_of(spec: JobSpec, queue: Queue) -> str:
    given = (queue.constraint, queue.slurm.get("constraint"), spec.slurm.get("constraint"))
    parts = list(dict.fromkeys(filter(None, given)))
    if len(parts) > 1:
        parts = [f"({each})" if re.fullmatch(r"[^\[(]*\|[^\[(]*", each) else each for each in parts]
    return "&".join(parts)


def candidate_nodes(draft: Draft) -> list[Node]:
    return draft.cluster.nodes_of(draft.named_partition, constraint_of(draft.spec, draft.queue))


def is_exclusive(spec: JobSpec, queue: Queue | None = None) -> bool:
    option = ((queue.slurm if queue else {}) | spec.slurm).get("exclusive", "no")
    return bool(spec.resources.exclusive) or option.lower() in ("", "true", "yes")


@dataclass(frozen=True)
class Allocation:
    """An allocation is for one worker in one partition. Where nodes differ, the largest counts."""

    spec: JobSpec
    queue: Queue
    partition: Partition | None
    cluster: ClusterView

    @classmethod
    def of(cls, draft: Draft) -> Self:
        return cls(draft.spec, draft.queue, draft.partition, draft.cluster)

    @property
    def offered(self) -> list[Node]:
        """These nodes meet the job's constraint, whatever their size."""
        constraint = constraint_of(self.spec, self.queue)
        return self.cluster.nodes_of(self.partition.name, constraint) if self.partition else []

    @cached_property
    def nodes(self) -> list[Node]:
        resources = as_sent(self.spec.resources, self.queue)
        return [node for node in self.offered if fits(node, resources)]

    @property
    def takes_whole_nodes(self) -> bool:
        linear = self.cluster.settings.get("SelectType") == "select/linear"
        return is_exclusive(self.spec, self.queue) or linear or bool(self.partition and self.partition.whole_nodes)

    @property
    def gpus(self) -> int:
        if self.takes_whole_nodes and self.nodes:
            return max(gpus_of(node, None) for node in self.nodes)
        return self.spec.resources.gpus

    @property
    def least_cpus(self) -> int:
        by_gpus = self._job_default("DefCpuPerGPU") * self.spec.resources.gpus
        return self.spec.resources.cpu or max(cpu_count(self.spec), by_gpus)

    @cached_property
    def cpus(self) -> int:
        return max(map(self._cpus_on, self.nodes), default=self.least_cpus)

    @property
    def memory_mb(self) -> int:
        """Returns 0 if that is unknown."""
        whole_node = max((node.memory_mb for node in self.nodes if node.tracks_memory), default=0)
        if self.spec.resources.memory == "all":
            return whole_node
        if (memory := total_memory(self.spec.resources)) and self.queue.memory_style != "none":
            per_cpu = self.queue.memory_style == "mem-per-cpu"
            return math.ceil(memory / self.least_cpus) * self.cpus if per_cpu else memory
        return max(memory or 0, self.default_memory_mb or whole_node)

    @property
    def default_memory_mb(self) -> int:
        """A job that names no memory gets this much. It is 0 if that is unknown, or a whole node's."""
        return self.default_memory_for(self.cpus)

    @property
    def default_memory_of_gpus(self) -> int:
        return self._job_default("DefMemPerGPU") * self.spec.resources.gpus

    @property
    def most_memory_per_cpu(self) -> int:
        return (self.partition and self.partition.max_memory_per_cpu) or self._setting("MaxMemPerCPU")

    def default_memory_for(self, cpus: int) -> int:
        partition = self.partition or Partition("")
        own = partition.default_memory_per_cpu, partition.default_memory_per_node
        per_cpu, per_node = own if any(own) else (self._setting("DefMemPerCPU"), self._setting("DefMemPerNode"))
        return self.default_memory_of_gpus or (per_cpu * cpus if per_cpu else per_node or 0)

    def threads_per_cpu(self, node: Node) -> int:
        """A job that does without hyperthreads holds a whole core for each CPU that it asks for."""
        options = self.queue.slurm | self.spec.slurm
        by_cores = options.get("hint") in ("nomultithread", "compute_bound") or options.get("threads-per-core") == "1"
        return node.threads_per_core if by_cores else 1

    def cpus_needed(self, node: Node) -> int:
        """Returns what the request takes of a shared node, which may be more than the node has."""
        cpus = self.least_cpus
        select = (self.partition and self.partition.select_parameters) or ""
        select = f"{select} {self.cluster.settings.get('SelectTypeParameters', '')}".upper()
        if "ONE_TASK_PER_CORE" in select:
            cpus = max(cpus, 0 if self.spec.resources.cpu else cpu_count(self.spec) * node.threads_per_core)
        cpus *= self.threads_per_cpu(node)
        if self.most_memory_per_cpu:
            memory = node.memory_mb if self.spec.resources.memory == "all" else total_memory(self.spec.resources)
            cpus = max(cpus, math.ceil((memory or 0) / self.most_memory_per_cpu))
        unit = node.threads_per_core * (node.cores_per_socket if "CR_SOCKET" in select else 1)
        return math.ceil(cpus / unit) * unit

    def _cpus_on(self, node: Node) -> int:
        return node.cpus if self.takes_whole_nodes else min(self.cpus_needed(node), node.cpus)

    def _setting(self, name: str) -> int:
        return values.number(self.cluster.settings.get(name, "")) or 0

    def _job_default(self, name: str) -> int:
        own = self.partition.job_defaults if self.partition else {}
        return int((values.resources(self.cluster.settings.get("JobDefaults", "")) | own).get(name, 0))


def slurm_tariff(partition: Partition | None, cluster: ClusterView) -> Tariff:
    if partition is None:
        return Tariff({}, "slurm")
    weights = partition.billing_weights or {"cpu": 1}
    return Tariff(weights, "slurm", len(weights) > 1 and "MAX_TRES" in cluster.settings.get("PriorityFlags", ""))


def queue_tariff(queue: Queue, partition: Partition | None, cluster: ClusterView) -> Tariff:
    return Tariff.of_site(**queue.rates.model_dump()) if queue.rates else slurm_tariff(partition, cluster)


def usage_factor(qos: str | None, account: str | None, cluster: ClusterView) -> float:
    if all(each.usage_factor == 1 for each in cluster.qos.values()):
        return 1
    known = cluster.qos.get((qos or cluster.usual_qos(account) or "").lower())
    return known.usage_factor if known else 1


def prices(
    spec: JobSpec, queue: Queue, partitions: str | None, factor: float, cluster: ClusterView
) -> tuple[Price, Price]:
    """Returns the price that users see, and the one that counts against a budget, for the dearest of `partitions`."""
    named = map(cluster.partition, (partitions or "").split(","))
    found = [_prices_of(Allocation(spec, queue, partition, cluster), factor) for partition in named]
    return max(found, key=lambda pair: [math.inf if (most := each.at_most()) is None else most for each in pair])


def _prices_of(allocation: Allocation, factor: float) -> tuple[Price, Price]:
    spec, partition, cluster = allocation.spec, allocation.partition, allocation.cluster
    each = {"cpu": allocation.cpus, "mem": allocation.memory_mb, "gres/gpu": allocation.gpus, "node": 1}
    named = spec.resources.gpu_type
    types = {named} if named else {kind for node in allocation.nodes for kind in node.gpus}
    weights = partition.billing_weights if partition else {}
    if names := [f"gres/gpu:{kind}".lower() for kind in sorted(types)]:
        each[max(names, key=lambda name: weights.get(name, 0))] = allocation.gpus
    request = {name: amount * spec.workers for name, amount in each.items() if amount}
    seconds = time_limit(spec.resources) or (partition.default_seconds or partition.max_seconds if partition else None)
    shown = replace(queue_tariff(allocation.queue, partition, cluster), usage_factor=factor)
    billed = replace(slurm_tariff(partition, cluster), usage_factor=factor)
    return Price(shown, request, seconds), Price(billed, request, seconds)


def describe_request(plan: Plan, tasks: int | None = None, sent: tuple[str | None, Price, int] | None = None) -> str:
    """`sent` has the queue, the price and the number of packers that the job really got."""
    queue, price, packers = sent or (plan.queue, plan.price, plan.packers)
    resources = plan.spec.resources
    memory, seconds = total_memory(resources), resources.timeout if packers else time_limit(resources)
    tasks = 0 if plan.matrix.is_open else tasks or plan.matrix.count
    estimate = price.at_most(tasks) if tasks else None
    cpus = cpu_count(plan.spec) if price.slots > 1 else int(price.request["cpu"]) // plan.spec.workers
    parts = (
        queue and f"queue {queue}",
        bool(plan.matrix) and (count_of(tasks, "task") if tasks else "a task for each match"),
        isinstance(plan.matrix, Table) and plan.matrix.summary,
        bool(packers) and f"packed in at most {count_of(packers, 'job')}",
        bool(packers) and f"{min(price.at_once, tasks or price.at_once):,} at once",
        plan.spec.workers > 1 and f"{plan.spec.workers} workers",
        count_of(cpus, "CPU"),
        "all memory" if resources.memory == "all" else memory and f"{format_size(memory)} memory",
        resources.gpu and format_gpus(resources.gpu),
        f"time limit {format_duration(seconds)}" if seconds else "the queue's time limit",
        estimate is not None and f"at most {format_tokens(estimate)}",
        plan.directives.get("account") and f"account {plan.directives['account']}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
