"""A job's processes and resources, as Slurm will count them."""

import math
import re

from gateway.plan.draft import Draft
from gateway.plan.plan import Plan
from gateway.site.tariff import Price
from gateway.spec.job import Amounts, JobSpec, Resources
from gateway.spec.matrix import Table
from gateway.util.units import MB_PER_GB, count_of, format_duration, format_size, format_tokens


def processes_per_node(spec: JobSpec) -> int:
    return spec.launcher.processes(spec.resources.gpu)


def torchrun_processes(spec: JobSpec) -> int | None:
    """Returns how many processes a worker is expected to start by itself, which then share its CPUs."""
    if spec.launcher.type not in ("plain", "lightning") or spec.script:
        return None
    command = spec.command if isinstance(spec.command, str) else " ".join([*(spec.command or ()), *spec.args])
    stated = re.search(r"--nproc[-_]per[-_]node[=\s]+([1-9][0-9]{0,5})\b", command)
    return int(stated[1]) if stated else spec.launcher.processes_per_node or spec.resources.gpu


def check_launcher(draft: Draft) -> None:
    spec = draft.spec
    launcher = spec.launcher
    if draft.is_broken("launcher"):
        return
    if launcher.parameter_servers and launcher.type != "tensorflow":
        draft.refuse(("launcher", "parameter_servers"), 'are for the launcher "tensorflow". Remove them, or use it.')
    if launcher.type == "tensorflow" and (launcher.processes_per_node or 1) > 1:
        message = "must be 1 for tensorflow, where one process drives all of a worker's GPUs. Remove it."
        draft.refuse(("launcher", "processes_per_node"), message)
    if spec.retries.replica and launcher.type not in ("plain", "tensorflow"):
        message = f"cannot work under {launcher.type}, whose processes cannot rejoin. Use retries.job."
        draft.refuse(("retries", "replica"), message)
    if launcher.starts_a_cluster and not spec.command:
        draft.refuse(("command",), f"is required under {launcher.type}, to run on worker 0. Add one.")
    if launcher.starts_a_cluster and launcher.until == "all":
        draft.refuse(("launcher", "until"), f"would never come, since {launcher.type}'s workers do not end. Remove it.")


def total_memory(resources: Amounts) -> int | None:
    """/dev/shm counts against a job's memory, so it is guaranteed only if it comes on top. For `all` it is None."""
    if resources.memory == "all":
        return None
    return (resources.memory or MB_PER_GB) + resources.shm if resources.shm else resources.memory


def time_limit(resources: Resources) -> int | None:
    """Slurm counts whole minutes."""
    return resources.timeout and math.ceil(resources.timeout / 60) * 60


def cpu_count(spec: JobSpec) -> int:
    return spec.resources.cpu or processes_per_node(spec)


def describe_request(plan: Plan, tasks: int | None = None, sent: tuple[str | None, Price, int] | None = None) -> str:
    """`sent` has the queue, the price and the number of packers that the job really got."""
    queue, price, packers = sent or (plan.queue, plan.price, plan.packers)
    resources = plan.spec.resources
    memory, seconds = total_memory(resources), resources.timeout if packers else time_limit(resources)
    tasks = 0 if plan.matrix.is_open else tasks or plan.matrix.count
    estimate = price.at_most(tasks) if tasks else None
    parts = (
        queue and f"queue {queue}",
        bool(plan.matrix) and (count_of(tasks, "task") if tasks else "a task for each match"),
        isinstance(plan.matrix, Table) and plan.matrix.summary,
        bool(packers) and f"packed in at most {count_of(packers, 'job')}",
        plan.spec.workers > 1 and f"{plan.spec.workers} workers",
        count_of(int(price.request["cpu"]) // plan.spec.workers, "CPU"),
        "all memory" if resources.memory == "all" else memory and f"{format_size(memory)} memory",
        resources.gpu and count_of(resources.gpu, "GPU"),
        f"time limit {format_duration(seconds)}" if seconds else "the queue's time limit",
        estimate is not None and f"at most {format_tokens(estimate)}",
        plan.directives.get("account") and f"account {plan.directives['account']}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
