"""`gateway volume` and `gateway datasets`."""

import click

from gateway.cli.common import examples, json_option, open_gateway, print_json, printable, say


@click.group(epilog=examples("gateway volume list", "gateway volume remove hub"))
def volume() -> None:
    """Look after the folders that outlive jobs."""


@volume.command("list")
@json_option
def list_volumes(as_json: bool) -> None:
    """List your volumes, with their sizes and the number of active jobs that use each."""
    from gateway.cli.terminal import print_table
    from gateway.units import format_size

    volumes = open_gateway().list_volumes()
    if as_json:
        print_json(volumes)
    elif volumes:
        rows = (
            (
                printable(each.name),
                format_size(each.size_bytes / 1024**2),
                str(len(each.active_jobs)),
                printable(each.path),
            )
            for each in volumes
        )
        print_table(("NAME", "SIZE", "JOBS", "PATH"), rows)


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
    if as_json:
        print_json(found)
    elif found:
        rows = (
            (each.name, each.mode, printable(each.path) + ("" if each.exists else " (missing)"), each.description or "")
            for each in found
        )
        print_table(("NAME", "MODE", "PATH", "DESCRIPTION"), rows)
    else:
        say('There are no datasets. Name some under "datasets" in the site file, or in your config.yaml.')


COMMANDS = (volume, datasets)
