"""The tasks of a packed sweep. Slurm knows only its packers, so a task is judged by its record and by theirs."""

from dataclasses import replace
from itertools import zip_longest

from gateway.lifecycle import messages
from gateway.lifecycle.evidence import AttemptRecord, Entry, Evidence, Outcome, Verdict, Verdicts
from gateway.lifecycle.judge import INTERRUPTIONS, Sources, last_exit
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.lifecycle.sweep import standing
from gateway.lifecycle.tally import Tally

_NEVER_RAN = (Reason.BY_USER, Reason.DEPENDENCY_FAILED)
_UNEXPLAINED = 'Its Slurm jobs have ended, and its record does not say how it did. "gateway retry" runs it again.'


def left_over(packers: Verdicts, whole: Verdict, evidence: Evidence) -> Outcome | None:
    """Returns the end of a task that is not over when every packer is, or None while one may still run."""
    if not whole.confirmed:
        return None
    ends = [each.current for each in packers.values() if each.current.state is not State.SUCCEEDED]
    cause = next((each for each in ends if not _only_reports_a_task(each)), None)
    ended_at = whole.current.ended_at
    if evidence.cancel_requested:
        return messages.cancelled(1, given_up=evidence.given_up, ended_at=ended_at)
    if cause is None:
        return Outcome(1, State.LOST, None, _UNEXPLAINED, ended_at=ended_at)
    state = State.CANCELLED if cause.reason is Reason.DEPENDENCY_FAILED else cause.state
    message = f"Its Slurm job ended. {cause.message}" if cause.reason is Reason.EXIT_CODE else cause.message
    return Outcome(1, state, cause.reason, message, ended_at=ended_at)


def _only_reports_a_task(end: Outcome) -> bool:
    """A packer exits with 1 to say that some task has failed. Any other code is its own death."""
    return end.reason is Reason.EXIT_CODE and end.exit_code == 1


def nothing_matched(packers: Verdict) -> Outcome:
    """Returns the end of a sweep whose glob has found nothing, whatever became of its packers after that."""
    message = "Nothing matched, so it has no tasks."
    return Outcome(1, State.SUCCEEDED, message=message, exit_code=0, ended_at=packers.current.ended_at)


def judge_task(evidence: Evidence, packers: Verdicts, default_end: Outcome | None) -> Verdict | None:
    """`default_end` is what `left_over` gave. Returns None for a task that only waits."""
    records = [evidence.record[number] for number in sorted(evidence.record)]
    attempts = [
        _attempt(number, record, following, evidence, packers)
        for number, (record, following) in enumerate(zip_longest(records, records[1:]), 1)
    ]
    if records and last_exit(records[-1]):
        # Why an attempt was interrupted is known for sure only once accounting has it.
        explained = all(record.last("ended") for record in records)
        settled = explained or (default_end is not None and _all_settled(packers))
        return Verdict(tuple(attempts), confirmed=True, settled=settled)
    if attempts and not attempts[-1].state.ended:
        is_running = attempts[-1].state is State.RUNNING
        return Verdict(tuple(attempts), silent_since=records[-1].silent_since if is_running else None)
    if default_end is None:
        if not (attempts or evidence.cancel_requested):
            return None
        waits = Outcome(len(attempts) + 1, State.QUEUED)
        cancelled = messages.cancelled(waits.number, given_up=evidence.given_up)
        return Verdict((*attempts, cancelled if evidence.cancel_requested else waits))
    if not attempts or records[-1].last("ended") or _never_resumed(records[-1], packers, default_end):
        attempts.append(replace(default_end, number=len(attempts) + 1))
    elif attempts[-1].reason is Reason.REQUEUED:
        attempts[-1] = _left_undone(attempts[-1], _run_of(records[-1].last("started"), packers))
    return Verdict(tuple(attempts), confirmed=True, settled=attempts[-1].end_is_known and _all_settled(packers))


def _all_settled(packers: Verdicts) -> bool:
    return all(each.settled for each in packers.values())


def _left_undone(attempt: Outcome, run: Outcome | None) -> Outcome:
    """Nobody has taken the task up again since `run`, the attempt of its packer, ended."""
    if run is None or run.state is not State.FAILED or _only_reports_a_task(run):
        return replace(attempt, state=State.LOST, reason=None, message=_UNEXPLAINED)
    return replace(attempt, reason=run.reason, message=f"Its Slurm job ended. {run.message}")


def _never_resumed(record: AttemptRecord, packers: Verdicts, default_end: Outcome) -> bool:
    """Its own packer was requeued, and met this end before it could take the task up again."""
    started = record.last("started")
    packer = packers.get(started.number("packer") or 0) if started else None
    if not (started and packer and default_end.reason):
        return False
    return len(packer.attempts) > (started.number("run") or 1) and packer.current.reason is default_end.reason


def _attempt(
    number: int, record: AttemptRecord, following: AttemptRecord | None, evidence: Evidence, packers: Verdicts
) -> Outcome:
    if ended := record.last("ended"):
        sources = Sources(evidence, Outcome(number, State.QUEUED), record, None, None)
        if ended.reason in _NEVER_RAN:
            return sources.close(State.CANCELLED, ended.reason, by=ended)
        return sources.by_own_record(ended)
    run = _run_of(record.last("started"), packers)
    ended_at = (run and run.ended_at) or (following and following.entries[0].time) or None
    sources = Sources(evidence, Outcome(number, State.QUEUED, ended_at=ended_at), record, None, None)
    if run is None and following is None:
        stopping = evidence.cancel_requested or record.last("stopped")
        return replace(sources.facts(), state=State.TERMINATING if stopping else State.RUNNING)
    if run and run.state is State.CANCELLED and following is None:
        return sources.close(State.CANCELLED, Reason.MAX_FAILURES if evidence.given_up else run.reason)
    cause = run.reason if run and run.reason in INTERRUPTIONS else None
    if run and run.reason is Reason.TIMEOUT and following is None:
        return replace(sources.close(State.FAILED, run.reason), message=f"Its Slurm job ended. {run.message}")
    return sources.close(State.FAILED, cause or Reason.REQUEUED)


def _run_of(started: Entry | None, packers: Verdicts) -> Outcome | None:
    """Returns the attempt of the packer that started a task, once that is over."""
    packer = packers.get(started.number("packer") or 0) if started else None
    number = (started and started.number("run")) or 1
    if packer and (number < len(packer.attempts) or (number == len(packer.attempts) and packer.confirmed)):
        return packer.attempts[number - 1]
    return None


def sum_up_packed(tasks: Tally, packers: Verdict, default_end: Outcome | None, evidence: Evidence) -> Verdict:
    """The tasks give the state, and the packers what was used. With no tasks, or none yet, the packers give both."""
    used = packers.current
    if counts := tasks.counts:
        by_user = evidence.cancel_requested and not evidence.given_up
        whole = standing(tasks.verdicts, counts, used, by_user, own=True)
    else:
        whole = replace(packers, attempts=(default_end or (Outcome(1, State.RUNNING) if used.state.ended else used),))
    outcome = whole.current
    if not outcome.state.ended and used.state is not State.QUEUED:
        state = used.state if used.state in ON_NODES else State.RUNNING
        message = outcome.message if outcome.state is State.RUNNING else None
        outcome = replace(outcome, state=state, reason=None, message=message)
    usage = ("nodes", "started_at", "cpus", "memory_mb", "elapsed", "cpu_seconds", "peak_memory_mb", "allocated")
    outcome = replace(outcome, **{name: getattr(used, name) for name in usage})
    confirmed, settled = whole.confirmed and packers.confirmed, whole.settled and packers.settled
    return Verdict((outcome,), packers.slurm_state, None, None, confirmed, settled, whole.silent_since)
