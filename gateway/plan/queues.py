"""Which queue a job goes to, and whether it keeps to the limits there."""

import math
from collections.abc import Iterator, Mapping

from gateway.errors import suggest
from gateway.plan.allocation import Allocation, fits, gpus_of, is_exclusive
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.offers import Offer, offers
from gateway.plan.resources import cpu_count, total_memory
from gateway.site.config import Config
from gateway.site.queues import Group, Queue, Shape
from gateway.slurm.rows import Partition
from gateway.spec.job import JobSpec
from gateway.util.units import format_duration, format_size


def choose_queue(draft: Draft, name: str | None, config: Config, cluster: ClusterView) -> None:
    """When Slurm was not asked, a partition's name is taken on trust."""
    known, queues = {partition.name: partition for partition in cluster.partitions}, config.site.queues
    if name not in queues and not config.partitions_are_queues:
        name = queue_for_partition(name, config) or name
    draft.queue_name = draft.named_partition = name = name or config.default_queue
    usable = [each for each, queue in queues.items() if config.may_use(queue)]
    if config.partitions_are_queues and name not in queues:
        if not name and (usual := cluster.default_partition) and usual.name in queues:
            draft.queue = queues[usual.name]
        if known and not (all(part in known for part in name.split(",")) if name else cluster.default_partition):
            usable = [offer.name for offer in offers(config, cluster) if offer.allowed]
            cause = f'"{name}" is not a queue.' if name else "is required, since the cluster has no default partition."
            draft.doubt(("queue",), f"{cause} {suggest(name or '', usable)}", sure=not cluster.may_change_jobs)
    elif name is None:
        draft.refuse(("queue",), f"is required, since the site has no default queue. {suggest('', usable)}")
    elif name not in queues:
        draft.refuse(("queue",), f'"{name}" is not a queue. {suggest(name, usable)}')
    elif name not in usable:
        groups = ", ".join(queues[name].groups)
        draft.refuse(
            ("queue",), f'"{name}" is only for members of {groups}, and you are not one. {suggest("", usable)}'
        )
    else:
        draft.queue = queues[name]
        draft.named_partition = wanted = cluster.partition_of(name, draft.queue)
        if wanted and known and not all(part in known for part in wanted.split(",")):
            gone = f'"{name}" maps to the partition "{wanted}", which is gone. Tell the site\'s admin.'
            draft.doubt(("queue",), gone, sure=not cluster.may_change_jobs)
    draft.partition = known.get(draft.named_partition) if draft.named_partition else cluster.default_partition


def queue_for_partition(partition: str | None, config: Config) -> str | None:
    """Returns the one queue of the site that leads there, if there is just one."""
    queues = config.site.queues
    names = [name for name, queue in queues.items() if (queue.partition or name) == partition and config.may_use(queue)]
    return partition if partition in names else names[0] if len(names) == 1 else None


Ceilings = dict[str, tuple[int, str | None]]
"""The lowest limit on each amount, and the group that sets it, if a group does."""


def ceilings(queue: Queue, partition: Partition | None, groups: Mapping[str, Group]) -> Ceilings:
    # Slurm accepts a job above a partition's limits, and then never starts it.
    of_partition = {"timeout": partition.max_seconds, "workers": partition.max_nodes} if partition else {}
    sources = [
        (None, vars(queue.limits)),
        (None, of_partition),
        *((name, vars(each.limits)) for name, each in groups.items()),
    ]
    lowest: Ceilings = {}
    for group, limits in sources:
        for name, most in limits.items():
            if most is not None and (name not in lowest or most < lowest[name][0]):
                lowest[name] = most, group
    return lowest


def show_amount(name: str, amount: int) -> str:
    return (
        format_duration(amount)
        if name == "timeout"
        else format_size(amount)
        if name in ("memory", "disk")
        else str(amount)
    )


def _asked(spec: JobSpec) -> dict[str, int]:
    resources = spec.resources
    amounts = {
        "cpu": cpu_count(spec),
        "memory": total_memory(resources),
        "gpu": resources.gpu,
        "disk": resources.disk,
        "timeout": resources.timeout,
        "workers": spec.workers,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _above(asked: Mapping[str, int], limits: Ceilings) -> list[str]:
    return [name for name, amount in asked.items() if name in limits and amount > limits[name][0]]


def spell_out_allocation(draft: Draft, config: Config, cluster: ClusterView) -> None:
    """Slurm's own choice might give more CPUs than the site allows, or none of the GPUs that are paid for."""
    resources, allocation = draft.spec.resources, Allocation(draft.spec, draft.queue, draft.partition, cluster)
    most_cpus, _ = ceilings(draft.queue, None, config.groups).get("cpu", (None, None))
    if most_cpus and not resources.cpu and cpu_count(draft.spec) <= most_cpus < allocation.least_cpus:
        resources = resources.model_copy(update={"cpu": most_cpus})
    if resources.exclusive and resources.gpu is None:
        counts = {gpus_of(node, resources.gpu_type) for node in allocation.nodes}
        resources = resources.model_copy(update={"gpu": min(counts, default=0) or None})
        # The job has not said that it starts a process for each, so its one process keeps all the threads.
        if resources.gpu and (launcher := draft.spec.launcher).type == "plain" and not launcher.processes_per_node:
            draft.spec = draft.spec.model_copy(
                update={"launcher": launcher.model_copy(update={"processes_per_node": 1})}
            )
    if resources is not draft.spec.resources:
        draft.spec = draft.spec.model_copy(update={"resources": resources})


def check_limits(draft: Draft, config: Config, cluster: ClusterView) -> None:
    resources, asked = draft.spec.resources, _asked(draft.spec)
    limits = ceilings(draft.queue, draft.partition, config.groups)
    for name in _above(asked, limits):
        most, group = limits[name]
        shown, allowed = show_amount(name, asked[name]), show_amount(name, most)
        shown = f"{asked[name]}{'s' if name == 'timeout' else 'M'}" if shown == allowed else shown
        shown += " (with shm)" if name == "memory" and resources.shm else ""
        shown += f" {name.upper()}s" if name in ("cpu", "gpu") and resources.shape else ""
        who = f'group "{group}"' if group else f'queue "{draft.shown_queue}"'
        scope = "" if name in ("timeout", "workers") else " per worker"
        draft.doubt(
            ("workers",) if name == "workers" else ("resources", name),
            f"{shown} is more than {who} allows{scope} ({allowed}). {_cure(draft, name, limits, config, cluster)}",
            sure=name in _above(asked, ceilings(draft.queue, None, config.groups)) or not _may_be_lifted(cluster),
        )
    if draft.partition and draft.spec.workers < (least := draft.partition.min_nodes):
        too_few = f'queue "{draft.shown_queue}" starts only jobs of {least} nodes or more. Set "workers: {least}".'
        draft.doubt(("workers",), too_few, sure=not _may_be_lifted(cluster))
    _check_allocation(draft, limits, cluster)
    if resources.gpu and draft.queue.gpu_type and resources.gpu_type != draft.queue.gpu_type:
        cure = fitting_elsewhere(draft, config, cluster) or "Leave gpu_type out."
        message = f'queue "{draft.shown_queue}" has {draft.queue.gpu_type} GPUs, not {resources.gpu_type}. {cure}'
        draft.refuse(("resources", "gpu_type"), message)


def _may_be_lifted(cluster: ClusterView) -> bool:
    return cluster.may_change_jobs or any(each.lifts_partition_limits for each in cluster.qos.values())


def _check_allocation(draft: Draft, limits: Ceilings, cluster: ClusterView) -> None:
    """Checks what Slurm would give the job without its saying so."""
    spec, queue = draft.spec, f'queue "{draft.shown_queue}"'
    allocation, memory = Allocation(spec, draft.queue, draft.partition, cluster), total_memory(spec.resources)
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


def _cure(draft: Draft, name: str, limits: Ceilings, config: Config, cluster: ClusterView) -> str:
    most = limits[name][0]
    cure = f"Ask for at most {show_amount(name, most)}." if most else "Do without."
    if name == "gpu" and most and not limits[name][1]:
        workers = math.ceil((draft.spec.resources.gpu or 0) * draft.spec.workers / most)
        cure = cure if _above({"workers": workers}, limits) else f"Use workers: {workers} with gpu: {most}."
    if elsewhere := fitting_elsewhere(draft, config, cluster):
        return f"{cure} {elsewhere}"
    within = {
        shape_name: _size(shape)[name]
        for shape_name, shape in config.site.shapes.items()
        if shape.queue in (None, draft.queue_name) and name in _size(shape) and not _above(_size(shape), limits)
    }
    return f'{cure} The largest shape that fits is "{max(within, key=within.__getitem__)}".' if within else cure


def fitting_elsewhere(draft: Draft, config: Config, cluster: ClusterView) -> str | None:
    """Names another queue that would take the job as it is, and the smallest shape there that covers it."""
    needed = {name: amount for name, amount in _asked(draft.spec).items() if name in ("cpu", "memory", "gpu", "disk")}
    for offer in _fitting_offers(draft, config, cluster):
        sizes = {name: _size(shape) for name, shape in config.site.shapes.items() if shape.queue == offer.name}
        covering = [
            (sorted(size.items()), name)
            for name, size in sizes.items()
            if all(size.get(key, 0) >= amount for key, amount in needed.items())
            and not _above(size, ceilings(offer.queue, offer.partition, config.groups))
        ]
        return f'It would fit queue "{offer.name}"' + (f', or shape "{min(covering)[1]}".' if covering else ".")
    return None


def _fitting_offers(draft: Draft, config: Config, cluster: ClusterView) -> Iterator[Offer]:
    spec = draft.spec
    # A type that only the present queue implied is no part of the request.
    gpu_type = (
        spec.resources.gpu_type if any(each.sets(("resources", "gpu_type")) for each in draft.layers[1:]) else None
    )
    for offer in offers(config, cluster):
        queue = offer.queue
        if offer.name == draft.shown_queue or not offer.allowed:
            continue
        if _above(_asked(spec), ceilings(queue, offer.partition, config.groups)):
            continue
        if spec.resources.gpu and gpu_type and queue.gpu_type not in (None, gpu_type):
            continue
        resources = spec.resources.model_copy(update={"gpu_type": gpu_type or queue.gpu_type})
        if cluster.nodes:
            if sum(fits(node, resources) for node in offer.nodes(cluster)) >= spec.workers:
                yield offer
        elif not resources.gpu or queue.gpu_type or (queue.limits.gpu and not gpu_type):
            yield offer


def _size(shape: Shape) -> dict[str, int]:
    amounts = {"cpu": shape.cpu, "memory": total_memory(shape), "gpu": shape.gpu, "disk": shape.disk}
    return {name: amount for name, amount in amounts.items() if amount}
