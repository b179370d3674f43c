"""An sbatch script as a job. Its directives go to sbatch as they are, but for those that a field overrides."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from gateway.plan.allocation import candidate_nodes
from gateway.plan.directives import directives, gres_names
from gateway.plan.draft import Draft
from gateway.plan.queues import choose_queue, queue_for_partition
from gateway.site.model import Queue
from gateway.slurm.rows import Node
from gateway.slurm.values import hostnames
from gateway.spec.batch_script import OPTIONS_OF_FIELD, BatchScript
from gateway.spec.job import NO_IMAGE
from gateway.spec.layers import Layer
from gateway.spec.matrix import Matrix
from gateway.util.units import parse_slurm_size, parse_slurm_time

Options = dict[str, Any]

_PERSONAL_DEFAULTS = ("cluster", "project", "visibility", "logs", "notify", "stall_timeout", "max_failures")
_DONE_BY_THE_GATEWAY = {
    *("job-name", "array", "chdir", "output", "error", "input", "open-mode", "export", "get-user-env", "hold"),
    *("wait", "parsable", "quiet", "verbose", "ignore-pbs"),
}
_DONE_BY_THE_SCRIPT = ("command", "prepare", "launcher", "modules", "slurm_step", "keep_alive", "pack")


def apply_script_defaults(draft: Draft, script: BatchScript) -> None:
    """No default may change what sbatch would allocate."""
    config = draft.config
    personal = {name: value for name, value in config.personal.data.items() if name in _PERSONAL_DEFAULTS}
    fields, document = script.as_fields()
    implied = {"resources": {"gpu_type": _gpus(script.options)[0]}, "image": NO_IMAGE}
    draft.layers[:1] = [Layer(personal, config.personal.document), Layer(fields | implied, document)]
    queue = draft.fields.get("queue")
    if queue in config.site.queues:
        choose_queue(draft)
        return
    # A directive names a partition, so a queue that leads there adds only its name and its rates.
    draft.named_partition = draft.queue_name = name = queue or script.value("partition") or None
    if known := queue_for_partition(name or draft.shown_queue, config):
        draft.queue_name = known
        draft.queue = Queue.empty().model_copy(update={"rates": config.site.queues[known].rates})


def adopt_script(draft: Draft, script: BatchScript) -> Options:
    """Returns its options for sbatch, and gives the draft's spec the size that they amount to."""
    _check(draft, script)
    spec, asked = draft.spec, Layer(draft.request.data)
    nodes = candidate_nodes(draft)
    own = directives(draft, nodes)
    options = {name: value for name, value in script.options.items() if name not in _DONE_BY_THE_GATEWAY}
    if script.parents is not None:
        del options["dependency"]
    if script.cluster or draft.route or spec.cluster:
        options.pop("clusters", None)
    for name in options.keys() & {"nodefile", "bbf"}:
        options[name] = str(draft.base / script.value(name))
    for path, names in OPTIONS_OF_FIELD.items():
        if asked.sets(path) or (spec.resources.shape and path[0] == "resources" and getattr(spec.resources, path[1])):
            options = {name: value for name, value in options.items() if name not in names}
    if "gres" in own or spec.resources.gpu is not None:
        replaced = gres_names(own.get("gres")) | ({"gpu"} if spec.resources.gpu is not None else set())
        others = (each for each in script.value("gres").split(",") if replaced.isdisjoint(gres_names(each)))
        own["gres"] = ",".join(filter(None, (own.get("gres"), *others)))
    unasked = {
        "ntasks-per-node": True,
        "nodes": not asked.sets(("workers",)),
        "requeue": "no-requeue" in options or not (spec.retries.job or spec.checkpoint),
        "account": "account" in options and "account" not in spec.slurm,
    }
    options |= {name: value for name, value in own.items() if not unasked.get(name)}
    options = {name: value for name, value in options.items() if value}
    draft.spec = spec.model_copy(update=_size(draft, options, nodes))
    return options


def _check(draft: Draft, script: BatchScript) -> None:
    spec, given = draft.spec, draft.request.data
    for name in filter(given.get, _DONE_BY_THE_SCRIPT):
        draft.refuse((name,), "cannot be used with a script, which starts its own programs. Remove it.")
    if spec.image != NO_IMAGE:
        draft.refuse(("image",), "cannot be used with a script, which runs on the node itself. Remove one.")
    if spec.retries.replica:
        draft.refuse(("retries", "replica"), "cannot be used with a script, which runs once. Use retries.job.")
    if "dependency" in script.options and script.parents is None and spec.has_parents:
        draft.problems.append(script.problem("dependency", "cannot be combined with depends_on. Keep one."))
    draft.warnings += script.doubts()
    if "wait" in script.options:
        draft.warnings.append('the script\'s --wait is ignored. Use "gateway submit --wait".')


def _size(draft: Draft, options: Options, nodes: Sequence[Node]) -> dict[str, Any]:
    """Returns what the options ask for on each node. It serves the estimate of the cost, and is not sent to Slurm."""
    spec, count = draft.spec, partial(_count, options)
    kind, gpus = _gpus(options)
    per_task, per_node = count("cpus-per-task") or 1, count("ntasks-per-node")
    workers = count("nodes") or len(hostnames(options.get("nodelist", "")))
    tasks = count("ntasks") or (workers or 1) * (per_node or 1)
    fitting = max((node.cpus // per_task for node in nodes), default=0)
    workers = min(workers, tasks) or math.ceil(tasks / (per_node or fitting or tasks))
    on_node = math.ceil(tasks / workers)
    gpus = gpus or on_node * count("gpus-per-task") or math.ceil(count("gpus") / workers)
    cpus = gpus * count("cpus-per-gpu") or max(on_node, gpus * count("ntasks-per-gpu")) * per_task
    memory = None
    for name, shares in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus or 1)):
        if name in options:
            memory = size if (size := parse_slurm_size(options[name])) == "all" else size * shares
    resources = {
        "cpu": cpus if cpus > 1 or "cpus-per-task" in options else None,
        "memory": memory,
        "shm": None,
        "gpu": gpus or None,
        "gpu_type": kind or draft.queue.gpu_type,
        "exclusive": options.get("exclusive") is True or None,
        "timeout": parse_slurm_time(options.get("time", "0")),
    }
    read = {name: options[name] for name in ("constraint", "hint", "threads-per-core") if name in options}
    return {"workers": workers, "resources": spec.resources.model_copy(update=resources), "slurm": spec.slurm | read}


def _count(options: Options, name: str) -> int:
    """A number of GPUs may follow their type, as in a100:4."""
    text = str(options.get(name))
    found = re.match("[0-9]{1,6}", text.rpartition(":")[2] if name.startswith("gpus") else text)
    return int(found[0]) if found else 0


def _gpus(options: Options) -> tuple[str | None, int]:
    """Returns their type, if one is named, and how many are asked for each node."""
    found = re.search(r"\bgpu(?::(?![0-9]+(?:,|$))([\w.+-]+))?(?::([0-9]{1,6}))?(?:,|$)", str(options.get("gres")))
    if found:
        return found[1], int(found[2] or 1)
    named = (re.match(r"(\w[\w.+-]*):", str(options.get(name))) for name in OPTIONS_OF_FIELD["resources", "gpu"])
    return next((each[1] for each in named if each), None), _count(options, "gpus-per-node")


def script_settings(
    script: BatchScript, matrix: Matrix, folder: Path, args: Sequence[str], base: Path
) -> Mapping[str, Any]:
    """Returns the settings for `templates/runtime/script/script.sh`."""
    output = script.value("output") or ("slurm-%A_%a.out" if matrix else "slurm-%j.out")
    files = (output, script.value("error") or output, script.value("input") or "none")
    tasks = matrix.indexes or [0]
    steps = {after - before for before, after in pairwise(tasks)}
    array = {"COUNT": len(tasks), "MIN": tasks[0], "MAX": tasks[-1], "STEP": steps.pop() if len(steps) == 1 else 1}
    return {
        "script": "yes",
        "workers": 1,
        "streams": ["/dev/null" if name.lower() == "none" else name for name in files],
        "original": os.path.normpath(base / os.path.expanduser(script.source)) if "scontrol" in script.text else "",
        "open_mode": script.value("open-mode").lower()[:1],
        "array": [f"SLURM_ARRAY_TASK_{name}={value}" for name, value in array.items() if matrix.is_array],
        "command": [*script.interpreter, str(folder / "given/script"), *args],
    }
