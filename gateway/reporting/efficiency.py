"""What was used of what was held, and the request that would have fitted, for users and for admins."""

import math
from collections.abc import Iterable

from gateway.util.units import MB_PER_GB

Use = tuple[float, float]
"""It has what was used and what was held, each times the seconds. Both are 0 for what was not measured."""

_HEADROOM = 1.5
_SHORTEST_LIMIT = 600


def cpu_use(cpu_seconds: float | None, cpus: float, seconds: float) -> Use:
    """Slurm counts whole seconds, so a short job may seem to have used more than it had."""
    return (0, 0) if cpu_seconds is None else (min(cpu_seconds, cpus * seconds), cpus * seconds)


def memory_use(peak_mb: float | None, held_mb: float | None, seconds: float) -> Use:
    """A peak may be above what was held: it is an estimate for several processes, or that of a grown retry."""
    return (min(peak_mb, held_mb) * seconds, held_mb * seconds) if peak_mb and held_mb else (0, 0)


def percentage(uses: Iterable[Use]) -> float | None:
    used, held = map(sum, zip((0.0, 0.0), *uses, strict=True))
    return round(100 * used / held, 1) if held else None


def fitting_cpus(busy: float) -> int:
    return max(1, math.ceil(busy * _HEADROOM))


def fitting_gpus(busy: float) -> int:
    """A job whose GPUs never worked needs none."""
    return math.ceil(busy * _HEADROOM)


def fitting_memory(peak_mb: float) -> int:
    return math.ceil(peak_mb * _HEADROOM / MB_PER_GB) * MB_PER_GB


def fitting_timeout(seconds: float) -> int:
    return math.ceil(2 * seconds / _SHORTEST_LIMIT or 1) * _SHORTEST_LIMIT
