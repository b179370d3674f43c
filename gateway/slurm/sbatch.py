"""Every submission goes through sbatch, so that the site's filters apply. This module reads its answer."""

import re
import subprocess
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from gateway.errors import SlurmUnavailableError
from gateway.slurm.tools import NO_ANSWER, SlurmTools, complaint
from gateway.util.programs import Program

_JOB_ID = re.compile(r"^(?:Submitted batch job )?([1-9][0-9]*)(?:(?:;| on cluster )(\S+))?\s*$", re.MULTILINE)
# Size and time violations end in the same sentence as these, so only the limit's own name tells them apart.
_SUBMIT_LIMIT = re.compile(
    r"error: (Assoc|QOS)?(Max|Grp)Submit\w*$|job queue full|Unable to create job record", re.MULTILINE
)
_PER_USER = re.compile(r"AssocMaxSubmit|MaxSubmitJobPerUser")
_FAILED = re.compile(r"Batch job submission failed: |allocation failure: |sbatch: fatal: ")
_PLAIN_WORDS = {
    r"Invalid partition": "the partition does not exist. Choose another queue",
    r"Invalid account|Invalid qos": "you may not use that account or QOS here. Choose another project or queue",
    r"Invalid generic resource|Invalid Trackable|Invalid GRES": "no node has such GPUs. Check gpu and gpu_type",
    r"Invalid feature": "no node has that feature. Check the constraint",
    r"Memory specification|memory limit": "no node has that much memory. Ask for less",
    r"Temporary disk": "no node has that much scratch space. Ask for less disk",
    r"Node count|More processors": "the queue has too few nodes or CPUs. Ask for fewer workers or CPUs",
    r"node configuration": "no node is that large. Ask for fewer CPUs or GPUs, or less memory",
    r"MaxWall|time limit is invalid": "the time limit is above what you may use. Lower the timeout",
    r"violates accounting": "the request is above a limit of your account or QOS. Ask for less",
    r"(unrecognized|ambiguous) option|option .* (is ambiguous|requires an arg|doesn't allow)": (
        'sbatch does not take an option under "slurm". Check its name and value'
    ),
    r"permission denied|not permitted": "you may not use this queue or option. Choose another",
}


@dataclass(frozen=True)
class Accepted:
    slurm_id: str
    cluster: str | None = None
    clean: bool = True
    """False when a wrapper printed more than the id, which makes the id worth checking."""


@dataclass(frozen=True)
class Rejected:
    message: str


@dataclass(frozen=True)
class Limited:
    """It would make too many jobs in the queue. Each task of an array counts."""

    message: str

    @property
    def is_per_user(self) -> bool:
        return bool(_PER_USER.search(self.message))


@dataclass(frozen=True)
class Doubtful:
    """The controller may have the job, or may yet get it."""

    message: str
    unlisted: bool = False
    """The controller was asked afterwards, and did not have it."""


Answer = Accepted | Rejected | Limited | Doubtful


@dataclass(frozen=True)
class Request:
    name: str
    """The job name that the script or the options give. The gateway knows its jobs by it."""
    script: Path
    options: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    """Like afterok:17."""
    kill_on_invalid_dependency: bool = True
    account: str | None = None
    """For `SBATCH_ACCOUNT`, on which some sites rely."""

    @property
    def variables(self) -> dict[str, str]:
        return {"SBATCH_ACCOUNT": self.account} if self.account else {}

    def arguments(self) -> list[str]:
        # Each condition is named once, which keeps 10,000 parents within the longest argument that Linux allows.
        by_condition = groupby(sorted(self.dependencies), key=lambda each: each.partition(":")[0])
        lists = (name + "".join(each.removeprefix(name) for each in group) for name, group in by_condition)
        waiting = [f"--dependency={','.join(lists)}"]
        waiting += ["--kill-on-invalid-dep=yes"] * self.kill_on_invalid_dependency
        return ["--parsable", "--hold", *self.options, *(waiting if self.dependencies else ()), str(self.script)]


def test_only(tools: SlurmTools, request: Request) -> Rejected | Limited | Doubtful | None:
    arguments = ("--test-only", *request.options, str(request.script))
    try:
        result = tools.run("sbatch", *arguments, variables=request.variables)
    except SlurmUnavailableError as error:
        return Doubtful(str(error).rstrip("."))
    return _read_failure(result) if result.returncode else None


def submit_held(tools: SlurmTools, requests: Sequence[Request], at_once: int) -> list[Answer]:
    answers: list[Answer] = []
    running: deque[Program | Doubtful] = deque()
    waiting = deque(requests)
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(_start(tools, waiting.popleft()))
            answers.append(_finish(tools, running.popleft()))
            if not isinstance(answers[-1], Accepted):
                waiting.clear()
    finally:
        for each in running:
            if isinstance(each, Program):
                each.close()
    return answers


def _start(tools: SlurmTools, request: Request) -> Program | Doubtful:
    try:
        return tools.start("sbatch", *request.arguments(), variables=request.variables)
    except SlurmUnavailableError as error:
        return Doubtful(str(error).rstrip("."))


def _finish(tools: SlurmTools, started: Program | Doubtful) -> Answer:
    try:
        return started if isinstance(started, Doubtful) else read_answer(tools.finish("sbatch", started))
    except SlurmUnavailableError as error:
        return Doubtful(str(error).rstrip("."))


def read_answer(result: subprocess.CompletedProcess[str]) -> Answer:
    if result.returncode == 0:
        ids = set(_JOB_ID.findall(result.stdout))
        if len(ids) != 1:
            return Doubtful("sbatch did not print one job id")
        slurm_id, cluster = ids.pop()
        return Accepted(slurm_id, cluster or None, clean=result.stdout.strip() == slurm_id)
    return _read_failure(result)


def _read_failure(result: subprocess.CompletedProcess[str]) -> Rejected | Limited | Doubtful:
    said = complaint("sbatch", result)
    everything = f"{result.stdout}\n{result.stderr}".strip()
    # A banner, a filter or a wrapper may say anything, so only Slurm's own last sentence can leave a doubt.
    *before, verdict = _FAILED.split(everything)
    if _SUBMIT_LIMIT.search(everything) and ("accounting/QOS policy" in verdict or _SUBMIT_LIMIT.search(verdict)):
        return Limited(said)
    killed = result.returncode < 0 or result.returncode == 124 or 128 < result.returncode < 160
    wrapper_failed_afterwards = _JOB_ID.search(result.stdout) and "sbatch: error" not in everything
    passing = before and re.search(NO_ANSWER, verdict.partition("\n")[0])
    if killed or not everything or wrapper_failed_afterwards or passing:
        return Doubtful(said)
    plain = next((words for sign, words in _PLAIN_WORDS.items() if re.search(sign, everything, re.IGNORECASE)), None)
    return Rejected(f"{plain}. (sbatch: {said})" if plain else said)
