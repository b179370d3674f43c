"""Commands that look after the gateway's own state and set-up."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from gateway.cli.common import DURATION, EXIT_UNCONFIRMED, examples, json_option, open_gateway, report, tell_states
from gateway.cli.terminal import print_lines, print_table, say, styled
from gateway.errors import InputError
from gateway.util.units import count_of

if TYPE_CHECKING:
    from gateway.results import Check

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(epilog=examples("gateway sync", "gateway sync --install"))
@click.option("--install", is_flag=True, help="Instead, add a line to your crontab that syncs every five minutes.")
@json_option
def sync(install: bool) -> int:
    """Refresh every job, submit what was cut short or held back, and send alerts.

    Silent when all is well. With --json, print the jobs that are still active.
    """
    if install:
        line = open_gateway().install_sync()
        report({"crontab": line}, lambda _: click.echo(line))
        return 0
    active = open_gateway().sync()
    report(active)
    unconfirmed = [job for job in active if job.reason == "unconfirmed" and not job.stale]
    tell_states(unconfirmed[:10])
    return EXIT_UNCONFIRMED if unconfirmed else 0


@click.command(epilog=examples("gateway prune --older-than 30d --dry-run", "gateway prune --older-than 30d"))
@click.option("--older-than", type=DURATION, required=True, help="Remove jobs that ended at least this long ago.")
@click.option("--dry-run", is_flag=True, help="Print what would go, and remove nothing.")
@json_option
def prune(older_than: int, dry_run: bool) -> None:
    """Remove old jobs with their logs and outputs, and print their ids. Active jobs are never touched."""
    jobs = open_gateway().prune(older_than=older_than, dry_run=dry_run)
    report(jobs, lambda _: print_lines(job.id for job in jobs))
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(jobs), 'job')}.")


@click.command(epilog=examples("gateway doctor", "gateway doctor --run --queue gpu", "gateway doctor --rebuild"))
@click.option("--run", is_flag=True, help="Also try a tiny job, which needs no registry.")
@click.option("--queue", help="The queue of that job.")
@click.option("--image", help="Its image, which needs /bin/sh. Default: the node's own programs.")
@click.option("--timeout", type=DURATION, help="Cancel it if it has not ended by then. Default: 5m.")
@click.option("--rebuild", is_flag=True, help="Instead, restore a deleted or damaged database from the job folders.")
@json_option
def doctor(run: bool, queue: str | None, image: str | None, timeout: int | None, rebuild: bool) -> int:
    """Check the set-up, and give the cure for each failure. Exit 1 on any."""
    if not run and (queue, image, timeout) != (None, None, None):
        raise click.UsageError("--queue, --image and --timeout are about the trial job. Add --run.")
    if rebuild and run:
        raise click.UsageError("Give --rebuild or --run, not both.")
    if rebuild:
        restored = open_gateway().rebuild()
        report({"restored": restored})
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
    report(checks, lambda _: print_table(None, _rows(checks)))
    if failures := sum(check.status == "failed" for check in checks):
        say(f"{count_of(failures, 'check')} failed.")
    else:
        say("No check failed." + ("" if run else ' "gateway doctor --run" also tries a compute node.'))
    return 1 if failures else 0


def _rows(checks: Sequence[Check]) -> Iterator[Sequence[str]]:
    for check in checks:
        first, *rest = (check.detail + (f"\nCure: {check.cure}" if check.cure else "")).split("\n")
        yield styled(check.status, _COLOURS.get(check.status)), check.name, first
        yield from (("", "", line) for line in rest)


@click.command(epilog=examples("echo 'eval \"$(gateway completion bash)\"' >> ~/.bashrc"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that completes commands, options and job ids."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "bash")))
    if completer is None:
        raise click.UsageError("Name your shell: bash, zsh or fish.")
    click.echo(completer(context.find_root().command, {}, "gateway", "_GATEWAY_COMPLETE").source())
