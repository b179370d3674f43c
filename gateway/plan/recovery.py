"""Retries and checkpoints, as the settings that the job's own script acts on."""

from typing import Any

from gateway.plan.draft import Draft
from gateway.plan.queues import site_limits
from gateway.plan.resources import time_limit
from gateway.util.units import format_duration

# The script needs the last ten seconds to requeue itself.
_SHORTEST_WARNING = 15
_USUAL_WARNING = 120


def recovery_settings(draft: Draft) -> dict[str, Any]:
    retries, checkpoint, most = draft.spec.retries, draft.spec.checkpoint, site_limits(draft)
    _check(draft)
    settings: dict[str, Any] = {
        "retries": retries.job,
        "replica_retries": retries.replica,
        "retry_exit_codes": retries.exit_codes,
        "retry_delay": retries.delay,
        "memory_percent": round((retries.memory_factor or 0) * 100),
        "most_memory_mb": retries.memory_factor and most.get("memory"),
        "time_percent": round((retries.timeout_factor or 0) * 100),
        "most_time": retries.timeout_factor and most.get("timeout"),
    }
    if checkpoint:
        limit = time_limit(draft.spec.resources)
        before = checkpoint.before or min(_USUAL_WARNING, limit // 2 if limit else _USUAL_WARNING)
        settings["warning_signal"] = checkpoint.signal
        settings["warn_before"] = max(before, _SHORTEST_WARNING)
        settings["continuations"] = checkpoint.max_continuations
    return settings


def _check(draft: Draft) -> None:
    spec, retries = draft.spec, draft.spec.retries
    for name in ("memory_factor", "timeout_factor"):
        if getattr(retries, name) and not retries.job:
            draft.warnings.append(f"retries.{name} has no effect without retries.job, the number of retries.")
    if (retries.job or spec.checkpoint) and spec.slurm.get("no-requeue", "no").lower() not in ("no", "false"):
        draft.refuse(("slurm", "no-requeue"), "would stop retries and checkpoints from working. Remove it.")
    limit = time_limit(spec.resources)
    if spec.checkpoint and spec.checkpoint.before and limit and spec.checkpoint.before >= limit:
        cause = f"is not shorter than the time limit ({format_duration(limit)}), so the job would never work."
        draft.refuse(("checkpoint", "before"), f"{cause} Lower it.")
