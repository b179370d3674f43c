"""The queues and shapes that a cluster suggests."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.admin.inventory import Inventory, gpu_types, group_exists
from gateway.plan.allocation import gpus_of
from gateway.slurm.qos import Qos
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import number
from gateway.util.units import MB_PER_GB

_USUAL_TIMEOUT = 3600
_LONGEST_TIMEOUT = 3650 * 86400
_MOST_DEFAULT_MEMORY = 4 * MB_PER_GB
_AMD = re.compile(r"(?<![a-z])mi\d|amd|instinct|radeon", re.IGNORECASE)
_FRACTIONS = {"full": 1, "half": 2, "quarter": 4}
# A site file's names have at most 128 characters, and ours are joined from several.
_LONGEST_PART = 48


@dataclass(frozen=True)
class ProposedQueue:
    name: str
    partition: Partition
    gpu_type: str | None
    nodes: Sequence[Node]
    groups: list[str]
    limits: dict[str, int]
    defaults: dict[str, int]
    shapes: dict[str, dict[str, int]]
    settings: dict[str, str]
    """The queue's other keys, `partition` among them."""
    refusal: str | None = None
    """Why it is left out."""


def why_unusable(partition: Partition, inventory: Inventory) -> str | None:
    if "," in partition.name:
        return "sbatch cannot name it"
    if not inventory.nodes_of(partition):
        return "it has no nodes"
    if partition.state == "INACTIVE" or partition.root_only or partition.needs_reservation:
        return "it is inactive" if partition.state == "INACTIVE" else "it takes jobs only from root or a reservation"
    return "it has MaxNodes=0" if partition.max_nodes == 0 else None


def propose_queues(inventory: Inventory) -> list[ProposedQueue]:
    """One for each partition, one more for each type of GPU where it has several, and one for each QOS."""
    usable = [each for each in inventory.partitions.values() if not why_unusable(each, inventory)]
    # A partition whose name will do keeps it, since jobs used that name before there was a site file.
    taken = {each.name for each in usable if _word(each.name) == each.name}
    shape_names: set[str] = set()
    queues = []
    for partition in usable:
        nodes = inventory.nodes_of(partition)
        name = partition.name if _word(partition.name) == partition.name else _unique(_word(partition.name), taken)
        types = gpu_types(nodes)
        nameable = [kind for kind in types if re.fullmatch(r"\w[\w.+@-]{0,127}", kind)]
        several = len(types) > 1
        only_type = nameable[0] if nameable and not several else None
        queues.append(_queue(name, partition, inventory, only_type, nodes, shape_names, gpu_shapes=not several))
        for kind in nameable if several else ():
            own = [node for node in nodes if gpus_of(node, kind)]
            typed_name = _unique(f"{name[:_LONGEST_PART]}-{kind[:_LONGEST_PART]}", taken)
            queues.append(_queue(typed_name, partition, inventory, kind, own, shape_names, cpu_shapes=False))
    return queues + (_qos_queues(default_of(queues), inventory, taken) if queues else [])


def default_of(queues: Sequence[ProposedQueue]) -> ProposedQueue:
    def rank(queue: ProposedQueue) -> tuple[bool, bool]:
        return not queue.partition.default, bool(queue.partition.allowed_groups or queue.partition.allowed_accounts)

    return min(queues, key=rank)


def _qos_queues(usual: ProposedQueue, inventory: Inventory, taken: set[str]) -> list[ProposedQueue]:
    """Proposes a queue for each QOS that the caller may name, and does not get anyway."""
    names = {name for each in inventory.access for name in each.names} - {each.usual for each in inventory.access}
    queues = []
    for qos in (
        inventory.qos[name] for name in sorted(names & inventory.qos.keys()) if usual.partition.admits_qos(name)
    ):
        limits = {
            name: most for name, most in usual.limits.items() if name != "timeout" or not qos.lifts_partition_limits
        }
        limits, defaults = _within(qos, limits, usual.defaults)
        name, settings = _unique(_word(qos.name), taken), usual.settings | {"qos": qos.name}
        queues.append(replace(usual, name=name, limits=limits, defaults=defaults, shapes={}, settings=settings))
    return queues


def _within(qos: Qos | None, limits: dict[str, int], defaults: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    if qos and qos.max_seconds:
        limits = limits | {"timeout": min(qos.max_seconds, limits.get("timeout", qos.max_seconds))}
        defaults = defaults | {"timeout": min(defaults["timeout"], qos.max_seconds)}
    return limits, defaults


def _queue(
    name: str,
    partition: Partition,
    inventory: Inventory,
    gpu_type: str | None,
    nodes: Sequence[Node],
    shape_names: set[str],
    *,
    cpu_shapes: bool = True,
    gpu_shapes: bool = True,
) -> ProposedQueue:
    shapes = (_cpu_shapes(nodes) if cpu_shapes else {}) | (_gpu_shapes(nodes, gpu_type) if gpu_shapes else {})
    limits, defaults = _limits(partition, nodes, gpu_type), _defaults(partition, nodes, inventory)
    limits, defaults = _within(inventory.qos.get(partition.qos or ""), limits, defaults)
    types = [gpu_type] if gpu_type else gpu_types(nodes)
    settings = {
        "partition": partition.name,
        "account": _only_account(partition, inventory),
        "qos": partition.allowed_qos[0] if len(partition.allowed_qos) == 1 else None,
        "gpu_type": gpu_type,
        "gpu_vendor": "amd" if types and all(map(_AMD.search, types)) else None,
    }
    return ProposedQueue(
        name=name,
        partition=partition,
        gpu_type=gpu_type,
        nodes=nodes,
        groups=[group for group in partition.allowed_groups if group_exists(group)],
        limits=limits,
        settings={key: value for key, value in settings.items() if value},
        defaults=defaults | ({} if cpu_shapes else {"gpu": 1}),
        shapes={_unique(f"{name[:100]}.{label[:20]}", shape_names): size for label, size in shapes.items()},
    )


def _only_account(partition: Partition, inventory: Inventory) -> str | None:
    accounts = {each.account for each in inventory.associations}
    admitted = [name for name in accounts if partition.admits_account(inventory.lineage(name))]
    return admitted[0] if partition.allowed_accounts and len(admitted) == 1 else None


def _limits(partition: Partition, nodes: Sequence[Node], gpu_type: str | None) -> dict[str, int]:
    limits = {
        "cpu": max(node.cpus for node in nodes),
        "memory": max(map(_memory, nodes)),
        "gpu": max(gpus_of(node, gpu_type) for node in nodes),
        "disk": max(node.disk_mb for node in nodes),
        "workers": min(len(nodes), partition.max_nodes or len(nodes)),
        "timeout": min(partition.max_seconds or 0, _LONGEST_TIMEOUT),
    }
    return {name: most for name, most in limits.items() if most or name == "gpu"}


def _defaults(partition: Partition, nodes: Sequence[Node], inventory: Inventory) -> dict[str, int]:
    """Slurm's own hold for CPUs and memory, unless each job would then take all of a shared node's memory."""
    node, settings = _typical(nodes), inventory.settings
    timeout = min(partition.default_seconds or _USUAL_TIMEOUT, partition.max_seconds or _LONGEST_TIMEOUT)
    given = partition.default_memory_per_cpu or partition.default_memory_per_node
    given = given or any(number(settings.get(name, "")) for name in ("DefMemPerCPU", "DefMemPerNode"))
    shared = not partition.whole_nodes and settings.get("SelectType") != "select/linear"
    memory = _rounded(min(_memory(node) // max(node.cpus, 1), _MOST_DEFAULT_MEMORY)) if shared and not given else 0
    return {
        name: value for name, value in {"memory": memory, "timeout": min(timeout, _LONGEST_TIMEOUT)}.items() if value
    }


def _cpu_shapes(nodes: Sequence[Node]) -> dict[str, dict[str, int]]:
    node = _typical([each for each in nodes if not each.gpus] or nodes)
    return {label: _share(node, 1, parts) for label, parts in reversed(_FRACTIONS.items()) if node.cpus >= parts}


def _gpu_shapes(nodes: Sequence[Node], gpu_type: str | None) -> dict[str, dict[str, int]]:
    if not (equipped := [node for node in nodes if gpus_of(node, gpu_type)]):
        return {}
    node = _typical(equipped)
    most = gpus_of(node, gpu_type)
    counts = sorted({*(2**power for power in range(most.bit_length())), most})
    return {
        f"{count}x{gpu_type or 'gpu'}": _share(node, count, gpus_of(node, None)) | {"gpu": count} for count in counts
    }


def _share(node: Node, parts: int, of: int) -> dict[str, int]:
    share = {"cpu": max(1, node.cpus * parts // of), "memory": _rounded(_memory(node) * parts // of)}
    return {name: value for name, value in share.items() if value}


def _typical(nodes: Sequence[Node]) -> Node:
    """Returns the commonest kind, so that a shape can start on many nodes."""
    kinds = Counter(map(_kind, nodes))
    return max(nodes, key=lambda node: kinds[_kind(node)])


def _kind(node: Node) -> object:
    return node.cpus, node.memory_mb, frozenset(node.gpus.items())


def _memory(node: Node) -> int:
    return node.memory_mb if node.tracks_memory else 0


def _rounded(megabytes: int) -> int:
    """Down, so that the fractions of a node still fit on it together."""
    return megabytes - megabytes % MB_PER_GB if megabytes >= 16 * MB_PER_GB else megabytes


def _word(name: str) -> str:
    return re.sub(r"[^\w.+@-]+", "-", name).lstrip(".+@-")[:120].rstrip("-") or "queue"


def _unique(name: str, taken: set[str]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}-{count}"
    taken.add(candidate)
    return candidate
