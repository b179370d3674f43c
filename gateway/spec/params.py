"""Fills a file's `params` into its fields, before they are read."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gateway.errors import InputError, Problem, suggest
from gateway.spec.document import Blank, Document, KeyPath
from gateway.spec.layers import Layer

log = logging.getLogger("gateway")

_PLACEHOLDER = re.compile(r"\$\{\{(.*?)\}\}")


def fill_params(document: Document, flags: Layer) -> Document:
    """Returns the document as if the values had been written in it. One without `params` stays as it is."""
    declared, given = document.data.get("params") or {}, flags.data.get("params", {})
    if not isinstance(declared, dict):
        raise InputError(document.problem(("params",), "must be a mapping of names to defaults, like {DAY: monday}."))
    cure = 'Declare it in the file, like "params: {NAME: default}".'
    problems = [
        flags.document.problem(("params", name), f"is not a parameter. {suggest(name, declared) if declared else cure}")
        for name in given
        if name not in declared
    ]
    problems += [
        document.problem(("params", name), f"has no default. Pass --param {name}=VALUE.")
        for name, default in declared.items()
        if name not in given and (default is None or isinstance(default, Blank))
    ]
    if not (declared or problems):
        return document
    settings = Layer.read({"params": declared | given}, document)
    if problems or settings.problems:
        raise InputError(*problems, *settings.problems)
    values = settings.data["params"]
    fields = {name: value for name, value in document.data.items() if name != "params"}
    filled = _fill(fields, (), values, document, problems)
    if problems:
        raise InputError(*problems)
    return replace(document, data=filled | {"params": values})


def _fill(value: Any, path: KeyPath, params: Mapping[str, str], document: Document, problems: list[Problem]) -> Any:
    if isinstance(value, dict):
        return {key: _fill(item, (*path, str(key)), params, document, problems) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, (*path, index), params, document, problems) for index, item in enumerate(value)]
    # An anchor under x- is filled where it is used.
    if not (isinstance(value, str) and (first := _PLACEHOLDER.search(value))) or str(path[0]).startswith("x-"):
        return value
    if _is_shell_text(path):
        cure = "Use a Dockerfile's build.args." if "build" in path else f'Write "${first[1].strip()}".'
        log.warning("%s", document.problem(path, f"is shell text, in which {first[0]} is not replaced. {cure}"))
        return value

    def value_of(placeholder: re.Match[str]) -> str:
        if (name := placeholder[1].strip()) not in params:
            problems.append(document.problem(path, f'"{name[:60]}" is not a parameter. {suggest(name, params)}'))
        return params.get(name, "")

    return _PLACEHOLDER.sub(value_of, value)


def _is_shell_text(path: KeyPath) -> bool:
    field = path[2:] if path[0] == "jobs" else path[1:] if path[0] == "defaults" else path
    return field in (("command",), ("prepare",)) or field[:2] == ("build", "run")
