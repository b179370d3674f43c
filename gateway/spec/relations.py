"""The parts of a job file that tie a job to others, or multiply it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_serializer

from gateway.spec.fields import ContainerPath, Line, Model, Text, Word

MAX_TASKS = 100_000
MAX_JOBS = 10_000

Bound = Annotated[int, Field(ge=-(10**15), le=10**15)]


class Dependency(Model):
    """A job that has to end first."""

    shorthand = "job"

    job: Line = Field(description="A name in the same file, or the id of an earlier job or run.")
    when: Literal["succeeded", "unsuccessful", "ended"] = Field(
        "succeeded", description="The end to wait for. `unsuccessful` is failed or cancelled."
    )


class Input(Model):
    """Another job's output, read-only. It implies a dependency on that job."""

    job: Line = Field(description="A name in the same file, or the id of an earlier job.")
    output: Word = Field(description="The name of one of its outputs.")
    mount: ContainerPath = Field(description="Where it appears in the container.")


def _pair(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("must be [FROM, BELOW], like [0, 100].")
    return value


class Axis(Model):
    """The values of one variable in a sweep: a list, a glob or a range."""

    shorthand = "values"

    values: list[Text] | None = Field(None, description="The values. A bare list means this.")
    glob: Line | None = Field(None, description="The paths that match at submission, from the base folder.")
    range: Annotated[list[Bound], BeforeValidator(_pair)] | None = Field(None, description="`[FROM, BELOW]`.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, dict):
            if len(data) != 1:
                raise ValueError("must be a list, {glob: PATTERN} or {range: [FROM, BELOW]}. Give one of them.")
            return data
        return {"values": list(data) if isinstance(data, list | tuple) else [data]}

    @model_serializer
    def _as_written(self) -> Any:
        if self.values is not None:
            return self.values
        return {"glob": self.glob} if self.glob else {"range": self.range}
