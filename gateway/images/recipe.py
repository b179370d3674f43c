"""All that decides what a built image holds. `templates/images/build.sh` carries out its steps."""

import hashlib
import json
import os
import re
import shlex
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import InputError, suggest
from gateway.spec.image import ImageReference
from gateway.util.files import sha256_of

Locate = Callable[[str], ImageReference]
"""It raises `ValueError` for a name that it cannot find."""

LOGIN = re.compile(r"(?<=://)(?<!ssh://)(?<!docker://)[^\s/]+(?=@)")
"""It matches the `user:password` or the token in an address."""

# Raise it when the same steps come to make another image, so that no cache answers with the old one.
_BUILDER_VERSION = 2


@dataclass(frozen=True)
class Step:
    label: str
    """It is shown as progress, and is no part of the key. A step that takes no time has none."""
    code: str


FINISH = Step("compressing the image", "finish")


@dataclass(frozen=True)
class Recipe:
    name: str
    steps: tuple[Step, ...]
    bases: tuple[ImageReference, ...]
    context: Path
    files: tuple[str, ...]
    """The steps read these. Those with a relative path lie in `context`, and the build gets a copy of them."""
    architecture: str | None = None
    editable: tuple[str, ...] = ()
    """The steps need the files of these packages too, but for those `left_out`. Their changes call for no new build."""
    left_out: tuple[Path, ...] = ()
    manifests: tuple[str, ...] = ()
    """Of these `files`, only the parts that install something count."""
    follows_links: bool = False

    def key(self, context: Path | None = None) -> str:
        """`context` is a copy to read in place of the original."""
        return _digest([_BUILDER_VERSION, self.parts(context)])

    def parts(self, context: Path | None = None) -> dict[str, str]:
        """Returns a digest of each file by its name, and of all else under the empty name."""
        bases = [[source.uri for source in base.sources] or str(base.path) for base in self.bases]
        parts = {"": _digest([[step.code for step in self.steps], bases, self.architecture])}
        for name in self.files:
            path = (context or self.context) / name
            if name in self.manifests and not path.is_symlink():
                from gateway.images.manifests import installing_part

                parts[name] = _digest(installing_part(path))
            else:
                parts[name] = _digest(_fingerprint(path, self.follows_links))
        return parts

    def as_script(self) -> str:
        total = sum(bool(step.label) for step in self.steps)
        number, lines = 0, []
        for step in self.steps:
            if step.label:
                number += 1
                # A password that is cut short would pass the log's mask.
                label = LOGIN.sub("***", " ".join(step.label.split()))[:100]
                lines.append(call("step", f"{number}/{total}: {label}"))
            lines.append(step.code)
        return "steps() {\n" + "\n".join(lines) + "\n}\n"


def call(*words: object) -> str:
    return shlex.join(map(str, words))


def require_declared(arguments: Collection[str], declared: Collection[str], file: Path) -> None:
    """Docker would pass over a mistyped argument, and build with the default."""
    for name in arguments:
        if name not in declared:
            raise InputError.at(file, f"does not take {name}, which build.args sets. {suggest(name, declared)}")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _fingerprint(path: Path, follow_links: bool) -> str:
    mode = path.stat(follow_symlinks=follow_links).st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if stat.S_ISDIR(mode):
        return "folder"
    return f"{mode & stat.S_IXUSR} {sha256_of(path)}"
