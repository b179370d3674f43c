"""`${{ NAME }}` stands for a parameter, and in a few fields also for one of a task's values."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gateway.spec.document import KeyPath

PLACEHOLDER = re.compile(r"\$\{\{(.*?)\}\}")


def names_in(text: str) -> list[str]:
    return [name.strip() for name in PLACEHOLDER.findall(text)]


def filled(text: str, values: Mapping[str, str]) -> str:
    """A name that has no value stays as it is."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1].strip(), found[0]), text)


def map_placeholders(data: Any, change: Callable[[str, KeyPath], str], path: KeyPath = ()) -> Any:
    """Changes each text that holds one. An anchor under `x-` is changed where it is used."""
    if isinstance(data, dict):
        return {key: map_placeholders(item, change, (*path, str(key))) for key, item in data.items()}
    if isinstance(data, list):
        return [map_placeholders(item, change, (*path, index)) for index, item in enumerate(data)]
    is_open = isinstance(data, str) and PLACEHOLDER.search(data) and not str(path[0]).startswith("x-")
    return change(data, path) if is_open else data
