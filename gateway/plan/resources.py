"""A job's resources as sbatch options."""

import math
from datetime import datetime
from typing import Any

from gateway.plan.draft import Draft
from gateway.plan.launcher import processes_per_node
from gateway.plan.plan import Plan
from gateway.plan.sweep import task_count
from gateway.spec.job import Resources
from gateway.units import MB_PER_GB, count_of, format_duration, format_size

_SHORT_TIMEOUT = 300
_FLAGS = {
    "contiguous",
    "exclusive",
    "no-requeue",
    "overcommit",
    "oversubscribe",
    "reboot",
    "spread-job",
    "use-min-nodes",
}


def total_memory(resources: Resources) -> int | None:
    """/dev/shm counts against a job's memory, so it is guaranteed only if it comes on top."""
    return (resources.memory or MB_PER_GB) + resources.shm if resources.shm else resources.memory


def time_limit(resources: Resources) -> int | None:
    """Slurm counts whole minutes."""
    return resources.timeout and math.ceil(resources.timeout / 60) * 60


def directives(draft: Draft) -> dict[str, Any]:
    spec, resources = draft.spec, draft.spec.resources
    memory, seconds = total_memory(resources), time_limit(resources)
    if seconds and resources.timeout and resources.timeout < _SHORT_TIMEOUT:
        draft.warnings.append(
            f"the time limit is only {format_duration(seconds)}. A bare number counts seconds; for more, write 2h."
        )
    extra = {name: setting for name, value in spec.slurm.items() if (setting := _setting(name, value)) is not False}
    other_gres = extra.pop("gres", None)
    if "gpu" in str(other_gres):
        draft.refuse(("slurm", "gres"), "asks for GPUs behind the gateway's back. Use resources.gpu.")
    gpus = resources.gpu and ":".join(filter(None, ("gpu", resources.gpu_type, str(resources.gpu))))
    options = {
        "partition": draft.queue.partition or draft.queue_name,
        "nodes": spec.workers,
        "ntasks-per-node": 1,
        "cpus-per-task": resources.cpu or processes_per_node(spec),
        "mem": memory and f"{memory}M",
        "gres": ",".join(str(item) for item in (gpus, other_gres) if item),
        "time": seconds and _clock(seconds),
        "begin": spec.start_at and _begin(spec.start_at),
        "requeue": "no-requeue" not in extra,
    }
    return {name: value for name, value in options.items() if value} | extra


def _setting(name: str, value: str) -> str | bool:
    """True for a bare flag, and False for an option to leave out."""
    if name in _FLAGS:
        return {"": True, "true": True, "yes": True, "false": False, "no": False}.get(value.lower(), value)
    return value or False


def _begin(start_at: str) -> str:
    if start_at.startswith("now+"):
        return start_at.removesuffix("s")
    # Seconds since the epoch, which no time zone changes.
    return f"uts{max(1_000_000_000, int(datetime.fromisoformat(start_at).timestamp()))}"


def _clock(seconds: int) -> str:
    days, minutes = divmod(seconds // 60, 24 * 60)
    return f"{f'{days}-' if days else ''}{minutes // 60:02}:{minutes % 60:02}:00"


def describe_request(plan: Plan, tasks: int | None = None) -> str:
    resources = plan.spec.resources
    memory, seconds = total_memory(resources), time_limit(resources)
    parts = (
        plan.queue and f"queue {plan.queue}",
        bool(plan.matrix) and count_of(tasks or task_count(plan.matrix), "task"),
        plan.spec.workers > 1 and f"{plan.spec.workers} workers",
        count_of(resources.cpu or plan.processes, "CPU"),
        memory and f"{format_size(memory)} memory",
        resources.gpu and count_of(resources.gpu, "GPU"),
        f"time limit {format_duration(seconds)}" if seconds else "the queue's time limit",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
