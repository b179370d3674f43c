"""What a sweep's tasks add up to."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gateway.lifecycle.evidence import Outcome, Verdict, Verdicts
from gateway.lifecycle.states import ON_NODES, Reason, State


def count_states(tasks: Verdicts, total: int, others: Mapping[State, int] | None = None) -> dict[str, int]:
    """A task of which nothing is known is still queued. `others` come on top of the `total`."""
    counts = Counter(verdict.current.state for verdict in tasks.values()) + Counter(others)
    counts[State.QUEUED] += total - len(tasks)
    return {state.value: counts[state] for state in State if counts[state]}


def standing(tasks: Verdicts, counts: Mapping[str, int], waiting: Outcome, cancelled: bool, own: bool) -> Verdict:
    """One attempt stands for the whole sweep. Of the settled tasks it needs only those that a `Tally` keeps."""
    active = [state for state in counts if not State(state).ended]
    silent = {index: verdict.silent_since for index, verdict in tasks.items() if verdict.silent_since}
    if any(state in ON_NODES for state in active):
        outcome = Outcome(1, State.TERMINATING) if cancelled else Outcome(1, State.RUNNING, None, _name_silent(silent))
    elif active:
        outcome = Outcome(1, State.QUEUED, waiting.reason, waiting.message)
    else:
        outcome = _ending(tasks, counts, cancelled, own)
    confirmed = not active and all(verdict.confirmed for verdict in tasks.values())
    settled = confirmed and all(verdict.settled for verdict in tasks.values())
    all_silent = silent and len(silent) == counts.get(State.RUNNING)
    silent_since = max(silent.values()) if all_silent else None
    return Verdict((outcome,), confirmed=confirmed, settled=settled, silent_since=silent_since)


def _name_silent(tasks: Collection[int]) -> str | None:
    if not tasks:
        return None
    named = ", ".join(map(str, sorted(tasks)[:10])) + (", ..." if len(tasks) > 10 else "")
    return f"{'Tasks' if len(tasks) > 1 else 'Task'} {named}: silent for unusually long."


def sum_up(tasks: Verdicts, total: int, waiting: Outcome, *, cancelled: bool, own: bool = True) -> Verdict:
    """Adds what the tasks used to their standing. `waiting` says why those that have no verdict yet are queued."""
    whole = standing(tasks, count_states(tasks, total), waiting, cancelled, own)
    ran = [attempt for verdict in tasks.values() for attempt in verdict.attempts if attempt.started_at]
    seconds = sum(map(_seconds, ran))
    cpu_seconds = [attempt.cpu_seconds for attempt in ran if attempt.cpu_seconds is not None]
    outcome = replace(
        whole.current,
        nodes=tuple(sorted({node for attempt in ran for node in attempt.nodes})),
        started_at=min((attempt.started_at or 0 for attempt in ran), default=None),
        cpus=max((attempt.cpus or 0 for attempt in ran), default=0) or None,
        # Weighted by time, so that memory times elapsed is what all the tasks held.
        memory_mb=round(sum((each.memory_mb or 0) * _seconds(each) for each in ran) / seconds) if seconds else None,
        elapsed=seconds if ran else None,
        cpu_seconds=sum(cpu_seconds) if cpu_seconds else None,
        peak_memory_mb=max((attempt.peak_memory_mb or 0 for attempt in ran), default=0) or None,
        allocated=_mean_allocation(ran),
    )
    slurm_states = {verdict.slurm_state for verdict in tasks.values()} | ({"PENDING"} if len(tasks) < total else set())
    return replace(whole, attempts=(outcome,), slurm_state=slurm_states.pop() if len(slurm_states) == 1 else None)


def _ending(tasks: Verdicts, counts: Mapping[str, int], cancelled: bool, own: bool) -> Outcome:
    ended_at = max(verdict.current.ended_at or 0 for verdict in tasks.values()) or None
    order = [*([State.CANCELLED] if cancelled else []), State.FAILED, State.LOST, State.CANCELLED]
    state = next((state for state in order if state in counts), None)
    if state is None:
        noted = min((index for index, verdict in tasks.items() if verdict.current.message), default=None)
        note = None if noted is None else f"Task {noted}: {tasks[noted].current.message}"
        return Outcome(1, State.SUCCEEDED, None, note, 0, ended_at=ended_at)
    index = min(index for index, verdict in tasks.items() if verdict.current.state is state)
    first = tasks[index].current
    whole = first.reason in (Reason.DEPENDENCY_FAILED, Reason.REJECTED) and State.SUCCEEDED not in counts
    message = str(first.message) if whole else describe_failure(counts, index, first.message, own=own)
    if any(verdict.current.reason is Reason.MAX_FAILURES for verdict in tasks.values()):
        message += " The sweep has reached its max_failures, and cancelled the rest."
    return Outcome(1, state, first.reason, message, first.exit_code, ended_at=ended_at)


def describe_failure(counts: Mapping[str, int], index: int, message: str | None, *, own: bool) -> str:
    """Only the reader of their `own` sweep can retry it."""
    total = sum(counts.values())
    unsuccessful = total - counts.get(State.SUCCEEDED, 0)
    advice = '; "gateway retry" reruns them' if own else ""
    return f"{unsuccessful:,} of {total:,} tasks did not succeed{advice}. Task {index}: {message}"


def _seconds(attempt: Outcome) -> float:
    if attempt.elapsed is not None:
        return attempt.elapsed
    return attempt.ended_at - attempt.started_at if attempt.ended_at and attempt.started_at else 0


def _mean_allocation(attempts: Iterable[Outcome]) -> dict[str, float] | None:
    """It is weighted by time, like the memory."""
    sums: dict[str, float] = defaultdict(float)
    seconds = 0.0
    for attempt in attempts:
        if attempt.allocated and attempt.elapsed:
            seconds += attempt.elapsed
            for name, amount in attempt.allocated.items():
                sums[name] += amount * attempt.elapsed
    return {name: total / seconds for name, total in sums.items()} or None
