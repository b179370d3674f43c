"""Shows and sets the budgets in Slurm's accounting, and adds up the usage there."""

import os
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from gateway.admin.inventory import for_cluster, may_hide_accounts, tools_of
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, log, suggest
from gateway.lifecycle.states import meaning_of
from gateway.results import Budget, SiteUsage
from gateway.site.config import Config
from gateway.site.model import Site
from gateway.slurm import values
from gateway.slurm.accounts import Association, enforced, keeps_accounts
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.sbatch import read_comment
from gateway.slurm.tools import PASSING_TROUBLE, SlurmTools, complaint
from gateway.submission.budgets import budget_of
from gateway.util.ids import JOB_ID, job_of_part
from gateway.util.programs import user_name
from gateway.util.units import format_amount, format_duration

# slurmdbd tells the controller of a change after it has answered sacctmgr.
_CONFIRMING_PAUSES = (0, 0.2, 0.5, 1, 2, 4, 8)
_COLUMNS = "JobID,User,Account,Partition,QOS,State,ElapsedRaw,AllocTRES,JobName,WorkDir,Comment"
Row = Mapping[str, str]


class UnconfirmedError(GatewayError):
    exit_code = 75


def list_budgets(cluster: str | None, name: str | None, user: str | None) -> list[Budget]:
    ledger = Ledger.read(cluster)
    found = ledger.select(name, user)
    if may_hide_accounts(ledger.settings):
        log.info("PrivateData may hide some budgets from you. Root sees them all.")
    return [budget_of(each, ledger.site) for each in found]


def set_budget(
    cluster: str | None, name: str, user: str | None, tokens: str, *, apply: bool
) -> tuple[str, list[Budget]]:
    """Returns the command that sets it, and the budgets concerned. Only `apply` runs that command."""
    minutes, ledger = parse_tokens(tokens), Ledger.read(cluster)
    holders = ledger.holders(name, user)
    for caution in ledger.cautions(name, holders, minutes):
        log.warning("%s", caution)
    if apply:
        holders = ledger.apply(holders[0], minutes)
    return shlex.join(ledger.command(holders[0], minutes)), [budget_of(each, ledger.site) for each in holders]


def parse_tokens(text: str) -> int | None:
    """Returns Slurm's GrpTRESMins, or None for no budget. A token is one billing unit for an hour."""
    if text.lower() == "none":
        return None
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", text):
        raise InputError(f'"{text[:40]}" is not an amount of tokens. Write it like 5000 or 2.5, or none for no budget.')
    if (tokens := Fraction(text)) and tokens * 60 < 1:
        raise InputError(f"{text} is less than Slurm can count, which is 1/60 of a token. Give more, or 0.")
    return round(tokens * 60)


def why_budgets_fail(configured: Mapping[str, str]) -> Iterator[str]:
    """Names each cause, with its cure."""
    if "limits" not in enforced(configured):
        present = configured.get("AccountingStorageEnforce", "none")
        yield f'Slurm enforces no limits (AccountingStorageEnforce={present}). Add "limits" to that in slurm.conf.'
    if "multifactor" not in (plugin := configured.get("PriorityType", "priority/basic")):
        yield f"Slurm counts no usage (PriorityType={plugin}). Set PriorityType=priority/multifactor in slurm.conf."


@dataclass(frozen=True)
class Ledger:
    site: Site
    tools: SlurmTools
    settings: Mapping[str, str]
    known: Sequence[Association]

    @classmethod
    def read(cls, cluster: str | None) -> Self:
        config = for_cluster(Config.load(), cluster)
        slurm = CommandsBackend(tools := tools_of(config))
        if not keeps_accounts(settings := slurm.settings()):
            raise GatewayError("Slurm keeps no accounts here, so there are no budgets. Set up slurmdbd first.")
        return cls(config.site, tools, settings, slurm.associations())

    def account_named(self, name: str) -> str:
        """Slurm's own name wins over a project's, since a project's account can be named too."""
        accounts, project = {each.account for each in self.known}, self.site.projects.get(name)
        if name.lower() in accounts:
            return name.lower()
        if project and not project.account:
            raise InputError(f'Project "{name}" has no account. Give it one in the site file, or name an account.')
        wanted = (project and project.account) or name
        if wanted.lower() in accounts:
            return wanted.lower()
        cure = suggest(wanted, accounts - {"root"} | (set() if project else set(self.site.projects)))
        if may_hide_accounts(self.settings):
            cure += " PrivateData may hide it from you; try as root."
        if project:
            raise InputError(f'Project "{name}" charges the account "{wanted}", which Slurm does not have. {cure}')
        raise InputError(f'"{name[:80]}" is neither an account nor a project. {cure}')

    def select(self, name: str | None, user: str | None) -> list[Association]:
        """Selects an account with its users; a user's shares; or every account, and the shares that have a budget."""
        account = None if name is None else self.account_named(name)
        found = [each for each in self.known if account in (None, each.account)]
        if user is None and account is None:
            return [each for each in found if each.limit is not None or (each.user is None and each.account != "root")]
        if user is None:
            return found
        if not (shares := [each for each in found if each.user == user]):
            where = f'the account "{account}"' if account else "any account"
            cure = shlex.join(["sacctmgr", "add", "user", user, f"account={account or 'ACCOUNT'}"])
            raise InputError(f'"{user[:80]}" is not in {where}. Check the name, or run: {cure}')
        return shares

    def holders(self, name: str, user: str | None) -> list[Association]:
        """Returns what a change of budget applies to. A user may have a share for each partition."""
        shown = self.select(name, user)
        if found := [each for each in shown if each.user == user]:
            return found
        raise GatewayError(f'PrivateData hides the budget of account "{shown[0].account}" from you. Run this as root.')

    def command(self, holder: Association, minutes: int | None) -> list[str]:
        """Returns the sacctmgr command that sets a budget, or with None removes it."""
        whose = ["account", "where", f"name={holder.account}"]
        if holder.user:
            whose = ["user", "where", f"name={holder.user}", f"account={holder.account}"]
        setting = f"GrpTRESMins=billing={-1 if minutes is None else minutes}"
        cluster = f"cluster={self.settings['ClusterName']}"
        return ["sacctmgr", "--immediate", "modify", *whose, cluster, "set", setting]

    def cautions(self, name: str, holders: Sequence[Association], minutes: int | None) -> Iterator[str]:
        project, account, user = self.site.projects.get(name), holders[0].account, holders[0].user
        if project and project.account and project.account.lower() != account:
            yield f'this is about the account "{account}". The project of that name charges "{project.account}".'
        if minutes is None:
            return
        yield from why_budgets_fail(self.settings)
        if len(holders) > 1:
            yield f"{user} has {len(holders)} shares of this account, by partition, and each gets this budget."
        used = max(each.used for each in holders)
        if used and used >= minutes:
            yield f"{format_amount(used / 60)} tokens are already used, so no job will start and running ones may stop."
        if half_life := values.seconds(self.settings.get("PriorityDecayHalfLife", "")):
            yield (
                f"usage halves every {format_duration(half_life)} here, so the budget refills. For a fixed one, "
                "set PriorityDecayHalfLife=0 and a PriorityUsageResetPeriod in slurm.conf."
            )

    def apply(self, holder: Association, minutes: int | None) -> list[Association]:
        """Returns what the controller then holds."""
        command = self.command(holder, minutes)
        result = self.tools.run(*command, variables={})
        said, everything = complaint("sacctmgr", result), result.stdout + result.stderr
        coordinated = "the account" if holder.user else "an account above it"
        no_right = (
            f"Slurm does not let {user_name()} change this budget, so nothing changed. Have root, a Slurm operator "
            f"or a coordinator of {coordinated} run: {shlex.join(command)}"
        )
        if re.search(r"privilege|permission denied|not authori[sz]ed", everything, re.IGNORECASE):
            raise GatewayError(no_right)
        if result.returncode and re.search(PASSING_TROUBLE, everything):
            raise SlurmUnavailableError(f"slurmdbd did not answer: {said}. Start it, then run this again.")
        unchanged = re.search(r"nothing modified|didn't affect anything", everything, re.IGNORECASE)
        if result.returncode and not unchanged:
            raise GatewayError(f"sacctmgr refused: {said}. The budget is as it was.")
        for pause in (0,) if unchanged else _CONFIRMING_PAUSES:
            time.sleep(pause)
            known = CommandsBackend(self.tools).associations()
            holders = [each for each in known if (each.account, each.user) == (holder.account, holder.user)]
            if {each.limit for each in holders} == {minutes}:
                return holders
        # Older releases say no more than this to a user without the right.
        if unchanged:
            raise GatewayError(f"sacctmgr modified nothing. Most likely {no_right}")
        raise UnconfirmedError(
            "slurmdbd took the change, but the controller does not enforce it yet. Look again with "
            f'"gateway admin budget {holder.account}"; if it stays so, restart slurmctld.'
        )


def everyones_accounting(cluster: str | None) -> tuple[CommandsBackend, dict[str, str]]:
    """Returns Slurm with its settings, and warns if it may hide jobs."""
    slurm = CommandsBackend(tools_of(for_cluster(Config.load(), cluster)))
    if not keeps_accounts(settings := slurm.settings()):
        raise GatewayError('Slurm keeps no accounts here, so only each user\'s own "gateway usage" knows their jobs.')
    if os.getuid() and "jobs" in settings.get("PrivateData", "").lower():
        log.warning("PrivateData may hide other users' jobs from you. Root sees them all.")
    return slurm, settings


def site_usage(cluster: str | None, by: str, since: float) -> list[SiteUsage]:
    """Returns the usage with the dearest first, and warns of what the figures may lack."""
    slurm, settings = everyones_accounting(cluster)
    if by in ("queue", "image") and "job_comment" not in settings.get("AccountingStoreFlags", ""):
        log.warning("Images and queues are in comments, which need AccountingStoreFlags=job_comment.")
    start = f"--starttime=uts{max(1_000_000_000, int(min(since, time.time() - 1)))}"
    rows = slurm.sacct(_COLUMNS.split(","), "--allusers", "--allocations", "--truncate", start, "--endtime=now")
    return add_up(rows, by, {each.name: each.usage_factor for each in slurm.qos()})


def add_up(rows: Iterable[Row], by: str, factors: Mapping[str, float]) -> list[SiteUsage]:
    ours = [row for row in rows if read_comment(row["Comment"]) or own_job_id(row)]
    last_attempts = {(row["JobID"], row["JobName"]): row for row in ours}
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in ours:
        groups[_group_of(last_attempts[row["JobID"], row["JobName"]], by)].append(row)
    found = [_sum(group, attempts, factors) for group, attempts in groups.items()]
    return sorted(found, key=lambda each: (-each.tokens, each.group or ""))


def own_job_id(row: Row) -> str | None:
    """Slurm knows a gateway job by its id, which is also the name of its folder."""
    job_id = job_of_part(row["JobName"])
    return job_id if JOB_ID.fullmatch(job_id) and row["WorkDir"].endswith(f"/{job_id}") else None


def _group_of(last: Row, by: str) -> str | None:
    comment, meaning = read_comment(last["Comment"]), meaning_of(last["State"].partition(" ")[0])
    return {
        "user": last["User"],
        "account": last["Account"],
        "queue": comment.get("queue") or last["Partition"],
        "image": comment.get("image"),
        "state": meaning[0].value if meaning else None,
    }[by] or None


def _sum(group: str | None, attempts: Sequence[Row], factors: Mapping[str, float]) -> SiteUsage:
    hours: dict[str, float] = defaultdict(float)
    for row in attempts:
        for name, amount in values.resources(row["AllocTRES"]).items():
            factor = factors.get(row["QOS"], 1) if name == "billing" else 1
            hours[name] += amount * factor * (values.number(row["ElapsedRaw"]) or 0) / 3600
    jobs = {(row["JobID"], row["JobName"]) for row in attempts}
    count = sum(len(values.indexes(slurm_id.partition("_")[2]) or [0]) for slurm_id, _ in jobs)
    users = len({row["User"] for row in attempts})
    return SiteUsage(group, count, users, *(round(hours[name], 6) for name in ("cpu", "gres/gpu", "billing")))


def as_prometheus(by: str, rows: Sequence[SiteUsage]) -> Iterator[str]:
    """Writes the text format, as node_exporter's textfile collector reads it."""
    for name in ("jobs", "users", "cpu_hours", "gpu_hours", "tokens"):
        yield f"# HELP gateway_{name} The {name.replace('_', ' ')} of gateway jobs in the period."
        yield f"# TYPE gateway_{name} gauge"
        for row in rows:
            label = (row.group or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
            yield f'gateway_{name}{{{by}="{label}"}} {getattr(row, name)}'
