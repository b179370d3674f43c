"""Enters the container of a running worker, or of an idle job that exists just for a shell."""

import os
import re
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, log, require_numbered
from gateway.lifecycle.evidence import AttemptRecord
from gateway.lifecycle.states import ON_NODES, State
from gateway.reconcile.control import cancel
from gateway.reconcile.refresh import Ask, refresh
from gateway.reconcile.wait import watch
from gateway.results import Job
from gateway.slurm.commands import VISITING_STEP
from gateway.slurm.values import hostnames
from gateway.spec.layers import Layer
from gateway.spec.request import RunRequest
from gateway.store import history, queries
from gateway.store.tables import JobRow
from gateway.submission.idempotency import as_author
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options
from gateway.submission.submit import submit

# srun reports every exit code but 0 as an error of its own.
_EXIT_NOTICE = re.compile(rb"srun: error: \S+: task 0: [^\n]*\n")
_STARTING_PATIENCE = 30
_USUAL_SECONDS = 3600


@dataclass(frozen=True)
class Entrance:
    job_id: str
    srun: Sequence[str]
    script: Path
    environment: dict[str, str]

    def to_command(self, command: Sequence[str], *, terminal: bool) -> list[str]:
        flag, streams = ("--pty", "terminal") if terminal else ("--unbuffered", "pipes")
        return [*self.srun, flag, "bash", str(self.script), "enter", streams, *command]

    def to_port(self, port: int) -> list[str]:
        return [*self.srun, "--unbuffered", "bash", str(self.script), "relay", str(port)]


def without_exit_notice(errors: bytes) -> bytes:
    return _EXIT_NOTICE.sub(b"", errors)


def find_entrance(context: Context, job_id: str, worker: int, task: int | None) -> Entrance:
    trouble = refresh(context, [job_id], Ask.IF_OPEN)
    job, submission = context.read(queries.job_and_submission, job_id)
    _check(context, job, 1 if submission.spec.get("script") else submission.spec["workers"], worker, task)
    if trouble:
        raise SlurmUnavailableError(trouble)
    attempt, fields = _running_attempt(job, task, context.read(history.state_of, job, task))
    node = hostnames(fields["nodes"])[worker]
    tools = context.tools.on(job.routed_to)
    srun = tools.command_line(
        "srun",
        *(f"--jobid={fields['job']}", "--overlap", f"--job-name={VISITING_STEP}", f"--nodelist={node}"),
        *("--nodes=1", "--ntasks=1", f"--cpus-per-task={fields['cpus']}", "--mpi=none", f"--chdir={job.folder}"),
        # --disable-status passes Ctrl-C on to the program.
        *("--quiet", "--disable-status", "--kill-on-bad-exit=0", "--export=ALL"),
    )
    variables = {"GATEWAY_ENTERS": str(attempt), "TERM": os.environ.get("TERM", "xterm-256color")}
    return Entrance(job.id, srun, job.files.script, tools.environment() | variables)


def _check(context: Context, job: JobRow, workers: int, worker: int, task: int | None) -> None:
    require_numbered(job.id, "worker", worker, range(workers))
    if job.layout.is_packed:
        raise InputError(f"{job.id} is packed, and its tasks cannot be entered. Clone it with --set pack=false.")
    if job.layout.is_sweep and task is None:
        raise InputError(f"{job.id} is a sweep. Pick a running task with --task.")
    if task is not None and task not in job.layout.tasks():
        raise InputError(f'{job.id} has no task {task}. "gateway status --tasks" lists those of a sweep.')
    if job.state not in ON_NODES:
        cure = "Set keep_alive to hold a container." if job.has_ended else "Try again once it runs."
        raise GatewayError(f"{job.id} is not running: its state is {job.state}. {cure}")
    context.require_here([job], "Run this on one of its login nodes.")


def _running_attempt(job: JobRow, task: int | None, state: State) -> tuple[int, dict[str, str]]:
    deadline = time.monotonic() + (_STARTING_PATIENCE if state is State.STARTING else 0)
    while True:
        number, latest = _latest_attempt(job, task)
        if latest and (latest.last("ended") or latest.last("stopped")):
            raise GatewayError(f'The container of {job.id} has ended. See "gateway status {job.id}".')
        if latest and latest.last("running") and (started := latest.last("started")):
            return number, started.fields
        if time.monotonic() >= deadline:
            raise GatewayError(f"The container of {job.id} has not started yet. Try again once it runs.")
        time.sleep(0.2)


def _latest_attempt(job: JobRow, task: int | None) -> tuple[int, AttemptRecord | None]:
    record = (job.files if task is None else job.files.task(task)).record()
    return max(record.items(), default=(0, None))


def execute(context: Context, job_id: str, worker: int, task: int | None, command: str | Sequence[str]) -> int:
    """Returns the command's exit code. It gets a terminal if this process has one."""
    entrance = find_entrance(context, job_id, worker, task)
    words = ["/bin/sh", "-c", command] if isinstance(command, str) and command else command
    arguments = entrance.to_command(words, terminal=os.isatty(0) and os.isatty(1))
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


def run_shell(context: Context, job: Job, task: int | None, command: str | Sequence[str]) -> int:
    try:
        with as_author(context, [job]):
            until_running(context, job.id)
            return execute(context, job.id, 0, task, command)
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
            raise GatewayError(f"{job.id} ended before it could be entered. {job.message}")
        if job.message not in (None, told):
            log.info("%s", told := job.message)


def _can_be_entered(context: Context, job: JobRow) -> bool:
    task = job.layout.tasks()[0] if job.layout.is_sweep else None
    if context.read(history.state_of, job, task) is not State.RUNNING:
        return False
    if not context.read(queries.job_and_submission, job.id)[1].spec["ports"]:
        return True
    # Until it has its ports, it may move to another node.
    _, latest = _latest_attempt(job, task)
    return bool(latest and latest.last("ports_claimed"))
