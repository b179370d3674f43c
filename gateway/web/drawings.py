"""The geometry of a job's charts, a sweep's plots and a run's graph."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from gateway.formatting import show_metric, use_graphs
from gateway.results import COUNTERS, JobDetail, Metrics, Result, Sample, is_number
from gateway.util.units import format_duration, format_size

_MOST_DOTS, _MOST_POINTS = 2000, 200
_SPAN_FOR_LOGARITHM = 100

Cell = tuple[int, int]
Span = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """All points lie in a box of 100 by 100. `left` and `right` are written below it."""

    title: str
    summary: str
    left: str
    right: str
    area: str = ""
    dots: Sequence[tuple[float, float, str]] = ()
    """Each comes with what it stands for."""
    curves: Sequence[tuple[int | None, str]] = ()
    """Each comes after its task."""


def charts(samples: Sequence[Sample]) -> Iterator[Chart]:
    for graph in use_graphs(samples):
        first, first_value = graph.readings[0]
        start = first.time - first.seconds
        spots = [(0, first_value), *((sample.time - start, value) for sample, value in graph.readings)]
        span = max(1, spots[-1][0])
        full = graph.top or 1
        points = (f"{100 * at / span:.2f},{100 - min(100, 100 * value / full):.1f}" for at, value in spots)
        top = format_size(graph.top) if graph.is_size else "100%"
        yield Chart(graph.title, graph.summary, f"0 to {top}", f"over {format_duration(span)}", " ".join(points))


def metric_charts(metrics: Metrics) -> Iterator[Chart]:
    """A counter that is the axis of others gets no chart of its own."""
    axes = {axis for name, axis in metrics.axes.items() if name != axis}
    for name, last in metrics.last.items():
        if name in ("progress", *axes):
            continue
        if not (values := metrics.history.get(name)):
            yield from [Chart(name, f"last {show_metric(metrics.last, name)}", "", "")] * (last is None)
        else:
            low, high = min(values), max(values)
            axis, (places,) = _axis_of(name, [metrics])
            first, last = min(places), max(places)
            points = _curve(places, values, (first, last), (low, high)) if last > first else "0,50 100,50"
            summary = f"last {show_metric(metrics.last, name)}"
            yield Chart(name, summary, f"{low:.4g} to {high:.4g}", f"{axis} {first:,.10g} to {last:,.10g}", points)


def latest_use(samples: Sequence[Sample]) -> dict[str, float]:
    """Returns percentages, from a worker's last sample."""
    if not samples:
        return {}
    last = samples[-1]
    use: dict[str, float] = {"CPU": last.cpu_percent}
    if last.memory_limit_mb:
        use["Memory"] = 100 * last.memory_mb / last.memory_limit_mb
    return use | ({"GPU": fmean(gpu.percent for gpu in last.gpus)} if last.gpus else {})


def names_of_numbers(results: Sequence[Result], tasks: Iterable[Metrics]) -> list[str]:
    """Counters come last, since they say least. A metric that has ended as NaN still has its curve."""
    names = {name: None for each in results for name, value in each.metrics.items() if is_number(value)}
    names |= {name: None for each in tasks for name in each.history}
    return sorted((name for name in names if name != "progress"), key=COUNTERS.__contains__)


def scatter_plots(results: Sequence[Result], against: str, names: Sequence[str]) -> Iterator[Chart]:
    """Plots each metric's last value against a variable."""
    for name in names:
        if not (having := [each for each in results if is_number(each.metrics.get(name))]):
            continue
        having.sort(key=lambda each: each.task or 0)
        shown = having[:: math.ceil(len(having) / _MOST_DOTS)]
        labels = [each.values.get(against, "") for each in shown]
        values = [each.metrics[name] for each in shown]
        places, is_logarithmic = _places(labels)
        dots = [
            (x, 100 - y, f"Task {each.task}: {against}={label}, {name}={each.metrics[name]:.6g}")
            for each, label, x, y in zip(shown, labels, _shares(places), _shares(values), strict=True)
        ]
        left, right = (labels[places.index(end(places))] for end in (min, max))
        title = f"{'metrics.' * (name == against)}{name} by {against or 'task'}" + " (logarithmic)" * is_logarithmic
        some = f", {len(shown):,} of {len(results):,} tasks" * (len(shown) < len(results))
        yield Chart(title, f"{min(values):.4g} to {max(values):.4g}{some}", left, right, dots=dots)


def curve_plots(tasks: Mapping[int | None, Metrics], names: Sequence[str]) -> Iterator[Chart]:
    """Plots each metric that was written more than once. All tasks share both axes, so a short one ends early."""
    for name in names:
        series = [each.history.get(name, []) for each in tasks.values()]
        if any(values[1:] for values in series):
            axis, places = _axis_of(name, tasks.values())
            (first, last), (low, high) = ((min(chain(*each)), max(chain(*each))) for each in (places, series))
            lines = (_curve(*each, (first, last), (low, high)) for each in zip(places, series, strict=True))
            ends = f"{axis} {first:,.10g}", f"{last:,.10g}"
            yield Chart(
                f"{name} as it went", f"{low:.4g} to {high:.4g}", *ends, curves=list(zip(tasks, lines, strict=True))
            )


def _axis_of(name: str, tasks: Collection[Metrics]) -> tuple[str, list[list[float]]]:
    """Returns its name, and the places of each task's values. It is their counter if all have the same one."""
    values, steps = [each.history.get(name, []) for each in tasks], [each.steps.get(name, []) for each in tasks]
    axes = {each.axes[name] for each in tasks if name in each.axes} - {name}
    if len(axes) == 1 and list(map(len, steps)) == list(map(len, values)):
        return axes.pop(), steps
    return "value", [
        [round(1 + at * each.thinning) for at in range(len(own))] for each, own in zip(tasks, values, strict=True)
    ]


def _curve(places: Sequence[float], values: Sequence[float], width: Span, height: Span) -> str:
    points = list(zip(places, values, strict=True))
    kept = [*points[: -1 : math.ceil(len(points) / _MOST_POINTS) or 1], *points[-1:]]
    across, up = _shares([*width, *(x for x, _ in kept)]), _shares([*height, *(y for _, y in kept)])
    return " ".join(f"{x},{100 - y:.1f}" for x, y in zip(across[2:], up[2:], strict=True))


def _shares(values: Sequence[float]) -> list[float]:
    """The lowest value gets 0, and the highest 100."""
    low = min(values, default=0)
    high = max(values, default=0)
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


def run_graph(jobs: Sequence[JobDetail], successors: Mapping[str, str]) -> Iterator[tuple[JobDetail, Cell, list[Cell]]]:
    """Yields each job with its cell, one column to the right of its last parent, and with its parents' cells."""
    cells: dict[str, Cell] = {}
    filled: Counter[int] = Counter()
    for job in jobs:
        parents = [cells[now] for each in job.parents if (now := successors.get(each, each)) in cells]
        column = max((column + 1 for column, _ in parents), default=0)
        row = max(filled[column], min((row for _, row in parents), default=0))
        cells[job.id] = (column, row)
        filled[column] = row + 1
        yield job, (column, row), parents
