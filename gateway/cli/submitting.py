"""Commands that take a job file."""

import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gateway.cli.common import EXIT_UNCONFIRMED, copy_logs, open_gateway, report, tell_states, wants, went_well
from gateway.cli.controlling import wait_for
from gateway.cli.options import JOB_FILE, examples, flag, job_argument, jobs_argument, json_option, stacked
from gateway.cli.overrides import TakesArgs, job_options, named_after_image, overrides_from, refresh_options, source_of
from gateway.cli.sbatch_words import TakesScript
from gateway.cli.terminal import print_json, print_lines, say, stop_printing
from gateway.errors import GatewayError, InputError
from gateway.formatting import abridged
from gateway.results import Job, Preview
from gateway.util.units import count_of, format_amount

EXIT_OWN_FAILURE = 125
_EXIT_FOR_REASON = {"out_of_memory": 137, "timeout": 124}

key_option = click.option("--key", help="A repeat with the same key gives the same jobs, and never new ones.")
wait_option = flag("--wait", help="Wait for the end; exit 1 unless every job succeeded.")
force_option = flag("--force", help="Also run the jobs that reuse would skip.")
submit_options = stacked(
    key_option,
    refresh_options,
    flag("--no-overlap", help="Submit nothing while a run of this name is active."),
    click.option("--only", multiple=True, metavar="JOB", help="Only this job of the pipeline. Repeatable."),
    click.option("--from", "start_from", multiple=True, metavar="JOB", help="This job and all after it. Repeatable."),
    force_option,
)


@click.command(
    cls=TakesScript,
    epilog=examples(
        "gateway submit train.yaml",
        "gateway submit train.yaml --gpu 4 --env EPOCHS=10 --set resources.shm=8G",
        "gateway submit --name hello --image busybox --command 'echo hello' --wait",
    ),
)
@click.argument("file", required=False, type=JOB_FILE)
@job_options
@wait_option
@submit_options
@flag("--dry-run", help="Check the request against the cluster, show its cost, and submit nothing.")
@json_option
def submit(file: str | None, wait: bool, dry_run: bool, **flags: Any) -> int:
    """Submit a job file or an sbatch script, and print one id per job.

    FILE is YAML, JSON or a script, or - for standard input. Flags stand alone, or override the file. Before a
    script, sbatch's own options work too.
    """
    gateway = open_gateway()
    options = _submit_options(file, flags)
    if dry_run:
        asked = {name: options[name] for name in ("overrides", "only", "start_from", "force")}
        _show_dry_run(gateway.dry_run(source_of(file), **asked))
        return 0
    return _announce(gateway.submit(source_of(file), **options), wait)


def _submit_options(file: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    names = ("key", "pull", "rebuild_image", "no_overlap", "only", "start_from", "force")
    options = {name: flags.pop(name) for name in names}
    return options | {"overrides": named_after_image(file, flags)}


def _show_dry_run(previews: list[Preview]) -> None:
    report(previews, lambda _: print_lines(map(_describe_preview, previews)))
    costs = [preview.cost.estimated_total for preview in previews]
    if None in costs:
        say("The cost is open without a time limit, rates and a known number of tasks. Set resources.timeout.")
    elif len(costs) > 1:
        say(f"In all, at most {format_amount(sum(filter(None, costs)))} tokens.")
    if waiting := [each for each in previews if each.held_back]:
        names = abridged([each.name for each in waiting], 5)
        count = sum(each.held_back for each in waiting)
        say(f'A submit limit would hold back {count:,} of the jobs and tasks ({names}), for "gateway sync" or "wait".')
    say("Nothing was submitted.")


def _describe_preview(job: Preview) -> str:
    if job.reused_from:
        return f"{job.name}: would reuse {job.reused_from}"
    if job.tasks_reused and not job.tasks_to_run:
        return f"{job.name}: would reuse all of its {count_of(job.tasks_reused, 'task')}"
    share = f"{job.tasks_to_run:,} of {job.tasks_to_run + job.tasks_reused:,} tasks" if job.tasks_to_run else "It"
    notes = {
        "Its image would be built": job.why_it_builds,
        f"{share} would run": job.why_it_runs,
        "Its tasks start cold": job.why_cold,
    }
    return f"{job.name}: {job.summary}" + "".join(f"\n  {what}, because {why}." for what, why in notes.items() if why)


def _announce(jobs: Sequence[Job], wait: bool) -> int:
    if not wants("json"):
        print_lines(job.id for job in jobs)
    if wait and jobs:
        with open_gateway().as_author(jobs):
            return wait_for([job.id for job in jobs], None)
    report(jobs)
    unconfirmed = [job for job in jobs if job.state == "created"]
    tell_states(unconfirmed[:1])
    if len(unconfirmed) > 1:
        say(f"The same goes for {len(unconfirmed) - 1} more.")
    return EXIT_UNCONFIRMED if unconfirmed else 0


@click.command(
    cls=TakesScript,
    epilog=examples("gateway run train.yaml -- --epochs 3", "gateway run --image python:3 -- python3 -V"),
)
@click.argument("file", required=False, type=JOB_FILE)
@job_options
@submit_options
@json_option
def run(file: str | None, **flags: Any) -> int:
    """Submit a job, stream its logs, and exit with its exit code.

    Out of memory gives 137, a timeout 124, a cancel 130, and a failure of the gateway itself 125. Ctrl-C cancels the
    job. With --json the logs go to standard error.
    """
    gateway = open_gateway()
    jobs: list[Job] = []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        jobs = gateway.submit(source_of(file), **_submit_options(file, flags))
        if not jobs:
            report(jobs)
            return 0
        out = sys.stderr.buffer if wants("json") else sys.stdout.buffer
        with gateway.as_author(jobs):
            copy_logs(jobs[0].run_id, out, sys.stderr.buffer, follow=True)
            ended = gateway.wait(jobs)
    except KeyboardInterrupt:
        return _interrupted(jobs)
    except (BrokenPipeError, SystemExit) as error:
        for job in jobs:
            say(f'Stopped watching. {job.id} goes on; "gateway cancel {job.id}" ends it.')
        if isinstance(error, SystemExit):
            raise
        return stop_printing()
    except InputError:
        raise
    except GatewayError as error:
        say(str(error))
        return EXIT_OWN_FAILURE
    report(ended)
    tell_states(ended)
    return next(filter(None, map(_exit_code_of, ended)), 0)


def _interrupted(jobs: Sequence[Job]) -> int:
    if not jobs:
        say('\nInterrupted. "gateway list" shows whether a job was made.')
        return 130
    try:
        for job in open_gateway().cancel(jobs):
            what = "is being cancelled" if job.state == "terminating" else f"is {job.state}"
            say(f"\nInterrupted. {job.id} {what}.")
    except (KeyboardInterrupt, GatewayError) as error:
        say(f"\n{error}".rstrip())
        say(f'The job may still be running. Check with "gateway status {jobs[0].id}".')
    return 130


def _exit_code_of(job: Job) -> int:
    if went_well(job):
        return 0
    if job.state == "cancelled":
        return 130
    return _EXIT_FOR_REASON.get(job.reason or "") or job.exit_code or EXIT_OWN_FAILURE


@click.command(cls=TakesArgs, epilog=examples("gateway clone train", "gateway clone train-k3f9x2qd --memory 64G"))
@job_argument
@job_options
@wait_option
@key_option
@refresh_options
@force_option
@flag("--exact", help="Run the code that the job ran, from git, and not today's.")
@json_option
def clone(job: str, wait: bool, **flags: Any) -> int:
    """Submit a past job or run again, with overrides."""
    options = {name: flags.pop(name) for name in ("key", "pull", "rebuild_image", "force", "exact")}
    return _announce(open_gateway().clone_run(job, overrides=overrides_from(flags), **options), wait)


@click.command(epilog=examples("gateway retry run-k3f9x2qd", "gateway retry my-sweep --memory 8G --wait"))
@jobs_argument
@job_options
@flag("--fresh", help="Start over, and not from the checkpoint.")
@wait_option
@json_option
def retry(jobs: Sequence[str], fresh: bool, wait: bool, **flags: Any) -> int:
    """Run again what did not succeed in a run or a sweep, and the jobs that ran without it."""
    retried = open_gateway().retry(jobs, overrides=overrides_from(flags), fresh=fresh)
    if not retried:
        say("There is nothing to retry: each job has succeeded, is still active, or is ruled out by its parents.")
    return _announce(retried, wait)


@click.command(cls=TakesScript, epilog=examples("gateway validate train.yaml", "gateway validate train.yaml --json"))
@click.argument("file", type=JOB_FILE)
@job_options
@json_option
def validate(file: str, **flags: Any) -> None:
    """Check a job file, without Slurm.

    With --json, print its jobs with all defaults applied.
    """
    specs = open_gateway().validate(source_of(file), overrides=overrides_from(flags))
    if wants("json"):
        print_json([spec.model_dump(mode="json") for spec in specs])
    say(f"{file} is valid.")


@click.command(
    cls=TakesScript, epilog=examples("gateway render train.yaml", "gateway render train.yaml --workers 4 | less")
)
@click.argument("file", required=False, type=JOB_FILE)
@job_options
@json_option
def render(file: str | None, **flags: Any) -> None:
    """Print the sbatch script of a job file, without Slurm."""
    script = open_gateway().render(source_of(file), overrides=named_after_image(file, flags))
    report({"script": script}, lambda _: sys.stdout.buffer.write(script.encode(errors="surrogateescape")))


@click.command(epilog=examples("gateway schema > job.schema.json"))
@flag("--json", hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from gateway.api import Gateway

    print_json(Gateway.schema())


@click.command(epilog=examples("gateway init", "gateway init train.yaml"))
@click.argument("file", default="job.yaml", type=click.Path(dir_okay=False, path_type=Path))
def init(file: Path) -> None:
    """Write a short job file that fits the folder.

    It finds the environment, the Python version and the likely program, and says what it passed over.
    FILE defaults to job.yaml.
    """
    from gateway.spec.starter import starter_job

    text, notes = starter_job(file.absolute().parent)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InputError(f'{file} is there already. Give another name, like "gateway init other.yaml".') from None
    click.echo(text, nl=False)
    for note in notes:
        say(note)
    say(f'Wrote {file}. Check its command, then start it with "gateway run {shlex.quote(str(file))}".')
