"""The command that tells how a result was made."""

import click

from gateway.cli.common import open_gateway, report
from gateway.cli.options import examples, json_option
from gateway.cli.terminal import print_facts, printable, say, styled
from gateway.formatting import describe_published, describe_step
from gateway.results import Provenance

_MOST_STEPS = 20


@click.command(epilog=examples("gateway why results/S1.bam", "gateway why merge --json"))
@click.argument("subject", metavar="FILE|JOB")
@json_option
def why(subject: str) -> None:
    """Tell how a published file, or a job's result, was made."""
    report(open_gateway().why(subject), _show)


def _show(found: Provenance) -> None:
    if found.path:
        click.echo(printable(describe_published(found)) + "\n")
    for position, step in enumerate(found.steps[:_MOST_STEPS]):
        click.echo(
            "\n" * bool(position) + styled(step.job if step.task is None else f"{step.job}/{step.task}", bold=True)
        )
        print_facts(describe_step(step))
    if found.steps[_MOST_STEPS:]:
        say(f"Showing {_MOST_STEPS} of {len(found.steps):,} jobs and tasks. --json shows the rest.")
