"""Which queues a user may use, which one a job goes to, and whether it fits there."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.errors import suggest
from gateway.plan.allocation import Allocation, as_sent, cpu_count, fits, gpus_of, is_exclusive, largest, total_memory
from gateway.plan.draft import ClusterView, Draft
from gateway.site.config import Config
from gateway.site.model import Group, Queue
from gateway.slurm.accounts import lineage
from gateway.slurm.rows import Node, Partition
from gateway.spec.job import Amounts, JobSpec
from gateway.spec.layers import strongest
from gateway.util.programs import group_names, user_name
from gateway.util.units import count_of, format_duration, format_size

Ceilings = dict[str, tuple[int, str | None]]
"""It maps each amount to its lowest limit, and to the group that sets that, if a group does."""


@dataclass(frozen=True)
class Offer:
    name: str
    queue: Queue
    partitions: str | None
    """It is None for a queue that leaves the choice to Slurm."""
    partition: Partition | None
    """It is None also when Slurm was not asked, or the queue has several."""
    limits: Ceilings
    allowed: bool

    @property
    def least_workers(self) -> int:
        return max(self.partition.min_nodes if self.partition else 1, 1)

    def nodes(self, cluster: ClusterView) -> list[Node]:
        return cluster.nodes_of(self.partitions, self.queue.constraint)


def offers(config: Config, cluster: ClusterView) -> list[Offer]:
    found = []
    bare = {each.name: Queue() for each in cluster.partitions if config.partitions_are_queues}
    for name, queue in (bare | config.site.queues).items():
        named = cluster.partition_of(name, queue)
        partitions = map(cluster.partition, (named or "").split(","))
        allowed = config.may_use(queue) and any(_admits(each, queue, cluster) for each in partitions)
        limits = ceilings(queue, cluster.partition(named), config.groups)
        found.append(Offer(name, queue, named, cluster.partition(named), limits, allowed))
    return found


def usable_qos(partition: Partition | None, queue: Queue, cluster: ClusterView) -> list[str]:
    """Returns each QOS that a job of this user's may name in the queue."""
    accounts = _usable_accounts(partition, queue, cluster)
    mine = dict.fromkeys(name for each in cluster.access if each.account in accounts for name in each.names)
    named = list(mine)
    if own := queue.qos or queue.slurm.get("qos"):
        named = [own.lower(), *(each.qos.lower() for each in queue.priorities.values() if each.qos)]
    return [name for name in named if name in mine and (partition is None or partition.admits_qos(name))]


def _admits(partition: Partition | None, queue: Queue, cluster: ClusterView) -> bool:
    if partition:
        unreserved = partition.needs_reservation and "reservation" not in queue.slurm
        barred = partition.allowed_groups and group_names().isdisjoint(partition.allowed_groups)
        if barred or unreserved or (partition.root_only and os.getuid()) or partition.state == "INACTIVE":
            return False
    if not any(each.user for each in cluster.associations):
        return True  # Slurm keeps no accounts, or asks for none.
    own = (queue.qos or queue.slurm.get("qos") or "").lower()
    usable = usable_qos(partition, queue, cluster)
    qos_will_do = not cluster.access or (own in usable if own else bool(usable))
    return qos_will_do and bool(_usable_accounts(partition, queue, cluster))


def _usable_accounts(partition: Partition | None, queue: Queue, cluster: ClusterView) -> set[str]:
    known, named = cluster.associations, (queue.account or queue.slurm.get("account") or "").lower()
    shares = (each for each in known if each.user == user_name() and named in ("", each.account))
    return {
        each.account
        for each in shares
        if not partition
        or (each.partition in (None, partition.name) and partition.admits_account(lineage(known, each.account)))
    }


def choose_queue(draft: Draft) -> None:
    """When Slurm was not asked, a partition's name is taken on trust."""
    name, config, cluster = draft.fields.get("queue"), draft.config, draft.cluster
    known, queues = {partition.name for partition in cluster.partitions}, config.site.queues
    if name not in queues and not config.partitions_are_queues:
        name = queue_for_partition(name, config) or name
    draft.queue_name = draft.named_partition = name = name or config.default_queue
    usable = [each for each, queue in queues.items() if config.may_use(queue)]
    if config.partitions_are_queues and name not in queues:
        if not name and (usual := cluster.default_partition) and usual.name in queues:
            draft.queue = queues[usual.name]
        if known and not (known.issuperset(name.split(",")) if name else cluster.default_partition):
            usable = [offer.name for offer in offers(config, cluster) if offer.allowed]
            cause = f'"{name}" is not a queue.' if name else "is required, since the cluster has no default partition."
            draft.refuse(("queue",), f"{cause} {suggest(name or '', usable)}", sure=not cluster.may_change_jobs)
    elif name is None:
        draft.refuse(("queue",), f"is required, since the site has no default queue. {suggest('', usable)}")
    elif name not in queues:
        draft.refuse(("queue",), f'"{name}" is not a queue. {suggest(name, usable)}')
    elif name not in usable:
        cause = f'"{name}" is only for members of {", ".join(queues[name].groups)}, and you are not one.'
        draft.refuse(("queue",), f"{cause} {suggest('', usable)}")
    else:
        draft.queue = queues[name]
        draft.named_partition = wanted = cluster.partition_of(name, draft.queue)
        if wanted and known and not known.issuperset(wanted.split(",")):
            gone = f'"{name}" maps to the partition "{wanted}", which is gone. Tell the site\'s admin.'
            draft.refuse(("queue",), gone, sure=not cluster.may_change_jobs)


def queue_for_partition(partition: str | None, config: Config) -> str | None:
    """Returns the one queue of the site that leads there, if there is just one."""
    queues = config.site.queues
    names = [name for name, queue in queues.items() if (queue.partition or name) == partition and config.may_use(queue)]
    return partition if partition in names else names[0] if len(names) == 1 else None


def ceilings(queue: Queue, partition: Partition | None, groups: Mapping[str, Group]) -> Ceilings:
    # Slurm accepts a job above a partition's limits, and then never starts it.
    of_partition = {"timeout": partition.max_seconds, "workers": partition.max_nodes} if partition else {}
    of_groups = [(name, vars(each.limits)) for name, each in groups.items()]
    lowest: Ceilings = {}
    for group, limits in [(None, vars(queue.limits)), (None, of_partition), *of_groups]:
        for name, most in limits.items():
            if most is not None and (name not in lowest or most < lowest[name][0]):
                lowest[name] = most, group
    return lowest


def site_limits(draft: Draft) -> dict[str, int]:
    """Returns the limits of the job's queue and the user's groups, without the partition's."""
    return {name: most for name, (most, _) in ceilings(draft.queue, None, draft.config.groups).items()}


def _shown(name: str, amount: int) -> str:
    if name == "timeout":
        return format_duration(amount)
    return format_size(amount) if name in ("memory", "disk") else str(amount)


def _size(size: Amounts) -> dict[str, int]:
    amounts = {"cpu": size.cpu, "memory": total_memory(size), "gpu": size.gpus, "disk": size.disk}
    return {name: amount for name, amount in amounts.items() if amount}


def _asked(spec: JobSpec) -> dict[str, int]:
    timeout = {"timeout": spec.resources.timeout} if spec.resources.timeout else {}
    return {"cpu": cpu_count(spec), **_size(spec.resources), **timeout, "workers": spec.workers}


def _above(asked: Mapping[str, int], limits: Ceilings) -> list[str]:
    return [name for name, amount in asked.items() if name in limits and amount > limits[name][0]]


def spell_out_allocation(draft: Draft) -> None:
    """Slurm's own choice might give more CPUs than the site allows, or none of the GPUs that are paid for."""
    resources, launcher, allocation = draft.spec.resources, draft.spec.launcher, Allocation.of(draft)
    most_cpus = site_limits(draft).get("cpu")
    if most_cpus and not resources.cpu and cpu_count(draft.spec) <= most_cpus < allocation.least_cpus:
        resources = resources.model_copy(update={"cpu": most_cpus})
    shares_the_node = draft.is_packed and resources.cpu and 2 * resources.cpu <= allocation.cpus
    if resources.exclusive and resources.gpu is None and not shares_the_node:
        counts = {gpus_of(node, resources.gpu_type) for node in allocation.nodes}
        resources = resources.model_copy(update={"gpu": min(counts, default=0) or None})
        # The job has not said that it starts a process for each, so its one process keeps all the threads.
        if resources.gpu and launcher.type == "plain" and not launcher.processes_per_node:
            launcher = launcher.model_copy(update={"processes_per_node": 1})
    if resources is not draft.spec.resources:
        draft.spec = draft.spec.model_copy(update={"resources": resources, "launcher": launcher})


def check_limits(draft: Draft) -> None:
    resources, asked = draft.spec.resources, _asked(draft.spec)
    limits = ceilings(draft.queue, draft.partition, draft.config.groups)
    for name in _above(asked, limits):
        most, group = limits[name]
        shown, allowed = _shown(name, asked[name]), _shown(name, most)
        shown = f"{asked[name]}{'s' if name == 'timeout' else 'M'}" if shown == allowed else shown
        shown += " (with shm)" if name == "memory" and resources.shm else ""
        shown += f" {name.upper()}s" if name in ("cpu", "gpu") and resources.shape else ""
        who = f'group "{group}"' if group else f'queue "{draft.shown_queue}"'
        scope = "" if name in ("timeout", "workers") else " per worker"
        message = f"{shown} is more than {who} allows{scope} ({allowed}). {_cure(draft, name, limits)}"
        sure = asked[name] > site_limits(draft).get(name, math.inf) or not _may_be_lifted(draft.cluster)
        draft.refuse(("workers",) if name == "workers" else ("resources", name), message, sure=sure)
    if draft.partition and draft.spec.workers < (least := draft.partition.min_nodes):
        too_few = f'queue "{draft.shown_queue}" starts only jobs of {least} nodes or more. Set "workers: {least}".'
        draft.refuse(("workers",), too_few, sure=not _may_be_lifted(draft.cluster))
    _check_allocation(draft, limits)
    if resources.gpu and draft.queue.gpu_type and resources.gpu_type != draft.queue.gpu_type:
        cure = _fitting_elsewhere(draft) or "Leave gpu_type out."
        message = f'queue "{draft.shown_queue}" has {draft.queue.gpu_type} GPUs, not {resources.gpu_type}. {cure}'
        draft.refuse(("resources", "gpu_type"), message)


def _may_be_lifted(cluster: ClusterView) -> bool:
    return cluster.may_change_jobs or any(each.lifts_partition_limits for each in cluster.qos.values())


def _check_allocation(draft: Draft, limits: Ceilings) -> None:
    """Checks what Slurm would give the job without its saying so."""
    spec, queue = draft.spec, f'queue "{draft.shown_queue}"'
    allocation, memory = Allocation.of(draft), total_memory(spec.resources)
    if is_exclusive(spec) and allocation.nodes and _above({"cpu": allocation.cpus, "gpu": allocation.gpus}, limits):
        field = "resources" if spec.resources.exclusive else "slurm"
        draft.refuse((field, "exclusive"), f"takes whole nodes, which is more than you may have in {queue}. Remove it.")
    if not memory and "memory" in limits:
        given = allocation.memory_mb if spec.resources.memory else allocation.default_memory_mb
        if given > limits["memory"][0]:
            cure = f"Set it to at most {format_size(limits['memory'][0])}."
            draft.refuse(("resources", "memory"), f"would be Slurm's {format_size(given)}, above the limit. {cure}")
    elif memory and draft.queue.memory_style == "none" and 0 < (default := allocation.default_memory_mb) < memory:
        cause = f"{queue} takes no request for memory, and gives this job {format_size(default)}."
        if any(node.tracks_memory for node in allocation.nodes) or not allocation.nodes:
            draft.refuse(("resources", "memory"), f"{cause} Ask for less, or for more CPUs.")


def check_fit(draft: Draft, nodes: Sequence[Node]) -> None:
    """Slurm skips this check for a job that is submitted held."""
    resources, workers = as_sent(draft.spec.resources, draft.queue), draft.spec.workers
    fitting = sum(fits(node, resources) for node in nodes)
    if draft.problems or not nodes or fitting >= workers:
        return
    anywhere = draft.cluster.has_filter and not draft.named_partition
    queue = "the cluster" if anywhere else f'queue "{draft.shown_queue}"'
    cure = _fitting_elsewhere(draft) or "Ask for less."
    types, most = {kind for node in nodes for kind in node.gpus if kind}, largest(nodes)
    if not all(node.tracks_memory for node in nodes):
        most.pop("memory", None)
    faults: dict[tuple[str, ...], str] = {}
    for name, asked in _size(resources).items():
        if asked > most.get(name, asked):
            cause = f"is more than any node of {queue} has ({_shown(name, most[name])})."
            faults["resources", name] = f"{_shown(name, asked)} {cause} {cure}"
    if resources.gpu and (wanted := resources.gpu_type) and wanted not in types:
        faults["resources", "gpu_type"] = f'{queue} has no "{wanted}" GPUs. {suggest(wanted, types)}'
    too_few = f"{queue} has {count_of(fitting, 'node')} of that size, and the job needs {workers}. {cure}"
    for path, message in (faults or {("workers" if fitting else "resources",): too_few}).items():
        draft.refuse(path, message, sure=not draft.cluster.may_change_jobs)


def _cure(draft: Draft, name: str, limits: Ceilings) -> str:
    most, group = limits[name]
    cure = f"Ask for at most {_shown(name, most)}." if most else "Do without."
    if name == "gpu" and most and not group:
        workers = math.ceil(draft.spec.resources.gpus * draft.spec.workers / most)
        cure = cure if _above({"workers": workers}, limits) else f"Use workers: {workers} with gpu: {most}."
    if elsewhere := _fitting_elsewhere(draft):
        return f"{cure} {elsewhere}"
    within = {
        shape_name: _size(shape)[name]
        for shape_name, shape in draft.config.site.shapes.items()
        if shape.queue in (None, draft.queue_name) and name in _size(shape) and not _above(_size(shape), limits)
    }
    return f'{cure} The largest shape that fits is "{max(within, key=within.__getitem__)}".' if within else cure


def _fitting_elsewhere(draft: Draft) -> str | None:
    """Names another queue that would take the job as it is, and the smallest shape there that covers it."""
    config = draft.config
    needed = {name: amount for name, amount in _asked(draft.spec).items() if name not in ("timeout", "workers")}
    for offer in offers(config, draft.cluster):
        if offer.name == draft.shown_queue or not offer.allowed or not _would_fit(draft, offer):
            continue
        sizes = {name: _size(shape) for name, shape in config.site.shapes.items() if shape.queue == offer.name}
        covering = [
            (sorted(size.items()), name)
            for name, size in sizes.items()
            if all(size.get(key, 0) >= amount for key, amount in needed.items()) and not _above(size, offer.limits)
        ]
        return f'It would fit queue "{offer.name}"' + (f', or shape "{min(covering)[1]}".' if covering else ".")
    return None


def _would_fit(draft: Draft, offer: Offer) -> bool:
    spec, cluster, queue = draft.spec, draft.cluster, offer.queue
    if _above(_asked(spec), offer.limits):
        return False
    # A type that only the present queue implied is no part of the request.
    gpu_type = spec.resources.gpu_type if strongest(draft.layers[1:], ("resources", "gpu_type")) else None
    if spec.resources.gpu and gpu_type and queue.gpu_type not in (None, gpu_type):
        return False
    resources = spec.resources.model_copy(update={"gpu_type": gpu_type or queue.gpu_type})
    if cluster.nodes:
        return sum(fits(node, resources) for node in offer.nodes(cluster)) >= spec.workers
    return bool(not resources.gpu or queue.gpu_type or (queue.limits.gpu and not gpu_type))
