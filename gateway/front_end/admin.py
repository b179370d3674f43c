"""What `gateway admin` does. It acts on the site and on no user's jobs, so it needs no `Gateway`."""

from pathlib import Path

from gateway.admin import check, inventory
from gateway.admin.accounting import as_prometheus, list_budgets, set_budget, site_usage
from gateway.admin.audit import Finding
from gateway.admin.starter import starter_site_file
from gateway.admin.waste import site_waste
from gateway.errors import log
from gateway.site.config import Config
from gateway.util.units import count_of

__all__ = [
    "as_prometheus",
    "check_site_file",
    "list_budgets",
    "set_budget",
    "site_usage",
    "site_waste",
    "starter_site_file",
]


def check_site_file(cluster: str | None, file: Path | None, *, run: bool) -> tuple[list[Finding], str]:
    """Returns the findings, and a sentence that sums them up."""
    whole = Config.load(site_file=file, personal=False)
    config = inventory.for_cluster(whole, cluster)
    findings = check.check_site(config, inventory.take_inventory(config), run=run)
    if left_out := ", ".join(sorted(whole.site.queues.keys() - config.site.queues.keys())):
        log.info("Not checked, since they lead to another cluster: %s. Use --cluster for them.", left_out)
    file, mismatches = config.site_file, sum(each.severity == "mismatch" for each in findings)
    warnings = f", with {count_of(len(findings) - mismatches, 'warning')}" if len(findings) > mismatches else ""
    if not config.site_document.source:
        unusable = f", and {mismatches} of them cannot be used" if mismatches else ""
        return findings, f'There is no {file}, so each partition is a queue{unusable}. "gateway admin init" prints one.'
    if mismatches:
        return findings, f"{file} does not match the cluster in {count_of(mismatches, 'place')}{warnings}."
    return findings, f"{file} matches the cluster{warnings}."
