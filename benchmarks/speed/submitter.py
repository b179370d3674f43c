"""Prints the median seconds of `Gateway.submit` in a running program, and of a bare sbatch taken in turns with it."""

import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

from gateway import Gateway, JobSpec


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


gateway, spec = Gateway(), JobSpec(name="job", image="busybox", command="true")
gateway.submit(spec)
rounds = [
    (
        seconds_of(lambda: gateway.submit(spec)),
        seconds_of(lambda: subprocess.check_output(["sbatch", "--output=/dev/null", "--wrap=true"])),
    )
    for _ in range(int(sys.argv[1]))
]
print(*map(median, zip(*rounds, strict=True)))
