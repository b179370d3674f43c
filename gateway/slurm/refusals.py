"""What sbatch says when it refuses a job, in plain words and with the setting that may cure it."""

import re

FAILED = re.compile(r"Batch job submission failed: |allocation failure: |sbatch: fatal: ")

# These add nothing to the words of the site's filter.
_FILTER_SAID_NO = re.compile(r"Unspecified error|cli_filter plugin terminated with error")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^(\S*sbatch: )?(error: )?((cli_filter/)?lua: )?")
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
    """Returns the message, and Slurm's own last sentence unless the refusal is the site's."""
    bare = (_DECORATION.sub("", line).strip() for line in output.splitlines()[-20:])
    lines = [line for line in bare if re.search(r"\w", line)]
    *before, verdict = FAILED.split("\n".join(lines))
    if (before and not _FILTER_SAID_NO.search(verdict)) or re.search(r"^\S*sbatch: (unrecog|option )", output, re.M):
        said = "; ".join(dict.fromkeys(lines[-6:]))[:600]
        plain = _first_match(_SLURMS_WORDS, said)
        return f"{plain}. (sbatch: {said})" if plain else said, verdict
    words = " ".join(dict.fromkeys(line for line in lines if not _FILTER_SAID_NO.search(line)))[-600:]
    if not words:
        return "the site's filter gave no reason. Ask an administrator.", ""
    return f'"{words}" {_first_match(_SITES_WORDS, words) or ""}'.strip(), ""


def _first_match(cures: dict[str, str], text: str) -> str | None:
    return next((cure for sign, cure in cures.items() if re.search(sign, text, re.IGNORECASE)), None)
