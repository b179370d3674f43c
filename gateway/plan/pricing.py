"""A job's price, by the site's rates and by what Slurm will bill."""

import math
from collections.abc import Sequence

from gateway.plan.allocation import worker_memory, worker_size
from gateway.plan.cluster import ClusterView
from gateway.plan.draft import Draft
from gateway.plan.resources import time_limit, total_memory
from gateway.site.queues import Queue
from gateway.slurm.rows import Node, Partition
from gateway.tariff import Price, Tariff


def slurm_tariff(partition: Partition | None, cluster: ClusterView) -> Tariff:
    if partition is None:
        return Tariff({}, "slurm")
    weights = partition.billing_weights or {"cpu": 1}
    return Tariff(weights, "slurm", len(weights) > 1 and "MAX_TRES" in cluster.settings.get("PriorityFlags", ""))


def queue_tariff(queue: Queue, partition: Partition | None, cluster: ClusterView) -> Tariff:
    return Tariff.of_site(**queue.rates.model_dump()) if queue.rates else slurm_tariff(partition, cluster)


def plan_prices(draft: Draft, cluster: ClusterView, nodes: Sequence[Node]) -> tuple[Price, Price]:
    """The price that users are shown, and the one that counts against a budget. Of several partitions, the dearest."""
    named = [draft.partition] if draft.partition else map(cluster.partition, (draft.queue.partition or "").split(","))
    prices = [_prices_in(partition, draft, cluster, nodes) for partition in named]
    return max(prices, key=lambda pair: [math.inf if (most := each.at_most()) is None else most for each in pair])


def _prices_in(
    partition: Partition | None, draft: Draft, cluster: ClusterView, nodes: Sequence[Node]
) -> tuple[Price, Price]:
    resources, size = draft.spec.resources, worker_size(draft, partition, cluster)
    shown, billed = queue_tariff(draft.queue, partition, cluster), slurm_tariff(partition, cluster)
    charged = shown.weights.get("mem") or billed.weights.get("mem")
    memory = worker_memory(draft, partition, cluster) if charged else total_memory(resources)
    each = {"cpu": size["cpu"], "mem": memory, "gres/gpu": size["gpu"], "node": 1}
    types = {resources.gpu_type} if resources.gpu_type else {kind for node in nodes for kind in node.gpus}
    if len(types) == 1:
        each[f"gres/gpu:{types.pop()}".lower()] = size["gpu"]
    request = {name: amount * draft.spec.workers for name, amount in each.items() if amount}
    seconds = time_limit(resources) or (partition.default_seconds or partition.max_seconds if partition else None)
    return Price(shown, request, seconds), Price(billed, request, seconds)
