"""The flags of sbatch and Docker that fingers already type. They are hidden from --help."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from gateway.errors import InputError, Problem

_OUR_NAMES = {"gpus": "gpu", "mem": "memory", "time": "timeout", "partition": "queue", "nodes": "workers"}


def translate_habits(flags: dict[str, Any]) -> list[dict[str, Any]]:
    """Rewrites them as our own flags. Returns the fields of those for which we have none."""
    from gateway.util.units import parse_slurm_size

    fields: list[dict[str, Any]] = []
    if ":" in flags.get("gpus", ""):
        kind, _, flags["gpus"] = flags["gpus"].rpartition(":")
        fields.append({"resources": {"gpu_type": kind}})
    parsers: dict[str, Callable[[str], object]] = {"mem": parse_slurm_size, "time": _time}
    for habit, ours in ((habit, ours) for habit, ours in _OUR_NAMES.items() if habit in flags):
        if ours in flags:
            raise click.UsageError(f"--{habit} is another name for --{ours}. Give one of them.")
        try:
            flags[ours] = parsers.get(habit, str)(flags.pop(habit))
        except ValueError as error:
            raise InputError(Problem(f"--{habit}", "", str(error))) from None
    if "array" in flags:
        from gateway.spec.batch_script import array_as_fields

        try:
            fields.append(array_as_fields(flags.pop("array")))
        except ValueError as error:
            raise InputError(Problem("--array", "", str(error))) from None
    if "account" in flags:
        fields.append({"slurm": {"account": flags.pop("account")}})
    for text in flags.pop("volumes", ()):
        # As in Docker, a bare name is a volume. A folder of that name is more likely to be meant.
        if (named := re.fullmatch(r"(\w[\w.-]*):([^:]+)", text)) and not os.path.exists(named[1]):
            fields.append({"volumes": {named[1]: named[2]}})
        else:
            flags["mounts"] = (*flags.get("mounts", ()), text)
    return fields


def _time(text: str) -> int:
    from gateway.util.units import parse_duration, parse_slurm_time

    if seconds := parse_duration(text) if re.search("(?i)[0-9] *[a-z]", text) else parse_slurm_time(text):
        return seconds
    raise ValueError("cannot ask for no limit. Give the queue's longest time, or leave it out.")
