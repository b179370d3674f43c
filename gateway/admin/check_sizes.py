"""Whether a site file's limits, defaults and shapes fit the queues and their nodes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from gateway.admin.audit import Audit, PlacedQueue
from gateway.admin.inventory import gpu_types
from gateway.admin.spelling import amount
from gateway.errors import suggest
from gateway.plan.allocation import fits, gpus_of
from gateway.plan.resources import total_memory
from gateway.site.queues import Limits
from gateway.slurm.qos import wall_limiting
from gateway.slurm.rows import Partition
from gateway.spec.document import KeyPath
from gateway.spec.fields import Model
from gateway.spec.job import Amounts

Bounds = dict[str, tuple[int, str]]
"""The most of each amount, and the words for what sets it."""
Fault = tuple[KeyPath, str]


def check_sizes(audit: Audit) -> None:
    site = audit.config.site
    for queue in audit.listed_queues:
        limits = _given(queue.queue.limits)
        _report(audit, (*queue.path, "limits"), _above(limits, _of_cluster(audit, queue, queue.queue.gpu_type)))
        _report(audit, (*queue.path, "defaults"), _faults(audit, _given(queue.queue.defaults), queue))
    for name, shape in site.shapes.items():
        if shape.queue is None:
            _check_queueless_shape(audit, name, shape.resources())
        elif shape.queue in audit.queues:
            _report(audit, ("shapes", name), _faults(audit, shape.resources(), audit.queues[shape.queue]))
    for name, group in site.groups.items():
        path, asked = ("groups", name, "defaults"), _given(group.defaults)
        faults = _above(asked, _of_limits(group.limits, f'group "{name}" allows'))
        if queue_of_group := _queue_or_default(audit, group.default_queue):
            faults = faults or _faults(audit, asked, queue_of_group)
        _report(audit, path, faults)
    if site.pulls.as_job and (queue_of_pulls := _queue_or_default(audit, site.pulls.queue)):
        _report(audit, ("pulls", "resources"), _faults(audit, _given(site.pulls.resources), queue_of_pulls))


def _given(model: Model) -> dict[str, Any]:
    return model.model_dump(exclude_none=True, exclude={"image"})


def _report(audit: Audit, path: KeyPath, faults: list[Fault]) -> None:
    for inner, message in faults:
        audit.mismatch((*path, *inner), message)


def _queue_or_default(audit: Audit, name: str | None) -> PlacedQueue | None:
    site = audit.config.site
    slurms = (each.name for each in audit.inventory.partitions.values() if each.default and not site.queues)
    only = next(iter(site.queues)) if len(site.queues) == 1 else ""
    return audit.queues.get(name or site.default_queue or next(slurms, only))


def _check_queueless_shape(audit: Audit, name: str, asked: Mapping[str, Any]) -> None:
    faults = [_faults(audit, asked, queue) for queue in audit.queues.values() if queue.partitions]
    if faults and all(faults):
        inner, message = min(faults, key=len)[0]
        audit.mismatch(("shapes", name, *inner), f"the shape fits no queue. For one, {message}")


def _faults(audit: Audit, own: Mapping[str, Any], queue: PlacedQueue) -> list[Fault]:
    """Finds what in `own` stops a job that leaves the rest to the queue."""
    settings = queue.queue
    resources = Amounts.model_validate(
        {"gpu_type": settings.gpu_type}
        | {name: value for name, value in (_given(settings.defaults) | dict(own)).items() if name != "timeout"}
    )
    if "gpu_type" in own and (wrong_type := _wrong_gpu_type(own["gpu_type"], queue)):
        return [(("gpu_type",), wrong_type)]
    asked = dict(own) | ({"memory": total_memory(resources)} if "shm" in own else {})
    cluster = _of_cluster(audit, queue, resources.gpu_type)
    bounds = _of_limits(settings.limits, f'queue "{queue.name}" allows')
    bounds |= {name: bound for name, bound in cluster.items() if name not in bounds or bound[0] < bounds[name][0]}
    if faults := _above(asked, bounds):
        return faults
    # An amount that is too much by itself has been reported where it was written.
    unreported = own and not _above(_given(resources) | {"memory": total_memory(resources) or 0}, cluster)
    if unreported and "gpu" in cluster and not any(fits(node, resources) for node in queue.nodes):
        return [((), f'no node of queue "{queue.name}" has all of this at once. Ask for less.')]
    return []


def _wrong_gpu_type(wanted: str, queue: PlacedQueue) -> str | None:
    if queue.queue.gpu_type not in (None, wanted):
        return f'queue "{queue.name}" has {queue.queue.gpu_type} GPUs, not {wanted}. Remove this, or change the queue.'
    types = [kind for kind in gpu_types(queue.nodes) if kind]
    if queue.nodes and wanted not in types:
        return f'no node of queue "{queue.name}" has "{wanted}" GPUs. {suggest(wanted, types)}'
    return None


def _above(asked: Mapping[str, Any], bounds: Bounds) -> list[Fault]:
    return [
        ((name,), f"{amount(name, asked[name])}{_with_shm(name, asked)} is more than {what} {_cure(name, most)}")
        for name, (most, what) in bounds.items()
        if asked.get(name) != "all" and (asked.get(name) or 0) > most
    ]


def _with_shm(name: str, asked: Mapping[str, Any]) -> str:
    return " (with shm)" if name == "memory" and "shm" in asked else ""


def _cure(name: str, most: int) -> str:
    return f"({amount(name, most)}). Lower it to at most that." if most else "(none). Remove it."


def _of_limits(limits: Limits, what: str) -> Bounds:
    return {name: (most, what) for name, most in _given(limits).items()}


def _of_cluster(audit: Audit, queue: PlacedQueue, gpu_type: str | None) -> Bounds:
    """Of several partitions, a job starts in one that takes it."""
    candidates = [dict(_of_partition(audit, queue, each, gpu_type)) for each in queue.partitions]
    return {
        name: max(bounds[name] for bounds in candidates)
        for name in Limits.model_fields
        if candidates and all(name in bounds for bounds in candidates)
    }


def _of_partition(
    audit: Audit, queue: PlacedQueue, partition: Partition, gpu_type: str | None
) -> Iterator[tuple[str, tuple[int, str]]]:
    allows = f'of partition "{partition.name}" allows'
    own = audit.inventory.qos.get((queue.queue.qos or "").lower())
    qos, lifted = wall_limiting(audit.inventory.qos, queue.queue.qos, partition), own and own.lifts_partition_limits
    if qos and qos.max_seconds and (lifted or qos.max_seconds < (partition.max_seconds or math.inf)):
        yield "timeout", (qos.max_seconds, f'MaxWall of the QOS "{qos.name}" allows')
    elif partition.max_seconds and not lifted:
        yield "timeout", (partition.max_seconds, f"MaxTime {allows}")
    if not (nodes := [node for node in queue.nodes if partition.name in node.partitions]):
        return
    has = f'any node of queue "{queue.name}" has'
    cpus, memory = max(node.cpus for node in nodes), max(node.memory_mb for node in nodes)
    yield "cpu", (cpus, f"MaxCPUsPerNode {allows}" if cpus == partition.max_cpus else has)
    if any(node.tracks_memory for node in nodes):
        yield "memory", (memory, f"MaxMemPerNode {allows}" if memory == partition.max_memory_mb else has)
    # A type that does not exist is a finding of its own.
    if queue.queue.gpu_style != "none" and (gpu_type is None or gpu_type in gpu_types(queue.nodes)):
        yield "gpu", (max(gpus_of(node, gpu_type) for node in nodes), has)
    if disk := max(node.disk_mb for node in nodes):
        yield "disk", (disk, has)
    count = len({node.name for node in nodes})
    if partition.max_nodes is not None and partition.max_nodes <= count:
        yield "workers", (partition.max_nodes, f"MaxNodes {allows}")
    else:
        yield "workers", (count, f'the number of nodes in queue "{queue.name}"')
