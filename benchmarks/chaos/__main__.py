"""Submits jobs through seeded faults, and counts from the jobs' own side effects whether each completed exactly once.

Run it as root on the test cluster's login host. docs/performance.md has the method and the command.
"""

import json
import os
import shutil
import sys
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import click

from benchmarks.chaos.audit import Audit
from benchmarks.chaos.cluster import ClusterFaults, unfriendly
from benchmarks.chaos.maps import Maps
from benchmarks.chaos.plan import Fault, Submission, plan
from benchmarks.chaos.submitter import Submitter
from benchmarks.chaos.workspace import Workspace, as_root

SYNC_EVERY = 3


def submit_all(submissions: list[Submission], submitters: list[Submitter], maps: Maps, pause: float) -> None:
    waiting = deque(submissions)

    def work(submitter: Submitter) -> None:
        with suppress(IndexError):
            while True:
                submission = waiting.popleft()
                (maps.start if submission.is_map else submitter.submit)(submission)
                time.sleep(pause)

    with ThreadPoolExecutor(len(submitters)) as pool:
        try:
            list(pool.map(work, submitters))
        finally:
            waiting.clear()  # After Ctrl-C, no new submission begins.


def run_with_faults(
    workspace: Workspace,
    submissions: list[Submission],
    submitters: list[Submitter],
    maps: Maps,
    faults: ClusterFaults,
    pause: float,
) -> None:
    """Faults strike until nearly all has run. `gateway sync` is the only help, as from cron."""
    submitted = threading.Event()

    def go_on() -> bool:
        return bool(pause) and (not submitted.is_set() or len(workspace.live_slurm_jobs()) > 10)

    with ThreadPoolExecutor() as background:
        submitting = background.submit(submit_all, submissions, submitters, maps, pause)
        submitting.add_done_callback(lambda _: submitted.set())
        striking = background.submit(faults.strike, go_on, pause)
        while not (submitting.done() and striking.done()):
            workspace.ask_gateway("sync")
            time.sleep(SYNC_EVERY)
    submitting.result()
    striking.result()
    workspace.write("calm", "")


def drain(workspace: Workspace, deadline: float) -> None:
    """Lets the late requests land and the jobs end."""
    while time.monotonic() < deadline:
        landed = not any(workspace.in_flight.iterdir())
        if workspace.ask_gateway("sync") == [] and landed and not workspace.live_slurm_jobs():
            return
        time.sleep(1)


def retry_failures(workspace: Workspace) -> None:
    workspace.write("mended", "")
    if runs := {job["run_id"] for job in workspace.ask_gateway("list", "--all") or () if job["state"] != "succeeded"}:
        workspace.site.write_text(workspace.site.read_text().replace("command_timeout: 2s", ""))
        workspace.ask_gateway("retry", *runs)


def show(report: dict[str, dict[str, int]]) -> None:
    for heading, counts in report.items():
        click.echo(heading.replace("_", " ").capitalize())
        for name, count in counts.items():
            click.echo(f"  {name.replace('_', ' '):<26}{count:>6}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the jobs and the faults, but not the timing.")
@click.option("--submissions", "count", type=click.IntRange(1), default=200, help="How many files to submit.")
@click.option("--largest-sweep", type=click.IntRange(2), default=40, help="In tasks.")
@click.option("--submit-limit", type=click.IntRange(3), default=30, help="MaxSubmitJobs.")
@click.option("--processes", type=click.IntRange(1), default=4, help="How many submit at once.")
@click.option(
    "--pause", default=8.0, help="Seconds after each submission and cluster fault. With 0, each fault strikes once."
)
@click.option("--time-limit", type=click.IntRange(1), default=3600, help="Seconds after which the run stops waiting.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
def main(
    seed: int,
    count: int,
    largest_sweep: int,
    submit_limit: int,
    processes: int,
    pause: float,
    time_limit: int,
    as_json: bool,
) -> None:
    if os.geteuid() != 0 or not shutil.which("clusterctl"):
        raise click.UsageError('This stops slurmctld, so it runs only under "./cluster-test/cluster exec root".')
    began, workspace, submissions = time.monotonic(), Workspace(), plan(seed, count, largest_sweep)
    click.echo(f"Working in {workspace.root} and {workspace.home}", err=True)
    submitters = [Submitter(workspace, number, began + time_limit) for number in range(processes)]
    maps, faults, audit = Maps(workspace), ClusterFaults(workspace, seed), Audit(workspace, submissions)
    with unfriendly(submit_limit):
        try:
            run_with_faults(workspace, submissions, submitters, maps, faults, pause)
            drain(workspace, began + time_limit)
            answers = maps.answers(began + time_limit)
            retry_failures(workspace)
            drain(workspace, began + time_limit)
            audit.run({name: ids for submitter in submitters for name, ids in submitter.printed_ids.items()}, answers)
        finally:
            maps.answers(deadline=0)
            if left := workspace.live_slurm_jobs():
                as_root("scancel", *left)
    audit.misses["failed_submissions"] += [error for submitter in submitters for error in submitter.errors]
    hits = Counter(workspace.hits.read_text().split())
    report = {
        "run": {
            "seed": seed,
            "submissions": len(submissions),
            "submit_commands": sum(submitter.commands for submitter in submitters),
            "seconds": round(time.monotonic() - began),
            **dict(sorted(audit.counts.items(), reverse=True)),
        },
        "faults_that_hit": {str(kind): hits[kind] for kind in (*Fault, "submit_limit", *faults.kinds)},
        "misses": {kind: len(found) for kind, found in audit.misses.items()},
    }
    for kind, found in audit.misses.items():
        for miss in found[:10]:
            click.echo(f"{kind}: {miss}", err=True)
    click.echo(json.dumps(report)) if as_json else show(report)
    if any(audit.misses.values()):
        sys.exit(1)
    shutil.rmtree(workspace.home)


main()
