"""What a job does by itself when it fails, hangs or runs out of time."""

import math
from typing import Any

from gateway.plan.allocation import time_limit
from gateway.plan.draft import Draft
from gateway.plan.queues import site_limits
from gateway.util.units import format_duration

# The script needs the last ten seconds to requeue itself.
_SHORTEST_WARNING = 15
_USUAL_WARNING = 120
_SHORTEST_LIKELY_STALL = 60


def recovery_settings(draft: Draft) -> dict[str, Any]:
    """The job's own script acts on these."""
    spec, most = draft.spec, site_limits(draft)
    retries, checkpoint, limit = spec.retries, spec.checkpoint, time_limit(spec.resources)
    for name in ("memory_factor", "timeout_factor"):
        if getattr(retries, name) and not retries.job:
            draft.warnings.append(f"retries.{name} has no effect without retries.job, the number of retries.")
    if (retries.job or checkpoint) and spec.slurm.get("no-requeue", "no").lower() not in ("no", "false"):
        draft.refuse(("slurm", "no-requeue"), "would stop retries and checkpoints from working. Remove it.")
    if checkpoint and checkpoint.before and limit and checkpoint.before >= limit:
        cause = f"is not shorter than the time limit ({format_duration(limit)}), so the job would never work."
        draft.refuse(("checkpoint", "before"), f"{cause} Lower it.")
    settings: dict[str, Any] = {
        "retries": retries.job,
        "replica_retries" if spec.launcher.lets_processes_rejoin else "joint_restarts": retries.replica,
        "retry_exit_codes": retries.exit_codes,
        "retry_delay": retries.delay,
        "memory_percent": round((retries.memory_factor or 0) * 100),
        "most_memory_mb": retries.memory_factor and most.get("memory"),
        "time_percent": round((retries.timeout_factor or 0) * 100),
        "most_time": retries.timeout_factor and most.get("timeout"),
        "stall_timeout": _stall_timeout(draft),
        "is_held": bool(spec.keep_alive),
        "max_failures": _max_failures(draft),
    }
    if checkpoint:
        before = checkpoint.before or min(_USUAL_WARNING, limit // 2 if limit else _USUAL_WARNING)
        settings["warning_signal"] = checkpoint.signal
        settings["warn_before"] = max(before, _SHORTEST_WARNING)
        settings["continuations"] = checkpoint.max_continuations
    return settings


def _stall_timeout(draft: Draft) -> list[int | str] | None:
    seconds, is_held = draft.spec.stall_timeout, draft.spec.keep_alive
    if seconds and draft.request.own.sets(("stall_timeout",)):
        if is_held:
            draft.warnings.append("stall_timeout has no effect with keep_alive.")
        elif seconds >= (time_limit(draft.spec.resources) or math.inf):
            draft.warnings.append("stall_timeout has no effect, since it is not shorter than the time limit.")
        elif seconds < _SHORTEST_LIKELY_STALL:
            draft.warnings.append(f"stall_timeout is only {seconds}s. For minutes, write {seconds}m.")
    return [seconds, format_duration(seconds)] if seconds and not is_held else None


def _max_failures(draft: Draft) -> int | str | None:
    """A share is in hundredths of a percent, since only the node may know how many tasks there are."""
    most = draft.spec.max_failures
    if not draft.matrix:
        if draft.request.own.sets(("max_failures",)):
            draft.warnings.append("max_failures has no effect without matrix.")
        return None
    return f"{round(100 * float(most[:-1]))}%" if isinstance(most, str) else most
