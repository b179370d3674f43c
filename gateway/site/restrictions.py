"""What the site's file forbids stays forbidden, whatever a user lays over it."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from gateway.site.model import Site
from gateway.site.queues import NO_PARTITION, Limits, Queue
from gateway.spec.document import Document, KeyPath

log = logging.getLogger("gateway")

Restriction = tuple[KeyPath, Any, Callable[[Any, Any], Any]]
"""Where it is, the site's value, and which of that and the user's holds."""


def keep_restrictions(site: Site, own: Site, document: Document) -> Site:
    """`own` is the site with the user's settings laid over it."""
    for path, theirs, stricter in _restrictions(site, own):
        mine = _get(own, path)
        if (kept := theirs if mine is None else stricter(theirs, mine)) != mine:
            own = _with(own, path, kept)
            if path in document.lines:
                log.warning("%s", document.problem(path, "would lift what the site has set, so it is ignored."))
    return own


def _restrictions(site: Site, own: Site) -> Iterator[Restriction]:
    # Written out as nothing, a section would take the site's away.
    for section in ("queues", "groups", "datasets"):
        if getattr(site, section).keys() - getattr(own, section).keys():
            yield (section,), getattr(site, section), lambda theirs, mine: theirs | mine
    for name, queue in own.queues.items():
        for model in _models_for(name, queue, site):
            yield from _limits(("queues", name), model.limits)
            if model.groups:
                yield ("queues", name, "groups"), model.groups, _theirs
    for name, group in own.groups.items():
        if name in site.groups:
            yield from _limits(("groups", name), site.groups[name].limits)
        if group.own_registries is not None or name in site.groups:
            rule = site.groups[name].own_registries if name in site.groups else None
            if rule is False or (rule is None and not site.own_registries):
                yield ("groups", name, "own_registries"), rule, _theirs
    for name, entry in site.datasets.items():
        if entry.mode == "ro" and name in own.datasets:
            yield ("datasets", name), entry, _theirs
    if not site.own_registries or any(group.own_registries is False for group in site.groups.values()):
        yield ("registries",), site.registries, _theirs
        yield ("images",), site.images, _theirs
    yield ("own_registries",), site.own_registries, min
    yield ("snapshot_limit",), site.snapshot_limit, min
    yield ("pulls", "as_job"), site.pulls.as_job, max
    yield ("slurm", "min_poll_interval"), site.slurm.min_poll_interval, max
    if "submits_at_once" in site.slurm.model_fields_set:
        yield ("slurm", "submits_at_once"), site.slurm.submits_at_once, min
    for section in ("logs", "jobs"):
        if retention := getattr(site, section).retention:
            yield (section, "retention"), retention, min


def _models_for(name: str, queue: Queue, site: Site) -> list[Queue]:
    """A queue is held to the restrictions of the site's queue of its name, and of that of its partition."""
    namesake, partitions = site.queues.get(name), set((queue.partition or name).split(","))
    if namesake and namesake.partition == queue.partition:
        return [namesake]
    alike = [each for key, each in site.queues.items() if partitions & set((each.partition or key).split(","))]
    if not alike and (queue.partition or NO_PARTITION) == NO_PARTITION:  # Slurm may send its jobs to any of them.
        alike = [each for each in site.queues.values() if each.partition == NO_PARTITION] or [*site.queues.values()]
    return [*filter(None, [namesake]), *alike]


def _limits(path: KeyPath, limits: Limits) -> Iterator[Restriction]:
    return (((*path, "limits", name), most, min) for name, most in vars(limits).items() if most is not None)


def _theirs(theirs: Any, _mine: Any) -> Any:
    return theirs


def _get(value: Any, path: KeyPath) -> Any:
    for key in map(str, path):
        value = value[key] if isinstance(value, dict) else getattr(value, key)
    return value


def _with(value: Any, path: KeyPath, new: Any) -> Any:
    if not path:
        return new
    change = {str(path[0]): _with(_get(value, path[:1]), path[1:], new)}
    return value | change if isinstance(value, dict) else value.model_copy(update=change)
