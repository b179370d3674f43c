"""Turns the plan of one task into that of the packers that run it. `packer_sizes.py` chooses their size."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gateway.plan.allocation import Allocation, time_limit
from gateway.plan.directives import disk_options, size_directives, time_directive
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.packer_sizes import Packers, Sizer
from gateway.plan.packing import why_cold
from gateway.plan.plan import Plan
from gateway.plan.queues import ceilings
from gateway.plan.quotas import quota_of
from gateway.site.config import Config
from gateway.site.model import Queue
from gateway.slurm.accounts import wall_limiting
from gateway.spec.job import JobSpec

# Longer jobs are hard to schedule, and a packer that runs out of time comes back.
_USUAL_LIFE = 4 * 3600
_TIME_TO_LEAVE = 60
_TIME_TO_START_A_TASK = 5
_MOST_GROWTHS = 3


def sizer_for(
    spec: JobSpec,
    queue: Queue,
    partitions: str | None,
    cluster: ClusterView,
    config: Config,
    requested: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Sizer:
    """`options` has the job's QOS and account. Of several partitions, the one with the smallest packers counts."""
    tasks = [Allocation(spec, queue, cluster.partition(name), cluster) for name in (partitions or "").split(",")]
    sizers = [
        Sizer(task, quota_of(task, config.groups, options.get("qos"), options.get("account")), requested)
        for task in [each for each in tasks if each.nodes] or tasks
    ]
    return min(sizers, key=lambda each: (each.task.takes_whole_nodes, each.most_slots or 0))


def packer_directives(
    sizer: Sizer, packers: Packers, tasks: int | None, config: Config, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the options that set a packer's size and time. One that it does without is None."""
    packer = replace(sizer.task, spec=packers.spec)
    seconds = _packer_seconds(packer, packers, tasks, config, options)
    other_gres = (packer.queue.slurm | packer.spec.slurm).get("gres")
    return size_directives(packer, sizer.nodes, other_gres) | time_directive(seconds)


def pack(draft: Draft, plan: Plan) -> tuple[Plan, Packers]:
    """Turns the plan of one task into that of its packers, but for the price."""
    tasks = None if plan.matrix.is_open else plan.matrix.count
    spec, config = plan.spec, draft.config
    sizer = sizer_for(spec, draft.queue, plan.partition, draft.cluster, config, plan.requested, plan.directives)
    packers = sizer.packers(tasks)
    if packers.slots > 1 or sizer.fills_nodes:
        trial = _with_packers(draft, plan, sizer, packers, tasks)
        # A filter may have limits of its own.
        if not (draft.lookup and draft.lookup.would_reject(trial)):
            return trial, packers
        packers = sizer.of_one_slot(tasks)
    packers = packers._replace(spec=spec)
    return _with_packers(draft, plan, sizer, packers, tasks), packers


def _with_packers(draft: Draft, plan: Plan, sizer: Sizer, packers: Packers, tasks: int | None) -> Plan:
    resources = plan.spec.resources
    directives = plan.directives | packer_directives(sizer, packers, tasks, draft.config, plan.directives)
    settings = {
        "task_cpus": resources.cpu,
        "task_memory_mb": sizer.task_memory_mb,
        "tasks_per_gpu": resources.tasks_per_gpu,
        "node_gpus": sizer.fills_nodes and packers.spec.resources.gpus,
        "most_slots": sizer.most_slots,
        "max_parallel": plan.spec.max_parallel,
    }
    return replace(
        plan,
        packers=packers.number,
        directives={name: value for name, value in directives.items() if value},
        cluster_options=disk_options(packers.spec.resources, sizer.nodes),
        features=plan.features | {name: value for name, value in settings.items() if value},
        why_cold=why_cold(draft, plan.environment),
    )


def _packer_seconds(
    packer: Allocation, packers: Packers, tasks: int | None, config: Config, options: Mapping[str, Any]
) -> int | None:
    """A packer's time limit is enough for all of its tasks, as far as the queue and the QOS allow."""
    spec, cluster, for_one = packer.spec, packer.cluster, time_limit(packer.spec.resources)
    if not (for_one and spec.resources.timeout):
        return None
    # By default there are as many as an empty cluster would start, and one of them may have to do it all.
    rounds = math.ceil(tasks / (packers.at_once if spec.max_parallel else packers.slots)) if tasks else math.inf
    # A task's last retry may have a longer timeout, and has to fit too.
    grown = spec.resources.timeout * (spec.retries.timeout_factor or 1) ** min(spec.retries.job, _MOST_GROWTHS)
    for_all = rounds * (spec.retries.job + 1) * (grown + _TIME_TO_START_A_TASK) + _TIME_TO_LEAVE
    own = options.get("qos") or cluster.usual_qos(options.get("account"))
    # A filter may choose any QOS.
    any_qos = cluster.qos.values() if cluster.has_filter and not options.get("qos") else ()
    walls = [each.max_seconds for each in (wall_limiting(cluster.qos, own, packer.partition), *any_qos) if each]
    longest, _ = ceilings(packer.queue, packer.partition, config.groups).get("timeout", (None, None))
    limits = [each for each in (longest, *walls) if each and each >= for_one]
    wanted = math.ceil(min(for_all, max(_USUAL_LIFE, 2 * for_one + _TIME_TO_LEAVE, grown + _TIME_TO_LEAVE)) / 60) * 60
    return min([wanted, *limits])
