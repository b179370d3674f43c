"""Shell completion."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from gateway.cli.common import F, examples
from gateway.errors import GatewayError


def complete_jobs(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gateway.store.completion import ids_starting_with
    from gateway.util.files import gateway_home, require_own_home

    if not ((home := gateway_home()) / "gateway.db").exists():  # The site may have moved it, which is slow to read.
        from gateway.site.config import Config

        with suppress(GatewayError):
            home = Config.load().home
    with suppress(GatewayError):
        require_own_home(home)
        return ids_starting_with(home, start)
    return []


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
