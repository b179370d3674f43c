"""Shows and sets budgets. A token is one billing unit for an hour, which is 60 of Slurm's GrpTRESMins."""

import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from gateway.admin.inventory import may_hide_accounts, tools_of
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, suggest
from gateway.site.config import Config
from gateway.site.model import Site
from gateway.slurm import values
from gateway.slurm.accounts import Association, budget_command, enforced, keeps_accounts
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.tools import PASSING_TROUBLE, SlurmTools, complaint
from gateway.util.programs import user_name
from gateway.util.units import format_amount, format_duration

# slurmdbd tells the controller of a change after it has answered sacctmgr.
_CONFIRMING_PAUSES = (0, 0.2, 0.5, 1, 2, 4, 8)


class UnconfirmedError(GatewayError):
    exit_code = 75


def parse_tokens(text: str) -> int | None:
    """Returns billing minutes, or None for no budget."""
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
class Change:
    account: str
    user: str | None
    minutes: int | None
    command: list[str]

    def subjects(self, known: Sequence[Association]) -> list[Association]:
        """A user may have a share for each partition."""
        return [each for each in known if (each.account, each.user) == (self.account, self.user)]


@dataclass(frozen=True)
class Ledger:
    site: Site
    tools: SlurmTools
    settings: Mapping[str, str]
    known: Sequence[Association]

    @classmethod
    def read(cls, config: Config) -> Self:
        site, tools = config.site, tools_of(config)
        if not keeps_accounts(configured := CommandsBackend(tools).settings()):
            raise GatewayError("Slurm keeps no accounts here, so there are no budgets. Set up slurmdbd first.")
        return cls(site, tools, configured, CommandsBackend(tools).associations())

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

    def change(self, name: str, user: str | None, minutes: int | None) -> Change:
        account = self.select(name, user)[0].account
        change = Change(account, user, minutes, budget_command(self.settings["ClusterName"], account, user, minutes))
        if not change.subjects(self.known):
            raise GatewayError(f'PrivateData hides the budget of account "{account}" from you. Run this as root.')
        return change

    def cautions(self, name: str, change: Change) -> Iterator[str]:
        project = self.site.projects.get(name)
        if project and project.account and project.account.lower() != change.account:
            yield f'this is about the account "{change.account}". The project of that name charges "{project.account}".'
        if change.minutes is None:
            return
        yield from why_budgets_fail(self.settings)
        subjects = change.subjects(self.known)
        if len(subjects) > 1:
            yield f"{change.user} has {len(subjects)} shares of this account, by partition, and each gets this budget."
        if (used := max(each.used for each in subjects)) and used >= change.minutes:
            yield f"{format_amount(used / 60)} tokens are already used, so no job will start and running ones may stop."
        if half_life := values.seconds(self.settings.get("PriorityDecayHalfLife", "")):
            yield (
                f"usage halves every {format_duration(half_life)} here, so the budget refills. For a fixed one, "
                "set PriorityDecayHalfLife=0 and a PriorityUsageResetPeriod in slurm.conf."
            )

    def apply(self, change: Change) -> list[Association]:
        """Returns what the controller then holds."""
        result = self.tools.run(*change.command, variables={})
        said, everything = complaint("sacctmgr", result), result.stdout + result.stderr
        coordinated = "the account" if change.user else "an account above it"
        no_right = (
            f"Slurm does not let {user_name()} change this budget, so nothing changed. Have root, a Slurm operator "
            f"or a coordinator of {coordinated} run: {shlex.join(change.command)}"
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
            subjects = change.subjects(CommandsBackend(self.tools).associations())
            if {each.limit for each in subjects} == {change.minutes}:
                return subjects
        # Older releases say no more than this to a user without the right.
        if unchanged:
            raise GatewayError(f"sacctmgr modified nothing. Most likely {no_right}")
        raise UnconfirmedError(
            "slurmdbd took the change, but the controller does not enforce it yet. Look again with "
            f'"gateway admin budget {change.account}"; if it stays so, restart slurmctld.'
        )
