"""Commands about what the site offers, and what has been spent."""

from contextlib import suppress
from datetime import datetime

import click

from gateway.cli.common import (
    Since,
    all_clusters_option,
    csv_option,
    examples,
    json_option,
    one_format,
    open_gateway,
    print_json,
    report,
    say,
)
from gateway.errors import SlurmUnavailableError


@click.command(epilog=examples("gateway queues", "gateway queues --json"))
@click.option("--all", "everything", is_flag=True, help="Also the queues that you may not use.")
@all_clusters_option
@json_option
def queues(everything: bool, all_clusters: bool, as_json: bool) -> None:
    """Show the queues with their limits, rates and shapes, and what is free now."""
    from gateway.cli.views import show_queues

    none = 'You may use none of the queues. "gateway queues --all" lists them.'
    found = open_gateway().queues(all=everything, all_clusters=all_clusters)
    report(found, as_json, lambda _: show_queues(found, with_clusters=all_clusters), none)


@click.command(epilog=examples("gateway balance"))
@json_option
def balance(as_json: bool) -> None:
    """Show your accounts, and the tokens left in their budgets."""
    from gateway.cli.views import show_budgets

    none = "Slurm lists no account of yours, so there is no budget to show."
    report(open_gateway().balance(), as_json, show_budgets, none)


@click.command(epilog=examples("gateway usage --since 30d", "gateway usage --by day --csv > usage.csv"))
@click.option(
    "--by", type=click.Choice(["project", "queue", "name", "day"]), default="project", help="Default: project."
)
@click.option("--since", type=Since(), help="Only what ran since then, like 30d or 2030-01-31.")
@click.option("--until", type=Since(), help="Only what ran before then.")
@click.option("--project", help="Only jobs of this project.")
@csv_option
@json_option
def usage(
    by: str, since: datetime | None, until: datetime | None, project: str | None, as_csv: bool, as_json: bool
) -> None:
    """Show the CPU hours, GPU hours, tokens and efficiency of your jobs."""
    from gateway.cli.views import print_usage_csv, show_budgets, show_usage

    one_format(as_csv, as_json)
    gateway = open_gateway()
    rows = gateway.usage(by=by, since=since, until=until, project=project)
    if as_json:
        print_json(rows)
    elif as_csv:
        print_usage_csv(by, rows)
    else:
        show_usage(by, rows) if rows else say("No job has run in that time.")
        with suppress(SlurmUnavailableError):
            if budgets := [each for each in gateway.balance() if each.limit is not None]:
                click.echo()
                show_budgets(budgets)


COMMANDS = (queues, balance, usage)
