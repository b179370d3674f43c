"""A job's samples as lines of text."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import click

from gateway.cli.terminal import print_table, styled
from gateway.store.samples import Sample, read_samples
from gateway.units import format_size

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_MOST_WORKERS = 4


def show_samples(folder: Path) -> None:
    workers = read_samples(folder)
    for worker, samples in list(workers.items())[:_MOST_WORKERS]:
        click.echo()
        click.echo(styled(f"Use on worker {worker}" if len(workers) > 1 else "Use", bold=True))
        print_table(None, _rows(samples), "  ")
    if len(workers) > _MOST_WORKERS:
        click.echo(f"... and {len(workers) - _MOST_WORKERS} more.")


def sparkline(values: Sequence[float], full: float, merge: Callable[[Sequence[float]], float] = fmean) -> str:
    """`full` is the value of the highest bar, and `merge` makes one bar of several values."""
    count = min(len(values), _WIDTH)
    bars = (merge(values[len(values) * at // count : len(values) * (at + 1) // count]) for at in range(count))
    return "".join(_BARS[min(int(bar * len(_BARS) / (full or 1)), len(_BARS) - 1)] for bar in bars)


def _rows(samples: Sequence[Sample]) -> Iterator[tuple[str, str, str]]:
    yield _percentages("CPU", [sample.cpu_percent for sample in samples])
    peak, limit = max(each.peak_memory_mb for each in samples), max(each.memory_limit_mb for each in samples)
    yield "Memory", sparkline([each.memory_mb for each in samples], limit or peak, max), f"peak {format_size(peak)}"
    if (peak := max(each.peak_scratch_mb for each in samples)) >= 1:
        yield "Scratch", sparkline([each.scratch_mb for each in samples], peak, max), f"peak {format_size(peak)}"
    gpus = [gpu for sample in samples for gpu in sample.gpus]
    for index in sorted({gpu.index for gpu in gpus}):
        yield _percentages(f"GPU {index}", [gpu.percent for gpu in gpus if gpu.index == index])


def _percentages(label: str, values: Sequence[int]) -> tuple[str, str, str]:
    return label, sparkline(values, 100), f"mean {fmean(values):.0f}%"
