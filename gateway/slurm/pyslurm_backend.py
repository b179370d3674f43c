"""The optional backend: Slurm's C library, through pyslurm.

The library cannot be interrupted, reads the process's environment and exits when it cannot find its configuration.
So each call runs this module in a child process, which gets the time limit and environment of a Slurm command.
Where pyslurm would lose information, the commands backend answers instead.
"""

import json
import os
import pwd
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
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
        return [QueueRow(**row) for row in rows if slurm_id in (None, row["slurm_id"])]

    def accounting(self, slurm_ids: Sequence[str]) -> list[AccountingRow]:
        if not slurm_ids:
            return []
        rows, commands = self._try("accounting", *slurm_ids)
        if rows is None:
            return commands.accounting(slurm_ids)
        return [AccountingRow(**row) for row in rows]

    def cancel(self, slurm_ids: Sequence[str]) -> None:
        self._control("cancel", slurm_ids)

    def hold(self, slurm_ids: Sequence[str]) -> None:
        self._control("hold", slurm_ids)

    def release(self, slurm_ids: Sequence[str]) -> None:
        self._control("release", slurm_ids)

    def _control(self, action: str, slurm_ids: Sequence[str]) -> None:
        if not slurm_ids:
            return
        refusals, commands = self._try(action, *slurm_ids)
        if refusals is None:
            getattr(commands, action)(slurm_ids)
        elif refusals:
            raise SlurmRefusedError(f"Slurm refused: {'; '.join(refusals[:6])}")

    def _try(self, request: str, *slurm_ids: str) -> tuple[Any, CommandsBackend]:
        """Returns pyslurm's answer or None, and the commands backend with the time that is left."""
        deadline = time.monotonic() + self._tools.timeout
        # pyslurm has no notation for one task of an array.
        answer = self._call(deadline, request, *slurm_ids) if all(map(str.isdecimal, slurm_ids)) else None
        return answer, CommandsBackend(self._until(deadline))

    def _until(self, deadline: float) -> SlurmTools:
        return replace(self._tools, timeout=max(round(deadline - time.monotonic(), 1), 0.1))

    def _call(self, deadline: float, *request: str) -> Any:
        release = _shared_release(self._tools)
        # The child must import what this process would, also from a folder that `module load` added.
        environment = self._tools.environment() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        try:
            command = [sys.executable, "-P", "-m", __name__, *request]
            result = run_program(command, environment, self._until(deadline).timeout)
            answer = json.loads(result.stdout.rstrip().rpartition("\n")[2], object_hook=_with_tuples)
        except subprocess.TimeoutExpired:
            raise SlurmUnavailableError(
                f"Slurm gave pyslurm no answer within {self._tools.timeout:g} seconds."
            ) from None
        except OSError as error:
            raise SlurmUnavailableError(f"pyslurm could not be started: {error.strerror}.") from None
        except ValueError:
            said = complaint("pyslurm", result)
            if re.search(PASSING_TROUBLE, said):
                raise SlurmUnavailableError(f"Slurm did not answer: {said}") from None
            raise PyslurmUnusableError(f"pyslurm crashed ({said})", release) from None
        if "unusable" in answer:
            raise PyslurmUnusableError(answer["unusable"], release)
        if "unavailable" in answer:
            raise SlurmUnavailableError(f"Slurm did not answer: {answer['unavailable']}")
        return answer["result"]


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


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


def _accounting(pyslurm: Any, *slurm_ids: str) -> list[AccountingRow] | None:
    try:
        attempts = _every_attempt(pyslurm, [int(slurm_id) for slurm_id in slurm_ids])
    except pyslurm.RPCError:
        return None  # Only sacct tells a site without accounting from one whose slurmdbd is down.
    if attempts is None or any(map(_exit_code_in_doubt, attempts)):
        return None
    return [_accounting_row(job) for job in sorted(attempts, key=lambda job: (job.id, job.submit_time))]


def _every_attempt(pyslurm: Any, ids: list[int]) -> list[Any] | None:
    """pyslurm gives only a job's latest attempt, so this asks again for the time before that one was submitted."""
    connection = pyslurm.db.Connection.open()

    def load(ids: Sequence[int], **window: int) -> list[Any]:
        wanted = pyslurm.db.JobFilter(ids=list(ids), **window)
        return [job for job in pyslurm.db.Jobs.load(wanted, connection).values() if job.user_id == os.getuid()]

    attempts: list[Any] = []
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
    return attempts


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


def _control(act: Callable[[Any], None], pyslurm: Any, *slurm_ids: str, gone_is_fine: bool = False) -> list[str]:
    """Returns Slurm's refusals. pyslurm acts on one record, and each started task of an array has its own."""

    def refusal(job_id: int) -> str | None:
        try:
            act(pyslurm.Job(job_id))
        except pyslurm.RPCError as error:
            if re.search(PASSING_TROUBLE, str(error)):
                raise
            return str(error)
        return None

    # The waiting tasks share the array's own id. They go first, so that none starts after the listing.
    refusals = {job_id: refusal(job_id) for job_id in map(int, slurm_ids)}
    tasks = [job for job in pyslurm.Jobs.load().values() if job.array_id in refusals]
    refusals |= {job.id: refusal(job.id) for job in tasks if job.id not in refusals}
    may_be_gone = set(refusals) if gone_is_fine else {job.id for job in tasks}
    return [
        f"{said} for job {job_id}"
        for job_id, said in refusals.items()
        if said and not (job_id in may_be_gone and re.search(JOB_IS_GONE, said))
    ]


def _hold(pyslurm: Any, *slurm_ids: str) -> list[str] | None:
    """hold(mode="user") crashes pyslurm 24.11.0. A plain hold is the same, unless the user is a Slurm operator."""
    refusals = _control(lambda job: job.hold(), pyslurm, *slurm_ids)
    as_admin = {
        str(job.array_id or job.id) for job in pyslurm.Jobs.load().values() if job.state_reason == "JobHeldAdmin"
    }
    return refusals if as_admin.isdisjoint(slurm_ids) else None


_REQUESTS: dict[str, Callable[..., object]] = {
    "jobs": _jobs,
    "accounting": _accounting,
    "cancel": partial(_control, lambda job: job.cancel(), gone_is_fine=True),
    "hold": _hold,
    "release": partial(_control, lambda job: job.release()),
}


def _answer(request: str, *slurm_ids: str) -> dict[str, object]:
    try:
        pyslurm = import_module("pyslurm")
    except Exception as error:
        return {"unusable": f"pyslurm does not load ({error})"}
    try:
        return {"result": _REQUESTS[request](pyslurm, *slurm_ids)}
    except pyslurm.RPCError as error:
        return {"unavailable": str(error)}
    except Exception as error:
        return {"unusable": f"pyslurm failed ({type(error).__name__}: {error})"}


if __name__ == "__main__":
    print(json.dumps(_answer(*sys.argv[1:]), default=asdict))
