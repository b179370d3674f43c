"""The flags that describe a job, alone or over a file."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.options import DURATION, flag, stacked
from gateway.errors import InputError, Problem
from gateway.spec.image import short_name
from gateway.util.units import parse_duration, parse_slurm_size, parse_slurm_time

if TYPE_CHECKING:
    from gateway.spec.request import Source

_RESOURCES = ("shape", "cpu", "memory", "gpu", "timeout")
_OUR_NAMES = {"gpus": "gpu", "mem": "memory", "time": "timeout", "partition": "queue", "nodes": "workers"}

_repeatable = partial(click.option, multiple=True)
job_options = stacked(
    click.option("--name", help="The job's name. Default without a file: the image's."),
    click.option("--image", help="A Docker name, an Apptainer URI, a .sif path, or none."),
    click.option("--command", help="Shell text to run in the container."),
    _repeatable("--env", "-e", metavar="K=V", help="Set a variable; K alone copies yours. Repeatable."),
    _repeatable("--param", "params", metavar="NAME=VALUE", help="Set one of the file's params. Repeatable."),
    _repeatable("--env-file", type=click.Path(), help="Read K=V lines from a file. Repeatable."),
    _repeatable("--secret", "secrets", metavar="NAME", help="Pass a secret; V=NAME renames it. Repeatable."),
    _repeatable("--mount", "mounts", metavar="SOURCE:TARGET[:ro]", help="Mount a path. Repeatable."),
    click.option("--queue", help="The queue to run in."),
    click.option("--project", help="The project that the job belongs to."),
    click.option("--priority", metavar="LEVEL", help="low, normal or high."),
    click.option("--shape", help="One of the site's sizes of worker."),
    click.option("--cpu", metavar="N", help="CPUs per worker."),
    click.option("--memory", metavar="SIZE", help="Memory per worker, like 4G."),
    click.option("--gpu", metavar="N", help="GPUs per worker, or a task's share of one, like 0.25."),
    click.option("--timeout", type=DURATION, help="Time limit, like 90m."),
    click.option("--workers", metavar="N", help="Nodes, allocated together."),
    _repeatable("--depends-on", metavar="JOB", help="Start after this job has succeeded. Repeatable."),
    _repeatable("--set", "settings", metavar="A.B=VALUE", help="Set any field of the job file."),
    # These are the flags of sbatch and Docker that people type out of habit.
    *(click.option(name, hidden=True) for name in ("--gpus", "--mem", "--time", "--partition", "--nodes", "--array")),
    *(click.option(name, hidden=True) for name in ("--account", "--workdir", "--retries")),
    _repeatable("--volume", "-v", "volumes", hidden=True),
    _repeatable("--port", "ports", hidden=True),
)
refresh_options = stacked(
    flag("--pull", help="Ask the registry again what the image's tag means."),
    flag("--rebuild-image", help="Build the image again, though its recipe has not changed."),
)


class TakesArgs(click.Command):
    """The words after `--` become the flag `args`, unless they are the command's own argument."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}
        pairs = enumerate(pairwise(["", *args]))
        at = next((at for at, (last, word) in pairs if word == "--" and last not in takes_value), None)
        if at is None:
            try:
                return super().parse_args(ctx, args)
            except click.UsageError as error:
                if "extra argument" not in error.message:
                    raise
                raise click.UsageError(f"{error.message}. Put -- before the job's own arguments.", ctx) from None
        before, words = args[:at], args[at + 1 :]
        (own,) = (param for param in self.params if isinstance(param, click.Argument))
        parsed, _, _ = self.make_parser(ctx).parse_args(list(before))
        given = [name for name, value in parsed.items() if isinstance(value, str)]
        if words and own.name not in given and (own.required or (len(words) == 1 and _is_job_file(words[0], given))):
            before, words = [*before, "--", words[0]], words[1:]
        rest = super().parse_args(ctx, before)
        ctx.params["args"] = tuple(words)
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS...]"]


def _is_job_file(word: str, flags: Collection[str]) -> bool:
    if word == "-" or word.endswith((".yaml", ".yml", ".json")) or word.startswith("/dev/"):
        return True
    return "image" not in flags and ("name" not in flags or os.path.isfile(word))


def named_after_image(file: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the overrides. Without a file, they need not give a name."""
    overrides = overrides_from(flags)
    if file is None and isinstance(image := overrides.get("image"), str):
        overrides.setdefault("name", short_name(image))
    return overrides


def source_of(file: str | None) -> Source:
    from gateway.spec.document import read_bytes, read_stream
    from gateway.spec.request import parse_source

    typed = click.get_current_context().meta.get("sbatch_options", ())
    if file == "-":
        return parse_source(read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>", typed)
    return parse_source(read_bytes(Path(file)), str(Path(file)), typed) if file and typed else file


def overrides_from(flags: dict[str, Any]) -> dict[str, Any]:
    from gateway.spec.layers import merge
    from gateway.spec.request import Flags
    from gateway.spec.variables import read_env_file

    given = {name: value for name, value in flags.items() if value not in (None, ())}
    layers = [*map(_setting, given.pop("settings", ())), *_translate_habits(given)]
    for file in given.pop("env_file", ()):
        layers.append({"environment": read_env_file(Path(file))})
    if pairs := given.pop("env", ()):
        layers.append({"environment": dict(map(_variable, pairs))})
    if pairs := given.pop("params", ()):
        layers.append({"params": _parameters(pairs)})
    if resources := {name: given.pop(name) for name in _RESOURCES if name in given}:
        layers.append({"resources": resources})
    layers.append({name: list(value) if isinstance(value, tuple) else value for name, value in given.items()})
    return Flags(merge(*layers))


def _translate_habits(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Rewrites the flags of sbatch and Docker as our own. Yields the fields of those for which we have none."""
    if ":" in flags.get("gpus", ""):
        kind, _, flags["gpus"] = flags["gpus"].rpartition(":")
        yield {"resources": {"gpu_type": kind}}
    parsers: dict[str, Callable[[str], object]] = {"mem": parse_slurm_size, "time": _time}
    for habit, ours in _OUR_NAMES.items():
        if habit in flags:
            if ours in flags:
                raise click.UsageError(f"--{habit} is another name for --{ours}. Give one of them.")
            with _parsing(f"--{habit}"):
                flags[ours] = parsers.get(habit, str)(flags.pop(habit))
    if "array" in flags:
        from gateway.spec.batch_script import array_as_fields

        with _parsing("--array"):
            fields = array_as_fields(flags.pop("array"))
        yield fields
    if "account" in flags:
        yield {"slurm": {"account": flags.pop("account")}}
    for text in flags.pop("volumes", ()):
        # As in Docker, a bare name is a volume. A folder of that name is more likely to be meant.
        if (named := re.fullmatch(r"(\w[\w.-]*):([^:]+)", text)) and not os.path.exists(named[1]):
            yield {"volumes": {named[1]: named[2]}}
        else:
            flags["mounts"] = (*flags.get("mounts", ()), text)


def _time(text: str) -> int:
    parse = parse_duration if re.search("(?i)[0-9] *[a-z]", text) else parse_slurm_time
    if seconds := parse(text):
        return seconds
    raise ValueError("cannot ask for no limit. Give the queue's longest time, or leave it out.")


@contextmanager
def _parsing(place: str, field: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(Problem(place, field, str(error))) from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise InputError.at(
            "--env", "has no value, and you have no such variable. Write NAME=VALUE. sbatch's -e is --error here."
        )
    return name, value if equals else os.environ[name]


def _parameters(pairs: Collection[str]) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in pairs):
        if not equals:
            raise InputError.at("--param", f'"{name[:60]}" has no value. Write NAME=VALUE.')
        if given.setdefault(name, value) != value:
            raise InputError.at("--param", f"{name[:60]} is given two values, and a run has one. Submit once for each.")
    return given


def _setting(text: str) -> dict[str, Any]:
    from gateway.spec.document import parse_document, value_at

    key, equals, raw = text.partition("=")
    path = key.split(".")
    if not (equals and all(path)):
        raise InputError.at("--set", f'"{text}" is not FIELD=VALUE. Write it like resources.cpu=4.')
    value: Any = raw
    if raw.startswith(("[", "{")) and not (path[0] in ("environment", "params", "slurm") and path[1:]):
        document = parse_document(raw.encode(errors="replace").decode(), f"--set {key}")
        if document.problems:
            raise InputError(*document.problems)
        value = document.data
    elif path[0] == "matrix" and len(path) == 2:
        value = [each.strip() for each in raw.split(",")]
    for part in reversed(path):
        value = {part: value}
    for field in ("timeout", "resources.timeout"):
        if isinstance(timeout := value_at(value, field.split(".")), str):
            with _parsing("--set", field):
                parse_duration(timeout)  # A bare number is seconds only in a job file.
    return dict(value)
