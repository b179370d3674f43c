"""Writes the job file that stands for a script with Pyxis's `--container-*` options."""

import re
from typing import Any

import yaml

from gateway.spec.directives import Options
from gateway.util.units import format_duration, parse_slurm_time

_AS_THEY_ARE = ("account", "qos", "constraint", "reservation")
_CARRIED = (
    *_AS_THEY_ARE,
    "job-name",
    "partition",
    "nodes",
    "cpus-per-task",
    "mem",
    "time",
    "gres",
    "gpus",
    "gpus-per-node",
)


def as_job_file(script: str, name: str, options: Options, *, has_srun: bool) -> str:
    def value(option: str) -> str:
        return str(options.get(option, ""))

    gpus = re.search(r"gpu(?::[\w.-]+)?:(\d+)", value("gres")) or re.search(
        r"(\d+)$", value("gpus-per-node") or value("gpus")
    )
    mounts = [each.split(":") for each in value("container-mounts").split(",") if each]
    resources = {"cpu": value("cpus-per-task"), "memory": value("mem"), "gpu": gpus and gpus[1]}
    if typed := re.search(r"gpu:([\w.-]+):\d", value("gres")):
        resources["gpu_type"] = typed[1]
    fields: dict[str, Any] = {
        "name": name,
        "image": re.sub(r"^(?:docker://)?(?:[^@/#]+@)?([^#]+)#", r"\1/", value("container-image")) or "IMAGE",
        "command": ["bash", script],
        "mounts": [
            ":".join([source, (rest or [source])[0], *["ro"] * ("ro" in "".join(rest[1:]))]) for source, *rest in mounts
        ]
        + ["~:~"] * ("container-mount-home" in options),
        "workdir": value("container-workdir") or ".",
        "writable": "container-writable" in options,
        "user": "container-remap-root" in options and "root",
        "queue": value("partition"),
        "workers": value("nodes").partition("-")[0],
        "resources": {key: each for key, each in resources.items() if each},
        "timeout": _timeout(value("time")),
        "slurm": {option: value(option) for option in _AS_THEY_ARE if option in options},
    }
    if "gpu" in value("gres") and not gpus:
        fields["resources"]["gpu"] = 1
    given = {key: each for key, each in fields.items() if each}
    text: str = yaml.safe_dump(given, sort_keys=False, default_flow_style=None, allow_unicode=True)
    if others := [f"--{option}" for option in options if not (option in _CARRIED or option.startswith("container-"))]:
        text += f"# Still to be said in the job file's words: {', '.join(others)}\n"
    if has_srun:
        text += "# Take srun out of the script: the command runs under it, once on each worker.\n"
    return text.rstrip()


def _timeout(text: str) -> str | None:
    try:
        return format_duration(seconds) if (seconds := parse_slurm_time(text)) else None
    except ValueError:
        return None
