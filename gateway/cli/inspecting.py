"""Commands that show jobs, their logs and their outputs."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import (
    Since,
    all_clusters_option,
    copy_logs,
    examples,
    json_option,
    open_gateway,
    print_json,
    printable,
    report,
    say,
)
from gateway.cli.completion import job_argument

if TYPE_CHECKING:
    from gateway.results import Job, Output

_WATCH_SECONDS = 5


@click.command(
    "list", epilog=examples("gateway list", "gateway list --state failed --since 2d", "gateway list --all --json")
)
@click.option("--all", "everything", is_flag=True, help="Every job, not only the most relevant.")
@click.option("--all-users", is_flag=True, help="Also the public jobs of other users.")
@all_clusters_option
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True, help="How many to show.")
@click.option("--state", multiple=True, help="Only jobs in this state. Repeatable, or separated by commas.")
@click.option("--project", help="Only jobs of this project.")
@click.option("--name", help="Only jobs with exactly this name.")
@click.option("--since", type=Since(), help="Only jobs created since then, like 2d or 2030-01-31.")
@click.option("--search", help="Only jobs with this text in their id, name, run, image, project or queue.")
@click.option("--watch", is_flag=True, help="Keep the list up to date until Ctrl-C.")
@json_option
def list_jobs(everything: bool, limit: int, state: Sequence[str], watch: bool, as_json: bool, **filters: Any) -> None:
    """List jobs: running, then waiting, then ended."""
    gateway = open_gateway()
    states = _split(state)

    def show_table(jobs: list[Job]) -> None:
        from gateway.cli.views import show_jobs

        show_jobs(jobs, with_users=filters["all_users"], with_clusters=filters["all_clusters"])

    def show() -> None:
        jobs = gateway.list(state=states, limit=None if everything else limit + 1, **filters)
        shown = jobs if everything else jobs[:limit]
        if watch and not as_json:
            click.clear()
        report(shown, as_json, show_table, 'No jobs. "gateway run --help" shows how to start one.')
        _warn_if_stale(shown)
        if len(jobs) > len(shown) and not as_json:
            say(f"Showing the {limit} most relevant. --all shows the rest.")

    _repeat(show) if watch else show()


def _split(states: Sequence[str]) -> list[str]:
    return [name.strip().lower() for names in states for name in names.split(",")]


def _repeat(show: Callable[[], None]) -> None:
    try:
        while True:
            show()
            time.sleep(_WATCH_SECONDS)
    except KeyboardInterrupt:
        return


def _warn_if_stale(jobs: Sequence[Job]) -> None:
    if any(job.stale for job in jobs):
        say("Warning: Slurm gave no word of the jobs marked stale. They show the last that is known.")


@click.command(epilog=examples("gateway status train", "gateway status k3f9x2qd --json"))
@job_argument("jobs", nargs=-1, required=True)
@click.option("--tasks", is_flag=True, help="Also list a sweep's tasks with their values; in JSON, as task_list.")
@click.option("--state", multiple=True, help="Only list the tasks in this state. Repeatable, or separated by commas.")
@json_option
def status(jobs: Sequence[str], tasks: bool, state: Sequence[str], as_json: bool) -> None:
    """Show jobs in full, with why they wait or failed. A run is drawn as a graph."""
    from gateway.lifecycle.states import State, states_named

    gateway, states, tasks = open_gateway(), states_named(_split(state)) or list(State), tasks or bool(state)
    found = gateway.status(jobs)
    task_lists = {job.id: [task for task in gateway.tasks(job) if task.state in states] for job in found if tasks}
    if as_json:
        from gateway.results import plain

        print_json([job.to_dict() | {"task_list": plain(task_lists[job.id])} for job in found] if tasks else found)
    else:
        from gateway.cli.graph import show_run, show_tasks
        from gateway.cli.views import show_details

        asked = {job.run_id for job in found if job.run_id in jobs or job.run_name in jobs}
        groups = {run: [job for job in found if job.run_id == run] for run in sorted(asked)}
        runs = {run: group for run, group in groups.items() if len(group) > 1}
        for group in runs.values():
            show_run(group)
        alone = [job for job in found if job.run_id not in runs]
        own = [job for job in alone if job.folder]
        tails = {job.id: gateway.failed_task_tail(job) for job in own if (job.tasks or {}).get(State.FAILED)}
        alone = [replace(job, log_tail=tails.get(job.id, job.log_tail)) for job in alone]
        show_details(alone, {each.id: each for each in (gateway.measurements(own) if own else ())})
        for listed in filter(None, task_lists.values()):
            click.echo()
            show_tasks(listed)
    _warn_if_stale(found)


@click.command(epilog=examples("gateway logs train --follow", "gateway logs train --worker 1 --stderr --tail 50"))
@job_argument("job")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@click.option("--tail", "-n", type=click.IntRange(0), metavar="N", help="Only the last N lines of each worker.")
@click.option("--worker", type=click.IntRange(0), metavar="I", help="Only this worker, counted from 0.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="This attempt, counted from 1. Default: the latest."
)
@click.option("--task", type=click.IntRange(0), metavar="I", help="Only this task of a sweep, counted from 0.")
@click.option("--stderr", "stderr_only", is_flag=True, help="Only standard error. Default: both streams.")
@click.option("--timestamps", is_flag=True, help="Start each line with the time when it was written.")
@json_option
def logs(job: str, follow: bool, as_json: bool, **selection: Any) -> None:
    """Print the output of a job or a run.

    With --json, print an array of pieces, each with its attempt, worker, stream and text, and with --timestamps its
    time.
    """
    gateway = open_gateway()
    if not as_json:
        copy_logs(gateway, job, sys.stdout.buffer, sys.stdout.buffer, follow=follow, **selection)
        return
    import json

    opening = "["
    for chunk in (each for each in gateway.log_chunks(job, follow=follow, labels=False, **selection) if each.text):
        piece: dict[str, Any] = vars(chunk) | {
            "text": chunk.text.encode(errors="surrogateescape").decode(errors="replace")
        }
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(piece.pop("time")))
        click.echo(opening + json.dumps(piece | ({"time": moment} if selection["timestamps"] else {})))
        opening = ","
    click.echo("[]" if opening == "[" else "]")


@click.command(epilog=examples("gateway outputs train", "gateway outputs train --to results"))
@job_argument("job")
@click.option(
    "--to",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Copy them there, over any namesakes.",
)
@json_option
def outputs(job: str, to: str | None, as_json: bool) -> None:
    """List a job's outputs with their sizes, or copy them."""
    none = "No outputs. A job keeps what it lists under outputs, and what it writes to $GATEWAY_JOB_OUTPUT_DIR."
    found = open_gateway().outputs(job, to=to)
    report(found, as_json, _show_outputs, none)
    for state in dict.fromkeys(each.state for each in found if each.state not in (None, "succeeded")):
        names = [printable(_name_of(each)) for each in found if each.state == state]
        what = "failed" if state == "failed" else f"was {state}" if state in ("cancelled", "lost") else "has not ended"
        shown = ", ".join(names[:10]) + (", ..." if names[10:] else "")
        say(f"These are of a job or task that {what}, and may not be whole: {shown}.")


def _name_of(output: Output) -> str:
    return output.name if output.task is None else f"{output.name}[{output.task}]"


def _show_outputs(found: Sequence[Output]) -> None:
    from gateway.cli.terminal import print_table
    from gateway.util.units import format_bytes

    rows = ((printable(_name_of(each)), format_bytes(each.size_bytes or 0), printable(each.path)) for each in found)
    print_table(("NAME", "SIZE", "PATH"), rows)


COMMANDS = (list_jobs, status, logs, outputs)
