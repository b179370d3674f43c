"""Picks a job's queue, and holds the job against that queue's limits."""

import math
from collections.abc import Callable, Sequence

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.resources import total_memory
from gateway.site.model import Site
from gateway.slurm.rows import Partition
from gateway.spec.document import KeyPath
from gateway.units import format_duration, format_size


def choose_queue(draft: Draft, name: str | None, site: Site, partitions: Sequence[Partition]) -> None:
    """`partitions` is empty when Slurm was not asked; a partition's name is then taken on trust."""
    known = {partition.name: partition for partition in partitions}
    name = name or site.default_queue or (next(iter(site.queues)) if len(site.queues) == 1 else None)
    draft.queue_name = name
    if not site.queues:
        draft.partition = known.get(name) if name else next((each for each in known.values() if each.default), None)
        if name and known and name not in known:
            draft.refuse(("queue",), f'"{name}" is not a queue. {suggest(name, known)}')
    elif name is None:
        draft.refuse(("queue",), f"is required, since the site has no default queue. {suggest('', site.queues)}")
    elif name not in site.queues:
        draft.refuse(("queue",), f'"{name}" is not a queue. {suggest(name, site.queues)}')
    else:
        draft.queue = site.queues[name]
        wanted = draft.queue.partition or name
        draft.partition = known.get(wanted)
        if known and not all(part in known for part in wanted.split(",")):
            draft.refuse(
                ("queue",), f'"{name}" maps to the partition "{wanted}", which is gone. Tell the site\'s admin.'
            )


def check_limits(draft: Draft) -> None:
    resources, limits, partition = draft.spec.resources, draft.queue.limits, draft.partition
    # Slurm accepts a job above a partition's limits, and then never starts it.
    most_time = _least(limits.timeout, partition.max_seconds if partition else None)
    most_workers = _least(limits.workers, partition.max_nodes if partition else None)
    checks: list[tuple[KeyPath, int | None, int | None, Callable[[int], str]]] = [
        (("resources", "cpu"), resources.cpu, limits.cpu, str),
        (("resources", "memory"), total_memory(resources), limits.memory, format_size),
        (("resources", "gpu"), resources.gpu, limits.gpu, str),
        (("resources", "disk"), resources.disk, limits.disk, format_size),
        (("resources", "timeout"), resources.timeout, most_time, format_duration),
        (("workers",), draft.spec.workers, most_workers, str),
    ]
    queue = draft.shown_queue
    for path, asked, most, show in checks:
        if asked is None or most is None or asked <= most:
            continue
        exact = f"{asked}{'s' if path[-1] == 'timeout' else 'M'}" if show(asked) == show(most) else show(asked)
        amount = exact + (" (with shm)" if path[-1] == "memory" and resources.shm else "")
        scope = "" if path[-1] in ("timeout", "workers") else " per worker"
        cure = f"Ask for at most {show(most)}, or choose another queue."
        if path[-1] == "gpu" and most:
            workers = math.ceil(asked * draft.spec.workers / most)
            cure = f"Use workers: {workers} with gpu: {most}." if workers <= (most_workers or workers) else cure
        draft.refuse(path, f'{amount} is more than queue "{queue}" allows{scope} ({show(most)}). {cure}')
    if resources.gpu and draft.queue.gpu_type and resources.gpu_type != draft.queue.gpu_type:
        message = f'queue "{queue}" has {draft.queue.gpu_type} GPUs, not {resources.gpu_type}. Choose another queue.'
        draft.refuse(("resources", "gpu_type"), message)


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
