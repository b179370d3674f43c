"""Says what in a pyproject.toml or a pixi.toml decides what is installed."""

import json
import re
from pathlib import Path
from typing import Any

from gateway.spec.document import read_toml, table_at

_ONLY_DESCRIBE = {"description", "readme", "authors", "maintainers", "keywords", "classifiers", "urls", "tasks", "envs"}


def installing_part(file: Path) -> str:
    """Of the tables under `tool`, only those of an installer or of the package's own build tools count."""
    whole = read_toml(file)
    if file.name == "pyproject.toml":
        builders = _plain(json.dumps([table_at(whole, "build-system"), "setuptools uv pixi"], default=str))
        tools = {name: table for name, table in table_at(whole, "tool").items() if _plain(name) in builders}
        whole = whole | {"tool": {name: _without_descriptions(table) for name, table in tools.items()}}
        whole |= {"project": _without_descriptions(table_at(whole, "project"))}
    else:
        whole = _without_descriptions(whole)
    return json.dumps(whole, sort_keys=True, default=str)


def _plain(name: str) -> str:
    return re.sub("[-_.]", "", name.lower())


def _without_descriptions(table: Any) -> Any:
    return {key: table[key] for key in table if key not in _ONLY_DESCRIBE} if isinstance(table, dict) else table
