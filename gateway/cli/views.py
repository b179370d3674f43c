"""Jobs as text."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gateway import phrases
from gateway.cli.common import printable
from gateway.cli.sparklines import show_samples
from gateway.cli.terminal import print_table, styled, styled_state
from gateway.jobs import Attempt, Job, JobDetail, Task
from gateway.phrases import ago, local_time, runtime


def show_jobs(jobs: Sequence[Job], *, with_users: bool = False) -> None:
    rows = (
        (
            job.id,
            *[printable(job.user)] * with_users,
            state_cell(job),
            printable(job.queue or "-"),
            runtime(job),
            ago(job.created_at),
            printable(job.name[:60]),
        )
        for job in jobs
    )
    print_table(("ID", *["USER"] * with_users, "STATE", "QUEUE", "TIME", "CREATED", "NAME"), rows)


def state_cell(job: Job | Attempt | Task) -> str:
    notes = phrases.state_notes(job)
    return styled_state(job.state, f"{job.state} ({notes})" if notes else job.state)


def show_details(jobs: Sequence[JobDetail]) -> None:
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
        if job.folder:
            show_samples(Path(job.folder))
        if job.log_tail:
            click.echo(styled("\nLast log lines", bold=True))
            click.echo("\n".join(f"  {printable(line)}" for line in job.log_tail))


def _facts(job: JobDetail) -> Iterator[tuple[str, str | None]]:
    command = job.spec["command"] or ""
    first, *more = (command if isinstance(command, str) else shlex.join(command)).strip().split("\n")
    yield "Name", job.name
    yield "User", None if job.folder else job.user
    yield "Project", job.project
    yield "Image", job.image + (f" ({job.image_digest[:19]})" if job.image_digest else "")
    yield "Command", first[:200] + (" ..." if more or first[200:] else "")
    yield "Depends on", ", ".join(job.parents[:10])
    yield "Queue", job.queue
    yield "Resources", phrases.describe_resources(job)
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
    yield "Used", phrases.describe_usage(job)
    yield "Efficiency", phrases.describe_efficiency(job)
    yield "Cost", phrases.describe_cost(job)
    yield "Advice", phrases.describe_suggestion(job)
    yield "Outputs", ", ".join(list(dict.fromkeys(output.name for output in job.outputs))[:20])
    yield "Folder", job.folder
