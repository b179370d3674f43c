"""The most that a job's allocation costs."""

import math
from dataclasses import replace

from gateway.plan.allocation import Allocation
from gateway.plan.draft import ClusterView
from gateway.plan.resources import time_limit
from gateway.site.queues import Queue
from gateway.site.tariff import Price, Tariff
from gateway.slurm.rows import Partition
from gateway.spec.job import JobSpec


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
    shown, billed = queue_tariff(allocation.queue, partition, cluster), slurm_tariff(partition, cluster)
    return (
        Price(replace(shown, usage_factor=factor), request, seconds),
        Price(replace(billed, usage_factor=factor), request, seconds),
    )
