"""Runs a command or a shell in a job's container, and in a job that exists just for that."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from gateway.context import Context
from gateway.errors import InputError, log
from gateway.interactive.entrance import Entrance, NotRunningError, find_entrance, without_exit_notice
from gateway.lifecycle.states import State
from gateway.reconcile.control import cancel
from gateway.reconcile.wait import watch
from gateway.results import Job
from gateway.spec.layers import Layer
from gateway.spec.request import RunRequest
from gateway.store import history, queries
from gateway.store.tables import JobRow
from gateway.submission.idempotency import as_author
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options
from gateway.submission.submit import submit

_USUAL_SECONDS = 3600


def execute(entrance: Entrance, command: Sequence[str]) -> int:
    """Returns the command's exit code. It gets a terminal if this process has one."""
    arguments = entrance.to_command(command, terminal=os.isatty(0) and os.isatty(1))
    # Outside a terminal's process group, srun hears of Ctrl-C once, from us.
    own_group = None if os.isatty(0) else 0
    # srun would go on for ever once the reader of its output has gone.
    stdout = None if os.isatty(1) else subprocess.PIPE
    with subprocess.Popen(
        arguments, env=entrance.environment, cwd="/", stdout=stdout, stderr=subprocess.PIPE, process_group=own_group
    ) as srun:
        try:
            with _interrupts_to(srun if own_group == 0 else None):
                _copy_output(srun)
                status = srun.wait()
        except BaseException:
            srun.terminate()
            raise
    return 128 - status if status < 0 else status


def _copy_output(srun: subprocess.Popen[bytes]) -> None:
    streams = [stream for stream in (srun.stdout, srun.stderr) if stream]
    while streams:
        for stream in select.select(streams, [], [])[0]:
            if not (chunk := os.read(stream.fileno(), 1 << 16)):
                streams.remove(stream)
            elif stream is srun.stderr:
                with suppress(OSError):
                    os.write(2, without_exit_notice(chunk))
            else:
                with open(1, "wb", closefd=False) as out:
                    out.write(chunk)


@contextmanager
def _interrupts_to(process: subprocess.Popen[bytes] | None) -> Iterator[None]:
    """Ctrl-C is for the command. Without `process`, it hears of it from the terminal."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: process.send_signal(signal.SIGINT) if process else None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def start_shell(context: Context, request: RunRequest, options: Options) -> Job:
    """Submits the job as the file and flags describe it, but idle."""
    job = request.jobs[0]
    if request.pipeline or job.script or (job.data.get("matrix") and not options.only_tasks):
        raise InputError("A shell is one job, not a pipeline, a sweep or a script. Give a plain job file, or flags.")

    def with_fields(**fields: object) -> RunRequest:
        idle = {"command": ["/bin/sh", "-c", ":"], "args": [], "outputs": [], **fields}
        return replace(request, jobs=[replace(job, layers=(Layer({"name": "shell"}), *job.layers, Layer(idle)))])

    timeout = interactive_timeout(context, with_fields())
    return submit(context, with_fields(keep_alive=True, resources={"timeout": timeout}), options)[0]


def run_shell(context: Context, job: Job, task: int | None, command: Sequence[str]) -> int:
    try:
        with as_author(context, [job]):
            until_running(context, job.id)
            return execute(find_entrance(context, job.id, 0, task), command)
    finally:
        cancel(context, [job.id])
        log.info("Released %s.", job.id)


def interactive_timeout(context: Context, request: RunRequest) -> int:
    """A job that somebody may forget gets an hour, unless it or its queue says otherwise."""
    (plan,) = plan_on_cluster(context, request, quiet=True)
    return plan.spec.resources.timeout or min(plan.price.time_limit or _USUAL_SECONDS, _USUAL_SECONDS)


def until_running(context: Context, job_id: str) -> None:
    told = None
    for (job,) in watch(context, [job_id]):
        if job.state == State.RUNNING and _can_be_entered(context, job):
            return
        if job.has_ended:
            raise NotRunningError(f"{job.id} ended before it could be entered. {job.message}")
        if job.message not in (None, told):
            log.info("%s", told := job.message)


def _can_be_entered(context: Context, job: JobRow) -> bool:
    task = job.layout.tasks()[0] if job.layout.is_sweep else None
    with context.database.transaction() as session:
        if history.state_of(session, job, task) is not State.RUNNING:
            return False
        if not queries.job_and_submission(session, job.id)[1].spec["ports"]:
            return True
    # Until it has its ports, it may move to another node.
    folder = job.files
    record = (folder if task is None else folder.task(task)).record()
    return bool(record and record[max(record)].last("ports_claimed"))
