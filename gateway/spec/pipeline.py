"""A pipeline file: several jobs, and what they share."""

from typing import Any

from pydantic import Field

from gateway.spec.fields import Line, Model
from gateway.spec.job import JobSettings, JobSpec, Version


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
