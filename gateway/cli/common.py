"""What the commands share."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

if TYPE_CHECKING:
    from gateway.front_end.gateway import FrontEndGateway
    from gateway.results import Job

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

EXIT_UNCONFIRMED = 75

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
all_clusters_option = click.option("--all-clusters", is_flag=True, help="Of every cluster that you can reach.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")


def one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def printable(text: str) -> str:
    """Removes the control characters by which a name or a log could take over the terminal.

    A byte of a file's name that is not UTF-8 is shown as in \\xe9.
    """
    text = re.sub(r"[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", text)
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def show_progress() -> None:
    import logging

    class Teller(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    logger = logging.getLogger("gateway")
    logger.handlers, logger.propagate = [Teller()], False
    logger.setLevel(logging.INFO)


def _note_cluster(context: click.Context, _parameter: click.Parameter, name: str | None) -> None:
    if name is not None:
        context.meta["cluster"] = name


def cluster_option() -> click.Option:
    """Every command has it."""
    return click.Option(
        ["--cluster"], metavar="NAME", expose_value=False, callback=_note_cluster, help="The cluster to use."
    )


def is_served() -> bool:
    """Tells whether the command has come over ssh. Its --cluster has then led here."""
    return "served" in click.get_current_context().meta


def chosen_cluster() -> str | None:
    return None if is_served() else click.get_current_context().meta.get("cluster")


def open_gateway() -> FrontEndGateway:
    from gateway.front_end.warming import warm_up

    warm_up(cluster := chosen_cluster())
    from gateway.front_end.gateway import FrontEndGateway

    show_progress()
    return FrontEndGateway(cluster=cluster, over_ssh=not is_served())


def gateway_over_ssh() -> FrontEndGateway | None:
    """Returns None if the chosen cluster is this host's. For a user without ssh clusters, it reads no site file."""
    from gateway.front_end.warming import has_ssh_clusters

    if is_served() or not has_ssh_clusters():
        return None
    return gateway if (gateway := open_gateway()).is_over_ssh() else None


def print_json(value: Any) -> None:
    import json

    from gateway.results import plain

    data = plain(value)
    # Indenting takes the slow, pure Python path.
    click.echo(json.dumps(data, indent=2 if sys.stdout.isatty() or isinstance(data, dict) else None))


def report(found: T, as_json: bool, show: Callable[[T], object], if_empty: str = "") -> None:
    if as_json:
        print_json(found)
    elif found:
        show(found)
    elif if_empty:
        say(if_empty)


def print_lines(lines: Iterable[str]) -> None:
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


class Duration(click.ParamType[int]):
    name = "duration"

    def __init__(self, *, bare_seconds: bool = False) -> None:
        self._bare_seconds = bare_seconds

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from gateway.util.units import parse_duration

        try:
            return parse_duration(str(value), bare_seconds=self._bare_seconds)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Since(click.ParamType[datetime]):
    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        from gateway.util.units import parse_since

        try:
            return parse_since(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def went_well(job: Job) -> bool:
    return job.state == "succeeded" or job.skipped


def describe_state(job: Job) -> str:
    if job.skipped:
        return f"{job.id} was skipped. {job.message}"
    return f"{job.id} {'is ' if not job.state.ended or job.state == 'lost' else ''}{job.state}." + (
        f" {job.message}" if job.message else ""
    )


def tell_states(jobs: Iterable[Job]) -> None:
    for job in jobs:
        say(describe_state(job))


def copy_logs(gateway: FrontEndGateway, job: str, out: BinaryIO, err: BinaryIO, **selection: Any) -> None:
    from gateway.util.streams import Interleaver

    interleave, one_place = Interleaver(), out is err or (out.isatty() and err.isatty())
    for chunk in gateway.log_chunks(job, for_terminal=True, **selection):
        target = err if chunk.stream == "stderr" else out
        text = interleave(chunk.stream, chunk.text) if one_place else chunk.text
        target.write(text.encode(errors="surrogateescape"))
        target.flush()


def stop_printing() -> int:
    """Call it when the reader of a pipe has gone. It returns the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
