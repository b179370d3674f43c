"""The files through which a job gets its calls, and gives their outcomes.

"calls" starts with where each task's calls are, 8 bytes for each. A task's result is a series of pickled lists of
outcomes, which together have one for each call that was made.
"""

import json
import os
import pickle
import signal
from collections.abc import Mapping
from typing import Any

RESULT = "result.pickle"

Outcome = tuple[bytes | int | None, str]
"""It is one of these:

- The pickled value and no text, or the pickled exception and its traceback.
- The status of an interpreter that has died in the call, as a shell has it, and its last stack.
- None, and why the initializer has failed.
"""


def given(name: str) -> str:
    return os.path.join(os.environ["GATEWAY_GIVEN"], name)


def about_the_calls() -> Any:
    with open(given("calls.json"), "rb") as file:
        return json.load(file)


def as_record(outcome: Outcome) -> bytes:
    return pickle.dumps([outcome])


def pairs_in(words: bytes) -> dict[str, str]:
    """Reads variables that each end with a NUL."""
    pairs = (word.partition("=") for word in os.fsdecode(words).split("\0"))
    return {name: value for name, _, value in pairs if name}


def as_words(variables: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{name}={value}\0" for name, value in variables.items()))


def describe_death(status: int) -> str:
    """Returns words that follow the name of what has died."""
    try:
        return f"was killed by {signal.Signals(status - 128).name}"
    except ValueError:
        return f"ended its interpreter with exit code {status}"
