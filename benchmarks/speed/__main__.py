"""Measures the gateway against its targets and its peers. docs/performance.md has the method and the command."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

import click

from benchmarks.speed import fronts, hydra_sweep, large_accounting, packing, reusing, ssh, web_pages, workloads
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
    "pack_bare",
    "pack_map",
    "hydra",
    "second_night",
    "fronts",
    "pack_growth",
    "dashboard",
    "waste",
    "wait",
)
# By the kind of site that they need. The usual cluster is of none.
WORKLOADS_AT = {"": WORKLOADS, "whole-node-smt": ("whole_nodes",)}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*chain(*WORKLOADS_AT.values())]))
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True, help="Timings behind each median.")
@click.option("--wait-minutes", type=click.FloatRange(1), default=60, show_default=True, help="How long to wait.")
@click.option(
    "--scale",
    type=click.FloatRange(0, 1, min_open=True),
    default=1,
    help="A share of the packed tasks and calls, like 0.05, for a trial. The targets are meant for 1.",
)
def main(names: tuple[str, ...], rounds: int, wait_minutes: float, scale: float) -> None:
    """Measure the named workloads, or all. Cancels every job of alice and bob. Exits 1 if a target is missed."""
    site = Path("/etc/cluster/site").read_text().strip()
    possible = WORKLOADS_AT.get(site, ())
    if not possible or not set(names) <= set(possible):
        raise click.UsageError("whole_nodes needs --site whole-node-smt, and all other work a cluster with no --site.")
    report = Report()
    with tempfile.TemporaryDirectory(dir="/home", prefix="speed.") as folder:
        bench = Bench(Path(folder), rounds, scale)
        try:
            for name in names or possible:
                click.echo(f"Measuring: {name}", err=True)
                workload: Callable[..., None] = next(
                    getattr(each, name)
                    for each in (workloads, packing, fronts, hydra_sweep, reusing, ssh, web_pages, large_accounting)
                    if hasattr(each, name)
                )
                (partial(workload, minutes=wait_minutes) if name == "wait" else workload)(bench, report)
        finally:
            cancel_everything()
            click.echo(report)
    sys.exit(bool(report.misses))


main()
