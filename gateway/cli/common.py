"""What commands do alike when they run: open the gateway, and report."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

import click

from gateway.cli.terminal import print_json, print_table, say
from gateway.errors import GatewayError, log
from gateway.formatting import Interleaver
from gateway.results import Job

if TYPE_CHECKING:
    from gateway.front_end.gateway import FrontEndGateway, Remote

T = TypeVar("T")

EXIT_UNCONFIRMED = 75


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


def report_table(found: Sequence[T], row_of: Callable[[T], Mapping[str, object]], if_empty: str = "") -> None:
    """`row_of` gives the cells of one item under their headings."""
    report(found, lambda _: print_table(list(row_of(found[0])), (row_of(each).values() for each in found)), if_empty)


def _is_served() -> bool:
    """Tells whether the command has come over ssh. Its --cluster has then led here."""
    return "served" in click.get_current_context().meta


def chosen_cluster() -> str | None:
    return None if _is_served() else click.get_current_context().meta.get("cluster")


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_progress() -> None:
    log.handlers, log.propagate = [_Teller()], False
    log.setLevel(logging.INFO)


def open_gateway() -> FrontEndGateway:
    """All calls within one command get the same gateway."""
    from gateway.front_end.warming import warm_up

    meta = click.get_current_context().meta
    if "gateway" not in meta:
        warm_up(cluster := chosen_cluster())
        from gateway.front_end.gateway import FrontEndGateway

        show_progress()
        meta["gateway"] = FrontEndGateway(cluster=cluster, over_ssh=not _is_served())
    return cast("FrontEndGateway", meta["gateway"])


def remote() -> Remote | None:
    """Returns the chosen cluster if it is behind ssh. For a user without ssh clusters, it reads no site file."""
    from gateway.front_end.warming import has_ssh_clusters

    return open_gateway().remote() if not _is_served() and has_ssh_clusters() else None


def went_well(job: Job) -> bool:
    return job.state == "succeeded" or job.skipped


def tell_states(jobs: Iterable[Job]) -> None:
    for job in jobs:
        state = job.state if job.state.ended and job.state != "lost" else f"is {job.state}"
        say(f"{job.id} {'was skipped' if job.skipped else state}. {job.message or ''}".rstrip())


def copy_logs(job: str, out: BinaryIO, err: BinaryIO, **selection: Any) -> None:
    interleave = Interleaver()
    one_place = out is err or (out.isatty() and err.isatty())
    for chunk in open_gateway().log_chunks(job, for_terminal=True, **selection):
        target = err if chunk.stream == "stderr" else out
        text = interleave(chunk.stream, chunk.text) if one_place else chunk.text
        target.write(text.encode(errors="surrogateescape"))
        target.flush()


def load_dashboard() -> Callable[..., None]:
    try:
        from gateway.web.app import serve
    except ModuleNotFoundError as error:
        cure = 'Install the gateway on the cluster with its extra "web": pip install ".[web]".'
        raise GatewayError(f"The dashboard needs {error.name}. {cure}") from None
    return serve
