"""How much of what it held a job used, and what it might ask for next time."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gateway.jobs import Usage
from gateway.operations.costs import Holding
from gateway.spec.launcher import Launcher
from gateway.units import MB_PER_GB, format_duration, format_size

_FAR_LESS = 25
_HEADROOM = 1.5
_SHORTEST_SUGGESTED = 600


def percentage(pairs: Iterable[tuple[float, float]]) -> float | None:
    """Of pairs of what was used and what was held."""
    used, held = map(sum, zip((0.0, 0.0), *pairs, strict=True))
    return round(100 * used / held, 1) if held else None


def cpu_use(holding: Holding) -> tuple[float, float]:
    used = holding.attempt.cpu_seconds
    return (0, 0) if used is None or not holding.seconds else (used, holding.resources["cpu"] * holding.seconds)


def memory_use(holding: Holding) -> tuple[float, float]:
    """Accounting gives the peak of the largest process, which stands for each worker's."""
    peak, held, seconds = holding.attempt.peak_memory_mb, holding.resources.get("mem"), holding.seconds or 0
    return (peak * holding.resources["node"] * seconds, held * seconds) if peak and held else (0, 0)


def better_request(spec: Mapping[str, Any], usage: Usage, held: Sequence[Holding], *, sweep: bool) -> dict[str, Any]:
    """For a job that succeeded: the fields of `resources` of which it used far less than it asked."""
    asked, better = spec["resources"], {}
    processes = Launcher.model_construct(**spec["launcher"]).processes(asked["gpu"])
    if usage.cpu_efficiency is not None and usage.cpu_efficiency < _FAR_LESS and asked["cpu"]:
        better["cpu"] = max(processes, math.ceil(asked["cpu"] * usage.cpu_efficiency / 100 * _HEADROOM))
    peak = (usage.peak_memory_mb or 0) * processes
    if peak and asked["memory"] and 100 * peak / asked["memory"] < _FAR_LESS:
        better["memory"] = math.ceil(peak * _HEADROOM / MB_PER_GB) * MB_PER_GB
    seconds = sum(each.seconds or 0 for each in held)
    if held and not sweep and asked["timeout"] and 100 * seconds / asked["timeout"] < _FAR_LESS:
        better["timeout"] = math.ceil(2 * seconds / _SHORTEST_SUGGESTED or 1) * _SHORTEST_SUGGESTED
    spell: dict[str, Callable[[int], Any]] = {"cpu": int, "memory": format_size, "timeout": format_duration}
    return {name: spell[name](amount) for name, amount in better.items() if amount < asked[name]}
