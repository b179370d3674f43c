"""What one submission asks for, a job or a pipeline, before the site has had its say."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from gateway.errors import InputError, Problem
from gateway.spec.document import Blank, Document, Files, decoded, is_script, parse_document, read_bytes
from gateway.spec.fields import Line, Model, Text
from gateway.spec.job import JobSettings, JobSpec, OwnVariable, Version
from gateway.spec.layers import Layer, blame, fill_params, merge
from gateway.spec.schedule import Schedule, refuse_slot_in_params, take_schedule
from gateway.spec.sections import MAX_JOBS, RunNotify
from gateway.spec.validation import try_validate

if TYPE_CHECKING:
    from gateway.spec.batch_script import BatchScript

_ABOUT_SCHEDULE = "[When to run](schedules.md) this file: a cron expression, or the full form."


class JobFile(JobSpec):
    """One container job, in a file of its own."""

    schedule: Schedule | None = Field(None, description=_ABOUT_SCHEDULE)


class PipelineHeader(Model):
    version: Version = Field(1, description="The version of the file format.")
    name: Line | None = Field(None, description="The run's name. Default: the file's.")
    project: Line | None = Field(None, description="The project of every job that names none.")
    params: dict[OwnVariable, Text] = Field({}, description="Parameters with their defaults, for every job.")
    notify: RunNotify | None = Field(None, description="Alerts for the whole run.")
    schedule: Schedule | None = Field(None, description=_ABOUT_SCHEDULE)
    defaults: Any = None
    jobs: Any = None


class PipelineSpec(PipelineHeader):
    """Several jobs, checked whole and handed to Slurm whole."""

    defaults: JobSettings | None = Field(None, description="Job fields for every job.")
    jobs: list[JobSpec] = Field(description="The jobs, each with a name of its own.")

    def given(self) -> dict[str, Any]:
        """Returns the fields as a file would have them."""
        header = self.model_dump(mode="json", include={"name", "project", "params", "notify", "schedule"})
        shared = {"defaults": self.defaults.given()} if self.defaults else {}
        return {**header, **shared, "jobs": [job.given() for job in self.jobs]}


def file_schema() -> dict[str, Any]:
    """A job's fields stand at the top, where editors look, and a file with `jobs` is held to the pipeline's instead."""
    job, pipeline = JobFile.model_json_schema(), PipelineSpec.model_json_schema()
    del job["$defs"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "JobSpec",
        **{key: job[key] for key in ("type", "properties")},
        "$defs": pipeline.pop("$defs"),
        "if": {"required": ["jobs"]},
        "then": pipeline,
        "else": job,
    }


Spelled = JobSpec | PipelineSpec | Mapping[str, Any] | Iterable[JobSpec]
Opened = Spelled | Document | None
Source = Opened | os.PathLike[str] | str


@dataclass(frozen=True)
class JobRequest:
    """The weakest of a job's layers comes first. `own` is the one that describes the job itself."""

    layers: tuple[Layer, ...]
    own: Layer
    base: Path
    files: Files = field(default_factory=dict)
    script: "BatchScript | None" = None
    is_recorded: bool = False
    """`own` is what an earlier job asked for, which its user can no longer edit."""
    own_files: Path | None = None
    """This copy of the base folder is as that job had it."""

    @property
    def data(self) -> dict[str, Any]:
        return merge(*(layer.data for layer in self.layers))

    def with_files(self, files: Files) -> Self:
        """Reads the job's script, from `files` if it is among them. Its directives beat a pipeline's defaults."""
        path = next((layer.data["script"] for layer in reversed(self.layers) if layer.data.get("script")), None)
        if path is None:
            return replace(self, files=files)
        from gateway.spec.batch_script import BatchScript

        if "script" not in files:
            if not os.path.isfile(file := self.base / os.path.expanduser(path)):
                raise InputError(blame(self.layers, ("script",), f"{file} is not a file. Check the path.", self.own))
            files = {**files, "script": read_bytes(file)}
        script, first = BatchScript.read(path, files), self.layers.index(self.own)
        weaker = (replace(layer, data=script.leaves_open(layer.data)) for layer in self.layers[:first])
        request = replace(self, layers=(*weaker, *self.layers[first:]), files=script.files, script=script)
        return request if self.is_recorded else request.after(script.parents or ())

    def after(self, parents: Sequence[Mapping[str, str]]) -> Self:
        """Adds these to `depends_on`."""
        known = self.data.get("depends_on", [])
        if not (new := [each for each in parents if each["job"] not in {link["job"] for link in known}]):
            return self
        return replace(self, layers=(*self.layers, Layer({"depends_on": [*known, *new]})))


@dataclass(frozen=True)
class RunRequest:
    jobs: list[JobRequest]
    problems: list[Problem] = field(default_factory=list)
    pipeline: bool = False
    pipeline_name: str | None = None
    notify: RunNotify | None = None
    schedule: Schedule | None = None
    only: tuple[str, ...] = ()
    start_from: tuple[str, ...] = ()
    """This and `only` name the part of a pipeline to run."""

    @property
    def name(self) -> str:
        return self.pipeline_name or str(self.jobs[0].data.get("name"))

    @property
    def all_problems(self) -> list[Problem]:
        return [*self.problems, *(each for job in self.jobs for layer in job.layers for each in layer.problems)]


class Flags(dict[str, Any]):
    """These overrides were typed on the command line, as their errors then say."""


def flag_layer(overrides: Mapping[str, Any] | None) -> Layer:
    place = "command line" if isinstance(overrides, Flags) else "overrides"
    return Layer.read(dict(overrides or {}), Document(None, place))


def parse_source(raw: bytes, source: str, sbatch_options: Sequence[str] = ()) -> Document:
    """Reads a job file, or an sbatch script with the options that were typed for it."""
    if not is_script(raw, source):
        if sbatch_options:
            cure = 'For a job file, use its fields or "--set slurm.NAME=VALUE".'
            raise InputError(
                f"{sbatch_options[0].partition('=')[0]} is an option of sbatch, and {source} is no script. {cure}"
            )
        return parse_document(decoded(raw, source), source)
    from gateway.spec.batch_script import BatchScript, as_options_file

    files = {"script": raw, **as_options_file(sbatch_options)}
    return Document({"name": BatchScript.read(source, files).name, "script": source}, source, files=files)


def open_source(source: Source, base: Path | None) -> tuple[Opened, Path | None]:
    """Reads a file, and gives the base folder that follows from it."""
    if not isinstance(source, os.PathLike | str):
        return (list(source) if isinstance(source, Iterator) else source), base
    path = Path(source)
    parsed = parse_source(read_bytes(path), str(path))
    # A script runs where it is submitted. A pipe, as in <(...), has no folder of its own.
    has_folder = not parsed.files and path.is_file() and path.parts[1:2] != ("dev",)
    return parsed, base or (path.parent if has_folder else None)


def fields_of(source: Opened, overrides: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Returns the sound fields of each job. It reads no other file."""
    return [job.data for job in _read_fields(source, flag_layer(overrides), Path(), filled=False).jobs]


def read_request(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    base: Path | None = None,
    *,
    recorded: Sequence[Files] | None = None,
    slot: str | None = None,
) -> RunRequest:
    """`source` is a spec or several, a parsed document, a mapping, a file, or None when the overrides stand alone.

    For jobs from the record, `recorded` has the files of each. Their fields hold the values of their parameters.
    A file with a schedule is read for `slot`, or else for its latest.
    """
    source, base = open_source(source, base)
    files = [source.files] if isinstance(source, Document) and source.files else recorded or ()
    base = Path(os.path.abspath(base)) if base else current_folder()
    request = _read_fields(source, flag_layer(overrides), base, filled=recorded is not None, slot=slot)
    pairs = zip(request.jobs, chain(files, repeat({})), strict=False)
    jobs = [replace(job, is_recorded=recorded is not None).with_files(its_files) for job, its_files in pairs]
    return replace(request, jobs=jobs)


def _read_fields(source: Opened, flags: Layer, base: Path, *, filled: bool, slot: str | None = None) -> RunRequest:
    if source is None:
        return RunRequest([JobRequest((flags,), flags, base)])
    if isinstance(source, JobSpec) and not (source.params or "params" in flags.data):
        own = Layer(source.given())
        return RunRequest([JobRequest((own, flags), own, base)])
    document = source if isinstance(source, Document) else Document(_as_data(source))
    if not isinstance(document.data, dict):
        cause = "is empty" if document.data is None else "is not a mapping"
        cure = 'A job file starts with lines like "name: ..." and "image: ...".'
        raise InputError(document.problem((), f"{cause}. {cure}"))
    schedule = None
    if "schedule" in document.data and not isinstance(document.data["schedule"], Blank | None):
        document, schedule = take_schedule(document, slot)
    elif not filled:
        document = replace(document, data={name: each for name, each in document.data.items() if name != "schedule"})
        refuse_slot_in_params(document)
    if not filled and ("params" in document.data or "params" in flags.data or "jobs" in document.data):
        document = fill_params(document, flags)
    if "jobs" in document.data:
        return replace(_read_pipeline(document, flags, base), schedule=schedule)
    own = Layer.read(document.data, document)
    return RunRequest([JobRequest((own, flags), own, base)], document.problems, schedule=schedule)


def _as_data(source: Spelled) -> dict[str, Any]:
    if isinstance(source, JobSpec | PipelineSpec):
        return source.given()
    if isinstance(source, Mapping):
        return dict(source)
    jobs = [job.given() if isinstance(job, JobSpec) else job for job in source]
    return {"name": jobs[0].get("name") if jobs and isinstance(jobs[0], dict) else None, "jobs": jobs}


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
    shared = flags.without("name", "depends_on")
    jobs = []
    for position, raw in enumerate(listed):
        own = Layer.read(raw, document, ("jobs", position))
        if after := flags.data.get("depends_on"):
            parents = merge(defaults.data, own.data).get("depends_on", ())
            own = replace(own, data=own.data | {"depends_on": [*parents, *after]})
        jobs.append(JobRequest((top, defaults, own, shared), own, base))
    name = flags.data.get("name") or (header and header.name) or Path(document.source).stem or "pipeline"
    notify = header.notify if header else None
    return RunRequest(jobs, [*document.problems, *problems], pipeline=True, pipeline_name=name, notify=notify)


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to one that does.") from None
