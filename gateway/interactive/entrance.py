"""Finds a running worker, and gives the srun command that starts a step beside it."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, require_numbered
from gateway.lifecycle.states import ON_NODES, State
from gateway.reconcile.refresh import Ask, refresh
from gateway.slurm.commands import VISITING_STEP
from gateway.slurm.values import hostnames
from gateway.store import history, queries
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow

# srun reports every exit code but 0 as an error of its own.
_EXIT_NOTICE = re.compile(rb"srun: error: \S+: task 0: [^\n]*\n")
_STARTING_PATIENCE = 30


class NotRunningError(GatewayError):
    """The job has no container to enter."""


@dataclass(frozen=True)
class Entrance:
    job_id: str
    ports: Sequence[int]
    srun: Sequence[str]
    script: Path
    environment: dict[str, str]

    def to_command(self, command: Sequence[str], *, terminal: bool) -> list[str]:
        flag, streams = ("--pty", "terminal") if terminal else ("--unbuffered", "pipes")
        return [*self.srun, flag, "bash", str(self.script), "enter", streams, *command]

    def to_port(self, port: int) -> list[str]:
        if port not in self.ports:
            cure = f"It has {', '.join(map(str, self.ports))}." if self.ports else f'Submit it with "ports: [{port}]".'
            raise InputError(f"{self.job_id} does not declare port {port}. {cure}")
        return [*self.srun, "--unbuffered", "bash", str(self.script), "relay", str(port)]


def without_exit_notice(errors: bytes) -> bytes:
    return _EXIT_NOTICE.sub(b"", errors)


def find_entrance(context: Context, job_id: str, worker: int, task: int | None) -> Entrance:
    trouble = refresh(context, [job_id], Ask.IF_OPEN)
    job, submission = context.read(queries.job_and_submission, job_id)
    _check(context, job, 1 if submission.spec.get("script") else submission.spec["workers"], worker, task)
    if trouble:
        raise SlurmUnavailableError(trouble)
    state = context.read(history.state_of, job, task)
    folder = job.files
    attempt, fields = _running_attempt(job, folder if task is None else folder.task(task), state)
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
    return Entrance(job.id, submission.spec["ports"], srun, folder.script, tools.environment() | variables)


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
        raise NotRunningError(f"{job.id} is not running: its state is {job.state}. {cure}")
    if job.cluster != context.cluster:
        raise InputError(f'{job.id} is on the cluster "{job.cluster}". Run this on one of its login nodes.')


def _running_attempt(job: JobRow, folder: JobFolder, state: State) -> tuple[int, dict[str, str]]:
    deadline = time.monotonic() + (_STARTING_PATIENCE if state is State.STARTING else 0)
    while True:
        record = folder.record()
        latest = record.get(max(record, default=0))
        if latest and (latest.last("ended") or latest.last("stopped")):
            raise NotRunningError(f'The container of {job.id} has ended. See "gateway status {job.id}".')
        if latest and latest.last("running") and (started := latest.last("started")):
            return max(record), started.fields
        if time.monotonic() >= deadline:
            raise NotRunningError(f"The container of {job.id} has not started yet. Try again once it runs.")
        time.sleep(0.2)
