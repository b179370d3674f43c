"""Writes a first site file: proposes queues and shapes, and changes them until Slurm takes their jobs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from glob import glob
from itertools import chain, islice, product
from statistics import mode
from typing import Self, TypeVar

import jinja2

from gateway.admin import spelling
from gateway.admin.inventory import Inventory, Probe, features_of, for_cluster, gpu_types, group_exists, take_inventory
from gateway.errors import InputError
from gateway.plan.allocation import Allocation, gpus_of, largest, slurm_tariff
from gateway.plan.queues import usable_qos
from gateway.site.config import Config
from gateway.site.model import NO_PARTITION, Queue, Site
from gateway.slurm.accounts import Qos, lineage
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import number
from gateway.spec.job import JobSpec
from gateway.util.files import gateway_home
from gateway.util.programs import user_name
from gateway.util.units import MB_PER_GB, count_of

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

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gateway.admin", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(text=spelling.text, amounts=spelling.amounts, mapping=spelling.mapping)
_templates.globals.update(count_of=count_of, features_of=features_of)
_templates.tests.update(group=group_exists)


@dataclass(frozen=True)
class ProposedQueue:
    name: str
    partition: Partition
    inventory: Inventory
    nodes: Sequence[Node]
    limits: dict[str, int]
    defaults: dict[str, int]
    settings: dict[str, str]
    """These are the queue's other keys, `partition` among them."""
    shapes: Shapes = field(default_factory=dict)
    jobs_dir: str | None = None
    """This is the site's `paths.jobs`, where Slurm refuses jobs from the usual folder."""
    refusal: str | None = None

    def within(self, qos: Qos | None) -> Self:
        if not (most := qos and qos.max_seconds):
            return self
        limits = self.limits | {"timeout": min(most, self.limits.get("timeout", most))}
        defaults = self.defaults | {"timeout": min(most, self.defaults["timeout"])}
        return replace(self, limits=limits, defaults=defaults)

    def describe_rates(self) -> str:
        tariff = slurm_tariff(self.partition, self.inventory)
        types = gpu_types(self.nodes, self.settings.get("gpu_type"))
        rates = {spelling.rates(tariff.rates(kind)) for kind in types or [""]}
        if tariff.largest_only or len(rates) > 1:
            how = "only a job's dearest resource (MAX_TRES)" if tariff.largest_only else "each type of GPU differently"
            return f"Slurm bills {how}, which rates cannot say. Leave them out."
        return f"rates: {rates.pop()}"

    @cached_property
    def probe(self) -> Probe:
        amounts = {"defaults": spelling.amounts(self.defaults), "limits": spelling.amounts(self.limits)}
        site = {
            "queues": {self.name: self.settings | amounts},
            "shapes": {name: {"queue": self.name, **size} for name, size in self.shapes.items()},
            "paths": {"jobs": self.jobs_dir},
        }
        return Probe(Config(gateway_home(), Site.model_validate(site)), self.inventory)


def starter_site_file(cluster: str | None) -> str:
    # The present file only says where Slurm is, and a missing or broken one is a reason to be here.
    try:
        config = Config.load(personal=False)
    except InputError:
        config = Config(gateway_home())
    return starter_file(take_inventory(for_cluster(config, cluster)), config.site.slurm.bin_dir)


def starter_file(inventory: Inventory, bin_dir: str | None = None) -> str:
    proposed = _propose_queues(inventory)
    if inventory.slurm:
        proposed = _fit_queues(proposed)
    accounts = {each.account for each in inventory.associations if each.user}
    return _templates.get_template("site.yaml.j2").render(
        cluster=inventory.settings.get("ClusterName", ""),
        queues=[queue for queue in proposed if not queue.refusal],
        refused=[queue for queue in proposed if queue.refusal],
        unusable={each.name: _why_unusable(each, inventory) for each in inventory.partitions},
        default_of=default_of,
        own_accounts=inventory.own_accounts,
        other_accounts=sorted(accounts - {"root", *inventory.own_accounts}),
        jobs_dir=proposed[-1].jobs_dir if proposed else None,
        bin_dir=bin_dir,
    )


def _why_unusable(partition: Partition, inventory: Inventory) -> str | None:
    if "," in partition.name:
        return "sbatch cannot name it"
    if not inventory.nodes_in(partition):
        return "it has no nodes"
    if partition.state == "INACTIVE":
        return "it is inactive"
    if partition.root_only or partition.needs_reservation:
        return "it takes jobs only from root or a reservation"
    return "it has MaxNodes=0" if partition.max_nodes == 0 else None


def _propose_queues(inventory: Inventory) -> list[ProposedQueue]:
    """Each partition gets one, each type of GPU where it has several, and each QOS."""
    usable = [each for each in inventory.partitions if not _why_unusable(each, inventory)]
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
        queues.append(replace(queue, shapes=_named(name, _as_billed(shapes, queue), shape_names)))
        for kind in nameable if several else ():
            own = [node for node in nodes if gpus_of(node, kind)]
            typed_name = _unique(f"{name[:_LONGEST_PART]}-{kind[:_LONGEST_PART]}", taken)
            queue = _queue(typed_name, partition, inventory, kind, own)
            shapes = _named(typed_name, _as_billed(_gpu_shapes(own, kind), queue), shape_names)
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
        queues.append(queue.within(qos))
    return queues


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
    timeout = min(partition.default_seconds or _USUAL_TIMEOUT, limits.get("timeout", _LONGEST_TIMEOUT))
    defaults = _without_empty({"memory": _default_memory(partition, nodes, inventory), "timeout": timeout})
    queue = ProposedQueue(name, partition, inventory, nodes, limits, defaults, _without_empty(settings))
    return queue.within(inventory.qos.get(partition.qos or ""))


def _default_memory(partition: Partition, nodes: Sequence[Node], inventory: Inventory) -> int:
    """Returns 0 to leave it to Slurm, unless each job would then take all of a shared node's memory."""
    node, settings = _typical(nodes), inventory.settings
    given = partition.default_memory_per_cpu or partition.default_memory_per_node
    given = given or any(number(settings.get(name, "")) for name in ("DefMemPerCPU", "DefMemPerNode"))
    shared = not partition.whole_nodes and settings.get("SelectType") != "select/linear"
    return _rounded(min(_memory(node) // max(node.cpus, 1), _MOST_DEFAULT_MEMORY)) if shared and not given else 0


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


def _as_billed(shapes: Shapes, queue: ProposedQueue) -> Shapes:
    """Raises each to the whole cores or sockets that Slurm gives. Where it gives whole nodes, only those are left."""
    billed: Shapes = {}
    for label, size in reversed(shapes.items()):
        node = _typical([each for each in queue.nodes if bool(each.gpus) == ("gpu" in size)] or queue.nodes)
        spec = JobSpec.model_validate({"name": "shape", "resources": size})
        allocation = Allocation(spec, Queue.empty(), queue.partition, queue.inventory)
        if not allocation.takes_whole_nodes:
            size = size | {"cpu": max(size["cpu"], min(allocation.cpus_needed(node), node.cpus))}
        elif size["cpu"] < node.cpus or size.get("gpu", 0) < gpus_of(node, None):
            continue
        if all(size | {"memory": 0} != each | {"memory": 0} for each in billed.values()):  # The larger costs the same.
            billed[label] = size
    return dict(reversed(billed.items()))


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


def _fit_queues(queues: Sequence[ProposedQueue]) -> list[ProposedQueue]:
    """A folder for jobs that one queue needs holds for those after it."""
    fitted, jobs_dir = [], None
    for proposed in queues:
        queue = _best_variant(replace(proposed, jobs_dir=jobs_dir))
        jobs_dir, probe = queue.jobs_dir, queue.probe
        if not queue.refusal and probe.offers[queue.name].allowed:
            shapes = {name: size for name, size in queue.shapes.items() if not probe.shape(name, queue.name).is_refused}
            queue = replace(queue, shapes=shapes)
        fitted.append(queue)
    return fitted


def _best_variant(queue: ProposedQueue) -> ProposedQueue:
    """Finds the fewest changes that lead to the queue's partition, or else to the one that a filter prefers."""
    will_do, refusal = None, None
    for variant in islice(_variants(queue), _MOST_TRIES):
        if not variant.probe.offers[queue.name].allowed and not (will_do or refusal):
            return variant
        answer = variant.probe.queue(queue.name)
        if answer.is_refused:
            refusal = refusal or answer.refusal
        elif answer.for_now or answer.partition == queue.partition.name or not queue.shapes:
            return variant
        else:
            will_do = will_do or variant
    return will_do or replace(queue, refusal=refusal)


def _variants(queue: ProposedQueue) -> Iterator[ProposedQueue]:
    inventory = queue.inventory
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
