"""What every operation works with."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Concatenate, ParamSpec, TypeVar

from gateway.errors import InputError, SlurmUnavailableError
from gateway.plan.clusters import config_for, route_to
from gateway.site.config import Config
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.tools import SlurmTools
from gateway.store import queries
from gateway.store.database import Database, Session
from gateway.store.restore import JobFolders
from gateway.store.tables import JobRow

P = ParamSpec("P")
T = TypeVar("T")


class Context:
    def __init__(self, config: Config, *, on_a_copy: bool = False) -> None:
        """`on_a_copy` is for when the database cannot be written."""
        self.config = config
        database = Database(config.home, JobFolders(config))
        self.database = database.copy() if on_a_copy else database
        self.tools = SlurmTools(config.site.slurm.bin_dir, config.site.slurm.command_timeout)
        self.unpublishable: set[tuple[str, int]] = set()
        """These are the ids and revisions of the public jobs whose status could not be written."""
        self._cluster: str | None = None
        self._root = self

    def on(self, route: str | None) -> "Context":
        """Returns the same record, with the Slurm and the queues of one cluster. None is this host's own."""
        there = copy.copy(self._root)
        there.config, there.tools = config_for(route, self.whole_config), self.tools.on(route)
        return there

    def slurm(self) -> Slurm:
        # pyslurm reaches only the local cluster.
        if self.config.site.slurm.backend == "pyslurm" and self.route is None:
            from gateway.slurm.pyslurm_backend import PyslurmBackend

            return PyslurmBackend(self.tools)
        return CommandsBackend(self.tools)

    def on_chosen_cluster(self) -> "Context":
        """That is where the user's jobs go unless they say otherwise."""
        return self.on(route_to(self.config.default_cluster, self.config))

    @property
    def whole_config(self) -> Config:
        """It has the queues of every cluster."""
        return self._root.config

    @property
    def route(self) -> str | None:
        return self.tools.cluster

    @property
    def cluster(self) -> str:
        """It is this host's own, whatever the route. Raises `SlurmUnavailableError` if that cannot be found out."""
        if self._root._cluster is None:
            self._root._cluster = self._root.slurm().cluster_name(self.config.home / "hosts")
        return self._root._cluster

    @cached_property
    def cluster_if_known(self) -> str | None:
        try:
            return self.cluster
        except SlurmUnavailableError:
            return None

    def require_here(self, jobs: Iterable[JobRow], cure: str) -> None:
        for job in jobs:
            if self.cluster_if_known not in (None, job.cluster):
                raise InputError(f'{job.id} is on the cluster "{job.cluster}". {cure}')

    def resolve(self, references: Iterable[str], *, one_active: bool = False) -> list[str]:
        """Returns the ids of the jobs meant, each once."""
        references = list(references)
        return self.read(queries.resolve_all, references, self.cluster_of_numbers(references), one_active=one_active)

    def cluster_of_numbers(self, references: Iterable[str]) -> str | None:
        """Returns the cluster whose Slurm ids are meant, if there are any."""
        has_numbers = any(reference.isdecimal() for reference in references)
        return (self.on_chosen_cluster().route or self.cluster_if_known) if has_numbers else None

    def load(self, job_ids: Iterable[str]) -> list[JobRow]:
        return self.read(queries.jobs_by_id, list(job_ids))

    def read(self, query: Callable[Concatenate[Session, P], T], *arguments: P.args, **options: P.kwargs) -> T:
        """Runs one query, in a transaction of its own."""
        with self.database.transaction() as session:
            return query(session, *arguments, **options)
