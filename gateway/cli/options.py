"""The options, arguments and types of value that several commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from gateway.util.units import parse_duration, parse_since

F = TypeVar("F", bound=Callable[..., Any])


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _value_type(name: str, parse: Callable[[str], Any]) -> click.ParamType[Any]:
    kind = click.types.FuncParamType(parse)
    kind.name = name
    return kind


DURATION = _value_type("duration", parse_duration)
DURATION_OR_SECONDS = _value_type("duration", lambda text: parse_duration(text, bare_seconds=True))
WHEN = _value_type("when", parse_since)
INDEX = click.IntRange(0)
JOB_FILE = click.Path(allow_dash=True, readable=False)


def complete_jobs(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gateway.front_end.completion import complete_id

    return complete_id(start)


naming_jobs = partial(click.argument, shell_complete=complete_jobs)
job_argument = naming_jobs("job")
jobs_argument = naming_jobs("jobs", metavar="JOB...", nargs=-1, required=True)


def _note_format(context: click.Context, option: click.Parameter, given: bool) -> None:
    if given and context.meta.setdefault("format", option.name) != option.name:
        raise click.UsageError(f"Give --{context.meta['format']} or --{option.name}, not both.")


flag = partial(click.option, is_flag=True)
format_option = partial(flag, expose_value=False, callback=_note_format)
json_option = format_option("--json", help="Print JSON.")
csv_option = format_option("--csv", help="Print CSV that is safe to open in a spreadsheet.")
all_clusters_option = flag("--all-clusters", help="Of every cluster that you can reach.")


def _note_cluster(context: click.Context, _parameter: click.Parameter, name: str | None) -> None:
    if name is not None:
        context.meta["cluster"] = name


cluster_option = click.option(
    "--cluster", metavar="NAME", expose_value=False, callback=_note_cluster, help="The cluster to use."
)
