"""Commands that look after the gateway's own state."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from gateway.cli.common import (
    EXIT_UNCONFIRMED,
    Duration,
    examples,
    json_option,
    open_gateway,
    print_json,
    print_lines,
    printable,
    report,
    say,
    tell_states,
)
from gateway.cli.completion import job_argument
from gateway.errors import InputError

if TYPE_CHECKING:
    from gateway.results import Check


@click.command(epilog=examples("gateway sync", "gateway sync --install"))
@click.option("--install", is_flag=True, help="Instead, add a line to your crontab that syncs every five minutes.")
@json_option
def sync(install: bool, as_json: bool) -> int:
    """Refresh every job, submit what was cut short or held back, and send alerts.

    Silent when all is well. With --json, print the jobs that are still active.
    """
    if install:
        line = open_gateway().install_sync()
        report({"crontab": line}, as_json, lambda _: click.echo(line))
        return 0
    active = open_gateway().sync()
    if as_json:
        print_json(active)
    unconfirmed = [job for job in active if job.reason == "unconfirmed" and not job.stale]
    tell_states(unconfirmed[:10])
    return EXIT_UNCONFIRMED if unconfirmed else 0


@click.command(epilog=examples("gateway prune --older-than 30d --dry-run", "gateway prune --older-than 30d"))
@click.option("--older-than", type=Duration(), required=True, help="Remove jobs that ended at least this long ago.")
@click.option("--dry-run", is_flag=True, help="Print what would go, and remove nothing.")
@json_option
def prune(older_than: int, dry_run: bool, as_json: bool) -> None:
    """Remove old jobs with their logs and outputs, and print their ids. Active jobs are never touched."""
    from gateway.util.units import count_of

    jobs = open_gateway().prune(older_than=older_than, dry_run=dry_run)
    report(jobs, as_json, lambda _: print_lines(job.id for job in jobs))
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(jobs), 'job')}.")


@click.command(epilog=examples("gateway remove train-k3f9x2qd"))
@job_argument("jobs", nargs=-1, required=True)
@json_option
def remove(jobs: Sequence[str], as_json: bool) -> None:
    """Delete a job or a run that has ended, with its logs and outputs.

    Earlier and later tries of a job go with it.
    """
    removed = open_gateway().remove(jobs)
    report(removed, as_json, lambda _: say("\n".join(f"Removed {job.id}." for job in removed)))


_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(epilog=examples("gateway doctor", "gateway doctor --run --queue gpu", "gateway doctor --rebuild"))
@click.option("--run", is_flag=True, help="Also try a tiny job, which needs no registry.")
@click.option("--queue", help="The queue of that job.")
@click.option("--image", help="Its image, which needs /bin/sh. Default: the node's own programs.")
@click.option("--timeout", type=Duration(), help="Cancel it if it has not ended by then. Default: 5m.")
@click.option("--rebuild", is_flag=True, help="Instead, restore a deleted or damaged database from the job folders.")
@json_option
def doctor(run: bool, queue: str | None, image: str | None, timeout: int | None, rebuild: bool, as_json: bool) -> int:
    """Check the set-up, and give the cure for each failure. Exit 1 on any."""
    from gateway.util.units import count_of

    if not run and (queue, image, timeout) != (None, None, None):
        raise click.UsageError("--queue, --image and --timeout are about the trial job. Add --run.")
    if rebuild and run:
        raise click.UsageError("Give --rebuild or --run, not both.")
    if rebuild:
        restored = open_gateway().rebuild()
        if as_json:
            print_json({"restored": restored})
        say(f"Restored {count_of(restored, 'job')} from their folders.")
        return 0
    # Nobody else would cancel the trial job.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        gateway = open_gateway()
    except InputError as error:
        from gateway.front_end.gateway import FrontEndGateway

        checks = FrontEndGateway.doctor_without_site(error, run=run)
    else:
        checks = gateway.doctor(run=run, queue=queue, image=image, timeout=timeout)
    report(checks, as_json, _show)
    if failures := sum(check.status == "failed" for check in checks):
        say(f"{count_of(failures, 'check')} failed.")
    else:
        say("No check failed." + ("" if run else ' "gateway doctor --run" also tries a compute node.'))
    return 1 if failures else 0


def _show(checks: Sequence[Check]) -> None:
    from gateway.cli.terminal import print_table, styled

    def rows(check: Check) -> Iterator[Sequence[str]]:
        first, *rest = printable(check.detail + (f"\nCure: {check.cure}" if check.cure else "")).split("\n")
        yield styled(check.status, _COLOURS.get(check.status)), check.name, first
        yield from (("", "", line) for line in rest)

    print_table(None, (row for check in checks for row in rows(check)))


COMMANDS = (sync, prune, remove, doctor)
