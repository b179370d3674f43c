"""`gateway cluster`, and the command that answers at the far end."""

from collections.abc import Callable

import click

from gateway.cli.common import examples, json_option, report
from gateway.cli.terminal import print_table, say


@click.group(epilog=examples("gateway cluster add lumi me@lumi.example.org", "gateway submit job.yaml --cluster lumi"))
def cluster() -> None:
    """Keep the list of the clusters that you reach over ssh."""


@cluster.command(epilog=examples("gateway cluster add lumi me@lumi.example.org --default"))
@click.argument("name")
@click.argument("host", required=False)
@click.option("--ssh", hidden=True)
@click.option("--gateway", "program", metavar="PATH", help="The gateway there, if a login shell does not find it.")
@click.option("--default", "as_default", is_flag=True, help="Use it whenever no cluster is named.")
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
    from gateway.cli.interactive import load_dashboard

    load_dashboard()(0, 0, None, token, lambda port, _: ready(port))
