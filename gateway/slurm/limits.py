"""Limits on what a user runs at once. Slurm gives one reason whether a job must wait for room or can never fit."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gateway.slurm import values
from gateway.slurm.accounts import charged, parse_associations, qos_records, resource_limits
from gateway.slurm.rows import Partition

COLUMNS = ("ArrayJobID", "Reason", "QOS", "Partition", "Account", "tres-alloc")
# Each of Slurm's reasons speaks of one setting.
_QOS_SETTINGS = {r"^QOSMax.*PerUser": "MaxTRESPU", r"^Max.*PerAccount": "MaxTRESPA", r"^QOSGrp": "GrpTRES"}
MAY_NEVER_FIT = re.compile("|".join(["^AssocGrp", *_QOS_SETTINGS]))


class Limits:
    def __init__(self, records: str, partitions: Sequence[Partition], user: str) -> None:
        """`records` is what `scontrol show assoc_mgr` prints."""
        self._associations = parse_associations(records.partition("\nQOS=")[0])
        self._qos, self._user = qos_records(records), user
        self._partition_qos = {each.name: each.qos for each in partitions}

    def excess(self, job: Mapping[str, str]) -> str | None:
        asked = values.resources(job["tres-alloc"])
        for whose, limits in self._behind(job):
            for name, most in limits.items():
                if asked.get(name, 0) > most:
                    amounts = (f"{amount:.0f}{'M' * (name == 'mem')}" for amount in (asked[name], most))
                    return "it asks for {0}={1}, and {3} allows {0}={2} at once".format(name, *amounts, whose)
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
                found = (pair for name in names for pair in resource_limits(self._qos.get(name or "", ""), setting))
                yield "its QOS", dict(sorted(found))
