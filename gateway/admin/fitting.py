"""Changes proposed queues until Slurm takes their jobs, by trying the rules that sites are known to have."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import glob
from itertools import chain, islice, product

from gateway.admin import spelling
from gateway.admin.inventory import Inventory
from gateway.admin.probe import Probe
from gateway.admin.proposal import ProposedQueue
from gateway.plan.offers import usable_qos
from gateway.site.config import Config
from gateway.site.model import Site
from gateway.site.queues import NO_PARTITION, Queue
from gateway.util.files import gateway_home
from gateway.util.programs import user_name

_MOST_TRIES = 80
_JOBS = "jobs"
Rules = dict[str, str]
"""Keys of a queue, and under `_JOBS` the site's `paths.jobs`."""


def fit_queues(queues: Sequence[ProposedQueue], inventory: Inventory) -> tuple[list[ProposedQueue], str | None]:
    """Also returns the folder for jobs, if the site refuses the usual one."""
    fitted, jobs = [], None
    for queue in queues:
        rules, refusal = _find_rules(queue, inventory, jobs) if inventory.slurm else ({}, None)
        jobs, probe = rules.get(_JOBS, jobs), _probe(queue, rules, inventory)
        testable = inventory.slurm and not refusal and probe.offers[queue.name].allowed
        answers = {name: probe.shape(name, queue.name) for name in queue.shapes} if testable else {}
        refused = {name for name, answer in answers.items() if answer.refusal and not answer.for_now}
        shapes = {name: size for name, size in queue.shapes.items() if name not in refused}
        settings = queue.settings | {key: value for key, value in rules.items() if key != _JOBS}
        fitted.append(replace(queue, settings=settings, shapes=shapes, refusal=refusal))
    return fitted, jobs


def _find_rules(queue: ProposedQueue, inventory: Inventory, jobs: str | None) -> tuple[Rules, str | None]:
    """Finds the fewest rules that lead to the queue's partition, or else to the one that a filter prefers."""
    will_do, refusal = None, None
    for rules in islice(_candidates(queue, inventory, jobs), _MOST_TRIES):
        probe = _probe(queue, rules, inventory)
        if not probe.offers[queue.name].allowed and refusal is None:
            return rules, None
        answer = probe.queue(queue.name)
        if answer.for_now or (not answer.refusal and (answer.partition == queue.partition.name or not queue.shapes)):
            return rules, None
        will_do = rules if will_do is None and not answer.refusal else will_do
        refusal = refusal or answer.refusal or ""
    return ({}, refusal) if will_do is None else (will_do, None)


def _candidates(queue: ProposedQueue, inventory: Inventory, jobs: str | None) -> Iterator[Rules]:
    features = sorted(set.intersection(*(set(node.features) for node in queue.nodes)))
    qos = usable_qos(queue.partition, Queue.empty(), inventory.view) if "qos" not in queue.settings else []
    choices = {
        _JOBS: [] if jobs else _scratch_folders(),
        "partition": [NO_PARTITION] if inventory.view.may_change_jobs else [],
        "constraint": features[:3],
        "memory_style": ["none"],
        "gpu_style": ["gpus-per-node", "gpus"] if queue.limits["gpu"] else [],
        # Those that cost no more than usual, and have no budget, come first.
        "qos": sorted(qos, key=lambda name: (inventory.qos[name].usage_factor, inventory.qos[name].budget or 0))[:4],
    }
    combinations = product(*([None, *values] for values in choices.values()))
    every = ({key: value for key, value in zip(choices, chosen, strict=True) if value} for chosen in combinations)
    return (rules | ({_JOBS: jobs} if jobs else {}) for rules in sorted(every, key=len))


def _scratch_folders() -> list[str]:
    user = user_name()
    found = chain(filter(None, [os.environ.get("SCRATCH")]), *map(glob, (f"/scratch*/{user}", f"/*/scratch*/{user}")))
    return [f"{path.removesuffix(user)}$USER/gateway-jobs" for path in found if path.endswith(f"/{user}")][:1]


def _probe(queue: ProposedQueue, rules: Rules, inventory: Inventory) -> Probe:
    settings = queue.settings | {key: value for key, value in rules.items() if key != _JOBS}
    amounts = {"defaults": spelling.amounts(queue.defaults), "limits": spelling.amounts(queue.limits)}
    site = {
        "queues": {queue.name: settings | amounts},
        "shapes": {name: {"queue": queue.name, **size} for name, size in queue.shapes.items()},
        "paths": {_JOBS: rules.get(_JOBS)},
    }
    return Probe(Config(gateway_home(), Site.model_validate(site)), inventory)
