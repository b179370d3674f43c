"""Reads the site file, with its drop-ins and the user's own additions laid over it."""

import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from gateway.errors import InputError, Problem, suggest
from gateway.site.clusters import read_personal
from gateway.site.model import Site
from gateway.site.restrictions import keep_restrictions
from gateway.spec.document import Blank, Document, KeyPath, read_document
from gateway.spec.layers import merge
from gateway.spec.validation import validate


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
    return keep_restrictions(site, validate(Site, both), both), both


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
