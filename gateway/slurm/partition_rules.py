"""What a partition allows each node and account. Slurm holds jobs to these, so only the admin's tools read them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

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
