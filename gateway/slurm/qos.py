"""Qualities of service, and who may use them. Only slurmdbd knows their usage factors and flags."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from gateway.errors import SlurmUnavailableError
from gateway.slurm.accounts import billing, qos_records
from gateway.slurm.rows import Partition
from gateway.slurm.tools import SlurmTools

_LONGEST_WAIT = 5


@dataclass(frozen=True)
class Qos:
    name: str
    usage_factor: float = 1
    flags: str = ""
    max_seconds: int | None = None
    per_job: dict[str, float] = field(default_factory=dict)
    per_node: dict[str, float] = field(default_factory=dict)
    per_user: dict[str, float] = field(default_factory=dict)
    max_running: int | None = None
    max_queued: int | None = None
    budget: float | None = None
    """It is in billing minutes."""

    @property
    def lifts_partition_limits(self) -> bool:
        return bool(re.search("Partition(TimeLimit|MaxNodes)", self.flags))


@dataclass(frozen=True)
class QosAccess:
    """A user may use these QOS under this account."""

    account: str
    names: tuple[str, ...]
    default: str

    @property
    def usual(self) -> str:
        """A job that names no QOS gets this one."""
        return self.default or (self.names[0] if len(self.names) == 1 else "normal")


def wall_limiting(known: Mapping[str, Qos], own: str | None, partition: Partition | None) -> Qos | None:
    """Returns the QOS whose MaxWall holds for a job: the partition's, unless the job's own overrides that."""
    mine, theirs = known.get((own or "").lower()), known.get((partition and partition.qos) or "")
    order = (mine, theirs) if mine and "OverPartQOS" in mine.flags else (theirs, mine)
    return next((each for each in order if each and each.max_seconds), None)


def cluster_names(tools: SlurmTools) -> list[str]:
    """Returns all clusters that share the database."""
    return [name for (name,) in sacctmgr(tools, "cluster", "cluster")]


def minutes_used(tools: SlurmTools) -> dict[str, int]:
    """Returns the use of each QOS's budget, as the controller counts it."""
    output = tools.ask("scontrol", "show", "assoc_mgr", "flags=qos")
    return {name: billing(text, "GrpTRESMins")[1] for name, text in qos_records(output).items()}


def sacctmgr(tools: SlurmTools, columns: str, *what: str) -> Iterator[list[str]]:
    """There are none where the site keeps no accounts. Jobs do not need slurmdbd, so nothing waits long for it."""
    brief = replace(tools, timeout=min(tools.timeout, _LONGEST_WAIT))
    try:
        output = brief.ask("sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={columns}")
    except SlurmUnavailableError as error:
        if re.search("supported accounting_storage|is not (on|in) ", str(error)):
            return iter(())
        raise
    return (cells for line in output.splitlines() if len(cells := line.split("|")) == columns.count(",") + 1)
