"""`gateway status`, which shows a job in full and a run as a tree."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import click

from gateway import formatting
from gateway.cli.common import open_gateway, wants
from gateway.cli.inspecting import split_states, warn_if_stale
from gateway.cli.options import examples, flag, job_argument, jobs_argument, json_option
from gateway.cli.terminal import bar, print_facts, print_json, print_lines, print_table, printable, styled, styled_state
from gateway.formatting import abridged, ago, local_time, runtime, show_value, state_notes
from gateway.lifecycle.states import State, states_named
from gateway.results import Attempt, JobDetail, Measurements, Metrics, Sample, Task
from gateway.util.units import count_of

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_MOST_WORKERS = 4
_MOST_METRICS = 20
_DEEPEST_INDENT = 12


@click.command(epilog=examples("gateway status train", "gateway status k3f9x2qd --json"))
@jobs_argument
@flag("--tasks", help="Also list a sweep's tasks with their values; in JSON, as task_list.")
@click.option("--state", multiple=True, help="Only list the tasks in this state. Repeatable, or separated by commas.")
@json_option
def status(jobs: Sequence[str], tasks: bool, state: Sequence[str]) -> None:
    """Show jobs in full, with why they wait or failed. A run is drawn as a graph."""
    gateway = open_gateway()
    states = states_named(split_states(state)) or list(State)

    def tasks_of(job: JobDetail) -> list[Task]:
        return [task for task in gateway.tasks(job) if task.state in states]

    if wants("json"):
        found = gateway.status(jobs)
        print_json([job.to_dict() | {"task_list": tasks_of(job)} for job in found] if tasks or state else found)
    else:
        groups = gateway.status_by_run(jobs)
        _show_groups(groups)
        found = [job for group in groups for job in group]
        if tasks or state:
            for listed in filter(None, map(tasks_of, found)):
                _show_tasks(listed)
    warn_if_stale(found)


@click.command(epilog=examples("gateway report train > ticket.txt"))
@job_argument
def report(job: str) -> None:
    """Print one text about a job for a support ticket, with no secret and no variable's value.

    Read it before you send it, since your program may have printed something private.
    """
    click.echo(printable(open_gateway().report(job)), nl=False)


def _show_groups(groups: Sequence[Sequence[JobDetail]]) -> None:
    gateway = open_gateway()
    own = [job for job, *others in groups if job.folder and not others]
    measured = {each.id: each for each in gateway.measurements(own)} if own else {}
    for index, (job, *others) in enumerate(groups):
        if index:
            click.echo()
        if others:
            _show_run([job, *others])
        else:
            has_failed_task = job.folder and (job.tasks or {}).get(State.FAILED)
            _show_job(job, measured.get(job.id), gateway.failed_task_tail(job) if has_failed_task else job.log_tail)


def _state(job: JobDetail | Attempt | Task) -> str:
    return styled_state(job.state, state_notes(job))


def _heading(text: str) -> None:
    click.echo(f"\n{styled(text, bold=True)}")


def _show_log(lines: Sequence[str]) -> None:
    print_lines(f"  {printable(line)}" for line in lines)


def _show_run(jobs: Sequence[JobDetail]) -> None:
    about = (jobs[0].run_name, jobs[0].key, formatting.describe_values(jobs[0].spec.get("params", {})))
    click.echo(f"{styled(jobs[0].run_id, bold=True)}  {printable('  '.join(filter(None, about)))}")
    print_table(None, _tree(jobs), "  ")
    for job in jobs:
        if job.state in (State.FAILED, State.LOST):
            click.echo(f"\n{styled(job.name, bold=True)}: {printable(job.message or '')}")
            _show_log(job.log_tail[-5:])


def _tree(jobs: Sequence[JobDetail]) -> Iterator[Sequence[str]]:
    """Each job hangs under the last of its parents, and names the others."""
    order = {job.id: position for position, job in enumerate(jobs)}
    children: dict[str | None, list[JobDetail]] = defaultdict(list)
    notes = {}
    for job in jobs:
        inside = [parent for parent in job.parents if parent in order]
        under = max(inside, key=order.__getitem__, default=None)
        others = [jobs[order[parent]].name if parent in order else parent for parent in job.parents if parent != under]
        notes[job.id] = f"also after {abridged(others, 5)}" if others else ""
        children[under].append(job)
    pending = [(job, "", "") for job in reversed(children[None])]
    while pending:
        job, branch, indent = pending.pop()
        had_nothing_to_do = job.state == State.SUCCEEDED and job.tasks == {} and not job.reused_from
        state = styled_state(job.state, "0 tasks") if had_nothing_to_do else _state(job)
        yield branch + job.name, state, runtime(job), job.id, notes[job.id]
        indent = indent[-3 * _DEEPEST_INDENT :]
        for position, child in enumerate(reversed(children[job.id])):
            fork, stem = ("├─ ", "│  ") if position else ("└─ ", "   ")
            pending.append((child, indent + fork, indent + stem))


def _show_tasks(tasks: Sequence[Task]) -> None:
    rows = (
        (task.index, _state(task), runtime(task), len(task.attempts), abridged(task.nodes, 2), *task.values.values())
        for task in tasks
    )
    click.echo()
    print_table(("TASK", "STATE", "TIME", "ATTEMPTS", "NODES", *tasks[0].values), rows)


def _show_job(job: JobDetail, measured: Measurements | None, log_tail: Sequence[str]) -> None:
    click.echo(f"{styled(job.id, bold=True)}  {_state(job)}")
    if job.message:
        click.echo(printable(job.message))
    click.echo()
    print_facts(_facts(job))
    if len(job.attempts) > 1:
        _heading("Attempts")
        rows = (
            (each.number, _state(each), ",".join(each.nodes), runtime(each), each.message or "")
            for each in job.attempts
        )
        print_table(None, rows, "  ")
    if measured:
        _show_metrics(job, measured.metrics)
        _show_samples(measured.samples)
    if log_tail:
        _heading("Last log lines")
        _show_log(log_tail)


def _facts(job: JobDetail) -> Iterator[tuple[str, str | None]]:
    command = job.spec["command"] or ""
    first, *more = (command if isinstance(command, str) else shlex.join(command)).strip().split("\n")
    yield "Name", job.name
    yield "Run", None if job.run_name in (None, job.name) else f"{job.run_name} ({job.run_id})"
    yield "Key", job.key
    yield "Parameters", formatting.describe_values(job.spec.get("params", {}))
    yield "User", None if job.folder else job.user
    yield "Project", job.project
    yield "Image", job.image + (f" ({job.image_digest[:19]})" if job.image_digest else "")
    yield "Built", formatting.describe_build(job.spec)[:200]
    yield "Registry", job.registry
    yield "Command", first[:200] + (" ..." if more or first[200:] else "")
    yield "Commit", formatting.describe_source(job.source)
    yield "Reused", count_of(job.tasks_reused, "task") if job.tasks_reused else None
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


def _show_metrics(job: JobDetail, metrics: Metrics) -> None:
    if not (metrics.last or metrics.broken_lines):
        return
    _heading("Metrics")
    rows = []
    for key in list(metrics.last)[:_MOST_METRICS]:
        history = metrics.history.get(key, [])
        if key == "progress" and (share := formatting.progress_of(metrics)) is not None:
            rows.append((key, bar(share, _WIDTH), formatting.describe_progress(job, share)))
        else:
            low = min(history, default=0)
            high = max(history, default=0)
            line = sparkline([each - low for each in history], high - low)
            rows.append((show_value(key), line, formatting.show_metric(metrics.last, key)))
    print_table(None, rows, "  ")
    if metrics.broken_lines:
        click.echo(f"  Skipped {count_of(metrics.broken_lines, 'broken line')}.")


def _show_samples(workers: Mapping[int, Sequence[Sample]]) -> None:
    for worker, samples in list(workers.items())[:_MOST_WORKERS]:
        _heading(f"Use on worker {worker}" if len(workers) > 1 else "Use")
        rows = []
        for graph in formatting.use_graphs(samples):
            line = sparkline([value for _, value in graph.readings], graph.top, peaks=graph.is_size)
            rows.append((graph.title, line, graph.summary))
        print_table(None, rows, "  ")
    if len(workers) > _MOST_WORKERS:
        click.echo(f"... and {len(workers) - _MOST_WORKERS} more.")


def sparkline(values: Sequence[float], full: float, *, peaks: bool = False) -> str:
    """`full` is the value of the highest bar. A bar shows the mean of its values, or with `peaks` the highest."""
    count = min(len(values), _WIDTH)
    line = ""
    for at in range(count):
        part = values[len(values) * at // count : len(values) * (at + 1) // count]
        height = max(part) if peaks else sum(part) / len(part)
        line += _BARS[min(int(height * len(_BARS) / (full or 1)), len(_BARS) - 1)]
    return line
