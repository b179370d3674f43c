"""Proposes queues and shapes for a cluster, and changes them until Slurm takes their jobs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from glob import glob
from itertools import chain, islice, product
from statistics import mode
from typing import TypeVar

from gateway.admin import spelling
from gateway.admin.inventory import Inventory, gpu_types
from gateway.admin.probe import Probe
from gateway.plan.allocation import gpus_of, largest
from gateway.plan.queues import usable_qos
from gateway.site.config import Config
from gateway.site.model import NO_PARTITION, Queue, Site
from gateway.slurm.accounts import Qos, lineage
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import number
from gateway.util.files import gateway_home
from gateway.util.programs import user_name
from gateway.util.units import MB_PER_GB

_USUAL_TIMEOUT = 3600
_LONGEST_TIMEOUT = 3650 * 86400
_MOST_DEFAULT_MEMORY = 4 * MB_PER_GB
_AMD = re.compile(r"(?<![a-z])mi\d|amd|instinct|radeon", re.IGNORECASE)
_FRACTIONS = {"full": 1, "half": 2, "quarter": 4}
# A site file's names have at most 128 characters, and ours are joined from several.
_LONGEST_PART = 48
_MOST_TRIES = 80
T = TypeVar("T")
Shapes = dict[str, dict[str, int]]


@dataclass(frozen=True)
class ProposedQueue:
    name: str
    partition: Partition
    nodes: Sequence[Node]
    limits: dict[str, int]
    defaults: dict[str, int]
    settings: dict[str, str]
    """These are the queue's other keys, `partition` among them."""
    shapes: Shapes = field(default_factory=dict)
    jobs_dir: str | None = None
    """This is the site's `paths.jobs`, where Slurm refuses jobs from the usual folder."""
    refusal: str | None = None


def why_unusable(partition: Partition, inventory: Inventory) -> str | None:
    if "," in partition.name:
        return "sbatch cannot name it"
    if not inventory.nodes_in(partition):
        return "it has no nodes"
    if partition.state == "INACTIVE":
        return "it is inactive"
    if partition.root_only or partition.needs_reservation:
        return "it takes jobs only from root or a reservation"
    return "it has MaxNodes=0" if partition.max_nodes == 0 else None


def propose_queues(inventory: Inventory) -> list[ProposedQueue]:
    """Each partition gets one, each type of GPU where it has several, and each QOS."""
    usable = [each for each in inventory.partitions if not why_unusable(each, inventory)]
    # A partition whose name will do keeps it, since jobs used that name before there was a site file.
    taken = {each.name for each in usable if _word(each.name) == each.name}
    shape_names: set[str] = set()
    queues = []
    for partition in usable:
        nodes = inventory.nodes_in(partition)
        word = _word(partition.name)
        name = word if word == partition.name else _unique(word, taken)
        types = gpu_types(nodes)
        nameable = [kind for kind in types if re.fullmatch(r"\w[\w.+@-]{0,127}", kind)]
        several = len(types) > 1
        only_type = nameable[0] if nameable and not several else None
        shapes = _cpu_shapes(nodes) | ({} if several else _gpu_shapes(nodes, only_type))
        queue = _queue(name, partition, inventory, only_type, nodes)
        queues.append(replace(queue, shapes=_named(name, shapes, shape_names)))
        for kind in nameable if several else ():
            own = [node for node in nodes if gpus_of(node, kind)]
            typed_name = _unique(f"{name[:_LONGEST_PART]}-{kind[:_LONGEST_PART]}", taken)
            queue = _queue(typed_name, partition, inventory, kind, own)
            shapes = _named(typed_name, _gpu_shapes(own, kind), shape_names)
            queues.append(replace(queue, defaults=queue.defaults | {"gpu": 1}, shapes=shapes))
    return queues + (_qos_queues(default_of(queues), inventory, taken) if queues else [])


def default_of(queues: Sequence[ProposedQueue]) -> ProposedQueue:
    def rank(queue: ProposedQueue) -> tuple[bool, bool]:
        return not queue.partition.default, bool(queue.partition.allowed_groups or queue.partition.allowed_accounts)

    return min(queues, key=rank)


def _qos_queues(usual: ProposedQueue, inventory: Inventory, taken: set[str]) -> list[ProposedQueue]:
    """Proposes a queue for each QOS that the caller may name, and does not get anyway."""
    names = {name for each in inventory.access for name in each.names} - {each.usual for each in inventory.access}
    queues = []
    for name in filter(usual.partition.admits_qos, sorted(names & inventory.qos.keys())):
        qos, limits = inventory.qos[name], dict(usual.limits)
        if qos.lifts_partition_limits:
            limits.pop("timeout", None)
        settings = usual.settings | {"qos": name}
        queue = replace(usual, name=_unique(_word(name), taken), limits=limits, shapes={}, settings=settings)
        queues.append(_within(qos, queue))
    return queues


def _within(qos: Qos | None, queue: ProposedQueue) -> ProposedQueue:
    if not (most := qos and qos.max_seconds):
        return queue
    return replace(
        queue,
        limits=queue.limits | {"timeout": min(most, queue.limits.get("timeout", most))},
        defaults=queue.defaults | {"timeout": min(most, queue.defaults["timeout"])},
    )


def _named(queue: str, shapes: Shapes, taken: set[str]) -> Shapes:
    return {_unique(f"{queue[:100]}.{label[:20]}", taken): size for label, size in shapes.items()}


def _queue(
    name: str, partition: Partition, inventory: Inventory, gpu_type: str | None, nodes: Sequence[Node]
) -> ProposedQueue:
    types = gpu_types(nodes, gpu_type)
    accounts = {each.account for each in inventory.associations}
    admitted = [each for each in accounts if partition.admits_account(lineage(inventory.associations, each))]
    settings = {
        "partition": partition.name,
        "account": admitted[0] if partition.allowed_accounts and len(admitted) == 1 else None,
        "qos": partition.allowed_qos[0] if len(partition.allowed_qos) == 1 else None,
        "gpu_type": gpu_type,
        "gpu_vendor": "amd" if types and all(map(_AMD.search, types)) else None,
    }
    limits = largest(nodes, gpu_type)
    limits["workers"] = min(len(nodes), partition.max_nodes or len(nodes))
    if partition.max_seconds:
        limits["timeout"] = min(partition.max_seconds, _LONGEST_TIMEOUT)
    defaults = _defaults(partition, nodes, inventory)
    queue = ProposedQueue(name, partition, nodes, limits, defaults, _without_empty(settings))
    return _within(inventory.qos.get(partition.qos or ""), queue)


def _defaults(partition: Partition, nodes: Sequence[Node], inventory: Inventory) -> dict[str, int]:
    """Slurm's own hold for CPUs and memory, unless each job would then take all of a shared node's memory."""
    node, settings = _typical(nodes), inventory.settings
    timeout = min(partition.default_seconds or _USUAL_TIMEOUT, partition.max_seconds or _LONGEST_TIMEOUT)
    given = partition.default_memory_per_cpu or partition.default_memory_per_node
    given = given or any(number(settings.get(name, "")) for name in ("DefMemPerCPU", "DefMemPerNode"))
    shared = not partition.whole_nodes and settings.get("SelectType") != "select/linear"
    memory = _rounded(min(_memory(node) // max(node.cpus, 1), _MOST_DEFAULT_MEMORY)) if shared and not given else 0
    return _without_empty({"memory": memory, "timeout": min(timeout, _LONGEST_TIMEOUT)})


def _cpu_shapes(nodes: Sequence[Node]) -> Shapes:
    node = _typical([each for each in nodes if not each.gpus] or nodes)
    return {label: _share(node, 1, parts) for label, parts in reversed(_FRACTIONS.items()) if node.cpus >= parts}


def _gpu_shapes(nodes: Sequence[Node], gpu_type: str | None) -> Shapes:
    if not (equipped := [node for node in nodes if gpus_of(node, gpu_type)]):
        return {}
    node = _typical(equipped)
    most = gpus_of(node, gpu_type)
    counts = sorted({*(2**power for power in range(most.bit_length())), most})
    return {
        f"{count}x{gpu_type or 'gpu'}": _share(node, count, gpus_of(node, None)) | {"gpu": count} for count in counts
    }


def _share(node: Node, parts: int, of: int) -> dict[str, int]:
    return _without_empty({"cpu": max(1, node.cpus * parts // of), "memory": _rounded(_memory(node) * parts // of)})


def _without_empty(values: Mapping[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in values.items() if value}


def _typical(nodes: Sequence[Node]) -> Node:
    """Returns the commonest kind, so that a shape can start on many nodes."""
    kinds = [(node.cpus, node.memory_mb, frozenset(node.gpus.items())) for node in nodes]
    return nodes[kinds.index(mode(kinds))]


def _memory(node: Node) -> int:
    return node.memory_mb if node.tracks_memory else 0


def _rounded(megabytes: int) -> int:
    """Rounds down, so that the fractions of a node still fit on it together."""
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


def fit_queues(queues: Sequence[ProposedQueue], inventory: Inventory) -> tuple[list[ProposedQueue], str | None]:
    """Also returns the folder for jobs, if the site refuses the usual one."""
    if inventory.slurm is None:
        return list(queues), None
    fitted, jobs_dir = [], None
    for proposed in queues:
        queue = _best_variant(replace(proposed, jobs_dir=jobs_dir), inventory)
        jobs_dir, probe = queue.jobs_dir, _probe(queue, inventory)
        testable = not queue.refusal and probe.offers[queue.name].allowed
        answers = {name: probe.shape(name, queue.name) for name in queue.shapes} if testable else {}
        refused = {name for name, answer in answers.items() if answer.refusal and not answer.for_now}
        shapes = {name: size for name, size in queue.shapes.items() if name not in refused}
        fitted.append(replace(queue, shapes=shapes))
    return fitted, jobs_dir


def _best_variant(queue: ProposedQueue, inventory: Inventory) -> ProposedQueue:
    """Finds the fewest changes that lead to the queue's partition, or else to the one that a filter prefers."""
    will_do, refusal = None, None
    for variant in islice(_variants(queue, inventory), _MOST_TRIES):
        probe = _probe(variant, inventory)
        if not probe.offers[queue.name].allowed and not (will_do or refusal):
            return variant
        answer = probe.queue(queue.name)
        if answer.refusal and not answer.for_now:
            refusal = refusal or answer.refusal
        elif answer.for_now or answer.partition == queue.partition.name or not queue.shapes:
            return variant
        else:
            will_do = will_do or variant
    return will_do or replace(queue, refusal=refusal)


def _variants(queue: ProposedQueue, inventory: Inventory) -> Iterator[ProposedQueue]:
    features = sorted(set.intersection(*(set(node.features) for node in queue.nodes)))
    qos = usable_qos(queue.partition, Queue.empty(), inventory) if "qos" not in queue.settings else []
    choices = {
        "jobs_dir": [] if queue.jobs_dir else _scratch_folders(),
        "partition": [NO_PARTITION] if inventory.may_change_jobs else [],
        "constraint": features[:3],
        "memory_style": ["none"],
        "gpu_style": ["gpus-per-node", "gpus"] if queue.limits["gpu"] else [],
        # Those that cost no more than usual, and have no budget, come first.
        "qos": sorted(qos, key=lambda name: (inventory.qos[name].usage_factor, inventory.qos[name].budget or 0))[:4],
    }
    combinations = product(*([None, *values] for values in choices.values()))
    every = (_without_empty(dict(zip(choices, chosen, strict=True))) for chosen in combinations)
    for changes in sorted(every, key=len):
        jobs_dir = changes.pop("jobs_dir", queue.jobs_dir)
        yield replace(queue, settings=queue.settings | changes, jobs_dir=jobs_dir)


def _scratch_folders() -> list[str]:
    user = user_name()
    found = chain(filter(None, [os.environ.get("SCRATCH")]), *map(glob, (f"/scratch*/{user}", f"/*/scratch*/{user}")))
    return [f"{path.removesuffix(user)}$USER/gateway-jobs" for path in found if path.endswith(f"/{user}")][:1]


def _probe(queue: ProposedQueue, inventory: Inventory) -> Probe:
    amounts = {"defaults": spelling.amounts(queue.defaults), "limits": spelling.amounts(queue.limits)}
    site = {
        "queues": {queue.name: queue.settings | amounts},
        "shapes": {name: {"queue": queue.name, **size} for name, size in queue.shapes.items()},
        "paths": {"jobs": queue.jobs_dir},
    }
    return Probe(Config(gateway_home(), Site.model_validate(site)), inventory)
