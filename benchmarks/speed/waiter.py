"""waiter.py RUN SECONDS: waits like `gateway wait`, and prints the time at which it learns of each success."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from gateway import Gateway, WaitTimeoutError

noticed: list[float] = []


def note(counts: Mapping[str, int]) -> None:
    noticed.extend([time.time()] * (counts.get("succeeded", 0) - len(noticed)))


with suppress(WaitTimeoutError):
    Gateway().wait([sys.argv[1]], timeout=float(sys.argv[2]), progress=note)
print(*noticed)
