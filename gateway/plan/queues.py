"""The queues that a user has, and which one a job goes to."""

from dataclasses import dataclass

from gateway.errors import suggest
from gateway.plan.cluster import ClusterView
from gateway.plan.draft import Draft
from gateway.programs import group_names
from gateway.site.config import Config
from gateway.site.queues import Queue
from gateway.slurm.rows import Partition


@dataclass(frozen=True)
class Offer:
    name: str
    queue: Queue
    partition: Partition | None
    """None when Slurm was not asked, or the queue has several."""
    allowed: bool

    @property
    def partitions(self) -> str:
        return self.queue.partition or self.name


def offers(config: Config, cluster: ClusterView) -> list[Offer]:
    found = []
    for name, queue in (config.site.queues or {each.name: Queue() for each in cluster.partitions}).items():
        partition = cluster.partition(queue.partition or name)
        barred = partition and partition.allowed_groups and group_names().isdisjoint(partition.allowed_groups)
        found.append(Offer(name, queue, partition, config.may_use(queue) and not barred))
    return found


def choose_queue(draft: Draft, name: str | None, config: Config, cluster: ClusterView) -> None:
    """When Slurm was not asked, a partition's name is taken on trust."""
    known, queues = {partition.name: partition for partition in cluster.partitions}, config.site.queues
    draft.queue_name = name = name or config.default_queue
    usable = [each for each, queue in queues.items() if config.may_use(queue)]
    if not queues:
        draft.partition = known.get(name) if name else next((each for each in known.values() if each.default), None)
        if name and known and name not in known:
            draft.refuse(("queue",), f'"{name}" is not a queue. {suggest(name, known)}')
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
        wanted = draft.queue.partition or name
        draft.partition = known.get(wanted)
        if known and not all(part in known for part in wanted.split(",")):
            draft.refuse(
                ("queue",), f'"{name}" maps to the partition "{wanted}", which is gone. Tell the site\'s admin.'
            )
