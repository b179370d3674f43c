"""The base model and the field types that job files and site files share."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from numbers import Number
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator
from pydantic_core import PydanticUndefined

from gateway.spec.document import Blank
from gateway.util.units import parse_duration, parse_size

# Linux refuses to start a program with a longer argument or variable.
MAX_ARGUMENT_BYTES = 128_000
T = TypeVar("T")


class Model(BaseModel):
    """Refuses unknown keys, except `x-*`, and takes a blank value as not given."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        json_schema_extra={"patternProperties": {"^x-": {}}},
    )
    shorthand: ClassVar[str | None] = None
    """A lone value stands for this field."""

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        data = {} if isinstance(data, Blank) else data
        if isinstance(data, dict):
            data = {
                key: value
                for key, value in data.items()
                if not (str(key).startswith("x-") or (isinstance(value, Blank | None) and key in cls.model_fields))
            }
        return cls.expand(data)

    @classmethod
    def empty(cls) -> Self:
        """Takes every default. Calling the class would first build a validator for it, which takes milliseconds."""
        return cast(Self, cls.model_construct())

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Rewrites short forms as the full one."""
        return {cls.shorthand: data} if cls.shorthand and isinstance(data, str | int) else data

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        full = handler.resolve_ref_schema(schema)
        if cls.shorthand and "properties" in full:
            short = full["properties"][cls.shorthand]
            full["anyOf"] = [{"type": "object"}, {key: short[key] for key in short if key != "default"}]
            full.pop("type", None)
        return schema


def as_text(value: Any, errors: str = "strict") -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Number) or hasattr(value, "__fspath__"):
        return str(value)
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise ValueError("holds a NUL character, which no program can receive. Remove it.")
    try:
        size = len(value.encode(errors=errors))
    except UnicodeEncodeError:
        raise ValueError("is not valid UTF-8. Retype it.") from None
    if size > MAX_ARGUMENT_BYTES:
        raise ValueError("is longer than the 128 kB that Linux passes to a program. Put it in a file.")
    return str(value)


def as_list(value: Any, most: int) -> Any:
    """Makes a list of a range, a generator or an array, which may be endless. Anything else stays as it is."""
    if isinstance(value, str | bytes | list | BaseModel) or not isinstance(value, Iterable):
        return value
    return sorted(value, key=str) if isinstance(value, set | frozenset) else list(islice(value, most))


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty. Give it a value.")
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("holds a line break or a control character. Keep it to one line of text.")
    return text


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'"{text[:60]}" {advice}')
        return text

    return AfterValidator(check)


def _parsed_with(parse: Callable[[str], int]) -> BeforeValidator:
    def convert(value: Any) -> Any:
        return parse(str(value)) if isinstance(value, str | int | float) else value

    return BeforeValidator(convert, json_schema_input_type=str | float)


def _all_or_a_size(value: Any) -> int | Literal["all"]:
    return "all" if str(value).strip().lower() == "all" else parse_size(str(value))


def _gpus(value: Any) -> int | float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = -1
    if not 0 <= number <= 1_000_000:
        raise ValueError("is not a number of GPUs. Write it like 2, or like 0.25 for a share of one.")
    if number > 1 and not number.is_integer():
        cure = f"Ask for {int(number)} or {int(number) + 1}, or for a share below 1, like 0.5."
        raise ValueError(f"{number} is neither whole GPUs nor a share of one. {cure}")
    return int(number) if number.is_integer() else number


def _limit(seconds: int) -> int:
    if seconds <= 0:
        raise ValueError("is zero, which Slurm reads as no limit. Give a time like 30m, or leave it out.")
    return seconds


def if_text(change: Callable[[str], Any], written_as: Any = PydanticUndefined) -> BeforeValidator:
    """Changes text before it is checked. `written_as` is for the JSON Schema."""
    return BeforeValidator(
        lambda value: change(value) if isinstance(value, str) else value, json_schema_input_type=written_as
    )


class _LoneItem:
    """Reads lone text as a list of one item."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return if_text(lambda text: [text], source | str).__get_pydantic_core_schema__(source, handler)


OneOrMany = Annotated[list[T], _LoneItem()]
Text = Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | float | bool)]
# A sweep's value may be the name of a file, whose bytes need not be UTF-8.
TaskValue = Annotated[
    str, BeforeValidator(lambda value: as_text(value, "surrogateescape"), json_schema_input_type=str | float | bool)
]
Line = Annotated[Text, AfterValidator(_one_line)]
Word = Annotated[Text, matching(r"\w[\w.+@-]{0,127}", "is not a usable name. Use letters, digits, and . _ - only.")]
VariableName = Annotated[
    Text,
    matching(
        r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable name. Use letters, digits and _, not starting with a digit."
    ),
]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Positive = Annotated[int, Field(ge=1, le=1_000_000)]
_Share = Annotated[float, Field(gt=0, lt=1)]
Gpus = Annotated[int | float, PlainValidator(_gpus, json_schema_input_type=Count | _Share)]
Megabytes = Annotated[int, _parsed_with(parse_size)]
Memory = Annotated[int | Literal["all"], PlainValidator(_all_or_a_size, json_schema_input_type=str | float)]
Seconds = Annotated[int, _parsed_with(lambda text: parse_duration(text, bare_seconds=True))]
TimeLimit = Annotated[Seconds, AfterValidator(_limit)]
SiteSeconds = Annotated[int, _parsed_with(parse_duration)]
SiteTimeLimit = Annotated[SiteSeconds, AfterValidator(_limit)]
ContainerPath = Annotated[Line, matching(r"/+[^/].*", "is not an absolute path below /. Write it like /data.")]
MountTarget = Annotated[Line, matching(r"~?/+[^/].*|~/?", "is not an absolute path below /. Write it like /data.")]
