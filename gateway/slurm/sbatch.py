"""Every job goes through sbatch, so that the site's filters apply. These are its requests and answers."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from gateway import __version__
from gateway.slurm.tools import NO_ANSWER, complaint

_JOB_ID = re.compile(r"^(?:Submitted batch job )?([1-9][0-9]*)(?:(?:;| on cluster )(\S+))?\s*$", re.MULTILINE)
_FAILED = r"Batch job submission failed: |allocation failure: |sbatch: fatal: "
# Size and time violations end in the same sentence as these, so only the limit's own name tells them apart.
_SUBMIT_LIMIT = r"(?m)error: (Assoc|QOS)?(Max|Grp)Submit\w*$|job queue full|Unable to create job record"


@dataclass(frozen=True)
class Accepted:
    slurm_id: str
    cluster: str | None = None
    clean: bool = True
    """It is false when a wrapper printed more than the id, which makes the id worth checking."""


@dataclass(frozen=True)
class Rejected:
    message: str
    verdict: str = field(default="", compare=False)
    """It is Slurm's own last sentence, or empty if the words are the site's."""


@dataclass(frozen=True)
class Limited:
    """It would make too many jobs in the queue. Each task of an array counts."""

    message: str

    @property
    def is_per_user(self) -> bool:
        return bool(re.search("AssocMaxSubmit|MaxSubmitJobPerUser", self.message))


@dataclass(frozen=True)
class Doubtful:
    """The controller may have the job, or may yet get it."""

    message: str
    unlisted: bool = False
    """The controller was asked afterwards, and did not have it."""


@dataclass(frozen=True)
class WouldStart:
    partition: str | None = None
    cpus: int | None = None
    """They are counted over all nodes."""


Answer = Accepted | Rejected | Limited | Doubtful
Forecast = WouldStart | Rejected | Limited | Doubtful


@dataclass(frozen=True)
class Request:
    name: str
    """The script or the options give this job name, by which the gateway knows its jobs."""
    script: Path
    options: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    """Each is like afterok:17."""
    kill_on_invalid_dependency: bool = True
    account: str | None = None
    """It goes into `SBATCH_ACCOUNT`, on which some sites rely."""
    exports: Mapping[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        return {**self.exports, **({"SBATCH_ACCOUNT": self.account} if self.account else {})}

    def arguments(self, *, wrapped: bool = False) -> list[str]:
        options = list(self.options)
        if self.exports:
            # Names survive a wrapper that drops the environment, but make Slurm run the login profile for each task.
            named = [f"{name}={value}" for name, value in self.exports.items()] if wrapped else []
            options.append("--export=" + ",".join(["ALL", *named]))
        # Each condition is named once, which keeps 10,000 parents within the longest argument that Linux allows.
        by_condition = groupby(sorted(self.dependencies), key=lambda each: each.partition(":")[0])
        lists = (name + "".join(each.removeprefix(name) for each in group) for name, group in by_condition)
        waiting = [f"--dependency={','.join(lists)}"]
        waiting += ["--kill-on-invalid-dep=yes"] * self.kill_on_invalid_dependency
        return ["--parsable", "--hold", *options, *(waiting if self.dependencies else ()), str(self.script)]


def read_answer(result: subprocess.CompletedProcess[str]) -> Answer:
    if result.returncode:
        return read_failure(result)
    ids = set(_JOB_ID.findall(result.stdout))
    if len(ids) != 1:
        return Doubtful("sbatch did not print one job id")
    slurm_id, cluster = ids.pop()
    return Accepted(slurm_id, cluster or None, clean=result.stdout.strip() == slurm_id)


def read_failure(result: subprocess.CompletedProcess[str]) -> Rejected | Limited | Doubtful:
    said = complaint("sbatch", result)
    everything = f"{result.stdout}\n{result.stderr}".strip()
    # A banner, a filter or a wrapper may say anything, so only Slurm's own last sentence can leave a doubt.
    *before, verdict = re.split(_FAILED, everything)
    if re.search(_SUBMIT_LIMIT, everything if "accounting/QOS policy" in verdict else verdict):
        return Limited(said)
    killed = result.returncode < 0 or result.returncode == 124 or 128 < result.returncode < 160
    wrapper_failed_afterwards = _JOB_ID.search(result.stdout) and "sbatch: error" not in everything
    passing = before and re.search(NO_ANSWER, verdict.partition("\n")[0])
    if killed or not everything or wrapper_failed_afterwards or passing:
        return Doubtful(said)
    return Rejected(*explain(result.stderr.strip() or result.stdout.strip()))


# These add nothing to the words of the site's filter.
_FILTER_SAID_NO = r"Unspecified error|cli_filter plugin terminated with error"
_DECORATION = r"\x1b\[[0-9;]*m|^(\S*sbatch: )?(error: )?((cli_filter/)?lua: )?"
_SLURMS_WORDS = {
    r"Invalid partition": "the partition does not exist. Choose another queue",
    r"No partition specified": 'the cluster has no default partition. Name one of "gateway queues" as the queue',
    r"Invalid account|Invalid qos": "you may not use that account or QOS here. Choose another project or queue",
    r"Invalid generic resource|Invalid Trackable|Invalid GRES": (
        "no node has such GPUs. Check gpu and gpu_type, or the queue's gpu_style"
    ),
    r"Invalid feature": "no node has that feature. Check the constraint",
    r"Memory specification|memory limit": "no node has that much memory. Ask for less",
    r"Temporary disk": "no node has that much scratch space. Ask for less disk",
    r"Node count|More processors": "the queue has too few nodes or CPUs. Ask for fewer workers or CPUs",
    r"node configuration": "no node is that large. Ask for fewer CPUs or GPUs, or less memory",
    r"MaxWall|time limit is invalid": "the time limit is above what you may use. Lower the timeout",
    r"violates accounting": "the request is above a limit of your account or QOS. Ask for less",
    r"(unrecognized|ambiguous) option|option .* (is ambiguous|requires an arg|doesn't allow)": (
        'sbatch does not take an option under "slurm" or in the script. Check its name and value'
    ),
    r"permission denied|not permitted": "you may not use this queue or option. Choose another",
}
_SETTING = 'Setting {} in the site file, or under "site:" in ~/.config/gateway/config.yaml may cure it.'
# The first match wins.
_SITES_WORDS = {
    r"(?<![\w/])/home|home (dir|folder|file)|\$HOME|scratch|working dir": _SETTING.format("paths.jobs"),
    r"--mem\b|--mem-per": _SETTING.format("the queue's memory_style"),
    r"--gres|--gpus": _SETTING.format("the queue's gpu_style"),
    r"(not|n't) (name|specify|give|request).* partition": 'Leave queue out, or give the queue "partition: none".',
    r"GPU (model|type)|type of GPU": "Set resources.gpu_type.",
    r"cpus-per-task|(request|specify|number of) (cores|CPUs)": "Set resources.cpu.",
    r"account|allocation": "Set project, or slurm.account.",
    r"time limit|wall ?time|--time": "Set resources.timeout.",
    r"constraint| (?-i:-C)\b": "Set slurm.constraint, or choose a queue that has one.",
    r"memory": _SETTING.format("the queue's memory_style"),
}


def explain(output: str) -> tuple[str, str]:
    """Returns the refusal in plain words, and Slurm's own last sentence unless it is the site's."""
    bare = (re.sub(_DECORATION, "", line).strip() for line in output.splitlines()[-20:])
    lines = [line for line in bare if re.search(r"\w", line)]
    *before, verdict = re.split(_FAILED, "\n".join(lines))
    bad_option = re.search(r"^\S*sbatch: (unrecog|option )", output, re.MULTILINE)
    if bad_option or (before and not re.search(_FILTER_SAID_NO, verdict)):
        said = "; ".join(dict.fromkeys(lines[-6:]))[:600]
        plain = _first_match(_SLURMS_WORDS, said)
        return f"{plain}. (sbatch: {said})" if plain else said, verdict
    words = " ".join(dict.fromkeys(line for line in lines if not re.search(_FILTER_SAID_NO, line)))[-600:]
    if not words:
        return "the site's filter gave no reason. Ask an administrator.", ""
    return f'"{words}" {_first_match(_SITES_WORDS, words) or ""}'.strip(), ""


def _first_match(cures: dict[str, str], text: str) -> str | None:
    return next((cure for sign, cure in cures.items() if re.search(sign, text, re.IGNORECASE)), None)


def comment_for(queue: str | None, project: str | None, digest: str | None) -> str:
    """Accounting knows the gateway's jobs by this. Every user may be able to read it."""
    fields = {
        "gateway": __version__,
        "queue": queue,
        "project": project,
        "image": digest and digest.split(":")[-1][:12],
    }
    return urlencode({name: value[:40] for name, value in fields.items() if value}).replace("&", ",")


def read_comment(comment: str) -> dict[str, str]:
    """Returns nothing for a comment of another kind."""
    return dict(parse_qsl(comment, separator=",")) if comment.startswith("gateway=") else {}
