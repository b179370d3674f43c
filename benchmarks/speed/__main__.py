"""Measures the gateway against its targets and its peers. docs/performance.md has the method and the command."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks.speed import packing, reusing, ssh, workloads
from benchmarks.speed.bench import Bench, cancel_everything
from benchmarks.speed.report import Report

# Those that leave many ended jobs in the controller's memory come last.
WORKLOADS = (
    "start",
    "submit",
    "library",
    "look",
    "run",
    "build",
    "reuse",
    "ssh",
    "history",
    "logs",
    "files",
    "status",
    "chain",
    "batch",
    "pack",
    "pack_map",
    "pack_growth",
    "wait",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(WORKLOADS))
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True, help="Timings behind each median.")
@click.option("--wait-minutes", type=click.FloatRange(1), default=60, show_default=True, help="How long to wait.")
def main(names: tuple[str, ...], rounds: int, wait_minutes: float) -> None:
    """Measure the named workloads, or all. Cancels every job of alice and bob. Exits 1 if a target is missed."""
    report = Report()
    with tempfile.TemporaryDirectory(dir="/home", prefix="speed.") as folder:
        bench = Bench(Path(folder), rounds)
        try:
            for name in names or WORKLOADS:
                click.echo(f"Measuring: {name}", err=True)
                workload: Callable[..., None] = next(
                    getattr(each, name) for each in (workloads, packing, reusing, ssh) if hasattr(each, name)
                )
                (partial(workload, minutes=wait_minutes) if name == "wait" else workload)(bench, report)
        finally:
            cancel_everything()
            click.echo(report)
    sys.exit(bool(report.misses))


main()
