"""`gateway image`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import Duration, examples, json_option, open_gateway, printable, report, say, stacked
from gateway.cli.overrides import job_options, overrides_from, source_of

if TYPE_CHECKING:
    from gateway.results import CachedImage

refresh_options = stacked(
    click.option("--pull", is_flag=True, help="Ask the registry again what the image's tag means."),
    click.option("--rebuild-image", is_flag=True, help="Build the image again, though its recipe has not changed."),
)


@click.group(epilog=examples("gateway image pull python:3.12", "gateway image prune --older-than 30d"))
def image() -> None:
    """Look after the image cache."""


@image.command("pull", epilog=examples("gateway image pull team/app:2 --registry lab --registry-auth lab-login"))
@click.argument("name")
@click.option("--registry", help="The one registry to ask.")
@click.option("--registry-auth", metavar="SECRET", help="A secret that holds user:password.")
@click.option("--queue", help="Pull for the architecture of this queue. Default: your default queue.")
@json_option
def pull_image(name: str, registry: str | None, registry_auth: str | None, queue: str | None, as_json: bool) -> None:
    """Pull an image, or refresh its tag, and print the path of its file."""
    pulled = open_gateway().pull_image(name, registry=registry, registry_auth=registry_auth, queue=queue)
    report(pulled, as_json, lambda _: click.echo(pulled.path))


@image.command("build", epilog=examples("gateway image build train.yaml", "gateway image build train.yaml --pull"))
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@job_options
@refresh_options
@json_option
def build_image(file: str, pull: bool, rebuild_image: bool, as_json: bool, **flags: Any) -> None:
    """Build the image that a job file describes, and print the path of its file."""
    built = open_gateway().build_image(
        source_of(file), overrides=overrides_from(flags), pull=pull, rebuild_image=rebuild_image
    )
    report(built, as_json, lambda _: click.echo("\n".join(each.path for each in built)))


@image.command("list", epilog=examples("gateway image list"))
@json_option
def list_images(as_json: bool) -> None:
    """List your images and the site's."""
    report(open_gateway().list_images(), as_json, _show)


@image.command("prune", epilog=examples("gateway image prune --older-than 30d --dry-run"))
@click.option("--older-than", type=Duration(), help="Remove only images last used at least this long ago.")
@click.option("--dry-run", is_flag=True, help="Print what would go, and remove nothing.")
@json_option
def prune_images(older_than: int | None, dry_run: bool, as_json: bool) -> None:
    """Remove your images that no active job uses."""
    from gateway.util.units import count_of

    removed = open_gateway().prune_images(older_than=older_than or 0, dry_run=dry_run)
    report(removed, as_json, _show)
    say(f"{'Would remove' if dry_run else 'Removed'} {count_of(len(removed), 'image')}.")


def _show(images: Sequence[CachedImage]) -> None:
    from gateway.cli.terminal import print_table
    from gateway.formatting import ago
    from gateway.util.units import format_size

    rows = (
        (
            (each.digest or "-")[:19],
            format_size(each.size_bytes / 1024**2),
            ago(each.last_used_at),
            str(len(each.active_jobs)),
            "shared" if each.shared else "own",
            printable(", ".join(each.names) or f"{(each.source or '').partition('@')[0]} (replaced)"),
        )
        for each in images
    )
    print_table(("DIGEST", "SIZE", "USED", "JOBS", "CACHE", "NAMES"), rows)


COMMANDS = (image,)
