"""What one submission asks for, a job or a pipeline, before the site has had its say."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from gateway.errors import InputError, Problem
from gateway.spec.document import Document, KeyPath, read_document
from gateway.spec.fields import Line, Model, Text
from gateway.spec.job import JobSettings, JobSpec, OwnVariable, Version
from gateway.spec.layers import Layer, merge
from gateway.spec.params import fill_params
from gateway.spec.sections import MAX_JOBS, RunNotify
from gateway.spec.validation import try_validate


class PipelineHeader(Model):
    version: Version = Field(1, description="The version of the file format.")
    name: Line | None = Field(None, description="The run's name. Default: the file's.")
    project: Line | None = Field(None, description="The project of every job that names none.")
    params: dict[OwnVariable, Text] = Field(default={}, description="Parameters with their defaults, for every job.")
    notify: RunNotify | None = Field(None, description="One alert for the whole run.")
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
    notify: RunNotify | None = None
    only: tuple[str, ...] = ()
    start_from: tuple[str, ...] = ()
    """These two name the part of a pipeline to run."""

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


def read_request(
    source: Source, overrides: Mapping[str, Any] | None = None, base: Path | None = None, *, filled: bool = False
) -> RunRequest:
    """`source` is a spec, a parsed document, a mapping, a file, or None when the overrides stand alone.

    One that is `filled` comes from the record, and has the values of its parameters in its fields.
    """
    flags = flag_layer(overrides)
    if isinstance(source, os.PathLike | str):
        path = Path(source)
        # A pipe, as in <(...), has no folder of its own.
        base = base or (Path(os.path.abspath(path.parent)) if path.is_file() and path.parts[1:2] != ("dev",) else None)
        source = read_document(path)
    base = Path(os.path.abspath(base)) if base else _current_folder()
    if source is None:
        return RunRequest([JobRequest((flags,), flags, base)])
    if isinstance(source, JobSpec) and not (source.params or "params" in flags.data):
        own = Layer(source.given())
        return RunRequest([JobRequest((own, flags), own, base)])
    document = source if isinstance(source, Document) else Document(_as_data(source))
    if not isinstance(document.data, dict):
        cause = "is empty" if document.data is None else "is not a mapping"
        raise InputError(
            document.problem((), f'{cause}. A job file starts with lines like "name: ..." and "image: ...".')
        )
    if not filled and ("params" in document.data or "params" in flags.data or "jobs" in document.data):
        _refuse_inner_params(document)
        document = fill_params(document, flags)
    if "jobs" in document.data:
        return _read_pipeline(document, flags, base)
    own = Layer.read(document.data, document)
    return RunRequest([JobRequest((own, flags), own, base)], document.problems)


def _as_data(source: JobSpec | PipelineSpec | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(source, PipelineSpec):
        return source.given() if isinstance(source, JobSpec) else dict(source)
    shared = {"defaults": source.defaults.given()} if source.defaults else {}
    header = source.model_dump(mode="json", include={"name", "project", "params", "notify"})
    return {**header, **shared, "jobs": [job.given() for job in source.jobs]}


def _refuse_inner_params(document: Document) -> None:
    jobs = listed if isinstance(listed := document.data.get("jobs"), list) else []
    parts: dict[KeyPath, Any] = {("jobs", position): job for position, job in enumerate(jobs)}
    for path, fields in (parts | {("defaults",): document.data.get("defaults")}).items():
        if isinstance(fields, dict) and fields.get("params"):
            raise InputError(document.problem((*path, "params"), "belong to the whole run. Move them to the top."))


def _read_pipeline(document: Document, flags: Layer, base: Path) -> RunRequest:
    listed = document.data["jobs"]
    if not isinstance(listed, list) or not listed:
        raise InputError(document.problem(("jobs",), 'must list at least one job, each starting with "- name: ...".'))
    if len(listed) > MAX_JOBS:
        raise InputError(document.problem(("jobs",), f"lists more than {MAX_JOBS:,} jobs. Use a matrix, or split it."))
    header, problems = try_validate(PipelineHeader, document.data, document)
    for_all = {"project": header.project, "params": header.params} if header else {}
    top = Layer({name: value for name, value in for_all.items() if value}, document)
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
        jobs.append(JobRequest((top, defaults, own, shared), own, base))
    name = flags.data.get("name") or (header and header.name) or Path(document.source).stem or "pipeline"
    return RunRequest(
        jobs,
        [*document.problems, *problems],
        pipeline=True,
        pipeline_name=name,
        notify=header.notify if header else None,
    )


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to one that does.") from None
