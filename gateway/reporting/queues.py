"""What each queue offers, and what is free in it now."""

import logging
from collections import Counter
from collections.abc import Sequence

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.plan.allocation import gpus_of, queue_tariff
from gateway.plan.draft import ClusterView
from gateway.plan.queues import Offer, ceilings, offers
from gateway.results import Capacity, QueueInfo
from gateway.site.config import Config
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.rows import Node
from gateway.submission.planning import view_cluster

log = logging.getLogger("gateway")


def describe_queues(context: Context) -> list[QueueInfo]:
    try:
        cluster, waiting = view_cluster(context), CommandsBackend(context.tools).waiting_jobs()
    except SlurmUnavailableError as error:
        if not context.config.site.queues:
            raise
        log.warning("What is free is unknown. %s", error)
        cluster, waiting = ClusterView(), Counter()
    return [_describe(offer, context.config, cluster, waiting) for offer in offers(context.config, cluster)]


def _describe(offer: Offer, config: Config, cluster: ClusterView, waiting: Counter[frozenset[str]]) -> QueueInfo:
    queue, names = offer.queue, offer.partitions.split(",")
    known = filter(None, map(cluster.partition, names))
    partition = max(known, key=lambda each: sum(each.billing_weights.values()), default=None)
    nodes = [node for node in cluster.nodes_of(offer.partitions) if node.available]
    types = {kind for node in nodes for kind in node.gpus}
    gpu_type = queue.gpu_type or (types.pop() if len(types) == 1 else None) or None
    tariff = queue_tariff(queue, partition, cluster)
    defaults = [queue.defaults, *(group.defaults for group in reversed(config.groups.values()))]
    slurms_choice = not (config.default_queue or config.site.queues) and partition is not None and partition.default
    return QueueInfo(
        name=offer.name,
        description=queue.description,
        partition=offer.partitions,
        state=partition.state.lower() if partition else "missing" if cluster.partitions else None,
        default=offer.name == config.default_queue or slurms_choice,
        allowed=offer.allowed,
        gpu_type=gpu_type,
        defaults={name: value for each in defaults for name, value in each.model_dump(exclude_none=True).items()},
        limits={name: most for name, (most, _) in ceilings(queue, offer.partition, config.groups).items()},
        rates=tariff.rates(gpu_type) if tariff.weights else None,
        priorities=["low", "normal", *(["high"] if "high" in queue.priorities else [])],
        shapes={
            name: shape.model_dump(exclude_none=True, exclude={"queue"})
            for name, shape in config.site.shapes.items()
            if shape.queue in (None, offer.name)
        },
        total=_total(nodes, queue.gpu_type) if cluster.nodes else None,
        free=_free(nodes, queue.gpu_type) if cluster.nodes else None,
        jobs_waiting=sum(count for where, count in waiting.items() if not where.isdisjoint(names))
        if partition
        else None,
    )


def _total(nodes: Sequence[Node], gpu_type: str | None) -> Capacity:
    return Capacity(
        nodes=len(nodes),
        cpu=sum(node.cpus for node in nodes),
        memory_mb=sum(node.memory_mb for node in nodes),
        gpu=sum(gpus_of(node, gpu_type) for node in nodes),
    )


def _free(nodes: Sequence[Node], gpu_type: str | None) -> Capacity:
    return Capacity(
        nodes=sum(not node.used_cpus for node in nodes),
        cpu=sum(max(0, node.cpus - node.used_cpus) for node in nodes),
        memory_mb=sum(max(0, node.memory_mb - node.used_memory_mb) for node in nodes),
        gpu=sum(max(0, min(gpus_of(node, gpu_type), gpus_of(node, None) - node.used_gpus)) for node in nodes),
    )
