"""Commands for what jobs are given by name: images, volumes, datasets and secrets."""

import re
import sys
from typing import Any

import click

from gateway.cli.common import open_gateway, report, report_table
from gateway.cli.options import DURATION, JOB_FILE, examples, flag, json_option
from gateway.cli.overrides import job_options, overrides_from, refresh_options, source_of
from gateway.cli.terminal import print_lines, print_table, say
from gateway.formatting import ago
from gateway.results import CachedImage
from gateway.util.units import count_of, format_size


@click.group(epilog=examples("gateway image pull python:3.12", "gateway image prune --older-than 30d"))
def image() -> None:
    """Look after the image cache."""


@image.command("pull", epilog=examples("gateway image pull team/app:2 --registry lab --registry-auth lab-login"))
@click.argument("name")
@click.option("--registry", help="The one registry to ask.")
@click.option("--registry-auth", metavar="SECRET", help="A secret that holds user:password.")
@click.option("--queue", help="Pull for the architecture of this queue. Default: your default queue.")
@json_option
def pull_image(name: str, **options: Any) -> None:
    """Pull an image, or refresh its tag, and print the path of its file."""
    pulled = open_gateway().pull_image(name, **options)
    report(pulled, lambda _: click.echo(pulled.path))


@image.command("build", epilog=examples("gateway image build train.yaml", "gateway image build train.yaml --pull"))
@click.argument("file", type=JOB_FILE)
@job_options
@refresh_options
@json_option
def build_image(file: str, pull: bool, rebuild_image: bool, **flags: Any) -> None:
    """Build the image that a job file describes, and print the path of its file."""
    built = open_gateway().build_image(
        source_of(file), overrides=overrides_from(flags), pull=pull, rebuild_image=rebuild_image
    )
    report(built, lambda _: print_lines(each.path for each in built))


@image.command("list", epilog=examples("gateway image list"))
@json_option
def list_images() -> None:
    """List your images and the site's."""
    report_table(open_gateway().list_images(), _image_row)


@image.command("prune", epilog=examples("gateway image prune --older-than 30d --dry-run"))
@click.option("--older-than", type=DURATION, help="Remove only images last used at least this long ago.")
@flag("--dry-run", help="Print what would go, and remove nothing.")
@json_option
def prune_images(older_than: int | None, dry_run: bool) -> None:
    """Remove your images that no active job uses."""
    removed = open_gateway().prune_images(older_than=older_than or 0, dry_run=dry_run)
    report_table(removed, _image_row)
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(removed), 'image')}.")


def _image_row(cached: CachedImage) -> dict[str, object]:
    return {
        "DIGEST": (cached.digest or "-")[:19],
        "SIZE": format_size(cached.size_bytes / 1024**2),
        "USED": ago(cached.last_used_at),
        "JOBS": len(cached.active_jobs),
        "CACHE": "shared" if cached.shared else "own",
        "NAMES": ", ".join(cached.names) or f"{(cached.source or '').partition('@')[0]} (replaced)",
    }


@click.group(epilog=examples("gateway volume list", "gateway volume remove hub"))
def volume() -> None:
    """Look after the folders that outlive jobs."""


@volume.command("list")
@json_option
def list_volumes() -> None:
    """List your volumes, with their sizes and the number of active jobs that use each."""
    volumes = open_gateway().list_volumes()
    rows = ((each.name, format_size(each.size_bytes / 1024**2), len(each.active_jobs), each.path) for each in volumes)
    report(volumes, lambda _: print_table(("NAME", "SIZE", "JOBS", "PATH"), rows))


@volume.command("remove")
@click.argument("name")
def remove_volume(name: str) -> None:
    """Delete a volume and all that it holds, unless an active job uses it."""
    open_gateway().remove_volume(name)
    say(f'Removed the volume "{name}".')


@click.command(epilog=examples("gateway datasets"))
@json_option
def datasets() -> None:
    """List the datasets that jobs can mount by name."""
    found = open_gateway().datasets()
    rows = (
        (each.name, each.mode, each.path + ("" if each.exists else " (missing)"), each.description or "")
        for each in found
    )
    none = 'There are no datasets. Name some under "datasets" in the site file, or in your config.yaml.'
    report(found, lambda _: print_table(("NAME", "MODE", "PATH", "DESCRIPTION"), rows), none)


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
def list_secrets() -> None:
    """Print the names of your secrets."""
    report(open_gateway().list_secrets(), print_lines)


@secret.command("remove")
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret. A queued job that needs it will fail to launch."""
    open_gateway().remove_secret(name)
    say(f'Removed the secret "{name}".')
