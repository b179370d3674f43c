"""`gateway admin`."""

import functools
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gateway.cli.common import (
    Since,
    chosen_cluster,
    csv_option,
    examples,
    gateway_over_ssh,
    json_option,
    print_json,
    print_lines,
    printable,
    report,
    say,
    show_progress,
)


@click.group(
    epilog=examples("gateway admin init > site.yaml", "gateway admin check site.yaml", "gateway admin budget ml 5000")
)
def admin() -> None:
    """Set up the site: its file of queues and shapes, and its budgets. Report its use."""


def _on_the_cluster(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Over ssh the whole command runs at the far end. Otherwise it is told which of Slurm's clusters is meant."""

    @functools.wraps(command)
    def run(**options: Any) -> int | None:
        if gateway := gateway_over_ssh():
            return gateway.run_command_there(sys.argv[1:])
        show_progress()
        return command(chosen_cluster(), **options)

    return run


@admin.command(epilog=examples("gateway admin init > site.yaml"))
@_on_the_cluster
def init(cluster: str | None) -> None:
    """Print a commented site file made from the cluster's partitions, nodes, QOS and rules."""
    from gateway.front_end.admin import starter_site_file

    click.echo(starter_site_file(cluster), nl=False)


@admin.command(epilog=examples("gateway admin check", "gateway admin check new-site.yaml --json"))
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--run", is_flag=True, help="Also run a tiny job in each queue.")
@json_option
@_on_the_cluster
def check(cluster: str | None, file: Path | None, run: bool, as_json: bool) -> int:
    """Hold FILE, or else the site file, and the site.d beside it against the cluster. Exit 1 on a mismatch."""
    from gateway.front_end.admin import check_site_file

    findings, verdict = check_site_file(cluster, file, run=run)
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            click.echo(printable(f"{'Warning: ' if finding.severity == 'warning' else ''}{finding}"))
    say(verdict)
    return 1 if any(finding.severity == "mismatch" for finding in findings) else 0


@admin.command(
    epilog=examples(
        "gateway admin budget",
        "gateway admin budget ml-training 5000 --apply",
        "gateway admin budget ml none --user ana",
    )
)
@click.argument("name", metavar="[ACCOUNT|PROJECT]", required=False)
@click.argument("tokens", metavar="[TOKENS|none]", required=False)
@click.option("--user", help="One user's share of the account.")
@click.option("--apply", is_flag=True, help="Run the command, and confirm the budget with the controller.")
@json_option
@_on_the_cluster
def budget(
    cluster: str | None, name: str | None, tokens: str | None, user: str | None, apply: bool, as_json: bool
) -> None:
    """Show budgets, or print the sacctmgr command that sets one. A token is one billing unit for an hour."""
    from gateway.cli.views import show_budgets
    from gateway.front_end.admin import list_budgets, set_budget
    from gateway.results import plain

    if (apply or tokens is not None) and (name is None or tokens is None):
        raise click.UsageError("To set a budget, give an ACCOUNT or PROJECT and then TOKENS.")
    if name is None or tokens is None:
        budgets = list_budgets(cluster, name, user)
        print_json(budgets) if as_json else show_budgets(budgets)
        return
    command, budgets = set_budget(cluster, name, user, tokens, apply=apply)
    if as_json:
        print_json({"command": command, "applied": apply, "budgets": plain(budgets)})
    elif apply:
        show_budgets(budgets)
    else:
        click.echo(command)
    say(f"Ran {command}, and the controller confirms it." if apply else "Nothing has changed yet. --apply runs this.")


@admin.command(epilog=examples("gateway admin usage --by account --since 90d", "gateway admin usage --prometheus"))
@click.option(
    "--by", type=click.Choice(["user", "account", "queue", "image", "state"]), default="user", help="Default: user."
)
@click.option("--since", type=Since(), default="30d", help="Only what ran since then. Default: 30d.")
@csv_option
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@json_option
@_on_the_cluster
def usage(cluster: str | None, by: str, since: datetime, as_csv: bool, prometheus: bool, as_json: bool) -> None:
    """Show what all users' gateway jobs have used, from Slurm's accounting."""
    from gateway.cli.views import print_usage_csv, show_site_usage
    from gateway.front_end.admin import usage_for_prometheus, usage_of_site
    from gateway.results import SiteUsage

    if as_csv + prometheus + as_json > 1:
        raise click.UsageError("Give one of --csv, --prometheus and --json.")
    if prometheus:
        print_lines(usage_for_prometheus(cluster, by, since))
        return
    rows = usage_of_site(cluster, by, since)
    if as_csv:
        print_usage_csv(by, rows, SiteUsage)
    else:
        report(rows, as_json, lambda _: show_site_usage(by, rows), "No gateway job has run in that time.")


COMMANDS = (admin,)
