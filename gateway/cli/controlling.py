"""Commands that act on jobs, or wait for them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import click

from gateway.cli.common import (
    Duration,
    examples,
    json_option,
    open_gateway,
    print_json,
    report,
    say,
    stacked,
    tell_states,
    went_well,
)
from gateway.cli.completion import job_argument
from gateway.errors import WaitTimeoutError

if TYPE_CHECKING:
    from gateway.front_end.gateway import FrontEndGateway
    from gateway.results import Job, JobRef

_choosing_jobs = stacked(
    job_argument("jobs", nargs=-1),
    click.option("--project", help="All active jobs of this project."),
    json_option,
)


@click.command(epilog=examples("gateway wait train", "gateway wait --project nightly --timeout 2h --json"))
@_choosing_jobs
@click.option("--timeout", type=Duration(bare_seconds=True), help="Give up after this long, with exit code 124.")
def wait(jobs: Sequence[str], project: str | None, as_json: bool, timeout: int | None) -> int:
    """Wait for jobs to end. Exit 1 unless all of them succeeded, or were skipped because others did."""
    gateway = open_gateway()
    return wait_for(gateway, gateway.chosen(_named(jobs, project), project), timeout, as_json)


def wait_for(gateway: FrontEndGateway, jobs: Sequence[JobRef], timeout: int | None, as_json: bool) -> int:
    from gateway.cli.graph import ProgressBar

    try:
        with closing(ProgressBar()) as bar:
            ended = gateway.wait(jobs, timeout=timeout, progress=bar.update)
    except WaitTimeoutError:
        if as_json:
            print_json(gateway.status(jobs))
        raise
    except KeyboardInterrupt:
        say("\nStopped waiting. The jobs go on.")
        return 130
    _report(ended, as_json)
    return 0 if all(map(went_well, ended)) else 1


@click.command(epilog=examples("gateway cancel train-k3f9x2qd", "gateway cancel --project nightly"))
@_choosing_jobs
@click.option("--task", "tasks", type=click.IntRange(0), multiple=True, metavar="I", help="Only this task. Repeatable.")
def cancel(jobs: Sequence[str], project: str | None, as_json: bool, tasks: Sequence[int]) -> None:
    """Cancel jobs. A running program gets TERM and time to clean up."""
    cancelled = open_gateway().cancel(_named(jobs, project), tasks=tasks or None, project=project)
    if tasks:
        say(f"Cancelled task {', '.join(map(str, tasks))}, unless it had ended.")
    _report(cancelled, as_json)


@click.command(epilog=examples("gateway hold train"))
@_choosing_jobs
def hold(jobs: Sequence[str], project: str | None, as_json: bool) -> None:
    """Keep waiting jobs from starting."""
    _report(open_gateway().hold(_named(jobs, project), project=project), as_json)


@click.command(epilog=examples("gateway release train"))
@_choosing_jobs
def release(jobs: Sequence[str], project: str | None, as_json: bool) -> None:
    """Let held jobs start."""
    _report(open_gateway().release(_named(jobs, project), project=project), as_json)


def _named(jobs: Sequence[str], project: str | None) -> Sequence[str]:
    if project is None and not jobs:
        raise click.UsageError("Name at least one JOB, or give --project.")
    return jobs


def _report(jobs: Sequence[Job], as_json: bool) -> None:
    report(jobs, as_json, tell_states, "There are no active jobs.")


COMMANDS = (wait, cancel, hold, release)
