"""Accounts and qualities of service, with their budgets and limits.

They are read from the controller where possible. That is what it enforces, and needs no slurmdbd.
Only slurmdbd knows a QOS's usage factor and flags, and who may use it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gateway.errors import SlurmUnavailableError
from gateway.slurm import values
from gateway.slurm.rows import Partition
from gateway.slurm.tools import SlurmTools

_LONGEST_WAIT = 5
LIMIT_COLUMNS = ("ArrayJobID", "Reason", "QOS", "Partition", "Account", "tres-alloc")
# Each of Slurm's reasons speaks of one setting.
_QOS_SETTINGS = {r"^QOSMax.*PerUser": "MaxTRESPU", r"^Max.*PerAccount": "MaxTRESPA", r"^QOSGrp": "GrpTRES"}
MAY_NEVER_FIT = re.compile("|".join(["^AssocGrp", *_QOS_SETTINGS]))


@dataclass(frozen=True)
class Association:
    """It is an account, or one user's share of it. Amounts are billing minutes."""

    account: str
    user: str | None
    partition: str | None
    parent: str | None
    default: bool
    limit: int | None
    used: int
    reserved: int
    """Running jobs will have used this by their time limits."""
    at_once: tuple[tuple[str, int], ...] = ()
    """Its running jobs may hold this much of each resource."""
    submit_limit: int | None = None
    submitted: int = 0
    """Each task of an array counts."""
    running_limit: int | None = None
    per_job: tuple[tuple[str, int], ...] = ()
    """One job may hold this much on one node."""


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


def parse_associations(output: str) -> list[Association]:
    return list(map(_association, re.split(r"(?m)^(?=ClusterName=)", output)[1:]))


def _association(text: str) -> Association:
    limit, used = _billing(text, "GrpTRESMins")
    queued = re.findall(r"\b(?:Max|Grp)SubmitJobs=(\d+)\((\d+)\)", text)
    most, submitted = min(queued, key=lambda pair: int(pair[0]) - int(pair[1]), default=("", 0))
    return Association(
        account=_name(text, "Account") or "",
        user=_name(text, "UserName"),
        partition=_name(text, "Partition"),
        parent=_name(text, "ParentAccount"),
        default=_name(text, "DefAssoc") == "Yes",
        limit=limit,
        used=used,
        reserved=_billing(text, "GrpTRESRunMins")[1],
        at_once=_resource_limits(text, "GrpTRES"),
        submit_limit=int(most) if most else None,
        submitted=int(submitted),
        running_limit=min(map(int, re.findall(r"\b(?:Max|Grp)Jobs=(\d+)", text)), default=None),
        per_job=_resource_limits(text, "MaxTRESPJ") + _resource_limits(text, "MaxTRESPN"),
    )


def _qos_records(output: str) -> dict[str, str]:
    """Returns what `scontrol show assoc_mgr` prints of each QOS."""
    _, *records = re.split(r"(?m)^QOS=([^\s(]+)", output)
    return dict(zip(records[::2], records[1::2], strict=True))


def _name(text: str, key: str) -> str | None:
    match = re.search(rf"\b{key}=([^\s(]+)", text)
    return match[1] if match else None


def _billing(text: str, key: str) -> tuple[int | None, int]:
    match = re.search(rf"\b{key}=\S*?\bbilling=(?:N|(\d+))\((\d+)", text)
    if not match:
        return None, 0
    return int(match[1]) if match[1] else None, int(match[2])


def _resource_limits(text: str, key: str) -> tuple[tuple[str, int], ...]:
    """Reads a line like `GrpTRES=cpu=8(2),mem=N(0)`, which gives each limit and then what is in use."""
    match = re.search(rf"\b{key}=(\S*)", text)
    return tuple((name, int(most)) for name, most in re.findall(r"([^,=]+)=(\d+)", match[1] if match else ""))


def default_account(known: Sequence[Association], user: str) -> str | None:
    return next((each.account for each in known if each.user == user and each.default), None)


def charged(known: Sequence[Association], user: str, account: str, partition: str | None) -> Iterator[Association]:
    """A job counts against the user's share of the account, the account, and those above it."""
    shares = {each.partition: each for each in known if (each.user, each.account) == (user, account)}
    if share := shares.get(partition) or shares.get(None):
        yield share
    accounts = {each.account: each for each in known if each.user is None}
    yield from (accounts[name] for name in lineage(known, account) if name in accounts)


def lineage(known: Sequence[Association], account: str) -> list[str]:
    """Returns the account, and those above it."""
    parents = {each.account: each.parent for each in known if each.user is None}
    names = [account.lower()]
    while parent := parents.pop(names[-1], None):
        names.append(parent)
    return names


def keeps_accounts(settings: Mapping[str, str]) -> bool:
    return "slurmdbd" in settings.get("AccountingStorageType", "")


def enforced(settings: Mapping[str, str]) -> set[str]:
    """Adds to AccountingStorageEnforce what each value implies."""
    named = set(settings.get("AccountingStorageEnforce", "").lower().split(","))
    if named & {"all", "safe"}:
        named.add("limits")
    if named & {"limits", "qos", "wckeys"}:
        named.add("associations")
    return named


def qos_in_force(known: Mapping[str, Qos], own: str | None, partition: Partition | None) -> list[Qos]:
    """Returns first the QOS whose limits hold for a job: the partition's, unless the job's own overrides that."""
    mine, theirs = known.get((own or "").lower()), known.get((partition and partition.qos) or "")
    return list(filter(None, (mine, theirs) if mine and "OverPartQOS" in mine.flags else (theirs, mine)))


def wall_limiting(known: Mapping[str, Qos], own: str | None, partition: Partition | None) -> Qos | None:
    """Returns the QOS whose MaxWall holds for a job."""
    return next((each for each in qos_in_force(known, own, partition) if each.max_seconds), None)


def cluster_names(tools: SlurmTools) -> list[str]:
    """Returns all clusters that share the database."""
    return [name for (name,) in sacctmgr(tools, "cluster", "cluster")]


def minutes_used(tools: SlurmTools) -> dict[str, int]:
    """Returns the use of each QOS's budget, as the controller counts it."""
    output = tools.ask("scontrol", "show", "assoc_mgr", "flags=qos")
    return {name: _billing(text, "GrpTRESMins")[1] for name, text in _qos_records(output).items()}


def sacctmgr(tools: SlurmTools, columns: str, *what: str) -> Iterator[list[str]]:
    """There are none where the site keeps no accounts. Jobs do not need slurmdbd, so nothing waits long for it."""
    brief = replace(tools, timeout=min(tools.timeout, _LONGEST_WAIT))
    try:
        output = brief.ask("sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={columns}")
    except SlurmUnavailableError as error:
        if re.search("supported accounting_storage|is not (on|in) ", str(error)):
            return iter(())
        raise
    rows = (line.split("|") for line in output.splitlines())
    return (row for row in rows if len(row) == columns.count(",") + 1)


class Limits:
    """Tells a job that can never fit from one that waits for room. Slurm gives both one reason."""

    def __init__(self, records: str, partitions: Sequence[Partition], user: str) -> None:
        """`records` is what `scontrol show assoc_mgr` prints."""
        self._associations = parse_associations(records.partition("\nQOS=")[0])
        self._qos, self._user = _qos_records(records), user
        self._partition_qos = {each.name: each.qos for each in partitions}

    def excess(self, job: Mapping[str, str]) -> str | None:
        asked = values.resources(job["tres-alloc"])
        for whose, limits in self._behind(job):
            for name, most in limits.items():
                if asked.get(name, 0) > most:
                    unit = "M" if name == "mem" else ""
                    wanted, allowed = f"{name}={asked[name]:.0f}{unit}", f"{name}={most}{unit}"
                    return f"it asks for {wanted}, and {whose} allows {allowed} at once"
        return None

    def _behind(self, job: Mapping[str, str]) -> Iterator[tuple[str, Mapping[str, int]]]:
        """Returns the limits that the job's reason speaks of."""
        if job["Reason"].startswith("AssocGrp"):
            for each in charged(self._associations, self._user, job["Account"], job["Partition"]):
                yield f'{"your share of " * bool(each.user)}account "{each.account}"', dict(each.at_once)
        for reason, setting in _QOS_SETTINGS.items():
            if re.search(reason, job["Reason"]):
                # Either QOS may override the other, so the higher limit is the one that surely holds.
                names = (job["QOS"], *map(self._partition_qos.get, job["Partition"].split(",")))
                found = (pair for name in names for pair in _resource_limits(self._qos.get(name or "", ""), setting))
                yield "its QOS", dict(sorted(found))
