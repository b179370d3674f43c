"""Commands that show runs, and what their programs have measured."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import (
    Since,
    csv_option,
    examples,
    json_option,
    one_format,
    open_gateway,
    printable,
    report,
    say,
)
from gateway.cli.completion import job_argument

if TYPE_CHECKING:
    from gateway.results import Result, Run

_RUNS_SHOWN = 50


@click.command(epilog=examples("gateway runs", "gateway runs --name nightly --since 30d --csv"))
@click.option("--name", help="Only runs with exactly this name.")
@click.option("--since", type=Since(), help="Only runs submitted since then, like 2d or 2030-01-31.")
@click.option("--until", type=Since(), help="Only runs submitted before then.")
@click.option("--all", "everything", is_flag=True, help=f"Every run. Without a date, the default is {_RUNS_SHOWN}.")
@csv_option
@json_option
def runs(
    name: str | None, since: datetime | None, until: datetime | None, everything: bool, as_csv: bool, as_json: bool
) -> None:
    """List runs, the newest first, with their states, durations and costs."""
    from gateway.cli.views import print_csv

    one_format(as_csv, as_json)
    limit = None if everything or since or until else _RUNS_SHOWN + 1
    found = open_gateway().runs(name=name, since=since, until=until, limit=limit)
    if len(found) == limit:
        found.pop()
        say(f"Showing the latest {_RUNS_SHOWN}. --all shows the rest.")
    if as_csv:
        heading = ("id", "name", "state", "jobs", "succeeded", "failed", "cancelled", "skipped")
        print_csv((*heading, "created_at", "started_at", "ended_at", "duration_seconds", "tokens"), map(_cells, found))
    else:
        report(found, as_json, _show_runs, "No runs.")


def _cells(run: Run) -> list[Any]:
    from gateway.results import plain

    counts = (run.counts.get(name, 0) for name in ("succeeded", "failed", "cancelled", "skipped"))
    times = plain([run.created_at, run.started_at, run.ended_at])
    return [
        run.id,
        run.name,
        run.state,
        sum(run.counts.values()),
        *counts,
        *times,
        run.duration_seconds,
        run.cost.spent,
    ]


def _show_runs(found: Sequence[Run]) -> None:
    from gateway.cli.terminal import print_table, styled_state
    from gateway.formatting import ago
    from gateway.util.units import format_amount, format_duration

    rows = (
        (
            run.id,
            styled_state(run.state, run.state),
            ", ".join(f"{count:,} {state}" for state, count in run.counts.items()),
            "-" if run.duration_seconds is None else format_duration(run.duration_seconds),
            "-" if run.cost.spent is None else format_amount(run.cost.spent),
            ago(run.created_at),
            printable(run.name[:60]),
        )
        for run in found
    )
    print_table(("ID", "STATE", "JOBS", "TIME", "TOKENS", "CREATED", "NAME"), rows)


@click.command(epilog=examples("gateway results train --sort loss", "gateway results train --csv > results.csv"))
@job_argument("job")
@click.option("--sort", metavar="KEY", help="Order by this metric or variable, the lowest first.")
@click.option("--descending", is_flag=True, help="The highest first.")
@csv_option
@json_option
def results(job: str, sort: str | None, descending: bool, as_csv: bool, as_json: bool) -> None:
    """Show each task's values beside the last metrics that it wrote to $GATEWAY_JOB_METRICS."""
    from gateway.cli.views import print_csv

    one_format(as_csv, as_json)
    found = open_gateway().results(job, sort=sort, descending=descending)
    if as_csv:
        print_csv(*_as_table(found))
    else:
        report(found, as_json, _show_results, "It has no tasks.")


def _as_table(found: Sequence[Result]) -> tuple[list[str], list[list[Any]]]:
    variables = list(found[0].values) if found else []
    metrics = list(dict.fromkeys(name for each in found for name in each.metrics))

    def cell(value: Any) -> Any:
        return json.dumps(value) if isinstance(value, dict | list | bool) else value

    rows = [
        [each.task, each.state, *each.values.values(), *(cell(each.metrics.get(name)) for name in metrics)]
        for each in found
    ]
    heading = ["task", "state"]
    for group, names in (("values", variables), ("metrics", metrics)):
        heading += [f"{group}.{name}" if name in heading else name for name in names]
    return heading, rows


def _show_results(found: Sequence[Result]) -> None:
    from gateway.cli.terminal import print_table, styled_state
    from gateway.cli.views import show_value

    (_, _, *names), rows = _as_table(found)
    cells = ((show_value(task), styled_state(state, state), *map(show_value, rest)) for task, state, *rest in rows)
    print_table(("TASK", "STATE", *map(show_value, names)), cells)
    if not any(each.metrics for each in found):
        say('No metrics. A program appends lines like {"loss": 0.25} to the file $GATEWAY_JOB_METRICS.')


COMMANDS = (runs, results)
