"""Limits from the controller's configuration."""

import re

from gateway.errors import InputError, SlurmUnavailableError
from gateway.slurm import tables, values
from gateway.slurm.tools import SlurmTools

_SLURMS_DEFAULT = 1001


def largest_array(tools: SlurmTools) -> int:
    try:
        settings = tables.settings(tools.ask("scontrol", "show", "config"))
    except SlurmUnavailableError:
        return _SLURMS_DEFAULT
    most = values.number(settings.get("MaxArraySize", ""))
    if most == 0:
        raise InputError("This cluster has switched job arrays off, so it cannot run a matrix. List the jobs instead.")
    tasks = re.search(r"max_array_tasks=([1-9]\d*)", settings.get("SchedulerParameters", ""))
    return min(most or _SLURMS_DEFAULT, int(tasks[1])) if tasks else most or _SLURMS_DEFAULT
