"""Reads the site file, with its drop-ins and the user's own additions laid over it."""

import os
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from gateway.errors import InputError, Problem, log, suggest
from gateway.site.clusters import read_personal
from gateway.site.model import Site
from gateway.site.queues import NO_PARTITION, Limits, Queue
from gateway.spec.document import Blank, Document, KeyPath, read_document
from gateway.spec.layers import merge
from gateway.spec.validation import validate

Restriction = tuple[KeyPath, Any, Callable[[Any, Any], Any]]
"""A restriction has its place, the site's value, and a function that picks between that and the user's."""


def drop_ins(site_file: Path) -> list[Path]:
    folder = site_file.parent / "site.d"
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(Problem(str(folder), "", f"cannot be read ({error.strerror}). Check its mode.")) from None
    return sorted(folder / name for name in names if name.endswith((".yaml", ".yml", ".json")) and name[0] != ".")


def read_site(path: Path) -> tuple[Site, Document]:
    additions = [each for each in drop_ins(path) if each != path]
    document = Document(None, str(path)) if additions and not os.path.lexists(path) else read_document(path)
    document.data = {} if document.data is None else document.data
    for addition in additions if isinstance(document.data, dict) else ():
        _lay_over(document, read_document(addition))
    _check_queue_names(document)
    return validate(Site, document), document


def with_own_settings(site: Site, document: Document, personal: Path) -> tuple[Site, Document]:
    """Adds what is under `site:` in the user's own file. Its other faults show when a job is made."""
    own = read_personal(personal, "site")  # Going on without these settings could mean another state folder.
    if not _mapping(own.data).get("site"):
        return site, document
    lines = {path[1:]: line for path, line in own.lines.items() if path[:1] == ("site",)}
    both = deepcopy(document)
    both.data = both.data or {}
    _lay_over(both, Document(own.data["site"], own.source, lines))
    _check_queue_names(both)
    return _keep_restrictions(site, validate(Site, both), both), both


def _lay_over(document: Document, addition: Document) -> None:
    document.problems += addition.problems
    if isinstance(addition.data, dict):
        document.data = merge(document.data, addition.data)
        document.lines |= addition.lines
        document.sources |= dict.fromkeys(addition.lines, addition.source)
    elif addition.data is not None:
        document.problems.append(addition.problem((), 'is not a mapping. Start it with a line like "queues:".'))


def _check_queue_names(document: Document) -> None:
    """Looks at the raw data, so that these errors come together with any others."""
    queues = _mapping(_mapping(document.data).get("queues"))
    for path, name in _queue_names(_mapping(document.data)):
        if queues and isinstance(name, str) and not isinstance(name, Blank) and name not in queues:
            document.problems.append(document.problem(path, f'"{name[:80]}" is not a queue. {suggest(name, queues)}'))


def _queue_names(data: dict[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    yield ("default_queue",), data.get("default_queue")
    yield ("pulls", "queue"), _mapping(data.get("pulls")).get("queue")
    for section, key in (("shapes", "queue"), ("groups", "default_queue")):
        for name, entry in _mapping(data.get(section)).items():
            yield (section, name, key), _mapping(entry).get(key)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _keep_restrictions(site: Site, own: Site, document: Document) -> Site:
    """What the site forbids stays forbidden. `own` is the site with the user's settings laid over it."""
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
