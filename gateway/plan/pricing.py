"""A job's price, by the site's rates and by what Slurm will bill."""

from collections.abc import Sequence

from gateway.plan.cluster import ClusterView
from gateway.plan.draft import Draft
from gateway.plan.resources import cpu_count, time_limit, total_memory
from gateway.site.queues import Queue
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import number
from gateway.tariff import Price, Resources, Tariff


def slurm_tariff(partition: Partition | None, cluster: ClusterView) -> Tariff:
    if partition is None:
        return Tariff({}, "slurm")
    weights = partition.billing_weights or {"cpu": 1}
    return Tariff(weights, "slurm", len(weights) > 1 and "MAX_TRES" in cluster.settings.get("PriorityFlags", ""))


def queue_tariff(queue: Queue, partition: Partition | None, cluster: ClusterView) -> Tariff:
    return Tariff.of_site(**queue.rates.model_dump()) if queue.rates else slurm_tariff(partition, cluster)


def plan_prices(draft: Draft, cluster: ClusterView, nodes: Sequence[Node]) -> tuple[Price, Price]:
    """The price that users are shown, and the one that counts against a budget."""
    partition = draft.partition or cluster.partition((draft.queue.partition or "").partition(",")[0])
    shown, billed = queue_tariff(draft.queue, partition, cluster), slurm_tariff(partition, cluster)
    request = _request(draft, nodes)
    if "mem" not in request and (shown.weights.get("mem") or billed.weights.get("mem")):
        request = {**request, "mem": _default_memory(request, partition, cluster)}
    seconds = time_limit(draft.spec.resources) or (
        partition.default_seconds or partition.max_seconds if partition else None
    )
    return Price(shown, request, seconds), Price(billed, request, seconds)


def _request(draft: Draft, nodes: Sequence[Node]) -> Resources:
    spec, resources = draft.spec, draft.spec.resources
    each = {"cpu": cpu_count(spec), "mem": total_memory(resources), "gres/gpu": resources.gpu, "node": 1}
    types = {resources.gpu_type} if resources.gpu_type else {kind for node in nodes for kind in node.gpus}
    if len(types) == 1:
        each[f"gres/gpu:{types.pop()}".lower()] = resources.gpu
    return {name: amount * spec.workers for name, amount in each.items() if amount}


def _default_memory(request: Resources, partition: Partition | None, cluster: ClusterView) -> float:
    per_cpu, per_node = (partition.default_memory_per_cpu, partition.default_memory_per_node) if partition else (0, 0)
    if not (per_cpu or per_node):
        per_cpu, per_node = (number(cluster.settings.get(name, "")) for name in ("DefMemPerCPU", "DefMemPerNode"))
    return per_cpu * request["cpu"] if per_cpu else (per_node or 0) * request["node"]
