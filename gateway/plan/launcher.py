"""How many processes a job has, and whether its launcher can do what it asks."""

from gateway.plan.draft import Draft
from gateway.spec.job import JobSpec

_ONE_PER_WORKER = ("plain", "tensorflow")


def processes_per_node(spec: JobSpec) -> int:
    """Those that srun starts."""
    return 1 if spec.launcher.type in _ONE_PER_WORKER else spec.launcher.processes_per_node or spec.resources.gpu or 1


def check_launcher(draft: Draft) -> None:
    launcher = draft.spec.launcher
    if draft.is_broken("launcher"):
        return
    if launcher.parameter_servers and launcher.type != "tensorflow":
        draft.refuse(("launcher", "parameter_servers"), 'are for the launcher "tensorflow". Remove them, or use it.')
    if launcher.type == "tensorflow" and (launcher.processes_per_node or 1) > 1:
        message = "must be 1 for tensorflow, where one process drives all of a worker's GPUs. Remove it."
        draft.refuse(("launcher", "processes_per_node"), message)
    if draft.spec.retries.replica and launcher.type not in _ONE_PER_WORKER:
        message = f"cannot work under {launcher.type}, whose processes cannot rejoin. Use retries.job."
        draft.refuse(("retries", "replica"), message)
