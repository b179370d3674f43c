"""The `gateway` command, and the edge where errors become one message and an exit code."""

import gc
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module

import click

from gateway import __version__
from gateway.cli.options import cluster_option, examples
from gateway.cli.terminal import say, stop_printing
from gateway.errors import GatewayError

_MODULES = {
    "submitting": "init run submit clone retry validate render schema",
    "inspecting": "list logs runs results outputs",
    "status": "status report",
    "provenance": "why",
    "controlling": "wait cancel hold release remove",
    "interactive": "shell exec port-forward ui",
    "data": "image volume datasets secret",
    "accounting": "queues balance usage",
    "maintenance": "sync prune doctor completion cluster serve",
    "schedules": "schedule",
    "admin": "admin",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}
GROUPS = {
    "Start jobs": "init run submit clone retry schedule",
    "Follow jobs": "list status logs wait runs results outputs why report ui",
    "Control jobs": "cancel hold release remove",
    "Work inside a job": "shell exec port-forward",
    "Check a job file": "validate render schema",
    "Images, data and secrets": "image volume datasets secret",
    "Clusters and costs": "cluster queues balance usage",
    "Look after the gateway": "sync prune doctor admin completion",
}
_HABITS = {"ps": "list", "ls": "list", "stop": "cancel"}


class _Commands(click.Group):
    """Imports only the module of the command at hand."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = _HABITS.get(cmd_name, cmd_name)
        # For an unknown name, Click suggests one of the others.
        self._load([cmd_name] if cmd_name in _MODULE_OF else _MODULE_OF)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load(_MODULE_OF)
        return super().list_commands(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, self.list_commands(ctx)))
        for title, names in GROUPS.items():
            rows = [(name.ljust(widest), self.commands[name].short_help or "") for name in names.split()]
            with formatter.section(title):
                formatter.write_dl(rows)

    def _load(self, names: Iterable[str]) -> None:
        for name in set(names) - set(self.commands):
            members = vars(import_module(f"gateway.cli.{_MODULE_OF[name]}")).values()
            (command,) = (each for each in members if isinstance(each, click.Command) and each.name == name)
            for each in (command, *getattr(command, "commands", {}).values()):
                cluster_option(each)
                each.short_help = each.get_short_help_str(1000)  # Click would cut its first sentence.
            self.add_command(command)

    def invoke(self, ctx: click.Context) -> object:
        """Click itself would exit with 1, which means that a job failed."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            return stop_printing()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "gateway run job.yaml",
        "gateway run --image busybox -- echo hello",
        "gateway list",
        "gateway logs --follow hello",
    ),
)
@cluster_option
@click.version_option(__version__, prog_name="gateway", message="%(prog)s %(version)s")
def gateway() -> None:
    """Run container jobs on Slurm.

    A JOB is an id, its random suffix, a Slurm job id, a name (its latest job), or a run's id or name.
    """


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Job files and scripts are UTF-8, so the paths and variables that they name have to be, whatever the locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Most of a short command's time goes on imports, which make no garbage.
    gc.set_threshold(200_000, 20, 100)
    # Pydantic would read the metadata of every installed package, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        status = gateway.main(prog_name="gateway", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 130
    except GatewayError as error:
        say(str(error))
        status = error.exit_code
    except BrokenPipeError:
        status = stop_printing()
    except OSError as error:
        from gateway.util.files import storage_error

        say(str(storage_error(error)))
        status = 1
    gc.freeze()
    sys.exit(status)
