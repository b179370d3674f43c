"""Holds a site file against the cluster."""

from dataclasses import replace

from gateway.admin.audit import Audit, Finding
from gateway.admin.check_billing import check_budgets, check_rates
from gateway.admin.check_files import check_images, check_paths, check_template
from gateway.admin.check_jobs import check_jobs
from gateway.admin.check_names import check_names
from gateway.admin.check_sizes import check_sizes
from gateway.admin.inventory import Inventory
from gateway.site.config import Config

_CHECKS = (check_names, check_sizes, check_rates, check_budgets, check_paths, check_images, check_template)


def check_site(config: Config, inventory: Inventory, *, run: bool = False) -> list[Finding]:
    """Sorts the findings by place. The caller's groups and defaults have no say. `run` runs a job in each queue."""
    audit = Audit(replace(config, personal_file=None), inventory)
    for check in _CHECKS:
        check(audit)
    check_jobs(audit, run=run)
    return sorted(dict.fromkeys(audit.findings), key=_position)


def _position(finding: Finding) -> tuple[str, int]:
    file, _, line = finding.place.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (finding.place, 0)
