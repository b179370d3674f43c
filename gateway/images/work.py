"""A pull or a build, as a script that runs on the login node or in a job."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.images.cache import Image
from gateway.images.recipe import Recipe
from gateway.spec.image import Source
from gateway.util.files import TEMPLATES

# An image's layers, their unpacked files and the SIF exist side by side. Files take about twice their packed size.
_ROOM_FACTOR = 4


@dataclass(frozen=True)
class Pull:
    source: Source
    digest: str | None
    target: Path
    auth_file: Path | None
    """The script reads the password from this file."""
    login: str | None = field(repr=False)
    architecture: str | None = None
    packed_bytes: int = 0

    @property
    def name(self) -> str:
        return f"pull {self.source.uri.rpartition('/')[2][:200]}"

    @property
    def after(self) -> list[str]:
        return []

    def script(self) -> str:
        options = ["--no-https"] * self.source.insecure + (["--arch", self.architecture] if self.architecture else [])
        return _library("images/pull.sh") + assignments(
            source=self.source.at(self.digest).uri if self.digest else self.source.uri,
            digest=self.digest,
            auth_file=self.auth_file,
            options=options,
            needed_mb=self.packed_bytes * _ROOM_FACTOR >> 20,
        )


@dataclass(frozen=True)
class Construction:
    recipe: Recipe
    bases: Sequence[Image]
    target: Path
    folder: Path
    """Holds the steps, and a copy of all that they read."""

    @property
    def name(self) -> str:
        return f"build {self.recipe.name[-200:]}"

    @property
    def after(self) -> list[str]:
        """It waits for the jobs that pull its bases."""
        return [base.pull_job for base in self.bases if base.pull_job]

    def script(self) -> str:
        packed_bytes = sum(base.path.stat().st_size for base in self.bases if base.path.is_file())
        settings = assignments(
            source=self.recipe.name,
            digest=None,
            recipe=self.folder,
            bases=[base.path for base in self.bases],
            needed_mb=packed_bytes * _ROOM_FACTOR >> 20,
        )
        library = _library("runtime/container/image_config.sh", "images/build.sh")
        return library + settings + 'source "$recipe/steps.sh" || exit\n'


Work = Pull | Construction


def whole_script(work: Work, program: str | None, unpack_root: Path | None, marker: Path | None) -> str:
    settings = assignments(program=program, target=work.target, unpack_root=unpack_root, marker=marker)
    return f"{_library('runtime/worker/mask.sh', 'images/make.sh')}{work.script()}{settings}main\n"


def assignments(**values: object) -> str:
    def words(items: Iterable[object]) -> str:
        return shlex.join("" if item is None else str(item) for item in items)

    return "".join(
        f"{name}=({words(value)})\n" if isinstance(value, list) else f"{name}={words([value])}\n"
        for name, value in values.items()
    )


def _library(*names: str) -> str:
    return "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names)
