"""Commands for what jobs are given by name: volumes, datasets and secrets."""

import re
import sys

import click

from gateway.cli.common import examples, json_option, open_gateway, print_lines, printable, report, say


@click.group(epilog=examples("gateway volume list", "gateway volume remove hub"))
def volume() -> None:
    """Look after the folders that outlive jobs."""


@volume.command("list")
@json_option
def list_volumes(as_json: bool) -> None:
    """List your volumes, with their sizes and the number of active jobs that use each."""
    from gateway.cli.terminal import print_table
    from gateway.util.units import format_size

    volumes = open_gateway().list_volumes()
    rows = (
        (printable(each.name), format_size(each.size_bytes / 1024**2), str(len(each.active_jobs)), printable(each.path))
        for each in volumes
    )
    report(volumes, as_json, lambda _: print_table(("NAME", "SIZE", "JOBS", "PATH"), rows))


@volume.command("remove")
@click.argument("name")
def remove_volume(name: str) -> None:
    """Delete a volume and all that it holds, unless an active job uses it."""
    open_gateway().remove_volume(name)
    say(f'Removed the volume "{name}".')


@click.command(epilog=examples("gateway datasets"))
@json_option
def datasets(as_json: bool) -> None:
    """List the datasets that jobs can mount by name."""
    from gateway.cli.terminal import print_table

    found = open_gateway().datasets()
    rows = (
        (each.name, each.mode, printable(each.path) + ("" if each.exists else " (missing)"), each.description or "")
        for each in found
    )
    none = 'There are no datasets. Name some under "datasets" in the site file, or in your config.yaml.'
    report(found, as_json, lambda _: print_table(("NAME", "MODE", "PATH", "DESCRIPTION"), rows), none)


@click.group(epilog=examples("gateway secret set HF_TOKEN", "gateway secret set ssh-key < ~/.ssh/deploy"))
def secret() -> None:
    """Keep values that jobs get as variables, and that nothing else may show."""


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@click.pass_context
def set_secret(context: click.Context, name: str) -> None:
    """Store a secret, read from standard input.

    A value of one line loses its line break; one of several lines is kept exactly.
    """
    if context.args:
        raise click.UsageError("Give the value on standard input: other users can see a command's arguments.")
    if sys.stdin.isatty():
        value = click.prompt("Value", hide_input=True, err=True)
    else:
        value = sys.stdin.buffer.read(1 << 20).decode(errors="surrogateescape")  # More than any secret may have.
    one_line = re.fullmatch(r"([^\r\n]*)\r?\n", value)
    open_gateway().set_secret(name, one_line[1] if one_line else value)
    say(f'Stored the secret "{name}".')


@secret.command("list")
@json_option
def list_secrets(as_json: bool) -> None:
    """Print the names of your secrets."""
    report(open_gateway().list_secrets(), as_json, print_lines)


@secret.command("remove")
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret. A queued job that needs it will fail to launch."""
    open_gateway().remove_secret(name)
    say(f'Removed the secret "{name}".')


COMMANDS = (volume, datasets, secret)
