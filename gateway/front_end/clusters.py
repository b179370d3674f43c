"""Adds clusters to the user's config.yaml and removes them, and leaves the rest of it as it was written."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gateway.errors import InputError, Problem, suggest
from gateway.remote.calls import channels_to
from gateway.remote.ssh import Connection
from gateway.site.clusters import SshCluster, faults_of, read_clusters
from gateway.spec.document import read_document, read_text
from gateway.util.files import personal_file, write_whole


@dataclass(frozen=True)
class ListedCluster:
    name: str
    ssh: str
    gateway: str
    default: bool
    connected: bool


def listed_clusters() -> list[ListedCluster]:
    clusters = read_clusters(personal_file())
    return [
        ListedCluster(each.name, each.ssh, each.gateway, name == clusters.default, Connection(each).is_open())
        for name, each in clusters.over_ssh.items()
    ]


def add_cluster(name: str, ssh: str, program: str | None, *, as_default: bool) -> str:
    """Replaces one of that name. Returns what to tell the user."""
    # The local shell has made ~ into the local home.
    if program and program.startswith(home := os.path.join(Path.home(), "")):
        program = f"~/{program.removeprefix(home)}"
    entry = {"ssh": ssh} | ({"gateway": program} if program else {})
    if problems := [Problem("", str(path[-1]), message) for path, message in faults_of({name: entry})]:
        raise InputError(*problems)
    version = channels_to(SshCluster(name, **entry)).greeting()["version"]
    with _editing() as (data, defaults):
        data["clusters"] = data.get("clusters") or {}
        data["clusters"][name] = entry
        if as_default:
            defaults["cluster"] = name
    return f'Added "{name}", which has gateway {version}. "gateway doctor --cluster {name}" checks its Slurm.'


def remove_cluster(name: str) -> None:
    if name not in (known := read_clusters(personal_file()).over_ssh):
        raise InputError(f'"{name}" is not one of your clusters. {suggest(name, known)}')
    with _editing() as (data, defaults):
        del data["clusters"][next(key for key in data["clusters"] if str(key) == name)]
        if not data["clusters"]:
            del data["clusters"]
        if str(defaults.get("cluster")) == name:
            del defaults["cluster"]


@contextmanager
def _editing() -> Iterator[tuple[Any, Any]]:
    """Gives the file's content, and the part of it that has the defaults for jobs."""
    file, yaml = Path(os.path.realpath(personal_file())), YAML()
    yaml.preserve_quotes, yaml.width = True, 10_000
    text, found = (read_text(file), read_document(file)) if file.exists() else ("", None)
    try:
        data = yaml.load(text) if found and found.data is not None else {}
    except YAMLError:
        data = None
    if not isinstance(data, dict):
        raise InputError(*(found and found.problems) or [Problem(str(file), "", "is not a mapping. Mend it first.")])
    comments = "" if data else text.rstrip("{}\n")
    if comments:
        comments += "\n"
    yield data, data["defaults"] if isinstance(data.get("defaults"), dict) else data
    yaml.dump(data, written := io.StringIO())
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, comments + written.getvalue(), file.stat().st_mode & 0o777 if found else 0o644)
