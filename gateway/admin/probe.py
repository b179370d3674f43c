"""Asks Slurm whether it would take a queue's jobs. Only that tells what the site's filters demand."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from gateway.admin.inventory import Inventory, gpu_types
from gateway.errors import InputError
from gateway.plan.forecast import NOT_NOW
from gateway.plan.planner import plan_run
from gateway.plan.queues import Offer, offers
from gateway.site.config import Config
from gateway.slurm.sbatch import Rejected, WouldStart
from gateway.spec.layers import merge
from gateway.spec.request import read_request
from gateway.submission.planning import trial_request

_JOB = {"name": "check", "image": "none", "command": "true", "base": "none"}
_MOST_ACCOUNTS = 4
_SOME_MEMORY, _SOME_TIME = 256, 300


@dataclass(frozen=True)
class Answer:
    refusal: str | None = None
    for_now: bool = False
    """The refusal says nothing about the site file."""
    partition: str | None = None
    needed: Mapping[str, Any] = field(default_factory=dict)
    """A user has to add these fields to a job."""


class Probe:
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
            if not answer.refusal or answer.for_now:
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
        slurm = self._inventory.slurm
        try:
            job = read_request(None, {**_JOB, **fields}, Path("/"))
            (plan,) = plan_run(job, self.config, self._inventory, quiet=True)
        except InputError as error:
            return Answer(error.problems[0].message)
        if slurm is None:
            return Answer()
        with trial_request(plan, self.config) as request:
            forecast = slurm.test_only(request)
        if isinstance(forecast, WouldStart):
            return Answer(partition=forecast.partition)
        final = isinstance(forecast, Rejected) and (bool(plan.doubts) or not NOT_NOW.search(forecast.verdict))
        return Answer(forecast.message, for_now=not final)
