"""What each queue offers, and what is free in it now."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.context import Context
from gateway.errors import SlurmUnavailableError, log
from gateway.facts import live_view, or_else, require_cluster
from gateway.plan.allocation import gpus_of, queue_tariff
from gateway.plan.clusters import queue_routes, route_to
from gateway.plan.draft import ClusterView
from gateway.plan.queues import Offer, offers, usable_qos
from gateway.results import Capacity, QosInfo, QueueInfo
from gateway.slurm.accounts import Qos, cluster_names, minutes_used
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.rows import Node


def describe_queues(context: Context, *, all_clusters: bool) -> list[QueueInfo]:
    """Describes the chosen cluster's queues. With none chosen, it adds the site's queues that lead to others."""
    first, config = context.on_chosen_cluster(), context.config
    others = {*queue_routes(config).values()} if all_clusters or not config.default_cluster else set()
    if all_clusters:
        names: list[str] = or_else(lambda: cluster_names(context.tools), [])
        others |= {None, *(route_to(name, config) for name in names)}
    require_cluster(first)
    found = _queues_on(first)
    for route in sorted(others - {first.route}, key=str):
        try:
            there = _queues_on(context.on(route))
            found += [replace(each, default=each.name == config.default_queue) for each in there]
        except SlurmUnavailableError as error:
            log.warning("%s is unreachable. %s", route or context.cluster, error)
    return found


def _queues_on(context: Context) -> list[QueueInfo]:
    try:
        cluster, waiting = live_view(context), CommandsBackend(context.tools).waiting_jobs()
    except SlurmUnavailableError as error:
        if not context.config.site.queues:
            raise
        log.warning("What is free is unknown. %s", error)
        cluster, waiting = ClusterView(), Counter()
    has_budgets = any(each.budget is not None for each in cluster.qos.values())
    used: dict[str, int] = or_else(lambda: minutes_used(context.tools), {}) if has_budgets else {}
    return [_describe(offer, context, cluster, waiting, used) for offer in offers(context.config, cluster)]


def _describe(
    offer: Offer, context: Context, cluster: ClusterView, waiting: Counter[frozenset[str]], used: Mapping[str, int]
) -> QueueInfo:
    config, queue = context.config, offer.queue
    nodes = [node for node in offer.nodes(cluster) if node.available]
    names = offer.partitions.split(",") if offer.partitions else {name for node in nodes for name in node.partitions}
    known = filter(None, map(cluster.partition, sorted(names)))
    partition = max(known, key=lambda each: sum(each.billing_weights.values()), default=None)
    own_qos = [offer.partition.qos] if offer.partition and offer.partition.qos else []
    qos_names = dict.fromkeys(own_qos + usable_qos(offer.partition, queue, cluster))
    all_qos = [cluster.qos[name] for name in qos_names if name in cluster.qos]
    limits = {name: most for name, (most, _) in offer.limits.items()}
    sure = (each for each in all_qos if each.name in (*own_qos, (queue.qos or "").lower()))
    if longest := max((each.max_seconds or 0 for each in sure), default=0):  # Either may override the other.
        limits["timeout"] = min(longest, limits.get("timeout", longest))
    types = {kind for node in nodes for kind in node.gpus}
    gpu_type = queue.gpu_type or (types.pop() if len(types) == 1 else None) or None
    tariff = queue_tariff(queue, partition, cluster)
    defaults = [queue.defaults, *(group.defaults for group in reversed(config.groups.values()))]
    is_default = offer.name == config.default_queue
    if config.partitions_are_queues and not config.default_queue and partition:
        is_default = partition.default
    jobs_waiting = sum(count for where, count in waiting.items() if not where.isdisjoint(names))
    return QueueInfo(
        name=offer.name,
        description=queue.description,
        partition=offer.partitions or "",
        state=partition.state.lower() if partition else "missing" if cluster.partitions else None,
        default=is_default,
        allowed=offer.allowed,
        gpu_type=gpu_type,
        defaults={name: value for each in defaults for name, value in each.model_dump(exclude_none=True).items()},
        limits=limits,
        rates=tariff.rates(gpu_type) if tariff.weights else None,
        priorities=["low", "normal", *(["high"] if "high" in queue.priorities else [])],
        shapes={
            name: shape.model_dump(exclude_none=True, exclude={"queue"})
            for name, shape in config.site.shapes.items()
            if shape.queue in (None, offer.name)
        },
        total=_total(nodes, queue.gpu_type) if cluster.nodes else None,
        free=_free(nodes, queue.gpu_type) if cluster.nodes else None,
        jobs_waiting=jobs_waiting if partition else None,
        qos=[_describe_qos(each, used.get(each.name, 0)) for each in all_qos],
        cluster=context.route or config.known_as or context.cluster_if_known,
    )


def _describe_qos(qos: Qos, minutes: int) -> QosInfo:
    names = {"cpu": "cpu", "mem": "memory", "gres/gpu": "gpu", "node": "nodes"}
    amounts = {
        f"{names.get(name, name)}_per_{scope}": amount
        for scope, limits in (("job", qos.per_job), ("node", qos.per_node), ("user", qos.per_user))
        for name, amount in limits.items()
    }
    limits = {"timeout": qos.max_seconds, "running_jobs": qos.max_running, "queued_jobs": qos.max_queued, **amounts}
    return QosInfo(
        name=qos.name,
        usage_factor=qos.usage_factor,
        limits={name: int(most) for name, most in limits.items() if most is not None},
        budget=None if qos.budget is None else round(qos.budget / 60, 4),
        balance=None if qos.budget is None else round(max(0, qos.budget - minutes) / 60, 4),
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
