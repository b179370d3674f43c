"""Runs in the job, from an archive that holds cloudpickle too. It needs only Python.

The file "calls" starts with where each task's calls are, 8 bytes for each, and then has the function.
"""

import json
import os
import pickle
import struct
import sys
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle


def main() -> int:
    given = os.environ["GATEWAY_GIVEN"]
    with open(os.path.join(given, "calls.json")) as file:
        about = json.load(file)
    path = os.path.join(os.environ["GATEWAY_JOB_OUTPUT_DIR"], "result.pickle")
    if is_first := os.environ.get("RANK", os.environ["NODE_RANK"]) == "0":
        with suppress(FileNotFoundError):
            os.remove(path)  # An earlier attempt's.
    sys.path[1:1] = [os.getcwd(), *map(os.path.abspath, about["path"])]
    with open(os.path.join(given, "calls"), "rb") as stream:
        stream.seek(8 * int(os.environ.get("GATEWAY_JOB_TASK_INDEX", "0")))
        (start,) = struct.unpack("<Q", stream.read(8))
        try:
            stream.seek(8 * about["tasks"])
            function = pickle.load(stream)
            stream.seek(start)
            outcomes = [_call(function, arguments, options) for arguments, options in pickle.load(stream)]
        except Exception as error:  # A module that the image lacks.
            outcomes = [_failure(error)] * about["chunksize"]
    failed = any(trace for _, trace in outcomes)
    if failed or is_first:
        with open(partial := f"{path}.{os.urandom(4).hex()}", "wb") as result:
            pickle.dump(outcomes, result)
        os.replace(partial, path)
    return int(failed)


def _call(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[bytes, str]:
    """Returns the value or the error, pickled, and the error's traceback."""
    try:
        return cloudpickle.dumps(function(*arguments, **options)), ""
    except (Exception, SystemExit) as error:
        return _failure(error)


def _failure(error: BaseException) -> tuple[bytes, str]:
    trace = "".join(traceback.format_exception(error))
    sys.stderr.write(trace)
    try:
        return cloudpickle.dumps(error if isinstance(error, Exception) else None), trace
    except Exception:
        return pickle.dumps(None), trace
