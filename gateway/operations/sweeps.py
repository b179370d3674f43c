"""Judges the tasks of a sweep, each as a job of its own."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.lifecycle import messages
from gateway.lifecycle.evidence import Evidence, Missing, Outcome, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.states import Reason, State, pending_reason
from gateway.lifecycle.sweep import count_states, sum_up
from gateway.operations.survey import Survey
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.slurm.values import indexes
from gateway.store.folders import NO_COPY, JobFolder
from gateway.store.tables import JobRow

_NOTHING_KNOWN = Verdict()


@dataclass(frozen=True)
class SweepVerdict:
    whole: Verdict
    counts: dict[str, int]
    changed: dict[int, Verdict]
    requeued: tuple[int, Outcome] | None
    """The first task to be requeued, and the attempt that ended so. Only in the verdict that finds it."""


def judge_sweep(job: JobRow, known: Mapping[int, Verdict], survey: Survey) -> SweepVerdict:
    started = JobFolder(Path(job.folder)).started_tasks()
    judged = (pair for number in range(len(job.claims)) for pair in _judge_array(job, number, known, started, survey))
    changed = {index: verdict for index, verdict in judged if verdict != known.get(index, _NOTHING_KNOWN)}
    tasks, total = {**known, **changed}, len(job.task_indexes())
    pending = next((row for row in survey.rows_of(job) if row.state == "PENDING"), None)
    waiting = Outcome(1, State.QUEUED)
    if pending:
        reason = pending_reason(pending.reason)
        waiting = replace(waiting, reason=reason, message=messages.waiting(reason, pending.reason))
    elif job.state == State.QUEUED and job.reason:
        waiting = replace(waiting, reason=Reason(job.reason), message=job.message)
    requeued = next(((index, each.attempts[0]) for index, each in changed.items() if each.attempts[1:]), None)
    if requeued and any(each.attempts[1:] for each in known.values()):
        requeued = None
    whole = sum_up(tasks, total, waiting, cancelled=job.cancel_requested)
    return SweepVerdict(whole, count_states(tasks, total), changed, requeued)


def _judge_array(
    job: JobRow, number: int, known: Mapping[int, Verdict], started: set[int], survey: Survey
) -> Iterator[tuple[int, Verdict]]:
    first, slurm_id = job.arrays[number]["first"], job.claims[number]
    listed: dict[int, QueueRow] = {
        index: row for row in survey.rows_of(job) if row.slurm_id == slurm_id for index in row.tasks or ()
    }
    accounting = survey.accounting(job)
    accounts: dict[int, list[AccountingRow]] = defaultdict(list)
    for row in () if isinstance(accounting, Missing) else accounting:
        for index in row.tasks or () if row.slurm_id == slurm_id else ():
            # The row for all waiting tasks may lag behind those that have started.
            if len(row.tasks or ()) == 1 or (row.state != "PENDING" and first + index not in started):
                accounts[index].append(row)
    no_account = accounting if isinstance(accounting, Missing) else Missing.ABSENT
    now, uid, folder, cancelled = time.time(), os.getuid(), JobFolder(Path(job.folder)), set(job.cancelled_tasks)
    for offset in indexes(job.arrays[number]["tasks"]) or ():
        index, live = first + offset, listed.get(offset)
        before = known.get(index)
        if slurm_id == NO_COPY:
            yield index, before or _never_submitted(job, now)
            continue
        if before is None and index not in started:
            if (live.state == "PENDING" and not live.restarts) if live else not survey.answered:
                continue
        elif before and _needs_no_look(before, live, survey):
            continue
        record = folder.task(index).record() if index in started else {}
        wished = job.cancel_requested or index in cancelled
        evidence = Evidence(
            now, uid, live or survey.unlisted, accounts.get(offset) or no_account, record, wished, bool(job.doomed)
        )
        yield index, judge(before or _NOTHING_KNOWN, evidence)


def _needs_no_look(before: Verdict, live: QueueRow | None, survey: Survey) -> bool:
    requeued = live is not None and live.restarts >= len(before.attempts)
    ended = before.current.state.ended and before.current.state is not State.LOST
    return not requeued and (before.settled or (ended and not survey.answered))


def _never_submitted(job: JobRow, now: float) -> Verdict:
    if job.cancel_requested:
        outcome = Outcome(1, State.CANCELLED, Reason.BY_USER, "Cancelled by you.", ended_at=now)
    elif job.doomed:
        outcome = Outcome(1, State.CANCELLED, Reason.DEPENDENCY_FAILED, job.doomed, ended_at=now)
    else:
        outcome = Outcome(1, State.FAILED, Reason.REJECTED, "Slurm rejected this part of the sweep.", ended_at=now)
    return Verdict((outcome,), confirmed=True, settled=True)
