"""All that the admin's tools need to know of the cluster, asked once."""

import grp
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gateway.plan.cluster import ClusterView
from gateway.plan.pricing import slurm_tariff
from gateway.site.model import Site
from gateway.slurm.accounts import Association, keeps_accounts, qos_names
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.partition_rules import PartitionRules, partition_rules
from gateway.slurm.rows import Node, Partition
from gateway.slurm.tools import SlurmTools
from gateway.tariff import Tariff


@dataclass(frozen=True)
class Inventory:
    partitions: Mapping[str, Partition]
    nodes: Sequence[Node]
    settings: Mapping[str, str]
    rules: Mapping[str, PartitionRules] = field(default_factory=dict)
    associations: Sequence[Association] = ()
    qos: Collection[str] = ()

    def rules_of(self, partition: Partition) -> PartitionRules:
        return self.rules.get(partition.name, PartitionRules())

    def nodes_of(self, partition: Partition) -> list[Node]:
        """Each as large as the partition lets a job use it. Nodes that are down count, since they come back."""
        rules = self.rules_of(partition)
        return [
            replace(
                node,
                cpus=min(node.cpus, rules.max_cpus or node.cpus),
                memory_mb=min(node.memory_mb, rules.max_memory_mb or node.memory_mb),
            )
            for node in self.nodes
            if partition.name in node.partitions
        ]

    def tariff_of(self, partition: Partition) -> Tariff:
        return slurm_tariff(partition, ClusterView(ask_for_settings=lambda: self.settings))

    def lineage(self, account: str) -> list[str]:
        """The account, and those above it."""
        parents = {each.account: each.parent for each in self.associations if each.user is None}
        names = [account.lower()]
        while parent := parents.pop(names[-1], None):
            names.append(parent)
        return names


def tools_of(site: Site) -> SlurmTools:
    return SlurmTools(site.slurm.bin_dir, site.slurm.command_timeout)


def take_inventory(tools: SlurmTools) -> Inventory:
    """Raises `SlurmUnavailableError`."""
    slurm, configured = CommandsBackend(tools), CommandsBackend(tools).settings()
    partitions = {each.name: each for each in slurm.partitions()}
    inventory = Inventory(partitions, slurm.nodes(), configured, partition_rules(tools))
    if not keeps_accounts(configured):
        return inventory
    return replace(inventory, associations=CommandsBackend(tools).associations(), qos=qos_names(tools))


def may_hide_accounts(configured: Mapping[str, str]) -> bool:
    """Under PrivateData, Slurm shows all associations only to its operators."""
    private = set(configured.get("PrivateData", "").lower().split(","))
    return os.getuid() != 0 and not private.isdisjoint({"accounts", "usage", "users"})


def gpu_types(nodes: Sequence[Node]) -> list[str]:
    """With "" for GPUs that have no type."""
    return sorted({kind for node in nodes for kind, count in node.gpus.items() if count})


def group_exists(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True
