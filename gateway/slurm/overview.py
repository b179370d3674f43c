"""Facts about the whole cluster: its configuration, and how much work waits."""

import re
from collections import Counter
from collections.abc import Mapping

from gateway.errors import InputError
from gateway.slurm import tables, values
from gateway.slurm.tools import SlurmTools

_USUAL_ARRAY_SIZE = 1001


def settings(tools: SlurmTools) -> dict[str, str]:
    return tables.settings(tools.ask("scontrol", "show", "config"))


def largest_array(settings: Mapping[str, str]) -> int:
    most = values.number(settings.get("MaxArraySize", ""))
    if most == 0:
        raise InputError("This cluster has switched job arrays off, so it cannot run a matrix. List the jobs instead.")
    tasks = re.search(r"max_array_tasks=([1-9]\d*)", settings.get("SchedulerParameters", ""))
    return min(most or _USUAL_ARRAY_SIZE, int(tasks[1])) if tasks else most or _USUAL_ARRAY_SIZE


def waiting_jobs(tools: SlurmTools) -> Counter[frozenset[str]]:
    """Everyone's pending jobs and tasks, by the partitions that they may start in."""
    counts: Counter[frozenset[str]] = Counter()
    output = tools.ask("squeue", "--all", "--noheader", "--states=PENDING", "--format=waits %P %K")
    for partitions, tasks in re.findall(r"^waits (\S+) (\S+)", output, re.MULTILINE):
        counts[frozenset(partitions.split(","))] += len(values.indexes(tasks) or [0])
    return counts
