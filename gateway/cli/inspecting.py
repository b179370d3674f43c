"""Commands that list jobs and runs, and show their logs, results and outputs."""

import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import click

from gateway.cli.common import copy_logs, open_gateway, report, report_table, wants
from gateway.cli.options import (
    INDEX,
    WHEN,
    all_clusters_option,
    csv_option,
    examples,
    flag,
    job_argument,
    jobs_argument,
    json_option,
)
from gateway.cli.terminal import print_csv, print_table, say, styled_state
from gateway.formatting import (
    abridged,
    ago,
    describe_counts,
    describe_values,
    runtime,
    show_metric,
    show_value,
    state_notes,
)
from gateway.results import Job, Output, Result, Run, plain, result_columns
from gateway.util.units import format_amount, format_bytes, format_duration

_WATCH_SECONDS = 5
_RUNS_SHOWN = 50
_ENDINGS = {"failed": "failed", "cancelled": "was cancelled", "lost": "was lost"}


@click.command(
    "list", epilog=examples("gateway list", "gateway list --state failed --since 2d", "gateway list --all --json")
)
@flag("--all", "everything", help="Every job, not only the most relevant.")
@flag("--all-users", help="Also the public jobs of other users.")
@all_clusters_option
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True, help="How many to show.")
@click.option("--state", multiple=True, help="Only jobs in this state. Repeatable, or separated by commas.")
@click.option("--project", help="Only jobs of this project.")
@click.option("--name", help="Only jobs with exactly this name.")
@click.option("--since", type=WHEN, help="Only jobs created since then, like 2d or 2030-01-31.")
@click.option("--search", help="Only jobs with this text in their id, name, run, key, image, project or queue.")
@flag("--watch", help="Keep the list up to date until Ctrl-C.")
@json_option
def list_jobs(everything: bool, limit: int, state: Sequence[str], watch: bool, **filters: Any) -> None:
    """List jobs: running, then waiting, then ended."""
    gateway = open_gateway()
    columns = ["user"] * filters["all_users"] + ["cluster"] * filters["all_clusters"]
    is_filtered = state or any(filters[name] for name in ("project", "name", "since", "search"))
    none = "No job fits." if is_filtered else 'No jobs. "gateway run --help" shows how to start one.'

    def show() -> None:
        jobs = gateway.list(state=split_states(state), limit=None if everything else limit + 1, **filters)
        shown = jobs if everything else jobs[:limit]
        if watch and not wants("json"):
            click.clear()
        report_table(shown, partial(_job_row, columns), none)
        warn_if_stale(shown)
        if len(jobs) > len(shown) and not wants("json"):
            say(f"Showing the {limit} most relevant. --all shows the rest.")

    if not watch:
        show()
        return
    with suppress(KeyboardInterrupt):
        while True:
            show()
            time.sleep(_WATCH_SECONDS)


def _job_row(columns: Sequence[str], job: Job) -> dict[str, str]:
    return {
        "ID": job.id,
        **{name.upper(): getattr(job, name) for name in columns},
        "STATE": styled_state(job.state, state_notes(job)),
        "QUEUE": job.queue or "-",
        "TIME": runtime(job),
        "CREATED": ago(job.created_at),
        "NAME": job.name[:60],
    }


def split_states(states: Sequence[str]) -> list[str]:
    return [name.strip().lower() for names in states for name in names.split(",")]


def warn_if_stale(jobs: Sequence[Job]) -> None:
    if any(job.stale for job in jobs):
        say("Warning: Slurm gave no word of the jobs marked stale. They show the last that is known.")


@click.command(epilog=examples("gateway logs train --follow", "gateway logs train --worker 1 --stderr --tail 50"))
@job_argument
@flag("--follow", "-f", help="Keep printing until the job ends.")
@click.option("--tail", "-n", type=INDEX, metavar="N", help="Only the last N lines of each worker.")
@click.option("--worker", type=INDEX, metavar="I", help="Only this worker, counted from 0.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="This attempt, counted from 1. Default: the latest."
)
@click.option("--task", type=INDEX, metavar="I", help="Only this task of a sweep, counted from 0.")
@flag("--stderr", "stderr_only", help="Only standard error. Default: both streams.")
@flag("--timestamps", help="Start each line with the time when it was written.")
@json_option
def logs(job: str, follow: bool, **selection: Any) -> None:
    """Print the output of a job or a run.

    With --json, print an array of pieces, each with its attempt, worker, stream and text, and with --timestamps its
    time.
    """
    if not wants("json"):
        copy_logs(job, sys.stdout.buffer, sys.stdout.buffer, follow=follow, **selection)
        return
    opening = "["
    for chunk in open_gateway().log_chunks(job, follow=follow, labels=False, **selection):
        if not chunk.text:
            continue
        piece = {"attempt": chunk.attempt, "worker": chunk.worker, "stream": chunk.stream, "text": chunk.valid_text()}
        if selection["timestamps"]:
            piece["time"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(chunk.time))
        click.echo(opening + json.dumps(piece))
        opening = ","
    click.echo("[]" if opening == "[" else "]")


@click.command(epilog=examples("gateway outputs train", "gateway outputs train --to results"))
@job_argument
@click.option("--to", type=click.Path(file_okay=False), metavar="DIR", help="Copy them there, over any namesakes.")
@click.option("--task", type=INDEX, metavar="I", help="Only this task of a sweep, counted from 0.")
@json_option
def outputs(job: str, to: str | None, task: int | None) -> None:
    """List a job's outputs with their sizes, or copy them."""
    none = "No outputs. A job keeps what it lists under outputs, and what it writes to $GATEWAY_JOB_OUTPUT_DIR."
    found = open_gateway().outputs(job, to=to, task=task)
    rows = ((_name_of(each), format_bytes(each.size_bytes or 0), each.path) for each in found)
    report(found, lambda _: print_table(("NAME", "SIZE", "PATH"), rows), none)
    for state in dict.fromkeys(each.state for each in found):
        if state and state != "succeeded":
            names = [_name_of(each) for each in found if each.state == state]
            what = _ENDINGS.get(state, "has not ended")
            say(f"These are of a job or task that {what}, and may not be whole: {abridged(names, 10)}.")


def _name_of(output: Output) -> str:
    return output.name if output.task is None else f"{output.name}[{output.task}]"


@click.command(epilog=examples("gateway runs", "gateway runs --name nightly --since 30d --csv"))
@click.option("--name", help="Only runs with exactly this name.")
@click.option("--since", type=WHEN, help="Only runs submitted since then, like 2d or 2030-01-31.")
@click.option("--until", type=WHEN, help="Only runs submitted before then.")
@flag("--all", "everything", help=f"Every run. Without a date, the default is {_RUNS_SHOWN}.")
@csv_option
@json_option
def runs(name: str | None, since: datetime | None, until: datetime | None, everything: bool) -> None:
    """List runs, the newest first, with their states, durations and costs."""
    limit = None if everything or since or until else _RUNS_SHOWN + 1
    found = open_gateway().runs(name=name, since=since, until=until, limit=limit)
    if len(found) == limit:
        found.pop()
        say(f"Showing the latest {_RUNS_SHOWN}. --all shows the rest.")
    if wants("csv"):
        heading = ("id", "name", "state", "jobs", "succeeded", "failed", "cancelled", "skipped")
        times = ("created_at", "started_at", "ended_at", "duration_seconds")
        print_csv((*heading, *times, "tokens", "key", "params"), map(_cells, found))
    else:
        report_table(found, _run_row, "No runs.")


def _cells(run: Run) -> list[Any]:
    counts = (run.counts.get(name, 0) for name in ("succeeded", "failed", "cancelled", "skipped"))
    times = plain([run.created_at, run.started_at, run.ended_at])
    jobs = sum(run.counts.values())
    asked = run.key, json.dumps(run.params, ensure_ascii=False)
    return [run.id, run.name, run.state, jobs, *counts, *times, run.duration_seconds, run.cost.spent, *asked]


def _run_row(run: Run) -> dict[str, str]:
    return {
        "ID": run.id,
        "STATE": styled_state(run.state),
        "JOBS": describe_counts(run.counts),
        "TIME": "-" if run.duration_seconds is None else format_duration(run.duration_seconds),
        "TOKENS": "-" if run.cost.spent is None else format_amount(run.cost.spent),
        "CREATED": ago(run.created_at),
        "NAME": run.name[:60],
        "KEY": run.key or "-",
        "PARAMS": describe_values(run.params) or "-",
    }


@click.command(epilog=examples("gateway results train --sort loss", "gateway results train --csv > results.csv"))
@jobs_argument
@click.option("--sort", metavar="KEY", help="Order by this metric or variable, the lowest first.")
@flag("--descending", help="The highest first.")
@flag("--best", help="Take each task at its best value of the --sort metric, not at its last.")
@csv_option
@json_option
def results(jobs: Sequence[str], sort: str | None, descending: bool, best: bool) -> None:
    """Show each task's values beside the last metrics that it wrote to $GATEWAY_JOB_METRICS.

    Several jobs, or a run, make one table.
    """
    found = open_gateway().results(jobs, sort=sort, descending=descending, best=best)
    if wants("csv"):
        print_csv(*_as_table(found, _csv_cell))
    else:
        report(found, _show_results, "It has no tasks.")


def _as_table(
    found: Sequence[Result], cell: Callable[[Mapping[str, Any], str], Any]
) -> tuple[list[str], list[list[Any]]]:
    own = ["job"] * (len({each.job for each in found}) > 1) + ["task", "state"]
    columns = result_columns(found, own)
    rows = [
        [
            *(getattr(each, name) for name in own),
            *(cell(getattr(each, group), name) for group, name in columns.values()),
        ]
        for each in found
    ]
    return [*own, *columns], rows


def _csv_cell(values: Mapping[str, Any], name: str) -> Any:
    return json.dumps(value) if isinstance(value := values.get(name), dict | list | bool) else value


def _show_results(found: Sequence[Result]) -> None:
    heading, rows = _as_table(found, show_metric)
    at = heading.index("state")
    cells = ((*map(show_value, row[:at]), styled_state(row[at]), *row[at + 1 :]) for row in rows)
    print_table((*map(str.upper, heading[: at + 1]), *map(show_value, heading[at + 1 :])), cells)
    if not any(each.metrics for each in found):
        say('No metrics. A program appends lines like {"loss": 0.25} to the file $GATEWAY_JOB_METRICS.')
