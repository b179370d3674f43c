"""All that the admin's tools need to know of the cluster, asked once."""

import grp
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gateway.plan.allocation import slurm_tariff
from gateway.plan.draft import ClusterView
from gateway.site.model import Site
from gateway.site.tariff import Tariff
from gateway.slurm.accounts import Association, keeps_accounts, qos_names
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.rows import Node, Partition
from gateway.slurm.tools import SlurmTools
from gateway.slurm.values import number


@dataclass(frozen=True)
class Access:
    allowed: frozenset[str] = frozenset()
    """Empty for all."""
    denied: frozenset[str] = frozenset()

    def admits(self, names: Collection[str]) -> bool:
        """`names` is a QOS, or an account with those above it."""
        return not self.allowed.isdisjoint(names) if self.allowed else self.denied.isdisjoint(names)


@dataclass(frozen=True)
class PartitionRules:
    max_cpus: int | None = None
    max_memory_mb: int | None = None
    accounts: Access = field(default_factory=Access)
    qos: Access = field(default_factory=Access)


def partition_rules(tools: SlurmTools) -> dict[str, PartitionRules]:
    return parse_partition_rules(tools.ask("scontrol", "--all", "--oneliner", "show", "partition"))


def parse_partition_rules(output: str) -> dict[str, PartitionRules]:
    records = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in output.splitlines())
    return {
        record["PartitionName"]: PartitionRules(
            max_cpus=number(record.get("MaxCPUsPerNode", "")) or None,
            max_memory_mb=number(record.get("MaxMemPerNode", "")) or None,
            accounts=Access(_names(record.get("AllowAccounts", "")), _names(record.get("DenyAccounts", ""))),
            qos=Access(_names(record.get("AllowQos", "")), _names(record.get("DenyQos", ""))),
        )
        for record in records
        if "PartitionName" in record
    }


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split(",")) - {"", "all", "(null)"}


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


_FEATURE = r"[^&|,()\[\]*\s]+"


def features_in(constraint: str) -> list[str]:
    return list(dict.fromkeys(re.findall(_FEATURE, re.sub(r"\*\d+", "", constraint))))


def satisfies(features: Collection[str], constraint: str) -> bool:
    """Brackets and counts speak of several nodes together, so under them any node may take part."""
    if re.search(r"[\[*]", constraint):
        return True
    return _evaluate(iter(re.findall(rf"{_FEATURE}|[&|,()]", constraint)), features)


def _evaluate(tokens: Iterator[str], features: Collection[str]) -> bool:
    """From left to right, as Slurm does: & binds no tighter than |."""
    result, operator = True, "&"
    for token in tokens:
        if token == ")":
            break
        if token in ("&", ",", "|"):
            operator = token
            continue
        value = _evaluate(tokens, features) if token == "(" else token in features
        result = (result or value) if operator == "|" else (result and value)
    return result
