"""The geometry of a sweep's plots. Points lie in a box of 100 by 100."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gateway.results import Metrics, Result, is_number

MOST_CURVES = 8
_MOST_PLOTS, _MOST_DOTS, _MOST_POINTS = 6, 2000, 200
_SPAN_FOR_LOGARITHM = 100


@dataclass(frozen=True)
class Plot:
    title: str
    left: str
    right: str
    low: float
    high: float
    dots: list[tuple[float, float, str]] = field(default_factory=list)
    """Each comes with what it stands for."""
    curves: dict[int | None, str] = field(default_factory=dict)
    """The keys are tasks."""


def scatter_plots(results: Sequence[Result], against: str) -> Iterator[Plot]:
    """Plots each metric's last value against a variable."""
    names = dict.fromkeys(name for each in results for name, value in each.metrics.items() if is_number(value))
    for name in [name for name in names if name != "progress"][:_MOST_PLOTS]:
        having = sorted(
            (each for each in results if is_number(each.metrics.get(name))), key=lambda each: each.task or 0
        )
        shown = having[:: math.ceil(len(having) / _MOST_DOTS)]
        labels, values = [each.values.get(against, "") for each in shown], [each.metrics[name] for each in shown]
        places, is_logarithmic = _places(labels)
        about = (
            f"Task {each.task}: {against}={label}, {name}={each.metrics[name]:.6g}"
            for each, label in zip(shown, labels, strict=True)
        )
        dots = [(x, 100 - y, words) for x, y, words in zip(shares(places), shares(values), about, strict=True)]
        left, right = (labels[places.index(end(places))] for end in (min, max))
        title = f"{name} by {against or 'task'}" + " (logarithmic)" * is_logarithmic
        yield Plot(title, left, right, min(values), max(values), dots=dots)


def curve_plots(tasks: Mapping[int | None, Metrics]) -> Iterator[Plot]:
    """Plots each metric that was written more than once, from its first value to its last."""
    names = dict.fromkeys(name for each in tasks.values() for name, values in each.history.items() if values[1:])
    for name in [name for name in names if name != "progress"][:_MOST_PLOTS]:
        series = {task: each.history.get(name, []) for task, each in tasks.items()}
        low, high = (end(value for values in series.values() for value in values) for end in (min, max))
        curves = {task: curve(values, low, high) for task, values in series.items()}
        yield Plot(f"{name} as it went", "first", "last", low, high, curves=curves)


def curve(values: Sequence[float], low: float, high: float) -> str:
    kept = [*values[: -1 : math.ceil(len(values) / _MOST_POINTS) or 1], *values[-1:]]
    heights = shares([low, high, *kept])[2:]
    return " ".join(f"{x},{100 - y:.1f}" for x, y in zip(shares(range(len(kept))), heights, strict=True))


def shares(values: Sequence[float]) -> list[float]:
    """The lowest value gets 0, and the highest 100."""
    low, high = min(values, default=0), max(values, default=0)
    return [round(100 * (value - low) / (high - low), 1) if high > low else 50 for value in values]


def _places(labels: Sequence[str]) -> tuple[list[float], bool]:
    """Numbers stand at their value, or its logarithm, and words side by side."""
    try:
        numbers = list(map(float, labels))
    except ValueError:
        numbers = [math.nan]
    if not all(map(is_number, numbers)):
        order = {label: at for at, label in enumerate(dict.fromkeys(labels))}
        return [order[label] for label in labels], False
    steps = sorted(set(numbers))
    # 1, 2, 3 ... 1000 spans as much as 1, 10, 100, 1000 does.
    is_wide = steps[0] > 0 and steps[-1] / steps[0] >= _SPAN_FOR_LOGARITHM and steps[len(steps) // 2] < steps[-1] / 4
    return ([math.log(number) for number in numbers], True) if is_wide else (numbers, False)
