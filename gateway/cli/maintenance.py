"""Commands that look after the gateway's state, its set-up and its clusters."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

import click

from gateway.cli.common import EXIT_UNCONFIRMED, load_dashboard, open_gateway, report, tell_states
from gateway.cli.options import DURATION, examples, flag, json_option
from gateway.cli.terminal import print_lines, print_table, say, styled
from gateway.errors import InputError, log
from gateway.results import Check
from gateway.util.units import count_of

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(epilog=examples("gateway sync", "gateway sync --install"))
@flag("--install", help="Instead, have cron or scrontab sync every five minutes.")
@click.option("--stay", type=DURATION, default="0", help="Stay this long to work off a schedule's missed slots.")
@json_option
def sync(install: bool, stay: int) -> int:
    """Refresh every job, submit what is due, cut short or held back, and send alerts.

    Silent when all is well. With --json, print the jobs that are still active.
    """
    if install:
        line = open_gateway().install_sync()
        report({"crontab": line}, lambda _: click.echo(line))
        return 0
    gateway = open_gateway()
    if not sys.stderr.isatty():  # Cron would mail it.
        log.setLevel(logging.WARNING)
    active = gateway.sync(stay=stay)
    report(active)
    unconfirmed = [job for job in active if job.reason == "unconfirmed" and not job.stale]
    tell_states(unconfirmed[:10])
    return EXIT_UNCONFIRMED if unconfirmed else 0


@click.command(epilog=examples("gateway prune --older-than 30d --dry-run", "gateway prune --older-than 30d"))
@click.option("--older-than", type=DURATION, required=True, help="Remove jobs that ended at least this long ago.")
@flag("--dry-run", help="Print what would go, and remove nothing.")
@json_option
def prune(older_than: int, dry_run: bool) -> None:
    """Remove old jobs with their logs and outputs, and print their ids. Active jobs are never touched."""
    jobs = open_gateway().prune(older_than=older_than, dry_run=dry_run)
    report(jobs, lambda _: print_lines(job.id for job in jobs))
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(jobs), 'job')}.")


@click.command(epilog=examples("gateway doctor", "gateway doctor --run --queue gpu", "gateway doctor --rebuild"))
@flag("--run", help="Also try a tiny job, which needs no registry.")
@click.option("--queue", help="The queue of that job.")
@click.option("--image", help="Its image, which needs /bin/sh. Default: the node's own programs.")
@click.option("--timeout", type=DURATION, help="Cancel it if it has not ended by then. Default: 5m.")
@flag("--rebuild", help="Instead, restore a deleted or damaged database from the job folders.")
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


@click.group(epilog=examples("gateway cluster add lumi me@lumi.example.org", "gateway submit job.yaml --cluster lumi"))
def cluster() -> None:
    """Keep the list of the clusters that you reach over ssh."""


@cluster.command(epilog=examples("gateway cluster add lumi me@lumi.example.org --default"))
@click.argument("name")
@click.argument("host", required=False)
@click.option("--ssh", hidden=True)
@click.option("--gateway", "program", metavar="PATH", help="The gateway there, if a login shell does not find it.")
@flag("--default", "as_default", help="Use it whenever no cluster is named.")
def add(name: str, host: str | None, ssh: str | None, program: str | None, as_default: bool) -> None:
    """Check the way to a cluster, and add it to your config.yaml.

    HOST is what you give to ssh, and defaults to NAME.
    """
    from gateway.front_end.clusters import add_cluster

    say(add_cluster(name, host or ssh or name, program, as_default=as_default))


@cluster.command("list")
@json_option
def list_clusters() -> None:
    """List your clusters, and whether a connection to each is open."""
    from gateway.front_end.clusters import listed_clusters

    found = listed_clusters()
    rows = (
        (each.name + " (default)" * each.default, each.ssh, each.gateway, "open" if each.connected else "-")
        for each in found
    )
    none = 'You have none. "gateway cluster add NAME HOST" adds one.'
    report(found, lambda _: print_table(("NAME", "SSH", "GATEWAY", "CONNECTION"), rows), none)


@cluster.command()
@click.argument("name")
def remove(name: str) -> None:
    """Take a cluster off your list. Its jobs go on, and their record stays there."""
    from gateway.front_end.clusters import remove_cluster

    remove_cluster(name)
    say(f'Removed the cluster "{name}".')


@click.command(hidden=True)
@click.argument("coded_command", required=False)
@click.pass_context
def serve(context: click.Context, coded_command: str | None) -> object:
    """Answer a gateway at the other end of ssh, or run one command for it."""
    from gateway.front_end.server import receive_command, serve

    if coded_command is None:
        serve({"_ui": _serve_dashboard})
        return 0
    context.meta["served"] = True
    root = context.find_root().command
    with root.make_context("gateway", receive_command(coded_command), parent=context) as inner:
        return root.invoke(inner)


def _serve_dashboard(token: str, ready: Callable[[int], None]) -> None:
    load_dashboard()(0, 0, None, token, lambda port, _: ready(port))
