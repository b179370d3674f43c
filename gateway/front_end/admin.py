"""What `gateway admin` does. It acts on the site and on no user's jobs, so it needs no `Gateway`."""

import shlex
from datetime import datetime
from pathlib import Path

from gateway.admin import budgets, check, inventory, usage
from gateway.admin.audit import Finding
from gateway.admin.starter import starter_file
from gateway.errors import InputError, log
from gateway.results import Budget, SiteUsage
from gateway.site.config import Config
from gateway.submission.budgets import budget_of
from gateway.util.files import gateway_home
from gateway.util.units import count_of


def starter_site_file(cluster: str | None) -> str:
    # The present file only says where Slurm is, and a missing or broken one is a reason to be here.
    try:
        config = Config.load(personal=False)
    except InputError:
        config = Config(gateway_home())
    return starter_file(_inventory_of(inventory.for_cluster(config, cluster)), config.site.slurm.bin_dir)


def check_site_file(cluster: str | None, file: Path | None, *, run: bool) -> tuple[list[Finding], str]:
    """Returns the findings, and a sentence that sums them up."""
    config = inventory.for_cluster(whole := Config.load(site_file=file, personal=False), cluster)
    findings = check.check_site(config, _inventory_of(config), run=run)
    if left_out := ", ".join(sorted(whole.site.queues.keys() - config.site.queues.keys())):
        log.info("Not checked, since they lead to another cluster: %s. Use --cluster for them.", left_out)
    file, mismatches = config.site_file, sum(finding.severity == "mismatch" for finding in findings)
    warnings = f", with {count_of(len(findings) - mismatches, 'warning')}" if len(findings) > mismatches else ""
    if not config.site_document.source:
        unusable = f", and {mismatches} of them cannot be used" if mismatches else ""
        return findings, f'There is no {file}, so each partition is a queue{unusable}. "gateway admin init" prints one.'
    if mismatches:
        return findings, f"{file} does not match the cluster in {count_of(mismatches, 'place')}{warnings}."
    return findings, f"{file} matches the cluster{warnings}."


def list_budgets(cluster: str | None, name: str | None, user: str | None) -> list[Budget]:
    ledger = budgets.Ledger.read(inventory.for_cluster(Config.load(), cluster))
    found = [budget_of(each, ledger.site) for each in ledger.select(name, user)]
    if inventory.may_hide_accounts(ledger.settings):
        log.info("PrivateData may hide some budgets from you. Root sees them all.")
    return found


def set_budget(
    cluster: str | None, name: str, user: str | None, tokens: str, *, apply: bool
) -> tuple[str, list[Budget]]:
    """Returns the command that sets it, and the budgets concerned. Only `apply` runs that command."""
    minutes = budgets.parse_tokens(tokens)
    ledger = budgets.Ledger.read(inventory.for_cluster(Config.load(), cluster))
    change = ledger.change(name, user, minutes)
    for caution in ledger.cautions(name, change):
        log.warning("%s", caution)
    concerned = ledger.apply(change) if apply else change.subjects(ledger.known)
    return shlex.join(change.command), [budget_of(each, ledger.site) for each in concerned]


def usage_of_site(cluster: str | None, by: str, since: datetime) -> list[SiteUsage]:
    tools = inventory.tools_of(inventory.for_cluster(Config.load(), cluster))
    rows, cautions = usage.site_usage(tools, by, since.timestamp())
    for caution in cautions:
        log.warning("%s", caution)
    return rows


def usage_for_prometheus(cluster: str | None, by: str, since: datetime) -> list[str]:
    return list(usage.as_prometheus(by, usage_of_site(cluster, by, since)))


def _inventory_of(config: Config) -> inventory.Inventory:
    return inventory.take_inventory(inventory.tools_of(config))
