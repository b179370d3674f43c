"""The `gateway` command, and the edge where errors become one message and an exit code."""

import gc
import io
import sys

import click

from gateway import __version__
from gateway.cli import (
    accounting,
    admin,
    completion,
    controlling,
    doctor,
    images,
    inspecting,
    interactive,
    outputs,
    secrets,
    submitting,
    upkeep,
)
from gateway.cli.common import examples, say, stop_printing
from gateway.errors import GatewayError


class _Commands(click.Group):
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
        "gateway run --name hello --image busybox --command 'echo hello'",
        "gateway list",
        "gateway logs --follow hello",
    ),
)
@click.version_option(__version__, prog_name="gateway", message="%(prog)s %(version)s")
def gateway() -> None:
    """Run container jobs on Slurm.

    A JOB is an id, its random suffix, a Slurm job id, a run id, or a name (its latest job).
    """


_ABOUT_JOBS = (submitting, inspecting, outputs, controlling, interactive, accounting)
for module in (*_ABOUT_JOBS, images, secrets, upkeep, doctor, admin, completion):
    for command in module.COMMANDS:
        gateway.add_command(command)


def main() -> None:
    # Most of a short command's time goes on imports, which make no garbage.
    gc.set_threshold(200_000, 20, 100)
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
        from gateway.files import storage_error

        say(str(storage_error(error)))
        status = 1
    gc.freeze()
    sys.exit(status)
