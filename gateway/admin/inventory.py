"""Asks Slurm what the cluster has, and which jobs it takes."""

import grp
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from gateway.errors import InputError
from gateway.plan.clusters import config_for, route_to
from gateway.plan.draft import ClusterView
from gateway.plan.forecast import NOT_NOW
from gateway.plan.planner import plan_run
from gateway.plan.queues import Offer, offers
from gateway.site.config import Config
from gateway.slurm.accounts import keeps_accounts
from gateway.slurm.backend import Slurm
from gateway.slurm.commands import CommandsBackend
from gateway.slurm.rows import Node, Partition
from gateway.slurm.sbatch import Rejected, WouldStart
from gateway.slurm.tools import SlurmTools
from gateway.spec.layers import merge
from gateway.spec.request import read_request
from gateway.submission.planning import trial_request
from gateway.util.programs import user_name

_JOB = {"name": "check", "image": "none", "command": "true", "base": "none"}
_MOST_ACCOUNTS = 4
_SOME_MEMORY, _SOME_TIME = 256, 300


@dataclass(frozen=True)
class Inventory(ClusterView):
    """It has everyone's associations, and the access to QOS of whoever asks."""

    slurm: Slurm | None = None
    """Without it, no job is tried."""

    def nodes_in(self, partition: Partition) -> list[Node]:
        """Each is as large as the partition lets a job use it. Nodes that are down count, since they come back."""
        return [
            replace(
                node,
                cpus=min(node.cpus, partition.max_cpus or node.cpus),
                memory_mb=min(node.memory_mb, partition.max_memory_mb or node.memory_mb),
            )
            for node in self.nodes
            if partition.name in node.partitions
        ]

    @property
    def own_accounts(self) -> list[str]:
        return sorted({each.account for each in self.associations if each.user == user_name()} - {"root"})


def take_inventory(config: Config) -> Inventory:
    """Raises `SlurmUnavailableError`."""
    slurm = CommandsBackend(tools_of(config))
    settings = slurm.settings()
    found = Inventory(slurm.partitions(), slurm.nodes(), settings, is_wrapped=slurm.is_wrapped(), slurm=slurm)
    if not keeps_accounts(settings):
        return found
    access = slurm.qos_access(settings.get("ClusterName", ""), user_name())
    qos = {each.name: each for each in slurm.qos()}
    return replace(found, qos=qos, access=access, associations=slurm.associations())


def tools_of(config: Config) -> SlurmTools:
    slurm = config.site.slurm
    return SlurmTools(slurm.bin_dir, slurm.command_timeout, route_to(config.cluster, config))


def for_cluster(config: Config, name: str | None) -> Config:
    """Keeps only the queues that lead there."""
    return config_for(route_to(name, config), replace(config, cluster=name))


def may_hide_accounts(configured: Mapping[str, str]) -> bool:
    """Under PrivateData, Slurm shows all associations only to its operators."""
    private = set(configured.get("PrivateData", "").lower().split(","))
    return os.getuid() != 0 and not private.isdisjoint({"accounts", "usage", "users"})


def gpu_types(nodes: Sequence[Node], chosen: str | None = None) -> list[str]:
    """Returns the chosen type, or else all that the nodes have. The type "" stands for GPUs that have none."""
    if chosen:
        return [chosen]
    return sorted({kind for node in nodes for kind, count in node.gpus.items() if count})


def features_of(nodes: Sequence[Node]) -> list[str]:
    return sorted({feature for node in nodes for feature in node.features})


def group_exists(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True


@dataclass(frozen=True)
class Answer:
    refusal: str | None = None
    for_now: bool = False
    """The refusal says nothing about the site file."""
    partition: str | None = None
    needed: Mapping[str, Any] = field(default_factory=dict)
    """A user has to add these fields to a job."""

    @property
    def is_refused(self) -> bool:
        return bool(self.refusal) and not self.for_now


class Probe:
    """Only a test submission tells what the site's filters demand of a queue's jobs."""

    def __init__(self, config: Config, inventory: Inventory) -> None:
        # The groups of whoever asks have no say.
        queues = {name: queue.model_copy(update={"groups": []}) for name, queue in config.site.queues.items()}
        self.config = replace(config, site=config.site.model_copy(update={"queues": queues, "groups": {}}))
        self._inventory = inventory
        self.offers = {offer.name: offer for offer in offers(self.config, inventory)}

    def queue(self, name: str) -> Answer:
        """Asks about a job that names its memory, and about one with a GPU if the queue has any."""
        offer = self.offers[name]
        plain = {}
        if not offer.queue.defaults.memory:
            plain["memory"] = min(_SOME_MEMORY, offer.queue.limits.memory or _SOME_MEMORY)
        answer = self._with_what_users_add(offer, plain)
        if answer.refusal or offer.queue.limits.gpu == 0 or not gpu_types(offer.nodes(self._inventory)):
            return answer
        with_gpu = self._with_what_users_add(offer, plain | {"gpu": 1})
        return with_gpu if with_gpu.refusal else replace(answer, partition=with_gpu.partition)

    def shape(self, name: str, queue: str) -> Answer:
        return self._with_what_users_add(self.offers[queue], {"shape": name})

    def _with_what_users_add(self, offer: Offer, resources: dict[str, Any]) -> Answer:
        answer, job = Answer(), {"queue": offer.name, "resources": resources, "workers": offer.least_workers}
        for needed in self._additions(offer, resources):
            answer = replace(self._ask(merge(job, needed)), needed=needed)
            if not answer.is_refused:
                break
        return answer

    def _additions(self, offer: Offer, resources: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The first is empty. A filter may ask each user for a time limit, an account or a type of GPU."""
        queue, inventory = offer.queue, self._inventory
        types = gpu_types(offer.nodes(inventory)) if "gpu" in resources and not queue.gpu_type else []
        choices: list[list[dict[str, Any]]] = [
            [{"resources": {"gpu_type": kind}} for kind in types[:1] if kind],
            [] if queue.account else [{"slurm": {"account": each}} for each in inventory.own_accounts[:_MOST_ACCOUNTS]],
            [] if queue.defaults.timeout or queue.limits.timeout else [{"resources": {"timeout": _SOME_TIME}}],
        ]
        return (merge(*chosen) for chosen in product(*([{}, *each] for each in choices)))

    def _ask(self, fields: Mapping[str, Any]) -> Answer:
        try:
            job = read_request(None, {**_JOB, **fields}, Path("/"))
            (plan,) = plan_run(job, self.config, self._inventory, quiet=True)
        except InputError as error:
            return Answer(error.problems[0].message)
        assert self._inventory.slurm
        with trial_request(plan, self.config) as request:
            forecast = self._inventory.slurm.test_only(request)
        if isinstance(forecast, WouldStart):
            return Answer(partition=forecast.partition)
        final = isinstance(forecast, Rejected) and (bool(plan.doubts) or not NOT_NOW.search(forecast.verdict))
        return Answer(forecast.message, for_now=not final)
