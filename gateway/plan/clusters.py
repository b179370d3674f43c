"""Which cluster under one Slurm database a job goes to. None stands for this host's own."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.site.clusters import LOCAL
from gateway.site.config import Config
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.tools import SlurmTools
from gateway.spec.layers import merge
from gateway.spec.request import JobRequest


def route_to(name: str | None, config: Config) -> str | None:
    """Returns what `sbatch -M` is told."""
    if name is None or name == LOCAL:
        return None
    slurm = config.site.slurm
    is_own = name.lower() == _own_name(SlurmTools(slurm.bin_dir, slurm.command_timeout), config.home)
    return None if is_own else name.lower()


@cache
def _own_name(tools: SlurmTools, home: Path) -> str | None:
    try:
        return CommandsBackend(tools).cluster_name(home / "hosts")
    except SlurmUnavailableError:
        return None


def queue_routes(config: Config) -> dict[str, str | None]:
    return {name: route_to(queue.cluster, config) for name, queue in config.site.queues.items()}


def config_for(route: str | None, config: Config) -> Config:
    """Keeps only the queues of that cluster."""
    site, routes = config.site, queue_routes(config)
    if all(each == route for each in routes.values()):
        return config
    queues = {name: queue for name, queue in site.queues.items() if routes[name] == route}
    groups = {
        name: group if group.default_queue in queues else group.model_copy(update={"default_queue": None})
        for name, group in site.groups.items()
    }
    default = site.default_queue if site.default_queue in queues else None
    return replace(config, site=site.model_copy(update={"queues": queues, "groups": groups, "default_queue": default}))


def route_of(request: JobRequest, config: Config) -> str | None:
    """The job's own cluster comes first, then its queue's, then the user's default, then the default queue's."""
    site, own, personal = config.site, request.data, config.personal.data
    if own.get("cluster"):
        return route_to(own["cluster"], config)
    if request.script:
        return route_to(
            _cluster_of(own.get("queue"), config) or request.script.cluster or personal.get("cluster"), config
        )
    shape = site.shapes.get(merge(personal, own).get("resources", {}).get("shape"))
    usual = personal.get("cluster") or _cluster_of(personal.get("queue") or config.default_queue, config)
    return route_to(_cluster_of(own.get("queue") or (shape.queue if shape else None), config) or usual, config)


def _cluster_of(queue: str | None, config: Config) -> str | None:
    return (config.site.queues[queue].cluster or LOCAL) if queue in config.site.queues else None
