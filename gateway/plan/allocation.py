"""Which nodes can run a job, what Slurm will allocate on them, and what that costs."""

import math
from collections.abc import Callable, Mapping, Sequence

from gateway.errors import suggest
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.resources import cpu_count, time_limit, total_memory
from gateway.site.queues import Queue
from gateway.site.tariff import Price, Tariff
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import number
from gateway.spec.job import Amounts
from gateway.util.units import MB_PER_GB, count_of, format_size


def gpus_of(node: Node, gpu_type: str | None) -> int:
    return node.gpus.get(gpu_type, 0) if gpu_type else sum(node.gpus.values())


def fits(node: Node, resources: Amounts) -> bool:
    return (
        node.cpus >= (resources.cpu or 1)
        and node.memory_mb >= (total_memory(resources) or 0)
        and gpus_of(node, resources.gpu_type) >= (resources.gpu or 0)
        and (node.disk_mb == 0 or node.disk_mb >= (resources.disk or 0))
    )


def check_fit(draft: Draft, cluster: ClusterView, elsewhere: Callable[[], str | None]) -> list[Node]:
    """Returns the nodes that fit. A job that any node can take costs no call, and gets none."""
    resources, workers = draft.spec.resources, draft.spec.workers
    memory = total_memory(resources) or 0
    modest = (resources.cpu or 1) == workers == 1 and memory <= MB_PER_GB and not (resources.gpu or resources.disk)
    nodes = [] if modest or draft.problems or not draft.partition else cluster.nodes_of(draft.partition.name)
    fitting = [node for node in nodes if fits(node, resources)]
    if not nodes or len(fitting) >= workers:
        return fitting
    queue, cure = f'queue "{draft.shown_queue}"', elsewhere() or "Ask for less."
    types = {kind for node in nodes for kind in node.gpus if kind}
    largest: list[tuple[str, int, int, Callable[[int], str]]] = [
        ("cpu", resources.cpu or 1, max(node.cpus for node in nodes), str),
        ("memory", memory, max(node.memory_mb for node in nodes), format_size),
        ("gpu", resources.gpu or 0, max(gpus_of(node, None) for node in nodes), str),
        ("disk", resources.disk or 0, max(node.disk_mb for node in nodes) or resources.disk or 0, format_size),
    ]
    for name, asked, most, show in largest:
        if asked > most:
            draft.refuse(
                ("resources", name), f"{show(asked)} is more than any node of {queue} has ({show(most)}). {cure}"
            )
    if resources.gpu and resources.gpu_type and resources.gpu_type not in types:
        advice = suggest(resources.gpu_type, types)
        draft.refuse(("resources", "gpu_type"), f'{queue} has no "{resources.gpu_type}" GPUs. {advice}')
    if not draft.problems:
        field = "workers" if fitting else "resources"
        draft.refuse(
            (field,), f"{queue} has {count_of(len(fitting), 'node')} of that size, and the job needs {workers}. {cure}"
        )
    return fitting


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
