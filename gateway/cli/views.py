"""Jobs and tasks as a terminal shows them."""

import csv
import io
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from itertools import chain
from statistics import fmean
from typing import Any

import click

from gateway import formatting
from gateway.cli.common import printable
from gateway.cli.terminal import print_table, styled, styled_state
from gateway.formatting import ago, describe_amounts, describe_qos, describe_rates, local_time, runtime
from gateway.results import (
    Attempt,
    Budget,
    Job,
    JobDetail,
    Measurements,
    Metrics,
    QueueInfo,
    Sample,
    SiteUsage,
    Task,
    UsageRow,
)
from gateway.util.units import count_of, format_amount, format_size

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_MOST_WORKERS = 4
_MOST_METRICS = 20


def _show_samples(workers: Mapping[int, Sequence[Sample]]) -> None:
    for worker, samples in list(workers.items())[:_MOST_WORKERS]:
        click.echo()
        click.echo(styled(f"Use on worker {worker}" if len(workers) > 1 else "Use", bold=True))
        print_table(None, _rows(samples), "  ")
    if len(workers) > _MOST_WORKERS:
        click.echo(f"... and {len(workers) - _MOST_WORKERS} more.")


def _show_metrics(job: JobDetail, metrics: Metrics) -> None:
    if not (metrics.last or metrics.broken_lines):
        return
    click.echo(styled("\nMetrics", bold=True))
    rows = []
    for key, value in list(metrics.last.items())[:_MOST_METRICS]:
        history = metrics.history.get(key, [])
        if key == "progress" and history and 0 <= history[-1] <= 1:
            rows.append(("progress", bar(history[-1], _WIDTH), formatting.describe_progress(job, history[-1])))
        else:
            low, high = min(history, default=0), max(history, default=0)
            rows.append((show_value(key), sparkline([each - low for each in history], high - low), show_value(value)))
    print_table(None, rows, "  ")
    if metrics.broken_lines:
        click.echo(f"  Skipped {count_of(metrics.broken_lines, 'broken line')}.")


def show_value(value: object) -> str:
    return printable(formatting.show_value(value))


def bar(share: float, width: int) -> str:
    return ("█" * int(share * width)).ljust(width, "░")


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


def show_jobs(jobs: Sequence[Job], *, with_users: bool = False, with_clusters: bool = False) -> None:
    rows = (
        (
            job.id,
            *[printable(job.user)] * with_users,
            *[printable(job.cluster)] * with_clusters,
            state_cell(job),
            printable(job.queue or "-"),
            runtime(job),
            ago(job.created_at),
            printable(job.name[:60]),
        )
        for job in jobs
    )
    print_table(
        ("ID", *["USER"] * with_users, *["CLUSTER"] * with_clusters, "STATE", "QUEUE", "TIME", "CREATED", "NAME"), rows
    )


def state_cell(job: Job | Attempt | Task) -> str:
    notes = formatting.state_notes(job)
    return styled_state(job.state, f"{job.state} ({notes})" if notes else job.state)


def show_details(jobs: Sequence[JobDetail], measured: Mapping[str, Measurements]) -> None:
    for index, job in enumerate(jobs):
        click.echo(f"{chr(10) if index else ''}{styled(job.id, bold=True)}  {state_cell(job)}")
        if job.message:
            click.echo(printable(job.message))
        click.echo()
        print_table(None, ((styled(label, dim=True), printable(value)) for label, value in _facts(job) if value), "  ")
        if len(job.attempts) > 1:
            click.echo(styled("\nAttempts", bold=True))
            rows = (
                (str(each.number), state_cell(each), ",".join(each.nodes), runtime(each), printable(each.message or ""))
                for each in job.attempts
            )
            print_table(None, rows, "  ")
        if job.id in measured:
            _show_metrics(job, measured[job.id].metrics)
            _show_samples(measured[job.id].samples)
        if job.log_tail:
            click.echo(styled("\nLast log lines", bold=True))
            click.echo("\n".join(f"  {printable(line)}" for line in job.log_tail))


def _facts(job: JobDetail) -> Iterator[tuple[str, str | None]]:
    command = job.spec["command"] or ""
    first, *more = (command if isinstance(command, str) else shlex.join(command)).strip().split("\n")
    yield "Name", job.name
    yield "Run", None if job.run_name in (None, job.name) else f"{job.run_name} ({job.run_id})"
    yield "User", None if job.folder else job.user
    yield "Project", job.project
    yield "Image", job.image + (f" ({job.image_digest[:19]})" if job.image_digest else "")
    yield "Registry", job.registry
    yield "Command", first[:200] + (" ..." if more or first[200:] else "")
    yield "Depends on", ", ".join(job.parents[:10])
    yield "Queue", job.queue
    yield "Partition", None if job.partition == job.queue else job.partition
    yield "QOS", None if job.qos == "normal" else job.qos
    yield "Resources", formatting.describe_resources(job)
    yield "Slurm job", job.slurm_job_id and f"{job.slurm_job_id} on {job.cluster}"
    yield "Ports", ", ".join(map(str, job.spec.get("ports", ())))
    yield "Nodes", ", ".join(job.nodes)
    times = {
        "Created": job.created_at,
        "Starts about": job.estimated_start,
        "Started": job.started_at,
        "Time limit": job.estimated_end,
        "Ended": job.ended_at,
    }
    yield from ((label, f"{local_time(moment)} ({ago(moment)})") for label, moment in times.items() if moment)
    yield "Used", formatting.describe_usage(job)
    yield "Efficiency", formatting.describe_efficiency(job)
    yield "Cost", formatting.describe_cost(job)
    yield "Advice", formatting.describe_suggestion(job)
    yield "Outputs", ", ".join(list(dict.fromkeys(output.name for output in job.outputs))[:20])
    yield "Folder", job.folder


def show_queues(queues: Sequence[QueueInfo], *, with_clusters: bool = False) -> None:
    several = len({queue.cluster for queue in queues}) > 1
    for index, queue in enumerate(queues):
        notes = [
            (several or with_clusters) and f"on {queue.cluster}",
            queue.default and "default",
            not queue.allowed and "not open to you",
            queue.state not in (None, "up") and queue.state,
        ]
        marks = ", ".join(note for note in notes if isinstance(note, str))
        heading = f"{styled(queue.name, bold=True)}{marks and f' ({marks})'}  {printable(queue.description or '')}"
        click.echo(("\n" if index else "") + heading.rstrip())
        print_table(
            None, ((styled(label, dim=True), printable(text)) for label, text in _queue_facts(queue) if text), "  "
        )


def _queue_facts(queue: QueueInfo) -> Iterator[tuple[str, str]]:
    if (free := queue.free) and (total := queue.total):
        gpus = f", {free.gpu} of {total.gpu} {f'{queue.gpu_type} ' if queue.gpu_type else ''}GPUs" if total.gpu else ""
        memory = f"{format_size(free.memory_mb)} of {format_size(total.memory_mb)} memory"
        yield "Free", f"{free.cpu:,} of {total.cpu:,} CPUs, {memory}{gpus}"
    yield "Waiting", "" if queue.jobs_waiting is None else count_of(queue.jobs_waiting, "job")
    yield "Limits", describe_amounts(queue.limits)
    yield "Defaults", describe_amounts(queue.defaults)
    yield "Tokens/hour", describe_rates(queue.rates) if queue.rates else ""
    yield "Priorities", ", ".join(queue.priorities) if "high" in queue.priorities else ""
    if len(queue.qos) > 1 or any(map(describe_qos, queue.qos)):
        for index, qos in enumerate(queue.qos):
            yield "" if index else "QOS", f"{qos.name}: {describe_qos(qos) or 'no limits'}"
    for index, (name, shape) in enumerate(queue.shapes.items()):
        yield "" if index else "Shapes", f"{name}: {describe_amounts(shape)}  {shape.get('description', '')}"


def show_budgets(budgets: Sequence[Budget]) -> None:
    rows = (
        (
            printable(each.account + (f" ({each.user})" if each.user else "")),
            *(_number(amount) for amount in (each.limit, each.used, each.reserved, each.balance)),
            printable(", ".join(each.projects)),
        )
        for each in budgets
    )
    print_table(("ACCOUNT", "BUDGET", "USED", "RESERVED", "BALANCE", "PROJECTS"), rows)


def show_usage(by: str, rows: Sequence[UsageRow]) -> None:
    cells = [
        (
            printable(row.group or "-"),
            f"{row.jobs:,}",
            *map(_number, (row.cpu_hours, row.gpu_hours, row.tokens)),
            *("-" if share is None else f"{share:.0f}%" for share in (row.cpu_efficiency, row.memory_efficiency)),
        )
        for row in rows
    ]
    if len(rows) > 1:
        sums = (sum(getattr(row, name) for row in rows) for name in ("cpu_hours", "gpu_hours", "tokens"))
        cells.append((styled("Total", bold=True), "", *map(_number, sums), "", ""))
    print_table((by.upper(), "JOBS", "CPU HOURS", "GPU HOURS", "TOKENS", "CPU USED", "MEMORY USED"), cells)


def show_site_usage(by: str, rows: Sequence[SiteUsage]) -> None:
    cells = ((printable(row.group or "-"), *map(_number, astuple(row)[1:])) for row in rows)
    print_table((by.upper(), "JOBS", "USERS", "CPU HOURS", "GPU HOURS", "TOKENS"), cells)


def print_usage_csv(by: str, rows: Sequence[Any], kind: type = UsageRow) -> None:
    heading = [by, *(field.name for field in fields(kind)[1:])]
    print_csv(heading, ([row.group or "", *astuple(row)[1:]] for row in rows))


def print_csv(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes UTF-8, and a file's name byte for byte."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in chain([heading], rows))
    whole = re.sub(r"[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text.getvalue())  # A metric may hold half a character.
    sys.stdout.buffer.write(whole.encode(errors="surrogateescape"))


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, quoted or not. A plain number is none."""
    is_formula = isinstance(cell, str) and re.match(r"\t|\s*(?!-[0-9.]+(e-?[0-9]+)?\Z)[=+@-]", cell)
    return f"'{cell}" if is_formula else cell


def _number(amount: float | None) -> str:
    return "-" if amount is None else format_amount(amount)
