"""The part of a job file that says who is told about what."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from gateway.ids import SECRET_NAME
from gateway.spec.fields import Model, Text, TimeLimit, matching, one_or_many
from gateway.units import parse_size

EventName = Literal["started", "requeued", "succeeded", "failed", "cancelled", "lost"]
FINAL_EVENTS: tuple[EventName, ...] = ("succeeded", "failed", "cancelled", "lost")
THRESHOLDS = ("running_longer_than", "memory_above", "cpu_below", "gpu_below", "disk_above")


def _percent(value: Any) -> float:
    try:
        number = float(str(value).removesuffix("%"))
    except ValueError:
        number = 0
    if not 1 <= number <= 100:
        raise ValueError("is not a percentage from 1 to 100. Write it like 20%.")
    return number


def _level(text: str) -> str:
    if text.endswith("%"):
        return f"{_percent(text):g}%"
    if text.replace(".", "").isdecimal():
        raise ValueError("has no unit. Write it like 90% or 30G.")
    return f"{parse_size(text)}M"


def level_in_mb(level: str, whole_mb: int) -> float:
    return float(level[:-1]) * (whole_mb / 100 if level.endswith("%") else 1)


def _not_the_url(text: str) -> str:
    if "/" in text or ":" in text:  # The message must not repeat it.
        raise ValueError('must name a secret, not hold the URL. Store the URL with "gateway secret set NAME".')
    return text


Percent = Annotated[float, BeforeValidator(_percent, json_schema_input_type=str | float)]
Level = Annotated[Text, AfterValidator(_level)]
Address = Annotated[Text, matching(r"(?a)\w[\w.+=@-]{0,253}", "is not one address. Write it like ada@example.org.")]
WebhookSecret = Annotated[
    Text,
    AfterValidator(_not_the_url),
    matching(SECRET_NAME, "is not the name of a secret. Store the URL with gateway secret set."),
]


class Notify(Model):
    """Alerts by email and by webhook."""

    events: Annotated[list[EventName], one_or_many(EventName)] = Field(
        default_factory=lambda: list(FINAL_EVENTS),
        description="Of `started`, `requeued`, `succeeded`, `failed`, `cancelled` and `lost`. Default: the last four.",
    )
    email: Address | None = Field(None, description="Slurm mails the events to this address.")
    webhook_secret: WebhookSecret | None = Field(
        None, description="A secret that holds the URL to which events and thresholds are posted."
    )
    running_longer_than: TimeLimit | None = Field(None, description="Alert once the job has run this long.")
    memory_above: Level | None = Field(None, description="Alert above this much memory on a node, like `90%` or `30G`.")
    cpu_below: Percent | None = Field(None, description="Alert when a node's CPUs stay below this percentage for 5m.")
    gpu_below: Percent | None = Field(None, description="Alert when a GPU stays below this percentage for 5m.")
    disk_above: Level | None = Field(
        None, description="Alert above this much scratch on a node, like `50G`, or `90%` of `resources.disk`."
    )
