"""All that the admin's tools need to know of the cluster, asked once."""

import grp
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gateway.plan.allocation import slurm_tariff
from gateway.plan.clusters import config_for, route_to
from gateway.plan.draft import ClusterView
from gateway.site.config import Config
from gateway.site.tariff import Tariff
from gateway.slurm.accounts import Association, keeps_accounts, lineage
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.qos import Qos, QosAccess
from gateway.slurm.rows import Node, Partition
from gateway.slurm.tools import SlurmTools
from gateway.util.programs import user_name


@dataclass(frozen=True)
class Inventory:
    partitions: Mapping[str, Partition]
    nodes: Sequence[Node]
    settings: Mapping[str, str]
    associations: Sequence[Association] = ()
    qos: Mapping[str, Qos] = field(default_factory=dict)
    access: Sequence[QosAccess] = ()
    """It is that of whoever asks."""
    slurm: Slurm | None = None
    """Without it, no job is tried."""

    @cached_property
    def view(self) -> ClusterView:
        return ClusterView(
            list(self.partitions.values()),
            ask_for_nodes=lambda: self.nodes,
            ask_for_settings=lambda: self.settings,
            ask_for_qos=lambda: list(self.qos.values()),
            ask_for_access=lambda: self.access,
            ask_for_associations=lambda: self.associations,
            is_wrapped=self.slurm.is_wrapped if self.slurm else bool,
        )

    def nodes_of(self, partition: Partition) -> list[Node]:
        """Each is as large as the partition lets a job use it. Nodes that are down count, since they come back."""
        return [
            replace(
                node,
                cpus=min(node.cpus, partition.max_cpus or node.cpus),
                memory_mb=min(node.memory_mb, partition.max_memory_mb or node.memory_mb),
            )
            for node in self.nodes
            if partition.name in node.partitions
        ]

    def tariff_of(self, partition: Partition) -> Tariff:
        return slurm_tariff(partition, self.view)

    def lineage(self, account: str) -> list[str]:
        return lineage(self.associations, account)

    @property
    def own_accounts(self) -> list[str]:
        return sorted({each.account for each in self.associations if each.user == user_name()} - {"root"})


def tools_of(config: Config) -> SlurmTools:
    slurm = config.site.slurm
    return SlurmTools(slurm.bin_dir, slurm.command_timeout, route_to(config.cluster, config))


def for_cluster(config: Config, name: str | None) -> Config:
    """Keeps only the queues that lead there."""
    return config_for(route_to(name, config), replace(config, cluster=name))


def take_inventory(tools: SlurmTools) -> Inventory:
    """Raises `SlurmUnavailableError`."""
    slurm = CommandsBackend(tools)
    configured, partitions = slurm.settings(), {each.name: each for each in slurm.partitions()}
    inventory = Inventory(partitions, slurm.nodes(), configured, slurm=slurm)
    if not keeps_accounts(configured):
        return inventory
    access = slurm.qos_access(configured.get("ClusterName", ""), user_name())
    return replace(
        inventory, associations=slurm.associations(), qos={each.name: each for each in slurm.qos()}, access=access
    )


def may_hide_accounts(configured: Mapping[str, str]) -> bool:
    """Under PrivateData, Slurm shows all associations only to its operators."""
    private = set(configured.get("PrivateData", "").lower().split(","))
    return os.getuid() != 0 and not private.isdisjoint({"accounts", "usage", "users"})


def gpu_types(nodes: Sequence[Node]) -> list[str]:
    """The type "" stands for GPUs that have no type."""
    return sorted({kind for node in nodes for kind, count in node.gpus.items() if count})


def group_exists(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True
