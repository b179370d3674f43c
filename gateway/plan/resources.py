"""A job's resources as Slurm will count them."""

import math

from gateway.plan.launcher import processes_per_node
from gateway.plan.plan import Plan
from gateway.plan.sweep import task_count
from gateway.spec.job import Amounts, JobSpec, Resources
from gateway.units import MB_PER_GB, count_of, format_duration, format_size, format_tokens


def total_memory(resources: Amounts) -> int | None:
    """/dev/shm counts against a job's memory, so it is guaranteed only if it comes on top."""
    return (resources.memory or MB_PER_GB) + resources.shm if resources.shm else resources.memory


def time_limit(resources: Resources) -> int | None:
    """Slurm counts whole minutes."""
    return resources.timeout and math.ceil(resources.timeout / 60) * 60


def cpu_count(spec: JobSpec) -> int:
    return spec.resources.cpu or processes_per_node(spec)


def describe_request(plan: Plan, tasks: int | None = None) -> str:
    resources = plan.spec.resources
    memory, seconds = total_memory(resources), time_limit(resources)
    tasks = tasks or task_count(plan.matrix)
    estimate = plan.price.at_most(tasks)
    parts = (
        plan.queue and f"queue {plan.queue}",
        bool(plan.matrix) and count_of(tasks, "task"),
        plan.spec.workers > 1 and f"{plan.spec.workers} workers",
        count_of(resources.cpu or plan.processes, "CPU"),
        memory and f"{format_size(memory)} memory",
        resources.gpu and count_of(resources.gpu, "GPU"),
        f"time limit {format_duration(seconds)}" if seconds else "the queue's time limit",
        estimate is not None and f"at most {format_tokens(estimate)}",
        plan.directives.get("account") and f"account {plan.directives['account']}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
