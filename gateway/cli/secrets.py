"""`gateway secret`."""

import re
import sys

import click

from gateway.cli.common import examples, json_option, open_gateway, print_json, say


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
    from gateway.store.secrets import MAX_BYTES

    if context.args:
        raise click.UsageError("Give the value on standard input: other users can see a command's arguments.")
    if sys.stdin.isatty():
        value = click.prompt("Value", hide_input=True, err=True)
    else:
        value = sys.stdin.buffer.read(MAX_BYTES + 3).decode(errors="surrogateescape")
    one_line = re.fullmatch(r"([^\r\n]*)\r?\n", value)
    open_gateway().set_secret(name, one_line[1] if one_line else value)
    say(f'Stored the secret "{name}".')


@secret.command("list")
@json_option
def list_secrets(as_json: bool) -> None:
    """Print the names of your secrets."""
    names = open_gateway().list_secrets()
    if as_json:
        print_json(names)
    else:
        click.echo("".join(f"{name}\n" for name in names), nl=False)


@secret.command("remove")
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret. A queued job that needs it will fail to launch."""
    open_gateway().remove_secret(name)
    say(f'Removed the secret "{name}".')


COMMANDS = (secret,)
