"""Turns calls into the command and the files of a job. `runner.py` is the other end."""

import io
import json
import os
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import cloudpickle

from gateway.errors import InputError

Call = tuple[Sequence[Any], Mapping[str, Any]]

# Any Python can read this, and code is pickled in a form that changes with every minor version.
_MAIN = """import sys
if sys.version_info[:2] != ({0}, {1}):
    sys.exit("gateway: the job has Python %d.%d, and the function comes from {0}.{1}. " % sys.version_info[:2]
        + "Use an image like python:{0}.{1}.")
import gateway_runner
sys.exit(gateway_runner.main())
"""
_FIND_PYTHON = (
    'for p; do command -v "$p" >/dev/null && exec "$p" "$GATEWAY_GIVEN/runner.zip"; done; echo "$0" >&2; exit 127'
)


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


def as_files(
    function: Callable[..., Any], calls: Sequence[Call], chunksize: int, *, contained: bool
) -> dict[str, bytes]:
    try:
        chunks = (calls[start : start + chunksize] for start in range(0, len(calls), chunksize))
        pieces = list(map(cloudpickle.dumps, (function, *chunks)))
    except Exception as error:
        cure = "Pass plain data, and open files and connections inside the function."
        raise InputError(f"The function or an argument cannot be pickled ({error}). {cure}") from error
    tasks = len(pieces) - 1
    starts = list(accumulate(map(len, pieces[:-1]), initial=8 * tasks))[1:]
    about = {"calls": len(calls), "chunksize": chunksize, "tasks": tasks, "path": list(_import_path(contained))}
    return {
        "runner.zip": _runner(),
        "calls.json": json.dumps(about).encode(),
        "calls": b"".join([struct.pack(f"<{tasks}Q", *starts), *pieces]),
    }


def _import_path(contained: bool) -> Iterator[str]:
    for folder in (Path(each).absolute() for each in sys.path):
        is_installed = "site-packages" in str(folder) or folder.is_relative_to(Path(sys.base_prefix, sys.platlibdir))
        if folder.is_relative_to(Path.cwd()) and not is_installed:
            yield os.path.relpath(folder)  # The base folder may be at another path by then.
        elif not contained:  # An image has packages of its own, and sees only the base folder.
            yield str(folder)


@cache
def _runner() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN.format(*sys.version_info))
        archive.writestr(zipfile.ZipInfo("gateway_runner.py"), Path(__file__).with_name("runner.py").read_bytes())
        for file in sorted(Path(cloudpickle.__file__).parent.glob("*.py")):
            archive.writestr(zipfile.ZipInfo(f"cloudpickle/{file.name}"), file.read_bytes())
    return buffer.getvalue()
