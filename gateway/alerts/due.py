"""Works out a job's alerts from its events and samples. The same facts always give the same ids."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.formatting import describe_counts
from gateway.lifecycle.states import ON_NODES
from gateway.results import Run, Sample
from gateway.spec.sections import Notify, level_in_mb
from gateway.store.measurements import read_samples
from gateway.store.tables import AttemptRow, EventRow, JobRow
from gateway.util.units import format_duration, format_size

IDLE_SECONDS = 300
_SAMPLED = ("memory_above", "disk_above", "cpu_below", "gpu_below")
_VERBS = {"requeued": "was requeued", "cancelled": "was cancelled", "lost": "is lost"}


@dataclass(frozen=True)
class Alert:
    id: str
    event: str
    time: float
    words: str
    attempt: int | None = None


@dataclass(frozen=True)
class Watched:
    """This job has a webhook."""

    job: JobRow
    notify: Notify
    run_name: str
    disk_mb: int = 0
    events: Sequence[EventRow] = ()
    attempts: Sequence[AttemptRow] = ()
    run: Run | None = None
    """The webhook of a whole run has it. `job` is then the run's first, whose folder notes the alert."""


def due_alerts(watched: Watched, sent: Collection[str]) -> list[Alert]:
    """The oldest comes first. A threshold gives one alert for each job."""
    if watched.run:
        return [alert for alert in _end_of_run(watched.run, watched.notify) if alert.id not in sent]
    found = {each.id: each for each in (*_too_long(watched), *_thresholds(watched, sent), *_events(watched))}
    return sorted((each for each in found.values() if each.id not in sent), key=lambda each: each.time)


def _end_of_run(run: Run, notify: Notify) -> Iterator[Alert]:
    """After a retry it has another end, and another alert."""
    if run.state in notify.events and run.ended_at:
        words = f"{_VERBS.get(run.state, run.state)}: {describe_counts(run.counts)}."
        yield Alert(f"{run.id}.{run.state}.{run.retried}", run.state.value, run.ended_at.timestamp(), words)


def _events(watched: Watched) -> Iterator[Alert]:
    for event in watched.events:
        if event.kind in watched.notify.events:
            words = f"{_VERBS.get(event.kind, event.kind)}. {event.message or ''}".strip()
            alert_id = f"{event.job_id}.{event.kind}.{event.attempt or 0}"
            yield Alert(alert_id, event.kind, event.time, words, event.attempt)


def _too_long(watched: Watched) -> Iterator[Alert]:
    job, limit = watched.job, watched.notify.running_longer_than
    if not limit:
        return
    left: float = limit
    runs: list[AttemptRow | JobRow] = [*watched.attempts] or [job]
    for run in runs:
        end = run.ended_at or (time.time() if run.state in ON_NODES else None)
        if run.started_at and end and run.state != "lost":
            if end - run.started_at > left:
                words = f"has run for longer than {format_duration(limit)}."
                yield Alert(f"{job.id}.running_longer_than", "running_longer_than", run.started_at + left, words)
                return
            left -= end - run.started_at


def _thresholds(watched: Watched, sent: Collection[str]) -> Iterator[Alert]:
    job = watched.job
    unmet = [name for name in _SAMPLED if getattr(watched.notify, name) and f"{job.id}.{name}" not in sent]
    if not unmet:
        return
    # A link leads to a task of the sweep that this one retries.
    tasks = sorted(path for path in Path(job.folder).glob("tasks/*") if not path.is_symlink())
    for folder in (Path(job.folder), *tasks):
        task = "" if folder == Path(job.folder) else f" of task {folder.name}"
        for worker, samples in read_samples(folder).items():
            for name in list(unmet):
                if breach := next(_breaches(watched, name, samples), None):
                    unmet.remove(name)
                    sample, words = breach
                    words += f" on worker {worker}{task}."
                    yield Alert(f"{job.id}.{name}", name, sample.time, words, sample.attempt)
        if not unmet:
            return


def _breaches(watched: Watched, name: str, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str]]:
    """Yields each sample that crosses the threshold of that name, with the words for it."""
    threshold = getattr(watched.notify, name)
    if name == "memory_above":
        for sample in samples:
            if 0 < (level := level_in_mb(threshold, sample.memory_limit_mb)) < sample.peak_memory_mb:
                yield sample, f"used {format_size(sample.peak_memory_mb)} of memory, above {format_size(level)},"
    elif name == "disk_above":
        level = level_in_mb(threshold, watched.disk_mb)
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
