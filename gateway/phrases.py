"""Resources, rates and costs in words, for the command line and the dashboard alike."""

from collections.abc import Mapping
from typing import Any

from gateway.jobs import JobDetail
from gateway.units import count_of, format_amount, format_duration, format_size, format_tokens

_RATE_UNITS = {"cpu": "CPU", "memory_gb": "GB", "gpu": "GPU", "node": "node"}


def describe_amounts(amounts: Mapping[str, Any]) -> str:
    """Limits, defaults, a shape or a job's resources."""
    given = {name: value for name, value in amounts.items() if value is not None}
    parts = [
        "cpu" in given and count_of(given["cpu"], "CPU"),
        *(f"{format_size(given[name])} {name}" for name in ("memory", "shm", "disk") if name in given),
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


def describe_suggestion(job: JobDetail) -> str:
    fields = ", ".join(f"{name}: {value}" for name, value in job.suggested_resources.items())
    return fields and f"It used far less than it asked. Try resources: {{{fields}}}"
