"""Shell completion."""

import os
from collections.abc import Callable
from typing import Any

import click

from gateway.cli.common import F, examples


def complete_jobs(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gateway.front_end.completion import complete_id

    return complete_id(start)


def job_argument(name: str, **settings: Any) -> Callable[[F], F]:
    shown = "JOB" if "nargs" not in settings else "JOB..." if "required" in settings else "[JOB...]"
    return click.argument(name, metavar=shown, shell_complete=complete_jobs, **settings)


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


COMMANDS = (completion,)
