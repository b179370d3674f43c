"""The queues of a site, and which of them this user may use."""

import os
from dataclasses import dataclass

from gateway.plan.draft import ClusterView
from gateway.site.config import Config
from gateway.site.queues import Queue
from gateway.slurm.accounts import lineage
from gateway.slurm.rows import Node, Partition
from gateway.util.programs import group_names, user_name


@dataclass(frozen=True)
class Offer:
    name: str
    queue: Queue
    partitions: str | None
    """It is None for a queue that leaves the choice to Slurm."""
    partition: Partition | None
    """It is None also when Slurm was not asked, or the queue has several."""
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
        partitions = [cluster.partition(each) for each in (named or "").split(",")]
        allowed = config.may_use(queue) and any(_admits(partition, queue, cluster) for partition in partitions)
        found.append(Offer(name, queue, named, cluster.partition(named), allowed))
    return found


def usable_qos(partition: Partition | None, queue: Queue, cluster: ClusterView) -> list[str]:
    """Returns each QOS that a job of this user's may name in the queue."""
    accounts = _usable_accounts(partition, queue, cluster)
    mine = dict.fromkeys(name for each in cluster.access if each.account in accounts for name in each.names)
    own = queue.qos or queue.slurm.get("qos")
    named = [each.lower() for each in (own, *(each.qos for each in queue.priorities.values())) if each] if own else mine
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
