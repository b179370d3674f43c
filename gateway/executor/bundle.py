"""Makes the command of an executor's job, and the files in its folder `given`. `runner/` is the other end."""

import io
import json
import os
import re
import reprlib
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import cloudpickle

from gateway.errors import InputError
from gateway.executor import runner
from gateway.executor.runner.pickling import Definitions

Call = tuple[Sequence[Any], Mapping[str, Any]]

# Any Python can read this, and code is pickled in a form that changes with every minor version.
_MAIN = """import sys
if sys.version_info[:2] != ({0}, {1}):
    sys.exit("gateway: the job has Python %d.%d, and the function comes from {0}.{1}. " % sys.version_info[:2]
        + "Use an image like python:{0}.{1}.")
if sys.argv[1:]:
    from gateway_runner.interpreter import main
else:
    from gateway_runner.parent import main
sys.exit(main())
"""
_FIND_PYTHON = (
    'for p; do command -v "$p" >/dev/null && exec "$p" "$GATEWAY_GIVEN/runner.zip"; done; echo "$0" >&2; exit 127'
)
_SMALL_CALL_BYTES, _LONGEST_ITEM = 1000, 100


def command(*, contained: bool, is_remote: bool) -> list[str]:
    pythons = ["python3", "python"]
    if contained:
        missing = "the image has no Python. Use one that has."
    elif is_remote:
        missing = "the node has no Python. Set modules."
    else:
        missing = f"the node cannot see {sys.executable}. Keep your Python on a shared file system, or use an image."
        pythons = [sys.executable]
    return ["/bin/sh", "-c", _FIND_PYTHON, f"gateway: {missing}", *pythons]


@dataclass(frozen=True)
class Work:
    """It is what one job is to do."""

    function: Callable[..., Any]
    calls: Sequence[Call]
    chunksize: int | None = None
    """Only a sweep has one."""
    first: int = 0
    """It is the position of the first call among all those of its map."""
    values: Sequence[Mapping[str, str]] = ()
    """Each task may have variables, which `gateway results` shows."""

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "call")).strip("<>")

    @property
    def tasks(self) -> int:
        return len(range(0, len(self.calls), self.chunksize or 1))


def as_files(
    work: Work, initializer: object, initargs: Sequence[Any], *, shares_our_files: bool
) -> tuple[dict[str, bytes], list[Any]]:
    """Returns the files, and the definitions that results will name."""
    definitions, size = Definitions(), work.chunksize or 1
    with _pickling("The function or an argument"):
        pieces = [definitions.dumps_calls(work.calls[at : at + size]) for at in range(0, len(work.calls), size)]
        program = definitions.dumps_program(work.function, initializer, initargs)
    bounds = accumulate(map(len, pieces), initial=8 * (work.tasks + 1))
    items = (_item(call, len(pieces[at // size]) // size) for at, call in enumerate(work.calls))
    about = {"name": work.name, "first": work.first, "calls": len(work.calls), "chunksize": size}
    files = {
        "runner.zip": _runner(),
        "serves": b"",  # A packer then keeps the command alive from task to task.
        "calls.json": json.dumps(about | {"path": list(_import_path(shares_our_files))}).encode(),
        "function": program,
        "calls": b"".join([struct.pack(f"<{work.tasks + 1}Q", *bounds), *pieces]),
        "items.json": json.dumps(list(items)).encode(),
    }
    return files, definitions.found


def check_initializer(initializer: object, initargs: Sequence[Any]) -> None:
    with _pickling("The initializer or one of its initargs"):
        Definitions().dumps_program(None, initializer, initargs)


@contextmanager
def _pickling(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cure = "Pass plain data, and open files and connections inside the function."
        raise InputError(f"{what} cannot be pickled ({error}). {cure}") from error


class _ShortRepr(reprlib.Repr):
    """It leaves out addresses, by which a repeated request would differ from the first."""

    def __init__(self, *, asks_objects: bool) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self._asks_objects = 2, 80, asks_objects

    def repr_bytes(self, value: bytes, level: int) -> str:
        return repr(value[:20]) + "..." * (len(value) > 20)

    def repr_instance(self, value: object, level: int) -> str:
        if self._asks_objects or isinstance(value, float | bool | os.PathLike | None):
            with suppress(Exception):
                return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
        return f"<{type(value).__name__}>"


# The `repr` of a large object can take much longer than its pickle.
_OF_SMALL_CALLS, _OF_LARGE_CALLS = _ShortRepr(asks_objects=True), _ShortRepr(asks_objects=False)


def _item(call: Call, pickled_bytes: int) -> str:
    """Words the arguments now, since loading them again after a crash might crash the caller too."""
    short = (_OF_SMALL_CALLS if pickled_bytes < _SMALL_CALL_BYTES else _OF_LARGE_CALLS).repr
    try:
        text = ", ".join([*map(short, call[0]), *(f"{name}={short(value)}" for name, value in call[1].items())])
    except Exception:  # reprlib goes by the name of a class, and fails on an integer of many digits.
        return "..."
    return text if len(text) <= _LONGEST_ITEM else f"{text[: _LONGEST_ITEM - 3]}..."


def _import_path(shares_our_files: bool) -> Iterator[str]:
    for folder in (Path(each).absolute() for each in sys.path):
        is_installed = "site-packages" in str(folder) or folder.is_relative_to(Path(sys.base_prefix, sys.platlibdir))
        if folder.is_relative_to(Path.cwd()) and not is_installed:
            yield os.path.relpath(folder)  # The base folder may be at another path by then.
        elif shares_our_files:  # An image has packages of its own, and sees only the base folder.
            yield str(folder)


@cache
def _runner() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN.format(*sys.version_info))
        for name, package in {"gateway_runner": runner, "cloudpickle": cloudpickle}.items():
            for file in sorted(Path(package.__path__[0]).glob("*.py")):
                archive.writestr(zipfile.ZipInfo(f"{name}/{file.name}"), file.read_bytes())
    return buffer.getvalue()
