"""Commands that keep the record in order."""

import click

from gateway.cli.common import (
    EXIT_UNCONFIRMED,
    Duration,
    examples,
    json_option,
    open_gateway,
    print_json,
    say,
    tell_states,
)


@click.command(epilog=examples("gateway sync", "gateway sync --install"))
@click.option("--install", is_flag=True, help="Instead, add a line to your crontab that syncs every five minutes.")
@json_option
def sync(install: bool, as_json: bool) -> int:
    """Refresh every job, submit what was cut short or held back, and send alerts.

    Silent when all is well. With --json, print the jobs that are still active.
    """
    if install:
        line = open_gateway().install_sync()
        if as_json:
            print_json({"crontab": line})
        else:
            click.echo(line)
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
    from gateway.units import count_of

    jobs = open_gateway().prune(older_than=older_than, dry_run=dry_run)
    if as_json:
        print_json(jobs)
    else:
        click.echo("".join(f"{job.id}\n" for job in jobs), nl=False)
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(jobs), 'job')}.")


COMMANDS = (sync, prune)
