"""What one submission asks for, a job or a pipeline, before the site has had its say."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from gateway.errors import InputError, Problem
from gateway.spec.document import Document, read_document
from gateway.spec.fields import Line, Model
from gateway.spec.job import JobSettings, JobSpec, Version
from gateway.spec.layers import Layer, merge
from gateway.spec.sections import MAX_JOBS
from gateway.spec.validation import try_validate


class PipelineHeader(Model):
    version: Version = Field(1, description="The version of the file format.")
    name: Line | None = Field(None, description="The run's name, for `--no-overlap`. Default: the file's.")
    project: Line | None = Field(None, description="The project of every job that names none.")
    defaults: Any = None
    jobs: Any = None


class PipelineSpec(PipelineHeader):
    """Several jobs, checked whole and handed to Slurm whole."""

    defaults: JobSettings | None = Field(None, description="Job fields for every job.")
    jobs: list[JobSpec] = Field(description="The jobs, each with a name of its own.")


def file_schema() -> dict[str, Any]:
    """A job's fields stand at the top, where editors look, and a file with `jobs` is held to the pipeline's instead."""
    job, pipeline = JobSpec.model_json_schema(), PipelineSpec.model_json_schema()
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **{key: job[key] for key in ("title", "type", "properties")},
        "$defs": pipeline.pop("$defs"),
        "if": {"required": ["jobs"]},
        "then": pipeline,
        "else": {"$ref": "#/$defs/JobSpec"},
    }


Source = JobSpec | PipelineSpec | Document | Mapping[str, Any] | os.PathLike[str] | str | None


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
    pipeline: bool = False
    pipeline_name: str | None = None

    @property
    def name(self) -> str:
        return self.pipeline_name or str(self.jobs[0].data.get("name"))

    @property
    def all_problems(self) -> list[Problem]:
        return [*self.problems, *(each for job in self.jobs for layer in job.layers for each in layer.problems)]


class Flags(dict[str, Any]):
    """Overrides that were typed on the command line, as their errors then say."""


def flag_layer(overrides: Mapping[str, Any] | None) -> Layer:
    place = "command line" if isinstance(overrides, Flags) else "overrides"
    return Layer.read(dict(overrides or {}), Document(None, place))


def read_request(source: Source, overrides: Mapping[str, Any] | None = None, base: Path | None = None) -> RunRequest:
    """`source` is a spec, a parsed document, a mapping, a file, or None when the overrides stand alone."""
    flags = flag_layer(overrides)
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
    if isinstance(source, Mapping):
        source = Document(dict(source))
    if isinstance(source, PipelineSpec):
        shared = {"defaults": source.defaults.given()} if source.defaults else {}
        jobs = [job.given() for job in source.jobs]
        source = Document({"name": source.name, "project": source.project, **shared, "jobs": jobs})
    if isinstance(source.data, dict) and "jobs" in source.data:
        return _read_pipeline(source, flags, base)
    if not isinstance(source.data, dict):
        cause = "is empty" if source.data is None else "is not a mapping"
        raise InputError(
            source.problem((), f'{cause}. A job file starts with lines like "name: ..." and "image: ...".')
        )
    own = Layer.read(source.data, source)
    return RunRequest([JobRequest((own, flags), own, base)], source.problems)


def _read_pipeline(document: Document, flags: Layer, base: Path) -> RunRequest:
    listed = document.data["jobs"]
    if not isinstance(listed, list) or not listed:
        raise InputError(document.problem(("jobs",), 'must list at least one job, each starting with "- name: ...".'))
    if len(listed) > MAX_JOBS:
        raise InputError(document.problem(("jobs",), f"lists more than {MAX_JOBS:,} jobs. Use a matrix, or split it."))
    header, problems = try_validate(PipelineHeader, document.data, document)
    project = Layer({"project": header.project} if header and header.project else {}, document)
    defaults = Layer.read(document.data.get("defaults") or {}, document, ("defaults",), named=False)
    # These two flags are about the run as a whole.
    shared = replace(flags, data={key: value for key, value in flags.data.items() if key not in ("name", "depends_on")})
    jobs = []
    for position, raw in enumerate(listed):
        own = Layer.read(raw, document, ("jobs", position))
        if after := flags.data.get("depends_on"):
            own = replace(
                own, data=own.data | {"depends_on": [*merge(defaults.data, own.data).get("depends_on", ()), *after]}
            )
        jobs.append(JobRequest((project, defaults, own, shared), own, base))
    name = flags.data.get("name") or (header and header.name) or Path(document.source).stem or "pipeline"
    return RunRequest(jobs, [*document.problems, *problems], pipeline=True, pipeline_name=name)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to one that does.") from None
