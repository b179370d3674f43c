"""Queues, budgets and usage as text."""

import csv
import sys
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields

import click

from gateway.cli.common import printable
from gateway.cli.terminal import print_table, styled
from gateway.offers import Budget, QueueInfo, UsageRow
from gateway.phrases import describe_amounts, describe_rates
from gateway.units import count_of, format_amount, format_size


def show_queues(queues: Sequence[QueueInfo]) -> None:
    for index, queue in enumerate(queues):
        notes = [
            queue.default and "default",
            not queue.allowed and "not open to you",
            queue.state not in (None, "up") and queue.state,
        ]
        marks = ", ".join(note for note in notes if isinstance(note, str))
        heading = f"{styled(queue.name, bold=True)}{marks and f' ({marks})'}  {printable(queue.description or '')}"
        click.echo(("\n" if index else "") + heading.rstrip())
        print_table(None, ((styled(label, dim=True), printable(text)) for label, text in _facts(queue) if text), "  ")


def _facts(queue: QueueInfo) -> Iterator[tuple[str, str]]:
    if (free := queue.free) and (total := queue.total):
        gpus = f", {free.gpu} of {total.gpu} {f'{queue.gpu_type} ' if queue.gpu_type else ''}GPUs" if total.gpu else ""
        memory = f"{format_size(free.memory_mb)} of {format_size(total.memory_mb)} memory"
        yield "Free", f"{free.cpu:,} of {total.cpu:,} CPUs, {memory}{gpus}"
    yield "Waiting", "" if queue.jobs_waiting is None else count_of(queue.jobs_waiting, "job")
    yield "Limits", describe_amounts(queue.limits)
    yield "Defaults", describe_amounts(queue.defaults)
    yield "Tokens/hour", describe_rates(queue.rates) if queue.rates else ""
    yield "Priorities", ", ".join(queue.priorities) if "high" in queue.priorities else ""
    for index, (name, shape) in enumerate(queue.shapes.items()):
        yield "" if index else "Shapes", f"{name}: {describe_amounts(shape)}  {shape.get('description', '')}"


def show_budgets(budgets: Sequence[Budget]) -> None:
    rows = (
        (
            printable(each.account + (f" ({each.user})" if each.user else "")),
            *(_number(amount) for amount in (each.limit, each.used, each.reserved, each.balance)),
            printable(", ".join(each.projects)),
        )
        for each in budgets
    )
    print_table(("ACCOUNT", "BUDGET", "USED", "RESERVED", "BALANCE", "PROJECTS"), rows)


def show_usage(by: str, rows: Sequence[UsageRow]) -> None:
    cells = [
        (
            printable(row.group or "-"),
            f"{row.jobs:,}",
            *map(_number, (row.cpu_hours, row.gpu_hours, row.tokens)),
            *("-" if share is None else f"{share:.0f}%" for share in (row.cpu_efficiency, row.memory_efficiency)),
        )
        for row in rows
    ]
    if len(rows) > 1:
        sums = (sum(getattr(row, name) for row in rows) for name in ("cpu_hours", "gpu_hours", "tokens"))
        cells.append((styled("Total", bold=True), "", *map(_number, sums), "", ""))
    print_table((by.upper(), "JOBS", "CPU HOURS", "GPU HOURS", "TOKENS", "CPU USED", "MEMORY USED"), cells)


def print_usage_csv(by: str, rows: Sequence[UsageRow]) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([by, *(field.name for field in fields(UsageRow)[1:])])
    writer.writerows([_inert(row.group or ""), *astuple(row)[1:]] for row in rows)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, quoted or not."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text


def _number(amount: float | None) -> str:
    return "-" if amount is None else format_amount(amount)
