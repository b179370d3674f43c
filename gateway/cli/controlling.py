"""Commands that act on jobs, or wait for them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from gateway.cli.common import open_gateway, report, tell_states, wants, went_well
from gateway.cli.options import DURATION_OR_SECONDS, INDEX, examples, jobs_argument, json_option, naming_jobs, stacked
from gateway.cli.terminal import bar, print_json, say
from gateway.errors import WaitTimeoutError
from gateway.formatting import describe_counts
from gateway.lifecycle.states import State
from gateway.results import Job, JobRef, Progress

_BAR_WIDTH = 30

_any_jobs = naming_jobs("jobs", metavar="[JOB...]", nargs=-1)
_project_option = click.option("--project", help="All active jobs of this project.")
_choosing_jobs = stacked(_any_jobs, _project_option, json_option)


@click.command(epilog=examples("gateway wait train", "gateway wait --project nightly --timeout 2h --json"))
@_choosing_jobs
@click.option("--timeout", type=DURATION_OR_SECONDS, help="Give up after this long, with exit code 124.")
def wait(jobs: Sequence[str], project: str | None, timeout: int | None) -> int:
    """Wait for jobs to end. Exit 1 unless all of them succeeded, or were skipped because others did."""
    return wait_for(open_gateway().chosen(_named(jobs, project), project), timeout)


def wait_for(jobs: Sequence[JobRef], timeout: int | None) -> int:
    gateway = open_gateway()
    try:
        with _progress_bar() as progress:
            ended = gateway.wait(jobs, timeout=timeout, progress=progress)
    except WaitTimeoutError:
        if wants("json"):
            print_json(gateway.status(jobs))
        raise
    except KeyboardInterrupt:
        say("\nStopped waiting. The jobs go on.")
        return 130
    _report(ended)
    return 0 if all(map(went_well, ended)) else 1


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    drawn = ""

    def draw(counts: Mapping[str, int]) -> None:
        nonlocal drawn
        total = sum(counts.values())
        if total < 2 or not sys.stderr.isatty():
            return
        done = sum(count for state, count in counts.items() if State(state).ended)
        line = f"{bar(done / total, _BAR_WIDTH)} {done:,}/{total:,}  {describe_counts(counts)}"
        if line != drawn:
            click.echo(f"\r{line}\x1b[K", nl=False, err=True)
            drawn = line

    try:
        yield draw
    finally:
        if drawn:
            click.echo(err=True)


@click.command(epilog=examples("gateway cancel train-k3f9x2qd", "gateway cancel --project nightly"))
@_choosing_jobs
@click.option("--task", "tasks", type=INDEX, multiple=True, metavar="I", help="Only this task. Repeatable.")
def cancel(jobs: Sequence[str], project: str | None, tasks: Sequence[int]) -> None:
    """Cancel jobs. A running program gets TERM and time to clean up."""
    cancelled = open_gateway().cancel(_named(jobs, project), tasks=tasks or None, project=project)
    if tasks:
        say(f"Cancelled task {', '.join(map(str, tasks))}, unless it had ended.")
    _report(cancelled)


@click.command(epilog=examples("gateway hold train"))
@_choosing_jobs
def hold(jobs: Sequence[str], project: str | None) -> None:
    """Keep waiting jobs from starting."""
    _report(open_gateway().hold(_named(jobs, project), project=project))


@click.command(epilog=examples("gateway release train"))
@_choosing_jobs
def release(jobs: Sequence[str], project: str | None) -> None:
    """Let held jobs start."""
    _report(open_gateway().release(_named(jobs, project), project=project))


@click.command(epilog=examples("gateway remove train-k3f9x2qd"))
@jobs_argument
@json_option
def remove(jobs: Sequence[str]) -> None:
    """Delete a job or a run that has ended, with its logs and outputs.

    Earlier and later tries of a job go with it.
    """
    removed = open_gateway().remove(jobs)
    report(removed, lambda _: say("\n".join(f"Removed {job.id}." for job in removed)))


def _named(jobs: Sequence[str], project: str | None) -> Sequence[str]:
    if project is None and not jobs:
        raise click.UsageError("Name at least one JOB, or give --project.")
    return jobs


def _report(jobs: Sequence[Job]) -> None:
    report(jobs, tell_states, "There are no active jobs.")
