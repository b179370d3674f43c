"""What the commands share: their options, the format of their output, and the gateway."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from gateway.cli.terminal import print_json, say
from gateway.util.streams import Interleaver
from gateway.util.units import parse_duration, parse_since

if TYPE_CHECKING:
    from gateway.front_end.gateway import FrontEndGateway, Remote
    from gateway.results import Job

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

EXIT_UNCONFIRMED = 75


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


class _Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Parsed("duration", parse_duration)
DURATION_OR_SECONDS = _Parsed("duration", partial(parse_duration, bare_seconds=True))
WHEN = _Parsed("when", parse_since)
INDEX = click.IntRange(0)
JOB_FILE = click.Path(allow_dash=True, readable=False)


def complete_jobs(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gateway.front_end.completion import complete_id

    return complete_id(start)


def job_argument(name: str, **settings: Any) -> Callable[[F], F]:
    shown = "JOB"
    if "nargs" in settings:
        shown = "JOB..." if "required" in settings else "[JOB...]"
    return click.argument(name, metavar=shown, shell_complete=complete_jobs, **settings)


def _note_format(context: click.Context, option: click.Parameter, given: bool) -> None:
    if given and context.meta.setdefault("format", option.name) != option.name:
        raise click.UsageError(f"Give --{context.meta['format']} or --{option.name}, not both.")


format_option = partial(click.option, is_flag=True, expose_value=False, callback=_note_format)
json_option = format_option("--json", help="Print JSON.")
csv_option = format_option("--csv", help="Print CSV that is safe to open in a spreadsheet.")
all_clusters_option = click.option("--all-clusters", is_flag=True, help="Of every cluster that you can reach.")


def wants(output_format: str) -> bool:
    return click.get_current_context().meta.get("format") == output_format


def report(found: T, show: Callable[[T], object] | None = None, if_empty: str = "") -> None:
    """Prints a command's result: as JSON if that is wanted, and otherwise with `show`."""
    if wants("json"):
        print_json(found)
    elif found and show:
        show(found)
    elif if_empty:
        say(if_empty)


def _note_cluster(context: click.Context, _parameter: click.Parameter, name: str | None) -> None:
    if name is not None:
        context.meta["cluster"] = name


cluster_option = click.option(
    "--cluster", metavar="NAME", expose_value=False, callback=_note_cluster, help="The cluster to use."
)


def _is_served() -> bool:
    """Tells whether the command has come over ssh. Its --cluster has then led here."""
    return "served" in click.get_current_context().meta


def chosen_cluster() -> str | None:
    return None if _is_served() else click.get_current_context().meta.get("cluster")


def show_progress() -> None:
    import logging

    class Teller(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    logger = logging.getLogger("gateway")
    logger.handlers, logger.propagate = [Teller()], False
    logger.setLevel(logging.INFO)


def open_gateway() -> FrontEndGateway:
    from gateway.front_end.warming import warm_up

    warm_up(cluster := chosen_cluster())
    from gateway.front_end.gateway import FrontEndGateway

    show_progress()
    return FrontEndGateway(cluster=cluster, over_ssh=not _is_served())


def gateway_over_ssh() -> Remote | None:
    """Returns None if the chosen cluster is this host's. For a user without ssh clusters, it reads no site file."""
    from gateway.front_end.warming import has_ssh_clusters

    if _is_served() or not has_ssh_clusters():
        return None
    return open_gateway().remote()


def went_well(job: Job) -> bool:
    return job.state == "succeeded" or job.skipped


def tell_states(jobs: Iterable[Job]) -> None:
    for job in jobs:
        state = job.state if job.state.ended and job.state != "lost" else f"is {job.state}"
        say(f"{job.id} {'was skipped' if job.skipped else state}. {job.message or ''}".rstrip())


def copy_logs(gateway: FrontEndGateway, job: str, out: BinaryIO, err: BinaryIO, **selection: Any) -> None:
    interleave = Interleaver()
    one_place = out is err or (out.isatty() and err.isatty())
    for chunk in gateway.log_chunks(job, for_terminal=True, **selection):
        target = err if chunk.stream == "stderr" else out
        text = interleave(chunk.stream, chunk.text) if one_place else chunk.text
        target.write(text.encode(errors="surrogateescape"))
        target.flush()
