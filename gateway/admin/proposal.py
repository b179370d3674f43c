"""The queues and shapes that a cluster suggests."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.admin.inventory import Inventory, gpu_types, group_exists
from gateway.plan.allocation import gpus_of
from gateway.slurm.rows import Node, Partition
from gateway.util.units import MB_PER_GB

_USUAL_TIMEOUT = 3600
_LONGEST_TIMEOUT = 3650 * 86400
_MOST_DEFAULT_MEMORY = 4 * MB_PER_GB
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


def why_unusable(partition: Partition, inventory: Inventory) -> str | None:
    if "," in partition.name:
        return "sbatch cannot name it"
    if not inventory.nodes_of(partition):
        return "it has no nodes"
    return "it has MaxNodes=0" if partition.max_nodes == 0 else None


def propose_queues(inventory: Inventory) -> list[ProposedQueue]:
    """One for each partition, and one more for each type of GPU where a partition has several."""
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
        queues.append(_queue(name, partition, only_type, nodes, shape_names, gpu_shapes=not several))
        for kind in nameable if several else ():
            own = [node for node in nodes if gpus_of(node, kind)]
            typed_name = _unique(f"{name[:_LONGEST_PART]}-{kind[:_LONGEST_PART]}", taken)
            queues.append(_queue(typed_name, partition, kind, own, shape_names, cpu_shapes=False))
    return queues


def _queue(
    name: str,
    partition: Partition,
    gpu_type: str | None,
    nodes: Sequence[Node],
    shape_names: set[str],
    *,
    cpu_shapes: bool = True,
    gpu_shapes: bool = True,
) -> ProposedQueue:
    shapes = (_cpu_shapes(nodes) if cpu_shapes else {}) | (_gpu_shapes(nodes, gpu_type) if gpu_shapes else {})
    return ProposedQueue(
        name=name,
        partition=partition,
        gpu_type=gpu_type,
        nodes=nodes,
        groups=[group for group in partition.allowed_groups if group_exists(group)],
        limits=_limits(partition, nodes, gpu_type),
        defaults=_defaults(partition, nodes) | ({} if cpu_shapes else {"gpu": 1}),
        shapes={_unique(f"{name[:100]}.{label[:20]}", shape_names): size for label, size in shapes.items()},
    )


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


def _defaults(partition: Partition, nodes: Sequence[Node]) -> dict[str, int]:
    node = _typical(nodes)
    memory = partition.default_memory_per_cpu or min(_memory(node) // max(node.cpus, 1), _MOST_DEFAULT_MEMORY)
    timeout = min(partition.default_seconds or _USUAL_TIMEOUT, partition.max_seconds or _LONGEST_TIMEOUT)
    defaults = {"cpu": 1, "memory": _rounded(min(memory, _memory(node))), "timeout": min(timeout, _LONGEST_TIMEOUT)}
    return {name: value for name, value in defaults.items() if value}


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
    """The commonest kind, so that a shape can start on many nodes."""
    kinds = Counter(map(_kind, nodes))
    return max(nodes, key=lambda node: kinds[_kind(node)])


def _kind(node: Node) -> object:
    return node.cpus, node.memory_mb, frozenset(node.gpus.items())


def _memory(node: Node) -> int:
    """A node that slurm.conf gives no RealMemory has 1 MB, which says nothing."""
    return node.memory_mb if node.memory_mb > 1 else 0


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
