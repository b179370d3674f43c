"""How many processes a job has, and whether its launcher can do what it asks."""

import re

from gateway.plan.draft import Draft
from gateway.spec.job import JobSpec


def processes_per_node(spec: JobSpec) -> int:
    return spec.launcher.processes(spec.resources.gpu)


def torchrun_processes(spec: JobSpec) -> int | None:
    """How many processes a worker of the plain launcher is expected to start, which then share its CPUs."""
    if spec.launcher.type != "plain":
        return None
    words = [spec.command] if isinstance(spec.command, str) else [*(spec.command or ()), *spec.args]
    stated = re.search(r"--nproc[-_]per[-_]node[=\s]+([1-9][0-9]{0,5})\b", " ".join(words))
    return int(stated[1]) if stated else spec.launcher.processes_per_node or spec.resources.gpu


def check_launcher(draft: Draft) -> None:
    launcher = draft.spec.launcher
    if draft.is_broken("launcher"):
        return
    if launcher.parameter_servers and launcher.type != "tensorflow":
        draft.refuse(("launcher", "parameter_servers"), 'are for the launcher "tensorflow". Remove them, or use it.')
    if launcher.type == "tensorflow" and (launcher.processes_per_node or 1) > 1:
        message = "must be 1 for tensorflow, where one process drives all of a worker's GPUs. Remove it."
        draft.refuse(("launcher", "processes_per_node"), message)
    if draft.spec.retries.replica and not launcher.one_per_worker:
        message = f"cannot work under {launcher.type}, whose processes cannot rejoin. Use retries.job."
        draft.refuse(("retries", "replica"), message)
