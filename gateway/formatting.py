"""States, times, resources, costs and logs as text, for the command line and the dashboard alike."""

import math
import re
import shlex
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gateway.results import (
    Attempt,
    GitSource,
    Job,
    JobDetail,
    Metrics,
    Provenance,
    QosInfo,
    Sample,
    ScheduleInfo,
    Step,
    Task,
)
from gateway.util.units import count_of, format_amount, format_duration, format_gpus, format_size, format_tokens

_DOWN_OR_UP = re.compile(r"\n|\x1b\[([0-9]{0,4})[AF]")
_RATE_UNITS = {"cpu": "CPU", "memory_gb": "GB", "gpu": "GPU", "node": "node"}


def abridged(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if names[most:] else "")


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def describe_values(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={show_value(value)}" for name, value in values.items())


def describe_step(step: Step, most_inputs: int = 10) -> Iterator[tuple[str, str | None]]:
    def with_checksum(name: str, checksum: str | None) -> str:
        return f"{name} (sha256:{checksum[:12]})" if checksum else name

    yield "Values", " ".join(f"{name}={value}" for name, value in (step.params | step.values).items())
    yield "Command", step.command if isinstance(step.command, str) else shlex.join(step.command or ())
    yield "Image", step.image + (f" ({step.image_digest})" if step.image_digest else "")
    yield "Commit", describe_source(step.source)
    for each in step.inputs[:most_inputs]:
        yield "Input", with_checksum(each.path, each.checksum) + (f" from {each.made_by}" if each.made_by else "")
    yield "Input", f"and {len(step.inputs) - most_inputs:,} more" if step.inputs[most_inputs:] else None
    yield from (("Output", with_checksum(name, checksum)) for name, checksum in step.outputs.items())
    yield "After", abridged(step.parents, 5)


def describe_published(found: Provenance) -> str:
    state = "It has changed or gone since it was published." if found.changed else "It is as it was published."
    return f'{found.path} is the output "{found.output}" of the first job below. {state}'


def describe_source(source: GitSource | None) -> str | None:
    return source.commit[:12] + ", with changes that were not committed" * source.dirty if source else None


def state_notes(job: Job | Attempt | Task) -> str:
    note = f"exit {job.exit_code}" if job.reason == "exit_code" and job.exit_code else job.reason
    if isinstance(job, Attempt):
        return note or ""
    if isinstance(job, Task):
        return listing(note, describe_silence(job))
    if job.tasks:
        note = describe_counts(job.tasks)
    return listing("skipped" if job.skipped else note, describe_silence(job), job.stale and "stale")


def describe_silence(job: Job | Task) -> str:
    since = job.silent_since
    return f"silent for {format_duration((datetime.now(UTC) - since).total_seconds())}" if since else ""


def listing(*parts: object) -> str:
    """Leaves out each part whose condition was false."""
    return ", ".join(str(part) for part in parts if part)


def runtime(job: Job | Attempt | Task) -> str:
    if job.started_at is None or job.state in ("lost", "queued"):
        return "-"
    return format_duration(((job.ended_at or datetime.now(UTC)) - job.started_at).total_seconds())


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return f"{format_duration(seconds)} ago" if seconds >= 0 else f"in {format_duration(-seconds)}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def describe_next_slot(schedule: ScheduleInfo) -> str:
    from zoneinfo import ZoneInfo

    if not (moment := schedule.next_slot):
        return "none"
    return f"{moment.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M} {schedule.timezone} ({ago(moment)})"


def _size(amount: int | str) -> str:
    return amount if isinstance(amount, str) else format_size(amount)


def describe_qos(qos: QosInfo) -> str:
    """A QOS that changes nothing gets an empty text."""
    return listing(
        *(_describe_limit(name, most) for name, most in qos.limits.items()),
        qos.usage_factor != 1 and f"tokens count {qos.usage_factor:g} times",
        qos.budget is not None and f"{format_amount(qos.balance or 0)} of {format_amount(qos.budget)} tokens left",
    )


def _describe_limit(name: str, most: int) -> str:
    if name == "timeout":
        return format_duration(most)
    return f"{format_size(most) if name.startswith('memory') else most} {name.replace('_', ' ')}"


def describe_amounts(amounts: Mapping[str, Any]) -> str:
    """Takes limits, defaults, a shape or a job's resources."""
    given = {name: value for name, value in amounts.items() if value is not None}
    return listing(
        "cpu" in given and count_of(given["cpu"], "CPU"),
        given.get("exclusive") and "whole nodes",
        *(f"{_size(given[name])} {name}" for name in ("memory", "shm", "disk") if name in given),
        "gpu" in given and format_gpus(given["gpu"], given.get("gpu_type")),
        "workers" in given and count_of(given["workers"], "worker"),
        "timeout" in given and format_duration(given["timeout"]),
        given.get("stall_timeout") and f"stopped after {format_duration(given['stall_timeout'])} of silence",
        "image" in given and f"image {given['image']}",
    )


def describe_rates(rates: Mapping[str, float]) -> str:
    return ", ".join(f"{format_amount(rate)} per {_RATE_UNITS[name]}" for name, rate in rates.items() if rate) or "none"


def describe_resources(job: JobDetail) -> str:
    asked = job.spec["resources"]
    each = describe_amounts(asked | {"cpu": asked["cpu"] or 1, "gpu": asked["gpu"] or None, "timeout": None})
    workers = f"{job.spec['workers']} workers, each with " if job.spec["workers"] > 1 else ""
    return workers + each + (f"; at most {format_duration(asked['timeout'])}" if asked["timeout"] else "")


def describe_usage(job: JobDetail) -> str:
    usage = job.usage
    return listing(
        usage.elapsed_seconds is not None and f"{format_duration(usage.elapsed_seconds)} elapsed",
        usage.cpu_seconds is not None and f"{format_duration(usage.cpu_seconds)} of CPU",
        usage.peak_memory_mb and f"{format_size(usage.peak_memory_mb)} peak memory",
    )


def describe_efficiency(job: JobDetail) -> str:
    shares = {"CPU": job.usage.cpu_efficiency, "memory": job.usage.memory_efficiency, "GPU": job.usage.gpu_utilization}
    return ", ".join(f"{share:.0f}% of its {name}" for name, share in shares.items() if share is not None)


def describe_cost(job: JobDetail) -> str:
    spent, total = job.cost.spent, job.cost.estimated_total
    if spent is None:
        return ""
    words = format_tokens(spent)
    if not job.state.ended:
        words += " so far" + ("" if total is None else f", {format_amount(total)} at the time limit")
    return words + (f" (account {job.account})" if job.account else "")


def progress_of(metrics: Metrics) -> float | None:
    last = (metrics.history.get("progress") or [-1])[-1]
    return last if 0 <= last <= 1 else None


def describe_progress(job: JobDetail, share: float) -> str:
    """Adds the time left, if the rest goes as fast as all attempts have so far. A silent job may never get there."""
    seconds = job.usage.elapsed_seconds if job.state == "running" and not job.silent_since else None
    left = seconds * (1 - share) / share if seconds and 1e-6 < share < 1 else None
    return f"{share:.0%}" + (f", about {format_duration(math.ceil(left))} left" if left else "")


def describe_suggestion(job: JobDetail) -> str:
    fields = ", ".join(f"{name}: {value}" for name, value in job.suggested_resources.items())
    return fields and f"It used far less than it asked. Try resources: {{{fields}}}"


def show_value(value: object) -> str:
    """Formats a metric, or a task's variable."""
    if value is None:
        return "-"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text.replace("\n", " ").replace("\t", " ")[:60]


def show_metric(last: Mapping[str, object], name: str) -> str:
    """One that has become NaN must not look like one that was never written."""
    return "not a number" if name in last and last[name] is None else show_value(last.get(name))


def describe_build(spec: Mapping[str, Any]) -> str:
    """Says what the job's image was built from, or what was added to it."""
    parts = {name: value for name, value in (spec.get("build") or {}).items() if value}
    return "; ".join(
        f"{name}: {value if isinstance(value, str) else abridged(list(value), 10)}" for name, value in parts.items()
    )


@dataclass
class Interleaver:
    """Keeps one stream from writing over another's lines.

    It ends a line that the other has left open, and lets the cursor go up only through lines of the stream's own.
    """

    open_in: Hashable = None
    _last: Hashable = None
    _own_rows: float = math.inf

    def __call__(self, stream: Hashable, text: str) -> str:
        if not text:
            return text
        interrupts = self.open_in not in (None, stream) and not text.startswith("\n")
        if self._last not in (None, stream):
            self._own_rows = -1 if self.open_in is not None and not interrupts else 0
        self.open_in, self._last = None if text.endswith("\n") else stream, stream
        if "\x1b[" in text and self._own_rows < math.inf:
            text = _DOWN_OR_UP.sub(self._move, text)
        else:
            self._own_rows += text.count("\n")
        return "\n" * interrupts + text

    def _move(self, found: re.Match[str]) -> str:
        rows = 1 if found[0] == "\n" else -int(found[1] or 1)
        if self._own_rows + rows < 0:
            return ""
        self._own_rows += rows
        return found[0]


class UseGraph(NamedTuple):
    title: str
    summary: str
    readings: Sequence[tuple[Sample, float]]
    top: float = 100
    is_size: bool = False


def use_graphs(samples: Sequence[Sample]) -> Iterator[UseGraph]:
    if not samples:
        return
    cpu = [(each, each.cpu_percent) for each in samples]
    yield UseGraph("CPU", _mean(cpu), cpu)
    memory = [(each, each.memory_mb) for each in samples]
    peak = max(each.peak_memory_mb for each in samples)
    top = max(peak, *(each.memory_limit_mb for each in samples))
    yield UseGraph("Memory", f"peak {format_size(peak)}", memory, top, is_size=True)
    if (peak := max(each.peak_scratch_mb for each in samples)) >= 1:
        scratch = [(each, each.scratch_mb) for each in samples]
        yield UseGraph("Scratch", f"peak {format_size(peak)}", scratch, peak, is_size=True)
    gpus = [(each, gpu) for each in samples for gpu in each.gpus]
    for index in sorted({gpu.index for _, gpu in gpus}):
        busy = [(each, gpu.percent) for each, gpu in gpus if gpu.index == index]
        peak = max(gpu.memory_mb for _, gpu in gpus if gpu.index == index)
        yield UseGraph(f"GPU {index}", f"{_mean(busy)}, peak {format_size(peak)}", busy)


def _mean(readings: Sequence[tuple[Sample, float]]) -> str:
    return f"mean {sum(percent for _, percent in readings) / len(readings):.0f}%"
