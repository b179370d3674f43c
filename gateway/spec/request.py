"""What one submission asks for, before the site has had its say."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.errors import InputError, Problem
from gateway.spec.document import Document, read_document
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, merge

Source = JobSpec | Document | os.PathLike[str] | str | None


@dataclass(frozen=True)
class JobRequest:
    """One job's layers, weakest first. `own` is the one that describes the job itself."""

    layers: tuple[Layer, ...]
    own: Layer
    base: Path

    @property
    def data(self) -> dict[str, Any]:
        return merge(*(layer.data for layer in self.layers))


@dataclass(frozen=True)
class RunRequest:
    jobs: list[JobRequest]
    problems: list[Problem] = field(default_factory=list)

    @property
    def all_problems(self) -> list[Problem]:
        return [*self.problems, *(each for job in self.jobs for layer in job.layers for each in layer.problems)]


def read_request(source: Source, overrides: Mapping[str, Any] | None = None, base: Path | None = None) -> RunRequest:
    """`source` is a spec, a parsed document, a file, or None when the overrides stand alone."""
    flags = Layer.read(dict(overrides or {}), Document(None, "command line"))
    if isinstance(source, os.PathLike | str):
        path = Path(source)
        # A pipe, as in <(...), has no folder of its own.
        base = base or (Path(os.path.abspath(path.parent)) if path.is_file() and path.parts[1:2] != ("dev",) else None)
        source = read_document(path)
    base = Path(os.path.abspath(base)) if base else _current_folder()
    if source is None:
        return RunRequest([JobRequest((flags,), flags, base)])
    if isinstance(source, JobSpec):
        own = Layer(source.given())
        return RunRequest([JobRequest((own, flags), own, base)])
    if not isinstance(source.data, dict):
        cause = "is empty" if source.data is None else "is not a mapping"
        raise InputError(
            source.problem((), f'{cause}. A job file starts with lines like "name: ..." and "image: ...".')
        )
    own = Layer.read(source.data, source)
    return RunRequest([JobRequest((own, flags), own, base)], source.problems)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to one that does.") from None
