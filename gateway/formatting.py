"""States, times, resources and costs in words, for the command line and the dashboard alike."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from gateway.results import Attempt, Job, JobDetail, QosInfo, Task
from gateway.util.units import count_of, format_amount, format_duration, format_size, format_tokens

_RATE_UNITS = {"cpu": "CPU", "memory_gb": "GB", "gpu": "GPU", "node": "node"}


def state_notes(job: Job | Attempt | Task) -> str:
    notes = [f"exit {job.exit_code}" if job.reason == "exit_code" and job.exit_code else job.reason]
    if isinstance(job, Job) and job.tasks:
        notes = [f"{count:,} {state}" for state, count in job.tasks.items()]
    notes = ["skipped"] if isinstance(job, Job) and job.skipped else notes
    notes += ["stale"] if isinstance(job, Job) and job.stale else []
    return ", ".join(note for note in notes if note)


def runtime(job: Job | Attempt | Task) -> str:
    if job.started_at is None or job.state in ("lost", "queued"):
        return "-"
    return format_duration(((job.ended_at or datetime.now(UTC)) - job.started_at).total_seconds())


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return f"{format_duration(seconds)} ago" if seconds >= 0 else f"in {format_duration(-seconds)}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _size(amount: int | str) -> str:
    return amount if isinstance(amount, str) else format_size(amount)


def describe_qos(qos: QosInfo) -> str:
    """A QOS that changes nothing gets an empty text."""
    parts = [
        format_duration(most)
        if name == "timeout"
        else f"{format_size(most) if name.startswith('memory') else most} {name.replace('_', ' ')}"
        for name, most in qos.limits.items()
    ]
    parts += [f"tokens count {qos.usage_factor:g} times"] * (qos.usage_factor != 1)
    parts += (
        [] if qos.budget is None else [f"{format_amount(qos.balance or 0)} of {format_amount(qos.budget)} tokens left"]
    )
    return ", ".join(parts)


def describe_amounts(amounts: Mapping[str, Any]) -> str:
    """Limits, defaults, a shape or a job's resources."""
    given = {name: value for name, value in amounts.items() if value is not None}
    parts = [
        "cpu" in given and count_of(given["cpu"], "CPU"),
        given.get("exclusive") and "whole nodes",
        *(f"{_size(given[name])} {name}" for name in ("memory", "shm", "disk") if name in given),
        "gpu" in given and count_of(given["gpu"], f"{given.get('gpu_type', '')} GPU".strip()),
        "workers" in given and count_of(given["workers"], "worker"),
        "timeout" in given and format_duration(given["timeout"]),
        "image" in given and f"image {given['image']}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def describe_rates(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{format_amount(rate)} per {_RATE_UNITS[name]}" for name, rate in rates.items() if rate) or "none"


def describe_resources(job: JobDetail) -> str:
    asked = job.spec["resources"]
    each = describe_amounts(asked | {"cpu": asked["cpu"] or 1, "gpu": asked["gpu"] or None, "timeout": None})
    workers = f"{job.spec['workers']} workers, each with " if job.spec["workers"] > 1 else ""
    return workers + each + (f"; at most {format_duration(asked['timeout'])}" if asked["timeout"] else "")


def describe_usage(job: JobDetail) -> str:
    usage = job.usage
    parts = (
        usage.elapsed_seconds is not None and f"{format_duration(usage.elapsed_seconds)} elapsed",
        usage.cpu_seconds is not None and f"{format_duration(usage.cpu_seconds)} of CPU",
        usage.peak_memory_mb and f"{format_size(usage.peak_memory_mb)} peak memory",
    )
    return ", ".join(part for part in parts if isinstance(part, str))


def describe_efficiency(job: JobDetail) -> str:
    shares = {"CPU": job.usage.cpu_efficiency, "memory": job.usage.memory_efficiency, "GPU": job.usage.gpu_utilization}
    return ", ".join(f"{share:.0f}% of its {name}" for name, share in shares.items() if share is not None)


def describe_cost(job: JobDetail) -> str:
    spent, total = job.cost.spent, job.cost.estimated_total
    if spent is None:
        return ""
    words = format_tokens(spent)
    if not job.state.ended:
        words += " so far" + ("" if total is None else f", {format_amount(total)} at the time limit")
    return words + (f" (account {job.account})" if job.account else "")


def describe_progress(job: JobDetail, share: float) -> str:
    """Adds the time left, if the rest goes as fast as all attempts have so far."""
    seconds = job.usage.elapsed_seconds if job.state == "running" else None
    left = seconds * (1 - share) / share if seconds and 1e-6 < share < 1 else None
    return f"{share:.0%}" + (f", about {format_duration(math.ceil(left))} left" if left else "")


def describe_suggestion(job: JobDetail) -> str:
    fields = ", ".join(f"{name}: {value}" for name, value in job.suggested_resources.items())
    return fields and f"It used far less than it asked. Try resources: {{{fields}}}"


def show_value(value: object) -> str:
    """Formats a metric, or a task's variable."""
    text = "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text.replace("\n", " ").replace("\t", " ")[:60]
