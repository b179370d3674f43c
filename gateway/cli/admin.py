"""`gateway admin`."""

import functools
import shlex
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gateway.cli.common import (
    Since,
    chosen_cluster,
    chosen_remote,
    csv_option,
    examples,
    json_option,
    print_json,
    print_lines,
    printable,
    report,
    say,
)
from gateway.errors import InputError
from gateway.util.files import gateway_home


@click.group(
    epilog=examples("gateway admin init > site.yaml", "gateway admin check site.yaml", "gateway admin budget ml 5000")
)
def admin() -> None:
    """Set up the site: its file of queues and shapes, and its budgets. Report its use."""


def _on_the_cluster(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Over ssh the whole command runs at the far end. Otherwise it is told which of Slurm's clusters is meant."""

    @functools.wraps(command)
    def run(**options: Any) -> int | None:
        if remote := chosen_remote():
            return remote.run_command(sys.argv[1:], terminal=False)
        return command(chosen_cluster(), **options)

    return run


@admin.command(epilog=examples("gateway admin init > site.yaml"))
@_on_the_cluster
def init(cluster: str | None) -> None:
    """Print a commented site file made from the cluster's partitions, nodes, QOS and rules."""
    from gateway.admin.inventory import for_cluster, take_inventory, tools_of
    from gateway.admin.starter import starter_file
    from gateway.site.config import Config

    # The present file only says where Slurm is, and a missing or broken one is a reason to be here.
    try:
        config = Config.load(personal=False)
    except InputError:
        config = Config(gateway_home())
    inventory = take_inventory(tools_of(for_cluster(config, cluster)))
    click.echo(starter_file(inventory, config.site.slurm.bin_dir), nl=False)


@admin.command(epilog=examples("gateway admin check", "gateway admin check new-site.yaml --json"))
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--run", is_flag=True, help="Also run a tiny job in each queue.")
@json_option
@_on_the_cluster
def check(cluster: str | None, file: Path | None, run: bool, as_json: bool) -> int:
    """Hold FILE, or else the site file, and the site.d beside it against the cluster. Exit 1 on a mismatch."""
    from gateway.admin.check import check_site
    from gateway.admin.inventory import for_cluster, take_inventory, tools_of
    from gateway.site.config import Config
    from gateway.util.units import count_of

    config = for_cluster(whole := Config.load(site_file=file, personal=False), cluster)
    findings = check_site(config, take_inventory(tools_of(config)), run=run)
    if left_out := sorted(whole.site.queues.keys() - config.site.queues.keys()):
        say(f"Not checked, since they lead to another cluster: {', '.join(left_out)}. Use --cluster for them.")
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            click.echo(printable(f"{'Warning: ' if finding.severity == 'warning' else ''}{finding}"))
    mismatches = sum(finding.severity == "mismatch" for finding in findings)
    warnings = f", with {count_of(len(findings) - mismatches, 'warning')}" if len(findings) > mismatches else ""
    if not config.site_document.source:
        verdict = f", and {mismatches} of them cannot be used" if mismatches else ""
        say(f'There is no {config.site_file}, so each partition is a queue{verdict}. "gateway admin init" prints one.')
    elif mismatches:
        say(f"{config.site_file} does not match the cluster in {count_of(mismatches, 'place')}{warnings}.")
    else:
        say(f"{config.site_file} matches the cluster{warnings}.")
    return 1 if mismatches else 0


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
    from gateway.admin.budgets import Ledger, parse_tokens
    from gateway.admin.inventory import for_cluster, may_hide_accounts
    from gateway.cli.views import show_budgets
    from gateway.results import plain
    from gateway.site.config import Config
    from gateway.submission.budgets import budget_of

    if (apply or tokens is not None) and (name is None or tokens is None):
        raise click.UsageError("To set a budget, give an ACCOUNT or PROJECT and then TOKENS.")
    minutes = None if tokens is None else parse_tokens(tokens)
    ledger = Ledger.read(for_cluster(Config.load(), cluster))
    if name is None or tokens is None:
        budgets = [budget_of(each, ledger.site) for each in ledger.select(name, user)]
        print_json(budgets) if as_json else show_budgets(budgets)
        if may_hide_accounts(ledger.settings):
            say("PrivateData may hide some from you. Root sees them all.")
        return
    change = ledger.change(name, user, minutes)
    for caution in ledger.cautions(name, change):
        say(f"Warning: {caution}")
    held = ledger.apply(change) if apply else change.subjects(ledger.known)
    budgets, command = [budget_of(each, ledger.site) for each in held], shlex.join(change.command)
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
    from gateway.admin.inventory import for_cluster, tools_of
    from gateway.admin.usage import SiteUsage, as_prometheus, site_usage
    from gateway.cli.views import print_usage_csv, show_site_usage
    from gateway.site.config import Config

    if as_csv + prometheus + as_json > 1:
        raise click.UsageError("Give one of --csv, --prometheus and --json.")
    rows, cautions = site_usage(tools_of(for_cluster(Config.load(), cluster)), by, since.timestamp())
    for caution in cautions:
        say(f"Warning: {caution}")
    if as_csv:
        print_usage_csv(by, rows, SiteUsage)
    elif prometheus:
        print_lines(as_prometheus(by, rows))
    else:
        report(rows, as_json, lambda _: show_site_usage(by, rows), "No gateway job has run in that time.")


COMMANDS = (admin,)
