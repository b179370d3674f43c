"""Finds the thresholds that a job has crossed. Each gives one alert for each job."""

import time
from collections.abc import Collection, Iterator, Sequence

from gateway.alerts.message import Alert, heading
from gateway.lifecycle.states import ON_NODES
from gateway.results import Sample
from gateway.spec.sections import Notify, level_in_mb
from gateway.store.measurements import read_samples
from gateway.store.tables import AttemptRow, JobRow
from gateway.util.units import format_duration, format_size

IDLE_SECONDS = 300
_SAMPLED = ("memory_above", "disk_above", "cpu_below", "gpu_below")


def _alert(job: JobRow, name: str, when: float, words: str, attempt: int | None = None) -> Alert:
    text = f"{heading(job.name, job.id)} {words}"
    return Alert(f"{job.id}.{name}", name, when, text, attempt, command=f"gateway status {job.id}")


def too_long(job: JobRow, notify: Notify, attempts: Sequence[AttemptRow]) -> Iterator[Alert]:
    if not (limit := notify.running_longer_than):
        return
    left: float = limit
    runs: list[AttemptRow | JobRow] = [*attempts] or [job]
    for run in runs:
        end = run.ended_at or (time.time() if run.state in ON_NODES else None)
        if run.started_at and end and run.state != "lost":
            if end - run.started_at > left:
                words = f"has run for longer than {format_duration(limit)}."
                yield _alert(job, "running_longer_than", run.started_at + left, words)
                return
            left -= end - run.started_at


def crossed(job: JobRow, notify: Notify, disk_mb: int, sent: Collection[str]) -> Iterator[Alert]:
    unmet = [name for name in _SAMPLED if getattr(notify, name) and f"{job.id}.{name}" not in sent]
    if not unmet:
        return
    # A link leads to a task of the sweep that this one retries.
    tasks = sorted(path for path in job.files.path.glob("tasks/*") if not path.is_symlink())
    for folder in (job.files.path, *tasks):
        task = "" if folder == job.files.path else f" of task {folder.name}"
        for worker, samples in read_samples(folder).items():
            for name in list(unmet):
                if breach := next(_breaches(notify, disk_mb, name, samples), None):
                    unmet.remove(name)
                    sample, words = breach
                    words += f" on worker {worker}{task}."
                    yield _alert(job, name, sample.time, words, sample.attempt)
        if not unmet:
            return


def _breaches(notify: Notify, disk_mb: int, name: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str]]:
    threshold = getattr(notify, name)
    if name == "memory_above":
        for sample in samples:
            if 0 < (level := level_in_mb(threshold, sample.memory_limit_mb)) < sample.peak_memory_mb:
                yield sample, f"used {format_size(sample.peak_memory_mb)} of memory, above {format_size(level)},"
    elif name == "disk_above":
        level = level_in_mb(threshold, disk_mb)
        for sample in samples:
            if sample.peak_scratch_mb > level:
                yield sample, f"used {format_size(sample.peak_scratch_mb)} of scratch, above {format_size(level)},"
    elif name == "cpu_below":
        yield from _idle([(sample, sample.cpu_percent) for sample in samples], threshold, "its CPUs")
    else:
        for index in sorted({gpu.index for sample in samples for gpu in sample.gpus}):
            readings = [(sample, gpu.percent) for sample in samples for gpu in sample.gpus if gpu.index == index]
            yield from _idle(readings, threshold, f"GPU {index}")


def _idle(readings: Sequence[tuple[Sample, int]], level: float, what: str) -> Iterator[tuple[Sample, str]]:
    first: Sample | None = None
    for sample, percent in readings:
        if percent >= level:
            first = None
            continue
        first = first if first and first.attempt == sample.attempt else sample
        if sample.time - first.time + first.seconds >= IDLE_SECONDS:
            yield sample, f"used under {level:g}% of {what} for {format_duration(IDLE_SECONDS)}"
