"""What is measured while a job runs.

Metrics are the JSON lines that a program appends to `$GATEWAY_JOB_METRICS`, which is the file metrics.WORKER.
Samples are the use of CPU, memory, scratch and GPUs, as `templates/runtime/worker/sampler.sh` writes it.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gateway.results import COUNTERS, GpuSample, Metrics, Sample, is_number
from gateway.store.folders import text_if_any
from gateway.store.secrets import Secrets

_METRICS_FILE = re.compile(r"metrics\.([0-9]+)")
_SAMPLE_FILE = re.compile(r"samples\.(\d+)")
_SAMPLE = re.compile(r"^(\d{1,18}(?: \d{1,18}){8})((?: \d{1,9}:\d{1,9}:\d{1,9})*)\n", re.MULTILINE | re.ASCII)
_NUMBER = re.compile(rb": ?[-0-9][-+.0-9eE]*")
_PARSED_BYTES, _PIECE_BYTES, _MOST_BLOCK_BYTES = 1 << 20, 1 << 14, 1 << 22
_MOST_KEYS = 200
_MOST_WORKERS = 8


class Best(NamedTuple):
    key: str
    is_highest: bool

    def beats(self, value: float, other: float) -> bool:
        return value > other if self.is_highest else value < other


def read_metrics(folder: Path, secrets: Secrets, best: Best | None = None, worker: int | None = None) -> Metrics:
    """Where several workers write a key, the first one's holds. With `best`, the values are those of that moment."""
    metrics, at_best = Metrics(), dict[str, Any]()
    for path in _metrics_files(folder, worker):
        taken = set(metrics.last)
        thinning = 1 if best else max(1, path.stat().st_size / _PARSED_BYTES)
        metrics.thinning = max(metrics.thinning, thinning)
        for line in filter(bytes.strip, _lines(path, thinning)):
            if (entry := _parse(line)) is None:
                metrics.broken_lines += 1
                continue
            for key, value in entry.items():
                if key not in taken and (key in metrics.last or len(metrics.last) < _MOST_KEYS):
                    metrics.last[key] = value
                    if is_number(value):
                        _add_to_history(metrics, key, entry)
            is_measured = best and best.key not in taken and best.key in metrics.last and is_number(entry.get(best.key))
            if best and is_measured and (not at_best or best.beats(entry[best.key], at_best[best.key])):
                at_best = dict(metrics.last)
    metrics.last = {key: _masked(value, secrets) for key, value in (at_best or metrics.last).items()}
    return metrics


def _add_to_history(metrics: Metrics, key: str, entry: dict[str, Any]) -> None:
    metrics.history[key].append(entry[key])
    axis = metrics.axes.get(key) or next(filter(entry.__contains__, COUNTERS), None)
    if axis and is_number(entry.get(axis)):
        metrics.axes[key] = axis
        metrics.steps[key].append(entry[axis])


def _metrics_files(folder: Path, worker: int | None) -> list[Path]:
    workers = []
    with suppress(OSError):
        workers = sorted(int(match[1]) for match in map(_METRICS_FILE.fullmatch, os.listdir(folder)) if match)
    files = (folder / f"metrics.{each}" for each in workers if worker in (None, each))
    return list(islice(filter(Path.is_file, files), _MOST_WORKERS))


def _masked(value: Any, secrets: Secrets) -> Any:
    """A program may write its settings among its metrics."""
    if isinstance(value, dict):
        return {key: _masked(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    return secrets.mask(value) if isinstance(value, str) else value


def _lines(path: Path, thinning: float) -> Iterator[bytes]:
    """Yields the start of each block, and its last line of each form, so that a rare key has its last value too."""
    with path.open("rb") as stream:
        if thinning == 1:
            yield from stream
        while lines := stream.readlines(min(int(thinning * _PIECE_BYTES), _MOST_BLOCK_BYTES)):
            forms = _NUMBER.sub(b"", b"".join(lines)).split(b"\n")
            last_of_each = dict(zip(forms, range(len(lines)), strict=False)).values()
            yield from (lines[at] for at in sorted({*range(round(len(lines) / thinning)), *last_of_each}))


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line, parse_constant=lambda _: None, parse_float=_finite)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def read_samples(folder: Path) -> dict[int, list[Sample]]:
    """Returns each worker's samples, oldest first, from a job's or a task's folder. Damaged lines are left out."""
    found = {}
    with suppress(OSError):
        for match in filter(None, map(_SAMPLE_FILE.fullmatch, os.listdir(folder))):
            found[int(match[1])] = [_sample(*line) for line in _SAMPLE.findall(text_if_any(folder / match[0]))]
    return {worker: samples for worker, samples in sorted(found.items()) if samples}


def gpu_utilization(samples: Iterable[Sample]) -> float | None:
    """Returns the mean of all GPUs, in percent. Samples lie evenly in time, however often their file was thinned."""
    readings = [gpu.percent for sample in samples for gpu in sample.gpus]
    return round(sum(readings) / len(readings), 1) if readings else None


def _sample(numbers: str, gpus: str) -> Sample:
    time, attempt, seconds, cpu, memory, peak_memory, limit, scratch, peak_scratch = map(int, numbers.split())
    return Sample(
        time=time,
        attempt=attempt,
        seconds=seconds,
        cpu_percent=cpu,
        memory_mb=round(memory / 1024, 1),
        peak_memory_mb=round(peak_memory / 1024, 1),
        memory_limit_mb=limit,
        scratch_mb=round(scratch / 1024, 1),
        peak_scratch_mb=round(peak_scratch / 1024, 1),
        gpus=tuple(GpuSample(*map(int, gpu.split(":"))) for gpu in gpus.split()),
    )
