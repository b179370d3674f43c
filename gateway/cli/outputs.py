"""The command that lists and copies outputs."""

import click

from gateway.cli.common import examples, json_option, open_gateway, print_json, printable, say
from gateway.cli.completion import job_argument


@click.command(epilog=examples("gateway outputs train", "gateway outputs train --to results"))
@job_argument("job")
@click.option("--to", type=click.Path(file_okay=False), metavar="DIR", help="Copy them into this folder.")
@json_option
def outputs(job: str, to: str | None, as_json: bool) -> None:
    """List a job's outputs with their sizes, or copy them."""
    found = open_gateway().outputs(job, to=to)
    if as_json:
        print_json(found)
    elif found:
        from gateway.cli.terminal import print_table
        from gateway.units import format_bytes

        rows = (
            (
                printable(each.name) + ("" if each.task is None else f"[{each.task}]"),
                format_bytes(each.size_bytes or 0),
                printable(each.path),
            )
            for each in found
        )
        print_table(("NAME", "SIZE", "PATH"), rows)
    else:
        say("No outputs. A job keeps what it lists under outputs, and what it writes to $GATEWAY_JOB_OUTPUT_DIR.")


COMMANDS = (outputs,)
