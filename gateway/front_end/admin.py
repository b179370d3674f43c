"""What `gateway admin` does. It acts on the site and on no user's jobs, so it needs no `Gateway`."""

from gateway.admin.budgets import list_budgets, set_budget
from gateway.admin.check import check_site_file
from gateway.admin.starter import starter_site_file
from gateway.admin.usage import as_prometheus, site_usage

__all__ = ["as_prometheus", "check_site_file", "list_budgets", "set_budget", "site_usage", "starter_site_file"]
