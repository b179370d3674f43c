"""Extra sbatch and srun options: everything Slurm offers, except what the gateway depends on."""

import re
from typing import Annotated

from pydantic import AfterValidator

from gateway.spec.fields import Text

_RESERVED = {
    option: cure
    for cure, options in {
        "Use name.": "job-name",
        "Use queue.": "partition",
        "Use the field cluster.": "clusters cluster",
        "Use logs.": "output error open-mode input",
        "Use workdir.": "chdir",
        "Use command.": "wrap",
        "Use image.": "container container-id",
        "Use environment.": "export export-file get-user-env",
        "Use workers and launcher.": "nodes ntasks ntasks-per-node tasks-per-node ntasks-per-gpu",
        "Use resources.cpu.": "cpus-per-task cpus-per-gpu mincpus",
        "Use resources.memory.": "mem mem-per-cpu mem-per-gpu",
        "Use resources.gpu.": "gpus gpus-per-node gpus-per-task gpus-per-socket tres-per-task",
        "Use resources.disk.": "tmp",
        "Use resources.timeout.": "time",
        "Use start_at.": "begin",
        "Use matrix.": "array",
        "Use depends_on.": "dependency kill-on-invalid-dep",
        "Use checkpoint.": "signal",
        'Use "gateway hold".': "hold",
        "Leave it out.": "parsable quiet wait test-only uid gid help usage version requeue no-kill ignore-pbs",
    }.items()
    for option in options.split()
}

_RESERVED_FOR_STEPS = {name: cure for name, cure in _RESERVED.items() if "gpus-per" not in name} | dict.fromkeys(
    ("jobid", "immediate", "kill-on-bad-exit", "label", "multi-prog", "pty", "no-allocate"), "Leave it out."
)

_READ = ("account", "constraint", "exclusive", "gres", "nice", "no-requeue", "qos")


def _unreserved(name: str, reserved: dict[str, str]) -> str:
    name = name.removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ValueError('is not the long name of an option. Write it like "constraint" or "cpu-bind".')
    # Slurm accepts any unambiguous abbreviation.
    meant = name if name in reserved else next((option for option in reserved if option.startswith(name)), None)
    if meant:
        raise ValueError(f"--{meant} is an option that the gateway depends on. {reserved[meant]}")
    return name


def _check_name(name: str) -> str:
    name = _unreserved(name, _RESERVED)
    if full := next((option for option in _READ if option.startswith(name) and option != name), None):
        raise ValueError(f'is short for an option that the gateway has to recognise. Write "{full}".')
    return name


def _check_value(value: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise ValueError("holds a line break or a control character, which a directive cannot. Keep it to one line.")
    return value


SbatchOptions = dict[Annotated[Text, AfterValidator(_check_name)], Annotated[Text, AfterValidator(_check_value)]]
SrunOptions = dict[Annotated[Text, AfterValidator(lambda name: _unreserved(name, _RESERVED_FOR_STEPS))], Text]
