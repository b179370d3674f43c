"""Commands about what the site offers, and what has been spent."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, fields
from typing import Any

import click

from gateway.cli.common import open_gateway, report, wants
from gateway.cli.options import WHEN, all_clusters_option, csv_option, examples, flag, json_option
from gateway.cli.terminal import print_csv, print_facts, print_table, printable, styled
from gateway.errors import SlurmUnavailableError
from gateway.formatting import describe_amounts, describe_qos, describe_rates, listing
from gateway.results import Budget, QueueInfo, UsageRow
from gateway.util.units import count_of, format_amount, format_size


@click.command(epilog=examples("gateway queues", "gateway queues --json"))
@flag("--all", "everything", help="Also the queues that you may not use.")
@all_clusters_option
@json_option
def queues(everything: bool, all_clusters: bool) -> None:
    """Show the queues with their limits, rates and shapes, and what is free now."""
    none = 'You may use none of the queues. "gateway queues --all" lists them.'
    found = open_gateway().queues(all=everything, all_clusters=all_clusters)
    report(found, lambda _: _show_queues(found, all_clusters), none)


def _show_queues(queues: Sequence[QueueInfo], with_clusters: bool) -> None:
    several = len({queue.cluster for queue in queues}) > 1
    for index, queue in enumerate(queues):
        notes = listing(
            (several or with_clusters) and f"on {queue.cluster}",
            queue.default and "default",
            not queue.allowed and "not open to you",
            queue.state != "up" and queue.state,
        )
        heading = f"{styled(queue.name, bold=True)}{notes and f' ({notes})'}  {printable(queue.description or '')}"
        click.echo(("\n" if index else "") + heading.rstrip())
        print_facts(_queue_facts(queue))


def _queue_facts(queue: QueueInfo) -> Iterator[tuple[str, str]]:
    if (free := queue.free) and (total := queue.total):
        kind = f"{queue.gpu_type} " if queue.gpu_type else ""
        gpus = f", {free.gpu} of {total.gpu} {kind}GPUs" if total.gpu else ""
        memory = f"{format_size(free.memory_mb)} of {format_size(total.memory_mb)} memory"
        yield "Free", f"{free.cpu:,} of {total.cpu:,} CPUs, {memory}{gpus}"
    yield "Waiting", "" if queue.jobs_waiting is None else count_of(queue.jobs_waiting, "job")
    yield "Limits", describe_amounts(queue.limits)
    yield "Defaults", describe_amounts(queue.defaults)
    yield "Tokens/hour", describe_rates(queue.rates) if queue.rates else ""
    yield "Priorities", ", ".join(queue.priorities) if "high" in queue.priorities else ""
    if len(queue.qos) > 1 or any(map(describe_qos, queue.qos)):
        for index, qos in enumerate(queue.qos):
            yield "" if index else "QOS", f"{qos.name}: {describe_qos(qos) or 'no limits'}"
    for index, (name, shape) in enumerate(queue.shapes.items()):
        yield "" if index else "Shapes", f"{name}: {describe_amounts(shape)}  {shape.get('description', '')}"


@click.command(epilog=examples("gateway balance"))
@json_option
def balance() -> None:
    """Show your accounts, and the tokens left in their budgets."""
    none = "Slurm lists no account of yours, so there is no budget to show."
    report(open_gateway().balance(), show_budgets, none)


def show_budgets(budgets: Sequence[Budget]) -> None:
    rows = (
        (
            each.account + (f" ({each.user})" if each.user else ""),
            *amounts(each.limit, each.used, each.reserved, each.balance),
            ", ".join(each.projects),
        )
        for each in budgets
    )
    print_table(("ACCOUNT", "BUDGET", "USED", "RESERVED", "BALANCE", "PROJECTS"), rows)


@click.command(epilog=examples("gateway usage --since 30d", "gateway usage --by day --csv > usage.csv"))
@click.option(
    "--by", type=click.Choice(["project", "queue", "name", "day"]), default="project", help="Default: project."
)
@click.option("--since", type=WHEN, help="Only what ran since then, like 30d or 2030-01-31.")
@click.option("--until", type=WHEN, help="Only what ran before then.")
@click.option("--project", help="Only jobs of this project.")
@csv_option
@json_option
def usage(by: str, **filters: Any) -> None:
    """Show the CPU hours, GPU hours, tokens and efficiency of your jobs."""
    gateway = open_gateway()
    rows = gateway.usage(by=by, **filters)
    if wants("csv"):
        print_usage_csv(by, rows, UsageRow)
        return
    report(rows, lambda _: _show_usage(by, rows), "No job has run in that time.")
    with suppress(SlurmUnavailableError):
        if not wants("json") and (budgets := [each for each in gateway.balance() if each.limit is not None]):
            click.echo()
            show_budgets(budgets)


def _show_usage(by: str, rows: Sequence[UsageRow]) -> None:
    cells = [
        (
            row.group or "-",
            *amounts(row.jobs, row.cpu_hours, row.gpu_hours, row.tokens),
            *("-" if share is None else f"{share:.0f}%" for share in (row.cpu_efficiency, row.memory_efficiency)),
        )
        for row in rows
    ]
    if len(rows) > 1:
        sums = (sum(getattr(row, name) for row in rows) for name in ("cpu_hours", "gpu_hours", "tokens"))
        cells.append((styled("Total", bold=True), "", *amounts(*sums), "", ""))
    print_table((by.upper(), "JOBS", "CPU HOURS", "GPU HOURS", "TOKENS", "CPU USED", "MEMORY USED"), cells)


def print_usage_csv(by: str, rows: Sequence[Any], kind: type) -> None:
    heading = [by, *(field.name for field in fields(kind)[1:])]
    print_csv(heading, ([row.group or "", *astuple(row)[1:]] for row in rows))


def amounts(*numbers: float | None) -> list[str]:
    return ["-" if number is None else format_amount(number) for number in numbers]
