"""Judges the tasks of a sweep, which Slurm runs as arrays or which its packers take in turn."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from gateway.lifecycle import messages
from gateway.lifecycle.dependencies import as_never_run
from gateway.lifecycle.evidence import Evidence, Missing, Outcome, Verdict, Verdicts, parse_record
from gateway.lifecycle.judge import judge, why_waiting
from gateway.lifecycle.packed import judge_task, left_over, nothing_matched, sum_up_packed
from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import count_states, sum_up
from gateway.lifecycle.tally import Tally
from gateway.reconcile.survey import Survey, TaskRows
from gateway.slurm.rows import QueueRow
from gateway.store.tables import JobRow

_NOTHING_KNOWN = Verdict()


@dataclass(frozen=True)
class SweepVerdict:
    whole: Verdict
    counts: dict[str, int]
    changed: dict[int, Verdict]
    requeued: tuple[int, Outcome] | None
    """The verdict that finds the first requeue has that task, and the attempt that ended so."""
    standstill: Outcome | None = None
    """A sweep that Slurm has only in part gets this new reason when that part has got stuck, or free again."""
    packers: dict[int, Verdict] = field(default_factory=dict)
    tally: Tally | None = None


def judge_sweep(job: JobRow, known: Verdicts, survey: Survey) -> SweepVerdict:
    changed = {
        index: each for index, each in _judge_tasks(job, known, survey) if each != known.get(index, _NOTHING_KNOWN)
    }
    tasks = {**known, **changed}
    total = len(job.layout.tasks())
    pending = next((row for row in survey.rows_of(job) if row.state == "PENDING"), None)
    waiting = Outcome(1, State.QUEUED)
    if pending:
        waiting = Outcome(1, State.QUEUED, *why_waiting(pending, survey.excesses.get(pending.slurm_id)))
    elif job.state == State.QUEUED and job.reason:
        waiting = replace(waiting, reason=Reason(job.reason), message=job.message)
    whole = sum_up(tasks, total, waiting, cancelled=job.cancel_requested)
    standstill = _standstill(job, waiting) if survey.answered else None
    return SweepVerdict(whole, count_states(tasks, total), changed, _first_requeue(known, changed), standstill)


def judge_packed(job: JobRow, known: Tally, known_packers: Verdicts, survey: Survey) -> SweepVerdict:
    """The packers go first, since a record that is read after their end is whole."""
    folder = job.files
    as_array: dict[str, Any] = {"folder": str(folder.packers.path), "arrays": job.layout.of_packers.arrays}
    of_packers = judge_sweep(JobRow(**job.to_dict(without=["cancelled_tasks"]) | as_array), known_packers, survey)
    packers = {**known_packers, **of_packers.changed}
    given_up = job.is_given_up
    evidence = Evidence(time.time(), os.getuid(), cancel_requested=job.cancel_requested or given_up, given_up=given_up)
    default_end = left_over(packers, of_packers.whole, evidence)
    changed = dict(_changed_packed_tasks(job, known, packers, default_end, evidence))
    tasks = known.updated(changed)
    matches = folder.matches() if default_end and job.layout.awaits_matches else None
    if matches and default_end and default_end.state is State.LOST:  # They came after the caller had looked.
        default_end = None
        of_packers = replace(of_packers, whole=replace(of_packers.whole, confirmed=False, settled=False))
    elif matches == []:
        default_end = nothing_matched(of_packers.whole)
    whole = sum_up_packed(tasks, of_packers.whole, default_end, evidence)
    requeued = _first_requeue(known.verdicts, changed)
    return SweepVerdict(whole, tasks.counts, changed, requeued, packers=of_packers.changed, tally=tasks)


def _changed_packed_tasks(
    job: JobRow, known: Tally, packers: Verdicts, default_end: Outcome | None, evidence: Evidence
) -> Iterator[tuple[int, Verdict]]:
    @lru_cache(maxsize=256)  # Short tasks that ran side by side have the same record.
    def judge_record(text: str, cancelled: bool) -> Verdict | None:
        own = replace(evidence, cancel_requested=True, given_up=False) if cancelled else evidence
        return judge_task(replace(own, record=parse_record(text)), packers, default_end)

    folder, unsettled, cancelled = job.files, known.unsettled, set(job.cancelled_tasks)
    started = folder.started_tasks() if unsettled else set()
    for index in sorted(unsettled if default_end else (unsettled & started) | (unsettled & cancelled)):
        text = folder.record_of_task(index) if index in started else ""
        verdict = judge_record(text, index in cancelled)
        if verdict and verdict != known.verdicts.get(index):
            yield index, verdict


def _first_requeue(known: Verdicts, changed: Verdicts) -> tuple[int, Outcome] | None:
    first = next(((index, each.attempts[0]) for index, each in changed.items() if each.attempts[1:]), None)
    return None if first and any(each.attempts[1:] for each in known.values()) else first


def _standstill(job: JobRow, waiting: Outcome) -> Outcome | None:
    stuck = (Reason.BLOCKED, Reason.HELD)
    if job.state != State.CREATED or not 0 < job.released == len(job.claims) or waiting.reason == job.reason:
        return None
    if waiting.reason in stuck:
        return waiting
    free = Outcome(1, State.CREATED, Reason.SUBMIT_LIMIT, '"gateway sync" or "gateway wait" submits the rest of it.')
    return free if job.reason in stuck else None


def _judge_tasks(job: JobRow, known: Verdicts, survey: Survey) -> Iterator[tuple[int, Verdict]]:
    now, uid, folder = time.time(), os.getuid(), job.files
    started = folder.started_tasks()
    cancelled, given_up = set(job.cancelled_tasks), job.is_given_up
    accounting = survey.accounting(job)
    no_account = accounting if isinstance(accounting, Missing) else Missing.ABSENT
    in_slurm = survey.tasks(job, started)
    whole_parts = survey.whole_parts(job)
    for part, slurm_id in enumerate(job.claims):
        for index in job.layout.tasks([part]):
            before = known.get(index)
            rows = in_slurm.get(index) or TaskRows()
            if slurm_id == NO_COPY:
                yield index, before or _never_submitted(job, now, given_up=given_up)
            elif _needs_a_look(before, rows.live, survey, started=index in started):
                record = folder.task(index).record() if index in started else {}
                seen = (rows.live or survey.unlisted, rows.accounts or no_account, record)
                wishes = (job.cancel_requested or given_up or index in cancelled, bool(job.why_ruled_out))
                has_left = part in whole_parts and not rows.accounts
                evidence = Evidence(now, uid, *seen, *wishes, None, has_left, given_up and index not in cancelled)
                verdict = judge(before or _NOTHING_KNOWN, evidence)
                yield index, as_never_run(verdict, job.why_ruled_out) if job.why_ruled_out and not record else verdict


def _needs_a_look(before: Verdict | None, live: QueueRow | None, survey: Survey, *, started: bool) -> bool:
    if before is None:
        return started or (live.state != "PENDING" or live.restarts > 0 if live else survey.answered)
    requeued = live is not None and live.restarts >= len(before.attempts)
    return requeued or not (before.settled or (before.current.end_is_known and not survey.answered))


def _never_submitted(job: JobRow, now: float, *, given_up: bool) -> Verdict:
    if job.cancel_requested or given_up:
        outcome = messages.cancelled(1, given_up=given_up, ended_at=now)
    elif job.why_ruled_out:
        outcome = Outcome(1, State.CANCELLED, Reason.DEPENDENCY_FAILED, job.why_ruled_out, ended_at=now)
    else:
        outcome = Outcome(1, State.FAILED, Reason.REJECTED, "Slurm rejected this part of the sweep.", ended_at=now)
    return Verdict((outcome,), confirmed=True, settled=True)
