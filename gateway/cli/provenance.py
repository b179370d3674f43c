"""The command that tells how a result was made."""

import shlex
from collections.abc import Iterator

import click

from gateway.cli.common import open_gateway, report
from gateway.cli.options import examples, json_option
from gateway.cli.terminal import print_facts, printable, say, styled
from gateway.formatting import abridged, describe_source
from gateway.results import Provenance, Step

_MOST_STEPS = 20
_MOST_INPUTS = 10


@click.command(epilog=examples("gateway why results/S1.bam", "gateway why merge --json"))
@click.argument("subject", metavar="FILE|JOB")
@json_option
def why(subject: str) -> None:
    """Tell how a published file, or a job's result, was made."""
    report(open_gateway().why(subject), _show)


def _show(found: Provenance) -> None:
    if found.path:
        state = "It has changed or gone since it was published." if found.changed else "It is as it was published."
        click.echo(printable(f'{found.path} is the output "{found.output}" of the first job below. {state}') + "\n")
    for position, step in enumerate(found.steps[:_MOST_STEPS]):
        click.echo(
            "\n" * bool(position) + styled(step.job if step.task is None else f"{step.job}/{step.task}", bold=True)
        )
        print_facts(_facts(step))
    if found.steps[_MOST_STEPS:]:
        say(f"Showing {_MOST_STEPS} of {len(found.steps):,} jobs and tasks. --json shows the rest.")


def _facts(step: Step) -> Iterator[tuple[str, str | None]]:
    yield "Values", " ".join(f"{name}={value}" for name, value in (step.params | step.values).items())
    yield "Command", step.command if isinstance(step.command, str) else shlex.join(step.command or ())
    yield "Image", step.image + (f" ({step.image_digest})" if step.image_digest else "")
    yield "Commit", describe_source(step.source)
    for each in step.inputs[:_MOST_INPUTS]:
        yield "Input", _with_checksum(each.path, each.checksum) + (f" from {each.made_by}" if each.made_by else "")
    yield "Input", f"and {len(step.inputs) - _MOST_INPUTS:,} more" if step.inputs[_MOST_INPUTS:] else None
    yield from (("Output", _with_checksum(name, checksum)) for name, checksum in step.outputs.items())
    yield "After", abridged(step.parents, 5)


def _with_checksum(name: str, checksum: str | None) -> str:
    return f"{name} (sha256:{checksum[:12]})" if checksum else name
