"""A run as a tree, and a sweep's tasks as a table or a bar."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import click

from gateway.cli.common import printable
from gateway.cli.terminal import print_table, styled, styled_state
from gateway.cli.views import bar, state_cell
from gateway.formatting import runtime
from gateway.lifecycle.states import State
from gateway.results import JobDetail, Task

_BAR_WIDTH = 30
_DEEPEST_INDENT = 12


def show_run(jobs: Sequence[JobDetail]) -> None:
    """Each job hangs under the last of its parents, and names the others."""
    click.echo(f"{styled(jobs[0].run_id, bold=True)}  {printable(jobs[0].run_name or '')}")
    rows = (
        (branch + printable(job.name), _state(job), runtime(job), job.id, printable(note))
        for branch, job, note in _tree(jobs)
    )
    print_table(None, rows, "  ")
    for job in jobs:
        if job.state in (State.FAILED, State.LOST):
            click.echo(f"\n{styled(printable(job.name), bold=True)}: {printable(job.message or '')}")
            click.echo("".join(f"  {printable(line)}\n" for line in job.log_tail[-5:]), nl=False)


def _state(job: JobDetail) -> str:
    had_nothing_to_do = job.state == State.SUCCEEDED and job.tasks == {} and not job.reused_from
    return styled_state(job.state, f"{job.state} (0 tasks)") if had_nothing_to_do else state_cell(job)


def _tree(jobs: Sequence[JobDetail]) -> Iterator[tuple[str, JobDetail, str]]:
    order = {job.id: position for position, job in enumerate(jobs)}
    children: dict[str | None, list[JobDetail]] = defaultdict(list)
    notes = {}
    for job in jobs:
        inside = [parent for parent in job.parents if parent in order]
        under = max(inside, key=order.__getitem__, default=None)
        others = [jobs[order[parent]].name if parent in order else parent for parent in job.parents if parent != under]
        notes[job.id] = f"also after {', '.join(others[:5])}{', ...' if others[5:] else ''}" if others else ""
        children[under].append(job)
    pending = [(job, "", "") for job in reversed(children[None])]
    while pending:
        job, branch, indent = pending.pop()
        yield branch, job, notes[job.id]
        indent = indent[-3 * _DEEPEST_INDENT :]
        for position, child in enumerate(reversed(children[job.id])):
            pending.append((child, indent + ("├─ " if position else "└─ "), indent + ("│  " if position else "   ")))


def show_tasks(tasks: Sequence[Task]) -> None:
    names = list(tasks[0].values) if tasks else []
    rows = (
        (
            str(task.index),
            state_cell(task),
            runtime(task),
            str(len(task.attempts)),
            *map(printable, task.values.values()),
        )
        for task in tasks
    )
    print_table(("TASK", "STATE", "TIME", "ATTEMPTS", *names), rows)


class ProgressBar:
    """Draws on a terminal, and does nothing elsewhere."""

    def __init__(self) -> None:
        self._line = ""

    def update(self, counts: Mapping[str, int]) -> None:
        total = sum(counts.values())
        if total < 2 or not sys.stderr.isatty():
            return
        done = sum(count for state, count in counts.items() if State(state).ended)
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        line = f"{bar(done / total, _BAR_WIDTH)} {done:,}/{total:,}  {states}"
        if line != self._line:
            click.echo(f"\r{line}\x1b[K", nl=False, err=True)
            self._line = line

    def close(self) -> None:
        if self._line:
            click.echo(err=True)
