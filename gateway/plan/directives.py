"""What a job asks of Slurm: its options and its mail."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from gateway.errors import suggest
from gateway.plan.allocation import Allocation, constraint_of, cpu_count, time_limit, total_memory
from gateway.plan.draft import Draft
from gateway.slurm.rows import Node
from gateway.spec.job import Amounts
from gateway.spec.layers import strongest
from gateway.spec.sections import THRESHOLDS, Notify, RunNotify
from gateway.util.units import format_duration

_LOW_PRIORITY = {"nice": 1000}
_SHORT_TIMEOUT = 300
_FLAGS = {
    "contiguous",
    "exclusive",
    "no-requeue",
    "overcommit",
    "oversubscribe",
    "reboot",
    "spread-job",
    "use-min-nodes",
}
_SWITCHES = {"": True, "true": True, "yes": True, "false": False, "no": False}


def directives(draft: Draft, nodes: Sequence[Node]) -> dict[str, Any]:
    """`nodes` are those that the job may get, if Slurm was asked."""
    spec, resources, queue = draft.spec, draft.spec.resources, draft.queue
    seconds = time_limit(resources)
    if seconds and resources.timeout and resources.timeout < _SHORT_TIMEOUT and _lacks_a_unit(draft):
        limit = format_duration(seconds)
        draft.warnings.append(f"the time limit is only {limit}. For more, write it with a unit, like 2h.")
    own = _extra({name: value for name, value in spec.slurm.items() if value or name in _FLAGS})
    extra = {"account": queue.account, "qos": queue.qos} | _extra(queue.slurm) | _priority(draft) | own
    extra |= _project_account(draft)
    extra["constraint"] = constraint_of(spec, queue)
    extra["exclusive"] = resources.exclusive or extra.get("exclusive")
    if "gpu" in gres_names(own.get("gres")):
        draft.refuse(("slurm", "gres"), "asks for GPUs behind the gateway's back. Use resources.gpu.")
    options = {
        "partition": draft.named_partition,
        "nodes": spec.workers,
        **size_directives(Allocation.of(draft), nodes, extra.pop("gres", None)),
        **time_directive(seconds),
        "begin": spec.start_at and _begin(spec.start_at),
        "requeue": not extra.get("no-requeue"),
    }
    return {name: value for name, value in (options | extra).items() if value}


def _lacks_a_unit(draft: Draft) -> bool:
    """Whoever comes from Slurm means minutes by a bare number."""
    layer = strongest(draft.request.layers, ("resources", "timeout"))
    written = layer and (layer.as_written(("timeout",)) or layer.as_written(("resources", "timeout")))
    return isinstance(written, str) and written.isdecimal() and not draft.is_packed


def time_directive(seconds: int | None) -> dict[str, str]:
    if not seconds:
        return {}
    days, minutes = divmod(seconds // 60, 24 * 60)
    return {"time": f"{f'{days}-' if days else ''}{minutes // 60:02}:{minutes % 60:02}:00"}


def gres_names(gres: object) -> set[str]:
    return {re.sub("^gres[:/]", "", each).partition(":")[0] for each in str(gres or "").split(",")}


def step_options(draft: Draft) -> list[str]:
    """srun has its own flags, and any option that is given `true` is taken for one."""
    options = draft.queue.slurm_step | draft.spec.slurm_step
    chosen = {name: value for name, value in options.items() if value.lower() != "false"}
    return [f"--{name}" if value.lower() in ("", "true") else f"--{name}={value}" for name, value in chosen.items()]


def size_directives(job: Allocation, nodes: Sequence[Node], other_gres: object) -> dict[str, Any]:
    """Returns the options for CPUs, memory and GPUs. One that the job does without has a false value."""
    cpus, tracked = job.spec.resources.cpu, not nodes or any(node.tracks_memory for node in nodes)
    return {
        # --cpus-per-task would turn the site's defaults off, and keep the program from the rest of a whole node.
        "ntasks-per-node": 1 if cpus else cpu_count(job.spec),
        "cpus-per-task": cpus,
        **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu")),
        **(_memory(job) if tracked else {}),
        **_gpus(job, other_gres),
    }


def disk_options(resources: Amounts, nodes: Sequence[Node]) -> tuple[str, ...]:
    """Where nodes declare no disk Slurm refuses --tmp outright, and the job's own check on the node stands alone."""
    return (f"--tmp={resources.disk}M",) if resources.disk and any(node.disk_mb for node in nodes) else ()


def _memory(job: Allocation) -> dict[str, str]:
    style, memory = job.queue.memory_style, total_memory(job.spec.resources)
    if job.spec.resources.memory == "all" and style != "none":
        return {"mem": "0"}
    if not memory or style == "none":
        return {}
    shares = {"mem-per-cpu": job.least_cpus, "mem-per-gpu": job.spec.resources.gpus}.get(style)
    return {style: f"{math.ceil(memory / shares)}M"} if shares else {"mem": f"{memory}M"}


def _gpus(job: Allocation, other_gres: object) -> dict[str, object]:
    resources, workers, style = job.spec.resources, job.spec.workers, job.queue.gpu_style
    if not resources.gpu or style == "none":
        return {"gres": other_gres}
    kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
    if style == "gres":
        return {"gres": f"gpu:{kind}{resources.gpus}" + (f",{other_gres}" if other_gres else "")}
    return {
        "gres": other_gres,
        "gpus": style == "gpus" and f"{kind}{resources.gpus * workers}",
        # A total alone may be spread unevenly.
        "gpus-per-node": (style == "gpus-per-node" or workers > 1) and f"{kind}{resources.gpus}",
    }


def _priority(draft: Draft) -> dict[str, Any]:
    priority = draft.spec.priority
    if settings := draft.queue.priorities.get(priority):
        return settings.model_dump(exclude_none=True)
    if priority == "high":
        draft.warnings.append('this queue offers no high priority, so the job runs as "normal".')
    return _LOW_PRIORITY if priority == "low" else {}


def _project_account(draft: Draft) -> dict[str, str]:
    name, projects = draft.spec.project or "", draft.config.site.projects
    account = projects[name].account if name in projects else None
    if name and name not in projects and (advice := suggest(name, projects)).startswith("Did"):
        draft.warnings.append(f'the site lists no project "{name}", so no project\'s account is charged. {advice}')
    named = {layer.data.get("slurm", {}).get("account") for layer in draft.request.layers}
    if account and named - {None, account}:
        draft.refuse(("slurm", "account"), f'differs from "{account}", which project "{name}" charges. Remove one.')
    return {"account": account} if account else {}


def _extra(options: Mapping[str, str]) -> dict[str, Any]:
    """True gives a bare flag, and a false value leaves the option out."""
    flags = {name: _SWITCHES.get(value.lower(), value) for name, value in options.items() if name in _FLAGS}
    return {**options, **flags}


def _begin(start_at: str) -> str:
    if start_at.startswith("now+"):
        return start_at.removesuffix("s")
    # Seconds since the epoch, which no time zone changes.
    return f"uts{max(1_000_000_000, int(datetime.fromisoformat(start_at).timestamp()))}"


# Slurm has no type for success or a cancel alone.
_MAIL_TYPES = {
    "started": "BEGIN",
    "requeued": "REQUEUE",
    "succeeded": "END",
    "cancelled": "END",
    "failed": "FAIL",
    "lost": "FAIL",
    "task_failed": "FAIL",
}


def mail_directives(notify: Notify | RunNotify | None, *, with_end: bool = True) -> dict[str, str]:
    types = {_MAIL_TYPES[each] for each in notify.events if each in _MAIL_TYPES} if notify else set()
    types -= set() if with_end else {"END"}
    return (
        {"mail-user": notify.email, "mail-type": ",".join(sorted(types))} if notify and notify.email and types else {}
    )


def mail_of_run(notify: RunNotify | None, drafts: Sequence[Draft]) -> dict[str, dict[str, str]]:
    """Returns directives by job name. Any job may fail, but only one that no other follows can be the run's end."""
    specs = [draft.spec for draft in drafts]
    alarms = {spec.name for spec in specs if any(link.when == "unsuccessful" for link in spec.depends_on)}
    usual = [spec for spec in specs if spec.name not in alarms]
    followed = {link.job for spec in usual for links in (spec.depends_on, spec.inputs) for link in links}
    return {spec.name: mail_directives(notify, with_end=spec.name not in followed) for spec in usual}


def check_notify(draft: Draft) -> None:
    notify, resources = draft.spec.notify, draft.spec.resources
    if notify is None:
        return
    if notify.webhook_secret:
        draft.require_secret(("notify", "webhook_secret"), notify.webhook_secret)
    elif not notify.email:
        draft.refuse(("notify",), "names nobody to tell. Add email or webhook_secret.")
    else:
        for name in THRESHOLDS:
            if getattr(notify, name):
                draft.refuse(("notify", name), "is sent only by webhook. Add webhook_secret.")
    if notify.disk_above and notify.disk_above.endswith("%") and not resources.disk:
        message = "is a share of resources.disk, which is not set. Set it, or give a size."
        draft.refuse(("notify", "disk_above"), message)
    for option in mail_directives(notify):
        if option in draft.spec.slurm:
            draft.refuse(("slurm", option), "is also set by notify.email. Keep one.")
