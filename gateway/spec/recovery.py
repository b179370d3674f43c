"""The parts of a job file that say how a job goes on after a failure or a time limit."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.spec.fields import Model, Seconds, TimeLimit, one_or_many

Tries = Annotated[int, Field(ge=0, le=1000)]
Factor = Annotated[float, Field(ge=1, le=100)]
ExitCode = Annotated[int, Field(ge=1, le=255)]


class Retries(Model):
    """What to do when the job fails. Preemption and node failure spend no retries."""

    shorthand = "job"

    job: Tries = Field(0, description="How often the whole job is started again.")
    replica: Tries = Field(0, description="How often a failed worker is restarted in place, while the others go on.")
    exit_codes: Annotated[list[ExitCode], one_or_many(ExitCode)] = Field(
        default=[], description="Retry only after these. Default: after any failure but a timeout."
    )
    delay: Seconds = Field(0, description="The least time before a retry.")
    memory_factor: Factor | None = Field(None, description="Multiplies the memory after an out-of-memory kill.")
    timeout_factor: Factor | None = Field(None, description="Retries after a timeout, and multiplies the time limit.")


def _signal_name(value: Any) -> Any:
    return value.upper().removeprefix("SIG") if isinstance(value, str) else value


class Checkpoint(Model):
    """Warns the program before its time limit, and continues it in a new attempt unless it then exits 0."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {} if data in (True, "true") else data

    signal: Annotated[
        Literal["USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "URG", "XCPU"],
        BeforeValidator(_signal_name, json_schema_input_type=str),
    ] = Field("USR1", description="The warning.")
    before: TimeLimit | None = Field(
        None, description="How long before the limit it comes; at least 15s. Default: 2m, or half of a shorter limit."
    )
    max_continuations: Tries = Field(10, description="After this many the job fails as `timeout`.")
