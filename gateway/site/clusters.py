"""The user's clusters behind ssh. They are read without Pydantic, so that a connection can start while that loads."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.errors import InputError, suggest
from gateway.spec.document import Blank, Document, KeyPath, read_document

LOCAL = "local"
"""This names the Slurm of this host."""
_NAME = r"(?a)\w[\w.-]{0,63}"

# No shell gives any of these characters a meaning, but for the ~ at the start.
_FORMS = {
    "ssh": (r"(?a)\w[\w@.:%/+\[\]-]*", "Write it like me@login.example.org, and put options in ~/.ssh/config."),
    "gateway": (r"(?a)(~/|/|\w)[\w./+@-]*", "Write one path without spaces, like ~/venv/bin/gateway."),
}


@dataclass(frozen=True)
class SshCluster:
    name: str
    ssh: str
    gateway: str = "gateway"


@dataclass(frozen=True)
class Clusters:
    over_ssh: dict[str, SshCluster] = field(default_factory=dict)
    default: str | None = None


def read_personal(file: Path, needed_for: str) -> Document:
    """A fault in it is raised only if it has the key `needed_for`. Otherwise that shows when a job is made."""
    try:
        return read_document(file) if os.path.exists(file) else Document()
    except InputError:
        if os.access(file, os.R_OK) and file.is_file() and re.search(f"(?m)^{needed_for}:".encode(), file.read_bytes()):
            raise
        return Document()


def read_clusters(file: Path) -> Clusters:
    return clusters_in(read_personal(file, "clusters"))


def clusters_in(document: Document) -> Clusters:
    data = document.data if isinstance(document.data, dict) else {}
    listed = {} if isinstance(data.get("clusters"), Blank) else data.get("clusters", {})
    if problems := [document.problem(("clusters", *path), message) for path, message in faults_of(listed)]:
        raise InputError(*problems)
    holder = data["defaults"] if isinstance(data.get("defaults"), dict) else data
    default = holder.get("cluster")
    return Clusters(
        {name: SshCluster(name, **_in_full(entry)) for name, entry in listed.items()},
        os.environ.get("GATEWAY_CLUSTER") or (default if type(default) is str else None),
    )


def _in_full(entry: Any) -> dict[str, Any]:
    pairs = entry.items() if isinstance(entry, dict) else [("ssh", entry)]
    return {key: value for key, value in pairs if not isinstance(value, Blank)}


def faults_of(listed: Any) -> Iterator[tuple[KeyPath, str]]:
    if not isinstance(listed, dict):
        yield (), "must be a mapping. Write it like {lumi: {ssh: lumi.example.org}}."
        return
    for name, entry in listed.items():
        if name == LOCAL or not re.fullmatch(_NAME, name):
            yield (name,), f'cannot name a cluster. Use letters, digits and hyphens, and not "{LOCAL}".'
        if "ssh" not in (given := _in_full(entry)):
            yield (name,), "needs the host. Add it like {ssh: lumi.example.org}."
        for key, value in given.items():
            if key not in _FORMS:
                yield (name, key), f"is not a setting of a cluster. {suggest(key, _FORMS)}"
            elif not (isinstance(value, str) and re.fullmatch(_FORMS[key][0], value)):
                yield (name, key), f"cannot be {value!r:.60}. {_FORMS[key][1]}"
