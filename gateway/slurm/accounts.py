"""Accounts and their budgets, as the controller holds them. That is what it enforces, and needs no slurmdbd."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass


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


def parse_associations(output: str) -> list[Association]:
    found = []
    for text in re.split(r"^(?=ClusterName=)", output, flags=re.MULTILINE)[1:]:
        limit, used = billing(text, "GrpTRESMins")
        queued = re.findall(r"\b(?:Max|Grp)SubmitJobs=(\d+)\((\d+)\)", text)
        most, submitted = min(queued, key=lambda pair: int(pair[0]) - int(pair[1]), default=("", 0))
        found.append(
            Association(
                account=_name(text, "Account") or "",
                user=_name(text, "UserName"),
                partition=_name(text, "Partition"),
                parent=_name(text, "ParentAccount"),
                default=_name(text, "DefAssoc") == "Yes",
                limit=limit,
                used=used,
                reserved=billing(text, "GrpTRESRunMins")[1],
                at_once=resource_limits(text, "GrpTRES"),
                submit_limit=int(most) if most else None,
                submitted=int(submitted),
            )
        )
    return found


def qos_records(output: str) -> dict[str, str]:
    """Returns what `scontrol show assoc_mgr` prints of each QOS."""
    _, *records = re.split(r"(?m)^QOS=([^\s(]+)", output)
    return dict(zip(records[::2], records[1::2], strict=True))


def _name(text: str, key: str) -> str | None:
    match = re.search(rf"\b{key}=([^\s(]+)", text)
    return match[1] if match else None


def billing(text: str, key: str) -> tuple[int | None, int]:
    match = re.search(rf"\b{key}=\S*?\bbilling=(?:N|(\d+))\((\d+)", text)
    return (int(match[1]) if match[1] else None, int(match[2])) if match else (None, 0)


def resource_limits(text: str, key: str) -> tuple[tuple[str, int], ...]:
    """Reads a line like `GrpTRES=cpu=8(2),mem=N(0)`, which gives each limit and then what is in use."""
    match = re.search(rf"\b{key}=(\S*)", text)
    return tuple((name, int(most)) for name, most in re.findall(r"([^,=]+)=(\d+)\(", match[1] if match else ""))


def default_account(known: Sequence[Association], user: str) -> str | None:
    return next((each.account for each in known if each.user == user and each.default), None)


def charged(known: Sequence[Association], user: str, account: str, partition: str | None) -> Iterator[Association]:
    """A job counts against the user's share of the account, the account, and those above it."""
    shares = {each.partition: each for each in known if (each.user, each.account) == (user, account)}
    if share := shares.get(partition) or shares.get(None):
        yield share
    accounts = {each.account: each for each in known if each.user is None}
    while each := accounts.pop(account, None):
        yield each
        account = each.parent or ""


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
    limits = {"limits"} if named & {"all", "safe"} else set()
    return named | limits | ({"associations"} if named & {"all", "safe", "limits", "qos", "wckeys"} else set())
