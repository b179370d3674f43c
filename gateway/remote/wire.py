"""What the two ends say to each other: one JSON object on a line, behind a mark that no banner or profile prints."""

import base64
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from enum import Enum
from importlib import import_module
from itertools import islice
from numbers import Number
from typing import IO, Any

from gateway import errors
from gateway.errors import GatewayError, InputError
from gateway.operations import MOST_ITEMS

PROTOCOL = 2
"""Both ends must have the same. Raise it when an operation, an argument or a field of a result changes."""
MARK = b"\x1egateway\x1f"

Message = dict[str, Any]

# Classes that are not named here are in `gateway.results`.
_MODULES = {
    "Blank": "spec.document",
    "Document": "spec.document",
    "Flags": "spec.request",
    "JobSpec": "spec.job",
    "Piece": "remote.files",
    "PipelineSpec": "spec.request",
    "Problem": "errors",
}


def as_line(message: Message) -> bytes:
    return b"\n" + MARK + json.dumps(_encoded(message), separators=(",", ":")).encode() + b"\n"


def read_message(stream: IO[bytes]) -> Message | None:
    """Returns None once the connection has closed."""
    while (line := stream.readline()).endswith(b"\n"):
        if text := line.partition(MARK)[2]:
            return dict(json.loads(text, object_hook=_decoded))
    return None


def _encoded(value: Any) -> Any:
    kind = type(value).__name__
    if value is None or type(value) in (str, int, float, bool):
        return value
    if kind == "Blank" or (isinstance(value, Enum) and kind in ("State", "Reason")):
        return {"$": kind, "is": str(value)}
    if isinstance(value, Enum):
        return _encoded(value.value)
    if isinstance(value, str | Number | os.PathLike):
        return str(value)
    if isinstance(value, bytes):
        return {"$": "bytes", "is": base64.b64encode(zlib.compress(value, 1)).decode()}
    if isinstance(value, datetime):
        return {"$": "time", "is": (value if value.tzinfo else value.astimezone()).isoformat()}
    if isinstance(value, timedelta):
        return value.total_seconds()
    if is_dataclass(value):
        return {"$": kind, "is": {each.name: _encoded(getattr(value, each.name)) for each in fields(value)}}
    if hasattr(value, "given"):
        return {"$": "PipelineSpec" if "jobs" in value.model_fields_set else "JobSpec", "is": _encoded(value.given())}
    if isinstance(value, Mapping):
        if "$" in value or not all(isinstance(key, str) for key in value):
            return {"$": "pairs", "is": _encoded(value.items())}
        plain = {key: _encoded(each) for key, each in value.items()}
        return {"$": kind, "is": plain} if kind == "Flags" else plain
    if isinstance(value, Iterable):
        return [_encoded(each) for each in islice(value, MOST_ITEMS)]
    raise InputError(f"{value!r:.60} cannot be sent to a cluster. Use text, numbers, lists and mappings.")


def _decoded(found: dict[str, Any]) -> Any:
    if "$" not in found:
        return found
    name, value = found["$"], found["is"]
    if name == "bytes":
        return zlib.decompress(base64.b64decode(value))
    if name == "time":
        return datetime.fromisoformat(value)
    if name == "pairs":
        return {tuple(key) if isinstance(key, list) else key: each for key, each in value}
    kind = getattr(import_module(f"gateway.{_MODULES.get(name, 'results')}"), name)
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    return kind(**value) if hasattr(kind, "__dataclass_fields__") else kind(value)


def error_as_message(error: GatewayError) -> Message:
    kind = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
    return {"error": str(error), "kind": kind.__name__, "problems": getattr(error, "problems", ())}


def error_in(message: Message) -> GatewayError:
    kind: type[GatewayError] = getattr(errors, message["kind"])
    return kind(*message["problems"] or [message["error"]])
