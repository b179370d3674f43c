"""What travels between the two ends: messages, each a line of JSON, and in them the pieces of files."""

import base64
import json
import os
import stat
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, datetime, timedelta
from enum import Enum
from importlib import import_module
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import IO, Any

from gateway import errors
from gateway.errors import GatewayError, InputError
from gateway.operations import MOST_ITEMS
from gateway.util.files import sha256_of

PROTOCOL = 2
"""Both ends must have the same. Raise it when an operation, an argument or a field of a result changes."""
MARK = b"\x1egateway\x1f"
"""It starts each message, and no banner or profile prints it."""
_PIECE_BYTES = 256 * 1024

Message = dict[str, Any]

# Classes that are not named here are in `gateway.results`.
_MODULES = {
    "Blank": "spec.document",
    "CallReport": "reporting.calls",
    "Document": "spec.document",
    "Flags": "spec.request",
    "JobSpec": "spec.job",
    "Piece": "remote.wire",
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
    if isinstance(value, date):
        return value.isoformat()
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


@dataclass(frozen=True)
class Piece:
    name: str
    """It counts from the folder that the piece goes into."""
    mode: int
    offset: int = 0
    data: bytes = b""
    """A link's data is its target."""
    is_last: bool = True


def stamp_of(path: str | Path) -> str | None:
    """Two files with equal stamps need no copying. A missing file has none."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(mode):
        return f"@{os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return "/"
    return "x" * bool(mode & stat.S_IXUSR) + sha256_of(path)[:32]


def pieces_of(name: str, path: Path, offset: int = 0) -> Iterator[Piece]:
    """A folder comes without what it holds."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        yield Piece(name, mode, data=os.fsencode(os.readlink(path)))
    elif stat.S_ISDIR(mode):
        yield Piece(name, mode)
    elif stat.S_ISREG(mode):
        with path.open("rb") as file:
            file.seek(offset)
            while len(data := file.read(_PIECE_BYTES)) == _PIECE_BYTES:
                yield Piece(name, mode, offset, data, is_last=False)
                offset += len(data)
            yield Piece(name, mode, offset, data)


def write_piece(folder: Path, piece: Piece) -> None:
    """A file gets its name once it is whole."""
    target = folder / piece.name
    parent = Path(os.path.realpath(target.parent))  # An earlier piece may have been a link.
    if ".." in Path(piece.name).parts or not parent.is_relative_to(folder.resolve()):
        raise InputError(f"{piece.name} would lie outside {folder}.")
    if stat.S_ISDIR(piece.mode):
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".gateway-partial.{os.getpid()}.{threading.get_native_id()}")
    try:
        if not piece.offset:
            partial.unlink(missing_ok=True)
        if stat.S_ISLNK(piece.mode):
            partial.symlink_to(os.fsdecode(piece.data))
        else:
            flags = os.O_WRONLY | (0 if piece.offset else os.O_CREAT)
            with open(os.open(partial, flags, piece.mode & 0o777 | 0o600), "wb") as file:
                file.seek(piece.offset)
                file.write(piece.data)
        if piece.is_last:
            partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
