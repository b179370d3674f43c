"""A call that redirects or closes its output must not take the next call's, or make its `print` fail."""

import os
import sys
from contextlib import suppress

_NAMES = {1: "stdout", 2: "stderr"}


class Streams:
    """Notes where standard output and error go."""

    def __init__(self) -> None:
        self._streams = {number: getattr(sys, name) for number, name in _NAMES.items()}
        self._copies: dict[int, int] = {}
        for number in _NAMES:
            with suppress(OSError):  # The initializer has closed it.
                self._copies[number] = os.dup(number)

    def restore(self) -> None:
        for number, copy in self._copies.items():
            name, stream = _NAMES[number], self._streams[number]
            with suppress(Exception):
                getattr(sys, name).flush()
            setattr(sys, name, stream)  # The one that this frees may close the descriptor, or this stream's buffer.
            os.dup2(copy, number)
            try:
                stream.flush()
            except ValueError:  # It is closed or detached.
                self._streams[number] = open(number, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
                setattr(sys, name, self._streams[number])
            except Exception:  # The initializer may have put anything there.
                pass
