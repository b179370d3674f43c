"""Reads what `templates/runtime/worker/sampler.sh` writes: the use of CPU, memory, scratch and GPUs over time."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gateway.results import GpuSample, Sample

_NAME = re.compile(r"samples\.(\d+)")
_LINE = re.compile(r"^(\d{1,18}(?: \d{1,18}){8})((?: \d{1,9}:\d{1,9}:\d{1,9})*)\n", re.MULTILINE)


def read_samples(folder: Path) -> dict[int, list[Sample]]:
    """Returns each worker's samples, oldest first, from a job's or a task's folder. Damaged lines are left out."""
    try:
        files = {int(match[1]): folder / match[0] for match in map(_NAME.fullmatch, os.listdir(folder)) if match}
    except OSError:
        return {}
    return {worker: samples for worker, path in sorted(files.items()) if (samples := _read(path))}


def gpu_utilization(samples: Iterable[Sample]) -> float | None:
    """Returns the mean of all GPUs, in percent. Samples lie evenly in time, however often their file was thinned."""
    readings = [gpu.percent for sample in samples for gpu in sample.gpus]
    return round(sum(readings) / len(readings), 1) if readings else None


def _read(path: Path) -> list[Sample]:
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return []
    return [_sample(*match.groups()) for match in _LINE.finditer(text)]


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
