"""What Slurm will allocate to each worker, which can be more than the job names."""

from collections.abc import Mapping

from gateway.plan.cluster import ClusterView
from gateway.plan.draft import Draft
from gateway.plan.fit import fits, gpus_of
from gateway.plan.resources import cpu_count, total_memory
from gateway.slurm.rows import Partition
from gateway.slurm.values import number


def is_exclusive(options: Mapping[str, str]) -> bool:
    return options.get("exclusive", "no").lower() in ("", "true", "yes")


def whole_node(draft: Draft, partition: Partition | None, cluster: ClusterView) -> dict[str, int]:
    """The CPUs and GPUs of the largest node that the job may get. Empty when Slurm was not asked."""
    nodes = [node for node in cluster.nodes_of(partition.name) if fits(node, draft.spec.resources)] if partition else []
    return {"cpu": max(node.cpus for node in nodes), "gpu": max(gpus_of(node, None) for node in nodes)} if nodes else {}


def worker_size(draft: Draft, partition: Partition | None, cluster: ClusterView) -> dict[str, int]:
    size = {"cpu": cpu_count(draft.spec), "gpu": draft.spec.resources.gpu or 0}
    whole = is_exclusive(draft.queue.slurm | draft.spec.slurm) or (partition and partition.whole_nodes)
    return size | whole_node(draft, partition, cluster) if whole else size


def worker_memory(draft: Draft, partition: Partition | None, cluster: ClusterView) -> int:
    return total_memory(draft.spec.resources) or default_memory(draft, partition, cluster)


def default_memory(draft: Draft, partition: Partition | None, cluster: ClusterView) -> int:
    """For a job that sbatch is told no memory for. 0 if that is unknown, or a whole node's."""
    per_cpu, per_node = (partition.default_memory_per_cpu, partition.default_memory_per_node) if partition else (0, 0)
    if not (per_cpu or per_node):
        per_cpu, per_node = (number(cluster.settings.get(name, "")) for name in ("DefMemPerCPU", "DefMemPerNode"))
    return per_cpu * worker_size(draft, partition, cluster)["cpu"] if per_cpu else per_node or 0
