"""A packed sweep: a few long-lived Slurm jobs, its packers, take its tasks in turn. See `runtime/pack/packer.sh`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gateway.plan.allocation import Allocation
from gateway.plan.draft import Draft
from gateway.plan.plan import Plan
from gateway.plan.queues import ceilings
from gateway.plan.resources import processes_per_node, time_limit
from gateway.plan.sweep import MATCH_NOW, Location, late_axes, locate
from gateway.slurm.accounts import wall_limiting
from gateway.slurm.rows import Node
from gateway.spec.document import KeyPath
from gateway.spec.job import JobSpec

# Longer jobs are hard to schedule, and a packer that runs out of time comes back.
_USUAL_LIFE = 4 * 3600
_TIME_TO_LEAVE = 60
_TIME_TO_START_A_TASK = 5
_PACKERS_FOR_UNKNOWN_TASKS = 16


def check_packing(draft: Draft) -> None:
    spec = draft.spec
    if spec.pack and not (draft.matrix or draft.problems):
        draft.warnings.append("pack has no effect without matrix.")
    if not draft.is_packed:
        return
    unsupported: dict[KeyPath, object] = {
        ("workers",): spec.workers > 1,
        ("launcher",): processes_per_node(spec) > 1 or spec.launcher.type != "plain",
        ("script",): spec.script and not spec.pack,
        ("checkpoint",): spec.checkpoint,
        ("retries", "memory_factor"): spec.retries.memory_factor,
        ("retries", "timeout_factor"): spec.retries.timeout_factor,
        ("ports",): spec.ports,
        ("keep_alive",): spec.keep_alive,
        ("visibility",): spec.visibility == "public",
    }
    if spec.pack or spec.follows:
        cause, cure = '"pack"' if spec.pack else '"each"', "Remove one."
    else:
        cause, cure = "a glob that is matched at the start", MATCH_NOW
    for path in (path for path, given in unsupported.items() if given):
        draft.refuse(path, f"cannot be used with {cause}, whose tasks take turns in one Slurm job. {cure}")


def most_packers(draft: Draft, nodes: Sequence[Node]) -> int:
    """Returns 0 for a job that is not packed. A submit limit may make them fewer."""
    if not draft.is_packed:
        return 0
    wanted, tasks = draft.spec.max_parallel, draft.matrix.count
    if draft.matrix.is_open:
        return wanted or _PACKERS_FOR_UNKNOWN_TASKS
    # More than can run at once would only wait in the queue.
    size = Allocation.of(draft)
    at_once = sum(_packers_on(node, size) for node in nodes)
    return min(tasks, wanted or at_once or _PACKERS_FOR_UNKNOWN_TASKS)


def _packers_on(node: Node, size: Allocation) -> int:
    memory = size.memory_mb if node.tracks_memory else 0
    shares = ((node.cpus, size.cpus), (node.memory_mb, memory), (sum(node.gpus.values()), size.gpus))
    return min(has // needs for has, needs in shares if needs)


def packer_seconds(draft: Draft, options: Mapping[str, Any]) -> int | None:
    """A packer's time limit is enough for all of its tasks, as far as the queue and the QOS allow."""
    spec, cluster, for_one = draft.spec, draft.cluster, time_limit(draft.spec.resources)
    if not (for_one and spec.resources.timeout):
        return None
    share = math.inf if draft.matrix.is_open else math.ceil(draft.matrix.count / (spec.max_parallel or 1))
    for_all = share * (spec.retries.job + 1) * (spec.resources.timeout + _TIME_TO_START_A_TASK) + _TIME_TO_LEAVE
    own = options.get("qos") or cluster.usual_qos(options.get("account"))
    # A filter may choose any QOS.
    any_qos = cluster.qos.values() if cluster.has_filter and not options.get("qos") else ()
    walls = [each.max_seconds for each in (wall_limiting(cluster.qos, own, draft.partition), *any_qos) if each]
    longest, _ = ceilings(draft.queue, draft.partition, draft.config.groups).get("timeout", (None, None))
    limits = [each for each in (longest, *walls) if each and each >= for_one]
    wanted = math.ceil(min(for_all, max(_USUAL_LIFE, 2 * for_one + _TIME_TO_LEAVE)) / 60) * 60
    return min([wanted, *limits])


def late_pattern(spec: JobSpec) -> str | None:
    return next((spec.axes[name].glob for name in late_axes(spec)), None)


def needs_a_match(spec: JobSpec) -> bool:
    """Only a glob that says "when: start" may match nothing."""
    return any(not spec.axes[name].when for name in late_axes(spec))


def late_glob(plan: Plan) -> Location | None:
    """Returns where the packers match a glob, if they do."""
    pattern = late_pattern(plan.spec)
    return locate(pattern, plan.base, plan.mounts) if pattern else None
