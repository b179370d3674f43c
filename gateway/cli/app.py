"""The `gateway` command, and the edge where errors become one message and an exit code."""

import gc
import io
import os
import sys
from importlib import import_module

import click

from gateway import __version__
from gateway.cli.common import cluster_option, examples, say, stop_printing
from gateway.errors import GatewayError

# They load in this order until the command is found, so the most used and lightest come first.
_MODULES = (
    *("inspecting", "submitting", "results", "controlling", "interactive", "accounting"),
    *("images", "data", "maintenance", "admin", "clusters", "completion"),
)
GROUPS = {
    "Start jobs": "init run submit clone retry",
    "Follow jobs": "list status logs wait runs results outputs ui",
    "Control jobs": "cancel hold release remove",
    "Work inside a job": "shell exec port-forward",
    "Check a job file": "validate render schema",
    "Images, data and secrets": "image volume datasets secret",
    "Clusters and costs": "cluster queues balance usage",
    "Look after the gateway": "sync prune doctor admin completion",
}
_WHOLE = 1000
_HABITS = {"ps": "list", "ls": "list", "stop": "cancel"}


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = _HABITS.get(cmd_name, cmd_name)
        self._load_until(cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load_until(None)
        return super().list_commands(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self._load_until(None)
        widest = max(map(len, self.commands))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(widest), self.commands[name].short_help or "") for name in names.split()]
                )

    def _load_until(self, name: str | None) -> None:
        for module in _MODULES:
            if name in self.commands:
                return
            commands = import_module(f"gateway.cli.{module}").COMMANDS
            for command in (each for each in commands if each.name not in self.commands):
                for each in (command, *getattr(command, "commands", {}).values()):
                    each.params.append(cluster_option())
                    each.short_help = each.get_short_help_str(_WHOLE)  # Its first sentence, which Click would cut.
                self.add_command(command)

    def invoke(self, ctx: click.Context) -> object:
        """Click itself would exit with 1, which means that a job failed."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            return stop_printing()


@click.group(
    cls=_Commands,
    params=[cluster_option()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "gateway run job.yaml",
        "gateway run --image busybox -- echo hello",
        "gateway list",
        "gateway logs --follow hello",
    ),
)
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
