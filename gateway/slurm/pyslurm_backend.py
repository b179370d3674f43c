"""The optional backend: Slurm's C library, through pyslurm.

The library cannot be interrupted, reads the process's environment and exits when it cannot find its configuration.
So each call runs this module in a child process, which gets the time limit and environment of a Slurm command.
Where pyslurm would lose information, the commands backend answers instead.
"""

import os
import pickle
import pwd
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from typing import Any

from gateway.errors import GatewayError, SlurmUnavailableError
from gateway.slurm import values
from gateway.slurm.commands import JOB_IS_GONE, CommandsBackend
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.slurm.tools import PASSING_TROUBLE, SlurmRefusedError, SlurmTools, complaint
from gateway.util.programs import run_program

# Finding earlier attempts costs a query for each second in which jobs were submitted; beyond this, sacct is cheaper.
_MOST_ACCOUNTING_QUERIES = 10


class PyslurmUnusableError(GatewayError):
    """pyslurm is missing, or does not fit this Slurm. Unlike an outage, waiting will not help."""

    exit_code = 2

    def __init__(self, cause: str, release: str) -> None:
        super().__init__(
            f'slurm.backend is "pyslurm", but {cause}. Install pyslurm {release}.x, built against this Slurm, '
            f'for {sys.executable}, or set slurm.backend to "commands" in the site file.'
        )


class PyslurmBackend(CommandsBackend):
    """Jobs still go through sbatch, for the site's filters. Costs need billing weights, which pyslurm does not give."""

    def jobs(self, slurm_id: str | None = None) -> list[QueueRow]:
        rows, commands = self._try("jobs")
        if rows is None:
            return commands.jobs(slurm_id)
        return [row for row in rows if slurm_id in (None, row.slurm_id)]

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        return list(self._call("accounting", slurm_ids))

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        self._call("cancel", slurm_ids)

    def hold(self, slurm_ids: Sequence[str]) -> None:
        self._call("hold", slurm_ids)

    def release(self, slurm_ids: Sequence[str]) -> None:
        self._call("release", slurm_ids)

    def _call(self, method: str, slurm_ids: Sequence[str]) -> Any:
        if not slurm_ids:
            return []
        if not all(map(str.isdecimal, slurm_ids)):
            # pyslurm has no notation for one task of an array.
            return getattr(super(), method)(slurm_ids)
        answer, commands = self._try(method, *slurm_ids)
        return getattr(commands, method)(slurm_ids) if answer is None else answer

    def _try(self, *request: str) -> tuple[Any, CommandsBackend]:
        """Returns the child's answer, and the commands backend with the time that is left."""
        tools = self._tools
        deadline, release = time.monotonic() + tools.timeout, _shared_release(tools)
        # The child must import what this process would, also from a folder that `module load` added.
        environment = tools.environment() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        command = [sys.executable, "-P", "-m", __name__, *request]
        try:
            result = run_program(command, environment, _time_until(deadline))
        except subprocess.TimeoutExpired:
            raise SlurmUnavailableError(f"Slurm gave pyslurm no answer within {tools.timeout:g} seconds.") from None
        except OSError as error:
            raise SlurmUnavailableError(f"pyslurm could not be started: {error.strerror}.") from None
        if not (printed := re.search(r"answer=([0-9a-f]+)\n", result.stdout)):
            said = complaint("pyslurm", result)
            if re.search(PASSING_TROUBLE, said):
                raise SlurmUnavailableError(f"Slurm did not answer: {said}")
            raise PyslurmUnusableError(f"pyslurm crashed ({said})", release)
        answer = pickle.loads(bytes.fromhex(printed[1]))
        if isinstance(answer, GatewayError):
            raise answer
        if isinstance(answer, str):
            raise PyslurmUnusableError(answer, release)
        return answer, CommandsBackend(replace(tools, timeout=_time_until(deadline)))


def _time_until(deadline: float) -> float:
    return max(round(deadline - time.monotonic(), 1), 0.1)


@cache
def _shared_release(tools: SlurmTools) -> str:
    """This comes before any import, since another release's pyslurm may load and misread Slurm's structures."""
    slurm = tools.ask("sinfo", "--version").strip()
    if not (release := _release(slurm)):
        raise SlurmUnavailableError("sinfo --version printed no version. Try it by hand.")
    try:
        installed = metadata.version("pyslurm")
    except metadata.PackageNotFoundError:
        raise PyslurmUnusableError("pyslurm is not installed", release) from None
    if _release(installed) != release:
        raise PyslurmUnusableError(f"pyslurm {installed} does not fit Slurm {slurm.split()[-1]}", release)
    return release


def _release(version: str) -> str | None:
    """pyslurm writes Slurm 24.05 as 24.5."""
    match = re.search(r"(\d+)\.(\d+)", version)
    return f"{int(match[1])}.{int(match[2])}" if match else None


# The rest runs in the child. None in place of an answer leaves the question to the commands backend.


def _jobs(pyslurm: Any) -> list[QueueRow] | None:
    jobs = [job for job in pyslurm.Jobs.load().values() if job.user_id == os.getuid()]
    if any(map(_exit_code_in_doubt, jobs)):
        return None
    return [
        QueueRow(
            slurm_id=str(job.array_id or job.id),
            name=job.name or "",
            state=job.state,
            reason=values.reason(job.state, job.state_reason, bool(job.dependencies), job.eligible_time),
            restarts=job.requeue_count,
            partition=job.partition,
            nodes=values.hostnames(job.allocated_nodes or ""),
            start=job.start_time,
            end=job.end_time,
            exit_code=job.exit_code,
            signal=job.exit_code_signal or None,
            tasks=_tasks(job),
            qos=job.qos or "",
            account=job.account or "",
            time_limit=job.time_limit * 60 if isinstance(job.time_limit, int) else None,
        )
        for job in jobs
    ]


def _exit_code_in_doubt(job: Any) -> bool:
    """pyslurm takes 128 off high exit codes, so 137 reads as 9 and 128 as 0. It also garbles out-of-memory kills."""
    return bool(job.exit_code) or job.state == "OUT_OF_MEMORY" or (job.state == "FAILED" and not job.exit_code_signal)


def _tasks(job: Any) -> tuple[int, ...] | None:
    if not job.array_id:
        return None
    if not (waiting := job.array_tasks_waiting):
        return (job.array_task_id or 0,)  # pyslurm gives None for task 0.
    if waiting.startswith("0x"):
        return tuple(index for index, bit in enumerate(reversed(f"{int(waiting, 16):b}")) if bit == "1")
    return values.indexes(waiting)


def _accounting(pyslurm: Any, ids: list[int]) -> list[AccountingRow] | None:
    """pyslurm gives only a job's latest attempt, so this asks again for the time before that one was submitted."""

    def load(ids: list[int], **window: int) -> list[Any]:
        jobs = pyslurm.db.Jobs.load(pyslurm.db.JobFilter(ids=ids, **window), connection)
        return [job for job in jobs.values() if job.user_id == os.getuid()]

    attempts: list[Any] = []
    try:
        connection = pyslurm.db.Connection.open()
        latest, queries = load(ids), 1
        while latest:
            attempts += latest
            by_second = defaultdict(set)
            for job in latest:
                by_second[job.submit_time].add(job.id)
            if (queries := queries + len(by_second)) > _MOST_ACCOUNTING_QUERIES:
                return None
            latest = [
                job
                for second, group in by_second.items()
                for job in load(sorted(group), start_time=1, end_time=second - 1)
                if job.id in group and job.submit_time < second
            ]
    except pyslurm.RPCError:
        return None  # Only sacct tells a site without accounting from one whose slurmdbd is down.
    attempts.sort(key=lambda job: (job.id, job.submit_time))
    if any(map(_exit_code_in_doubt, attempts)):
        return None
    return list(map(_accounting_row, attempts))


def _accounting_row(job: Any) -> AccountingRow:
    steps, nodes = list(job.steps.values()), values.hostnames(job.nodelist or "")
    return AccountingRow(
        slurm_id=str(job.array_id or job.id),
        name=job.name or "",
        state=job.state,
        cancelled_by=_uid(job.cancelled_by) if job.state == "CANCELLED" else None,
        nodes=nodes,
        submit=job.submit_time,
        start=job.start_time,
        end=job.end_time,
        elapsed=job.elapsed_time or 0,
        exit_code=job.exit_code,
        signal=job.exit_code_signal or None,
        step_out_of_memory=any(step.state == "OUT_OF_MEMORY" for step in steps),
        cpu_seconds=float(sum(step.stats.total_cpu_time for step in steps)),
        peak_memory_mb=max((step.stats.max_resident_memory for step in steps), default=0) / 1024**2 or None,
        allocated={"cpu": job.cpus, "mem": job.memory, "node": job.num_nodes} if nodes else {},
        tasks=_tasks(job),
    )


def _uid(name: str | None) -> int | None:
    try:
        return pwd.getpwnam(name or "").pw_uid
    except KeyError:
        return None


def _control(pyslurm: Any, action: str, ids: list[int]) -> bool | None:
    """pyslurm acts on one record, and each started task of an array has its own."""

    def refusal(job_id: int) -> str | None:
        try:
            getattr(pyslurm.Job(job_id), action)()
        except pyslurm.RPCError as error:
            if re.search(PASSING_TROUBLE, str(error)):
                raise
            return str(error)
        return None

    # The waiting tasks share the array's own id. They go first, so that none starts after the listing.
    refusals = {job_id: refusal(job_id) for job_id in ids}
    tasks = [job for job in pyslurm.Jobs.load().values() if job.array_id in refusals]
    refusals |= {job.id: refusal(job.id) for job in tasks if job.id not in refusals}
    # hold(mode="user") crashes pyslurm 24.11.0. A plain hold is the same, unless the user is a Slurm operator.
    for job in pyslurm.Jobs.load().values() if action == "hold" else ():
        if job.state_reason == "JobHeldAdmin" and (job.array_id or job.id) in ids:
            return None
    may_be_gone = set(refusals) if action == "cancel" else {job.id for job in tasks}
    complaints = [
        f"{said} for job {job_id}"
        for job_id, said in refusals.items()
        if said and not (job_id in may_be_gone and re.search(JOB_IS_GONE, said))
    ]
    if complaints:
        raise SlurmRefusedError(f"Slurm refused: {'; '.join(complaints[:6])}")
    return True


def _answer(method: str, ids: list[int]) -> object:
    """The parent raises an error that this returns. Text says why pyslurm is unusable."""
    try:
        pyslurm = import_module("pyslurm")
    except Exception as error:
        return f"pyslurm does not load ({error})"
    try:
        if method == "jobs":
            return _jobs(pyslurm)
        if method == "accounting":
            return _accounting(pyslurm, ids)
        return _control(pyslurm, method, ids)
    except SlurmRefusedError as error:
        return error
    except pyslurm.RPCError as error:
        return SlurmUnavailableError(f"Slurm did not answer: {error}")
    except Exception as error:
        return f"pyslurm failed ({type(error).__name__}: {error})"


if __name__ == "__main__":
    answer = _answer(sys.argv[1], list(map(int, sys.argv[2:])))
    print(f"answer={pickle.dumps(answer).hex()}")
