"""`gateway admin`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import astuple, fields
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gateway.cli.accounting import amounts, print_usage_csv, show_budgets
from gateway.cli.common import chosen_cluster, remote, report, show_progress, wants
from gateway.cli.options import WHEN, csv_option, examples, flag, format_option, json_option
from gateway.cli.terminal import print_csv, print_json, print_lines, print_table, printable, say
from gateway.formatting import describe_amounts
from gateway.results import SiteUsage, Waste


@click.group(
    epilog=examples("gateway admin init > site.yaml", "gateway admin check site.yaml", "gateway admin budget ml 5000")
)
def admin() -> None:
    """Set up the site: its file of queues and shapes, and its budgets. Report its use."""


def _on_the_cluster(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Over ssh the whole command runs at the far end. Otherwise it is told which of Slurm's clusters is meant."""

    @functools.wraps(command)
    def run(**options: Any) -> int | None:
        if cluster := remote():
            return cluster.run_command(sys.argv[1:], terminal=False)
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
@flag("--run", help="Also run a tiny job in each queue.")
@json_option
@_on_the_cluster
def check(cluster: str | None, file: Path | None, run: bool) -> int:
    """Hold FILE, or else the site file, and the site.d beside it against the cluster. Exit 1 on a mismatch."""
    from gateway.front_end.admin import check_site_file

    findings, verdict = check_site_file(cluster, file, run=run)
    lines = (("Warning: " if each.severity == "warning" else "") + printable(str(each)) for each in findings)
    report(findings, lambda _: print_lines(lines))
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
@flag("--apply", help="Run the command, and confirm the budget with the controller.")
@json_option
@_on_the_cluster
def budget(cluster: str | None, name: str | None, tokens: str | None, user: str | None, apply: bool) -> None:
    """Show budgets, or print the sacctmgr command that sets one. A token is one billing unit for an hour."""
    from gateway.front_end.admin import list_budgets, set_budget

    if name is not None and tokens is not None:
        command, budgets = set_budget(cluster, name, user, tokens, apply=apply)
        outcome = {"command": command, "applied": apply, "budgets": budgets}
        report(outcome, lambda _: show_budgets(budgets) if apply else click.echo(command))
        done = f"Ran {command}, and the controller confirms it."
        say(done if apply else "Nothing has changed yet. --apply runs this.")
    elif apply:
        raise click.UsageError("To set a budget, give an ACCOUNT or PROJECT and then TOKENS.")
    else:
        budgets = list_budgets(cluster, name, user)
        print_json(budgets) if wants("json") else show_budgets(budgets)


@admin.command(epilog=examples("gateway admin usage --by account --since 90d", "gateway admin usage --prometheus"))
@click.option(
    "--by", type=click.Choice(["user", "account", "queue", "image", "state"]), default="user", help="Default: user."
)
@click.option("--since", type=WHEN, default="30d", help="Only what ran since then. Default: 30d.")
@csv_option
@format_option("--prometheus", help="Print Prometheus's text format.")
@json_option
@_on_the_cluster
def usage(cluster: str | None, by: str, since: datetime) -> None:
    """Show what all users' gateway jobs have used, from Slurm's accounting."""
    from gateway.front_end.admin import as_prometheus, site_usage

    rows = site_usage(cluster, by, since.timestamp())
    if wants("prometheus"):
        print_lines(as_prometheus(by, rows))
    elif wants("csv"):
        print_usage_csv(by, rows, SiteUsage)
    else:
        heading = (by.upper(), "JOBS", "USERS", "CPU HOURS", "GPU HOURS", "TOKENS")
        cells = ((row.group or "-", *amounts(*astuple(row)[1:])) for row in rows)
        report(rows, lambda _: print_table(heading, cells), "No gateway job has run in that time.")


@admin.command(epilog=examples("gateway admin waste", "gateway admin waste --by name --since 7d --csv"))
@click.option("--by", type=click.Choice(["user", "account", "name"]), default="user", help="Default: user.")
@click.option("--since", type=WHEN, default="30d", help="Only jobs that have ended since then. Default: 30d.")
@click.option("--limit", type=click.IntRange(0), default=100, help="The most rows, or 0 for all. Default: 100.")
@csv_option
@json_option
@_on_the_cluster
def waste(cluster: str | None, by: str, since: datetime, limit: int) -> None:
    """Rank all jobs in Slurm's accounting by the tokens that they paid for and did not use."""
    from gateway.front_end.admin import site_waste

    rows = site_waste(cluster, by, since.timestamp(), limit)
    if wants("csv"):
        names = [field.name for field in fields(Waste)[1:-2]]
        sizes = [(kind, name) for kind in ("asked", "fitted") for name in ("cpu", "memory", "gpu", "timeout")]
        cells = ([*astuple(row)[:-2], *(getattr(row, kind).get(name) for kind, name in sizes)] for row in rows)
        print_csv([by, *names, *map("_".join, sizes)], cells)
    else:
        heading = (
            by.upper(),
            "JOBS",
            "TOKENS",
            "UNUSED",
            "CPU",
            "MEMORY",
            "GPU",
            "TIME",
            "WORST JOB",
            "ASKED",
            "WOULD FIT",
        )
        report(rows, lambda _: print_table(heading, map(_waste_cells, rows)), "No job has ended in that time.")


def _waste_cells(row: Waste) -> list[str]:
    shares = (row.cpu_used, row.memory_used, row.gpu_used, row.time_used)
    return [
        row.group,
        *amounts(row.jobs, row.tokens, row.unused_tokens),
        *("-" if share is None else f"{share:.0f}%" for share in shares),
        row.worst_job or "-",
        *(describe_amounts(size) or "-" for size in (row.asked, row.fitted)),
    ]
