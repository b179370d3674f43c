"""The geometry of a job's graphs and of a run's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from gateway.results import JobDetail, Metrics, Sample
from gateway.util.units import count_of, format_duration, format_size
from gateway.web.plots import curve

NODE_WIDTH, NODE_HEIGHT = 190, 52
_COLUMN, _ROW = 240, 68
_MOST_METRICS = 12


@dataclass(frozen=True)
class Chart:
    """`points` lie in a box of 100 by 100."""

    title: str
    summary: str
    scale: str
    span: str
    points: str


def charts(samples: Sequence[Sample]) -> Iterator[Chart]:
    if not samples:
        return
    yield _percent_chart("CPU", [(each, each.cpu_percent) for each in samples])
    peak = max(each.peak_memory_mb for each in samples)
    top = max(peak, *(each.memory_limit_mb for each in samples))
    yield _chart(
        "Memory", f"peak {format_size(peak)}", [(each, each.memory_mb) for each in samples], top, format_size(top)
    )
    for index in sorted({gpu.index for sample in samples for gpu in sample.gpus}):
        readings = [(each, gpu) for each in samples for gpu in each.gpus if gpu.index == index]
        memory = f", peak {format_size(max(gpu.memory_mb for _, gpu in readings))}"
        yield _percent_chart(f"GPU {index}", [(each, gpu.percent) for each, gpu in readings], memory)
    if (peak := max(each.peak_scratch_mb for each in samples)) >= 1:
        readings_mb = [(each, each.scratch_mb) for each in samples]
        yield _chart("Scratch", f"peak {format_size(peak)}", readings_mb, peak, format_size(peak))


def _percent_chart(title: str, readings: Sequence[tuple[Sample, float]], more: str = "") -> Chart:
    return _chart(title, f"mean {fmean(value for _, value in readings):.0f}%{more}", readings, 100, "100%")


def _chart(title: str, summary: str, readings: Sequence[tuple[Sample, float]], full: float, top: str) -> Chart:
    first = readings[0][0].time - readings[0][0].seconds
    span = max(1, readings[-1][0].time - first)
    spots = [(first, readings[0][1]), *((sample.time, value) for sample, value in readings)]
    points = (f"{100 * (at - first) / span:.2f},{100 - min(100, 100 * value / (full or 1)):.1f}" for at, value in spots)
    return Chart(title, summary, f"0 to {top}", f"over {format_duration(span)}", " ".join(points))


def metric_charts(metrics: Metrics) -> Iterator[Chart]:
    numbers = {name: values for name, values in metrics.history.items() if name != "progress"}
    for name, values in list(numbers.items())[:_MOST_METRICS]:
        low, high = min(values), max(values)
        points = curve(values if values[1:] else values * 2, low, high)
        yield Chart(name, f"last {values[-1]:.6g}", f"{low:.4g} to {high:.4g}", count_of(len(values), "value"), points)


def progress_of(metrics: Metrics) -> float | None:
    last = metrics.history.get("progress", [-1])[-1]
    return last if 0 <= last <= 1 else None


def latest_use(samples: Sequence[Sample]) -> dict[str, float]:
    """Returns percentages, from a worker's last sample."""
    if not samples:
        return {}
    last = samples[-1]
    use: dict[str, float] = {"CPU": last.cpu_percent}
    if last.memory_limit_mb:
        use["Memory"] = 100 * last.memory_mb / last.memory_limit_mb
    return use | ({"GPU": fmean(gpu.percent for gpu in last.gpus)} if last.gpus else {})


@dataclass(frozen=True)
class Graph:
    width: int
    height: int
    nodes: list[tuple[JobDetail, int, int]]
    edges: list[str]
    """SVG paths."""


def run_graph(jobs: Sequence[JobDetail], successors: Mapping[str, str]) -> Graph:
    """Each job stands one column to the right of its last parent. `jobs` has parents first."""
    cells: dict[str, tuple[int, int]] = {}
    filled: Counter[int] = Counter()
    edges = []
    for job in jobs:
        parents = [cells[now] for each in job.parents if (now := successors.get(each, each)) in cells]
        column = max((column + 1 for column, _ in parents), default=0)
        row = max(filled[column], min((row for _, row in parents), default=0))
        cells[job.id], filled[column] = (column, row), row + 1
        edges += [_edge(parent, cells[job.id]) for parent in parents]
    nodes = [(job, cells[job.id][0] * _COLUMN, cells[job.id][1] * _ROW) for job in jobs]
    return Graph(max(x for _, x, _ in nodes) + NODE_WIDTH, max(y for *_, y in nodes) + NODE_HEIGHT, nodes, edges)


def _edge(source: tuple[int, int], target: tuple[int, int]) -> str:
    x, y = source[0] * _COLUMN + NODE_WIDTH, source[1] * _ROW + NODE_HEIGHT // 2
    to_x, to_y = target[0] * _COLUMN, target[1] * _ROW + NODE_HEIGHT // 2
    if target[0] - source[0] == 1:
        return f"M{x},{y} C{x + 25},{y} {to_x - 25},{to_y} {to_x},{to_y}"
    # A long edge runs in the gap between two rows, clear of the jobs that it passes.
    lane = y + _ROW // 2
    leaving = f"M{x},{y} C{x + 25},{y} {x + 15},{lane} {x + 40},{lane}"
    return f"{leaving} H{to_x - 40} C{to_x - 15},{lane} {to_x - 25},{to_y} {to_x},{to_y}"
