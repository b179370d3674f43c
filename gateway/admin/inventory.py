"""All that the admin's tools need to know of the cluster, asked once."""

import grp
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gateway.plan.clusters import config_for, route_to
from gateway.plan.draft import ClusterView
from gateway.site.config import Config
from gateway.slurm.accounts import keeps_accounts
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.rows import Node, Partition
from gateway.slurm.tools import SlurmTools
from gateway.util.programs import user_name


@dataclass(frozen=True)
class Inventory(ClusterView):
    """It has everyone's associations, and the access to QOS of whoever asks."""

    slurm: Slurm | None = None
    """Without it, no job is tried."""

    def nodes_in(self, partition: Partition) -> list[Node]:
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

    @property
    def own_accounts(self) -> list[str]:
        return sorted({each.account for each in self.associations if each.user == user_name()} - {"root"})


def take_inventory(config: Config) -> Inventory:
    """Raises `SlurmUnavailableError`."""
    slurm = CommandsBackend(tools_of(config))
    settings = slurm.settings()
    found = Inventory(slurm.partitions(), slurm.nodes(), settings, is_wrapped=slurm.is_wrapped(), slurm=slurm)
    if not keeps_accounts(settings):
        return found
    access = slurm.qos_access(settings.get("ClusterName", ""), user_name())
    qos = {each.name: each for each in slurm.qos()}
    return replace(found, qos=qos, access=access, associations=slurm.associations())


def tools_of(config: Config) -> SlurmTools:
    slurm = config.site.slurm
    return SlurmTools(slurm.bin_dir, slurm.command_timeout, route_to(config.cluster, config))


def for_cluster(config: Config, name: str | None) -> Config:
    """Keeps only the queues that lead there."""
    return config_for(route_to(name, config), replace(config, cluster=name))


def may_hide_accounts(configured: Mapping[str, str]) -> bool:
    """Under PrivateData, Slurm shows all associations only to its operators."""
    private = set(configured.get("PrivateData", "").lower().split(","))
    return os.getuid() != 0 and not private.isdisjoint({"accounts", "usage", "users"})


def gpu_types(nodes: Sequence[Node], chosen: str | None = None) -> list[str]:
    """Returns the chosen type, or else all that the nodes have. The type "" stands for GPUs that have none."""
    if chosen:
        return [chosen]
    return sorted({kind for node in nodes for kind, count in node.gpus.items() if count})


def features_of(nodes: Sequence[Node]) -> list[str]:
    return sorted({feature for node in nodes for feature in node.features})


def group_exists(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True
