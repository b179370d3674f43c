"""Each reason in plain words, with what to do next."""

import re
import signal

from gateway.lifecycle.evidence import Outcome
from gateway.lifecycle.nodes import FAILURES
from gateway.lifecycle.states import Reason, State
from gateway.util.units import format_duration, format_size

LOST = (
    "Slurm no longer knows this job, and neither accounting nor the job's own record says how it ended. "
    'Check its logs and outputs before you clone it; "gateway sync" corrects this if evidence turns up.'
)
AWAITING_EVIDENCE = (
    "Slurm no longer lists this job. Waiting for accounting or the job's own record to say how it ended."
)

_FIXED: dict[Reason | None, str] = {
    Reason.NODE_FAILURE: "A node failed under the job. That is no fault of the job's.",
    Reason.PREEMPTED: "Preempted by a job of higher priority.",
    Reason.REQUEUED: "Put back in the queue.",
    Reason.BY_USER: "Cancelled by you.",
    Reason.BY_ADMIN: "Cancelled by an administrator. Ask them why before you submit it again.",
    Reason.DEPENDENCY_FAILED: "Never ran, because a job that it depends on did not end as required.",
    Reason.MAX_FAILURES: "Cancelled, because the sweep had reached its max_failures.",
    Reason.DEPENDENCY: "Waiting for the jobs that it depends on.",
    Reason.RESOURCES: "Waiting for nodes to become free.",
    Reason.PRIORITY: "Waiting for its turn.",
    Reason.START_TIME: "Waiting for its earliest start time.",
    Reason.LIMIT: "Waiting until other jobs end and bring you under a limit.",
    Reason.HELD: 'Held. Let it go with "gateway release".',
    Reason.SUSPENDED: "Suspended by Slurm. It keeps its nodes and will go on where it stopped.",
    Reason.BLOCKED: "It cannot start until a person acts: cancel it and change the request, or ask an administrator.",
}
# A job that may go on stops itself just before its limit.
_STOPS_EARLY_BY = 30
_MOST_NODES = 8
_SELF_EXPLAINED = ("", "Priority", "Resources", "Dependency", "BeginTime", "JobHeldUser")
_CAUSES_OF_WAITING = {
    "AssocGrpBillingMinutes": 'Its budget does not cover it; see "gateway balance".',
    "QOSGrpBillingMinutes": 'The budget of its QOS does not cover it; see "gateway queues".',
    "JobHeldAdmin|JobHoldMaxRequeue|launch.failure.limit.exceeded": (
        'Slurm holds it. Only an administrator can release it: ask for that, or cancel it and run "gateway retry".'
    ),
    "maintenance": "Waiting for the end of a maintenance. With a shorter timeout it may start before that begins.",
    "PartitionDown": "Waiting for its partition, which is down. Another queue may be up.",
    "ReqNodeNotAvail|Nodes.required": "Waiting for nodes that are down, drained or reserved.",
}


def waiting(reason: Reason, slurm_reason: str) -> str:
    for sign, words in _CAUSES_OF_WAITING.items():
        if re.search(sign, slurm_reason):
            return f"{words} Slurm says: {slurm_reason}."
    return _FIXED[reason] + ("" if slurm_reason in _SELF_EXPLAINED else f" Slurm says: {slurm_reason}.")


def above_limit(excess: str) -> str:
    return f"It can never start: {excess}. Cancel it and ask for less, or ask an administrator to raise the limit."


def ending(outcome: Outcome, detail: str = "", *, with_place: bool = True) -> str | None:
    """`detail` is what the job itself had to say."""
    if outcome.state is State.SUCCEEDED:
        return detail or None
    return " ".join(filter(None, (_cause(outcome), _place(outcome, detail) if with_place else None, detail)))


def cancelled(number: int, *, given_up: bool, ended_at: float | None = None) -> Outcome:
    """Returns the end of a task's attempt that never began."""
    reason = Reason.MAX_FAILURES if given_up else Reason.BY_USER
    return Outcome(number, State.CANCELLED, reason, _FIXED[reason], ended_at=ended_at)


def _place(outcome: Outcome, detail: str) -> str | None:
    is_named = outcome.reason is Reason.LAUNCH_FAILED and f" on {outcome.node}." in detail
    if outcome.reason not in FAILURES or not outcome.nodes or is_named:
        return None
    nodes = [outcome.node] if outcome.node else outcome.nodes
    return f"It ran on {', '.join(nodes[:_MOST_NODES])}{' and more' if nodes[_MOST_NODES:] else ''}."


def _cause(outcome: Outcome) -> str:
    several = outcome.worker is not None and len(outcome.nodes) > 1
    match outcome.reason:
        case Reason.EXIT_CODE:
            return f"{f'Worker {outcome.worker}' if several else 'The command'} {_exited(outcome.exit_code)}."
        case Reason.PREPARE_FAILED:
            where = f" on worker {outcome.worker}" if several else ""
            return f"The prepare command {_exited(outcome.exit_code)}{where}, so no worker started."
        case Reason.OUT_OF_MEMORY:
            limit = f" (the limit was {format_size(outcome.memory_mb)})" if outcome.memory_mb else ""
            ran = f"Worker {outcome.worker} ran" if several else "Ran"
            return f"{ran} out of memory{limit}. Raise resources.memory."
        case Reason.TIMEOUT:
            return _timed_out(outcome)
        case Reason.STALLED:
            return "The job has stalled."
        case Reason.LAUNCH_FAILED:
            return "The command could not be started."
        case Reason.MISSING_OUTPUT:
            return "The command succeeded, but a required output is missing."
    return _FIXED.get(outcome.reason, "Cancelled outside the gateway.")


def _timed_out(outcome: Outcome) -> str:
    """Slurm reports a job that it stops for its budget as a timeout too."""
    budget = '"gateway balance" shows'
    if not outcome.time_limit:
        return f"Reached its time limit, or used up its budget. Set resources.timeout; {budget} the budget."
    limit = format_duration(outcome.time_limit)
    ran = (outcome.ended_at or 0) - (outcome.started_at or 0)
    if 0 < ran < outcome.time_limit - _STOPS_EARLY_BY:
        return (
            f"Slurm stopped it after {format_duration(ran)} of its {limit}: a budget ran out, or an administrator "
            f"lowered the limit. {budget} what is left."
        )
    return f"Reached its time limit of {limit}. Raise resources.timeout."


def _exited(code: int | None) -> str:
    if code is None:
        return "failed"
    hints = {126: " (not executable)", 127: " (command not found)"}
    hints |= {128 + number: f" (killed by {number.name})" for number in signal.Signals}
    return f"exited with code {code}{hints.get(code, '')}"
