"""Judges jobs and their tasks by a survey and their own records, and stores what has changed."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.context import Context
from gateway.images.cache import origin_of
from gateway.lifecycle import messages
from gateway.lifecycle.evidence import Evidence, Missing, Outcome, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.protocol import NO_COPY
from gateway.lifecycle.states import Reason, State, pending_reason
from gateway.lifecycle.sweep import count_states, sum_up
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.slurm.values import indexes
from gateway.store import history, queries
from gateway.store.archive import save_outcomes
from gateway.store.folders import JobFolder
from gateway.store.history import load_tasks, save_tasks
from gateway.store.tables import AttemptRow, JobRow
from gateway.submission.parents import Parents, doom, parents_of
from gateway.tracking.survey import Survey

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


@dataclass(frozen=True)
class _Change:
    seen: JobRow
    verdict: Verdict | None
    survey: Survey
    sweep: SweepVerdict | None


def judge_all(context: Context, jobs: Sequence[JobRow], surveys: Mapping[str | None, Survey]) -> None:
    """`surveys` is by the cluster that jobs were routed to. Sets `doomed` on the rows given."""
    if not jobs:
        return
    with context.database.transaction() as session:
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
        parents = parents_of(session, (job.id for job in jobs if not job.started_at))
        tasks = {job.id: load_tasks(session, job.id) for job in jobs if job.arrays}
    changes: dict[str, _Change] = {}
    states: dict[str, State] = {}
    for job in sorted(jobs, key=lambda job: (job.created_at, job.position)):
        survey = (surveys.get(job.routed_to) if surveys and job.cluster == context.cluster else None) or Survey()
        known, doomed_before = history.known_verdict(job, attempts[job.id]), job.doomed
        job.doomed = job.doomed or _ruled_out(job, parents[job.id], states, survey)
        sweep = judge_sweep(job, tasks[job.id], survey) if job.arrays and job.slurm_job_id else None
        verdict = _judge(job, known, survey, sweep)
        if verdict:
            states[job.id] = State.CANCELLED if job.doomed else verdict.current.state
        if (
            verdict not in (None, known)
            or (sweep and sweep.changed)
            or job.doomed != doomed_before
            or _watch_is_over(job, survey)
        ):
            changes[job.id] = _Change(job, verdict, survey, sweep)
    if changes:
        _store(context, changes)
        save_outcomes(
            context.database, [key for key, each in changes.items() if each.verdict and each.verdict.confirmed]
        )


def _ruled_out(job: JobRow, parents: Parents, states: Mapping[str, State], survey: Survey) -> str | None:
    if not parents or job.slurm_job_id is None or job.cancel_requested:
        return None
    if State(job.state).ended and job.reason not in (None, Reason.DEPENDENCY_FAILED):
        return None
    row = survey.controller(job)
    # Slurm has let it go, so it saw the parent end as required.
    if isinstance(row, QueueRow) and row.state != "CANCELLED" and not row.reason.startswith(("Dependency", "JobHeld")):
        return None
    doomed = doom(parents, states)
    folder = JobFolder(Path(job.folder))
    return doomed.message if doomed and not (folder.record() or folder.started_tasks()) else None


def _judge(job: JobRow, known: Verdict, survey: Survey, sweep: SweepVerdict | None) -> Verdict | None:
    """None for a job that is not, or not yet, in Slurm's hands."""
    if job.slurm_job_id is None:
        return None
    record = {} if sweep else JobFolder(Path(job.folder)).record()
    if job.state == State.CREATED and not record:
        return None
    seen = (survey.controller(job), survey.accounting(job), record)
    evidence = Evidence(time.time(), os.getuid(), *seen, job.cancel_requested, bool(job.doomed))
    verdict = sweep.whole if sweep else judge(known, evidence)
    if job.doomed and verdict.current.reason is Reason.DEPENDENCY_FAILED:
        verdict = replace(verdict, attempts=(*verdict.attempts[:-1], replace(verdict.current, message=job.doomed)))
    return replace(verdict, settled=False) if job.watch_until and not _watch_is_over(job, survey) else verdict


def _watch_is_over(job: JobRow, survey: Survey) -> bool:
    return job.watch_until is not None and survey.answered and job.watch_until < time.time()


def _store(context: Context, changes: Mapping[str, _Change]) -> None:
    with context.database.transaction() as session:
        attempts = queries.rows_of(session, AttemptRow, changes)
        for job in queries.jobs_by_id(session, changes):
            change = changes[job.id]
            if job.revision != change.seen.revision:
                continue
            job.doomed = change.seen.doomed
            if _watch_is_over(job, change.survey):
                job.watch_until, job.settled = None, job.confirmed and job.slurm_job_id is None
            if job.image_digest is None:  # A pull job may have found it out by now.
                job.image_digest = origin_of((Path(job.folder) / "image").resolve())[0]
            if change.sweep:
                save_tasks(session, job.id, change.sweep.changed)
                job.tasks, job.revision = change.sweep.counts, job.revision + 1
                if change.sweep.requeued:
                    task, attempt = change.sweep.requeued
                    history.note(session, job, "requeued", f"Task {task}: {attempt.message}", attempt.ended_at)
            if change.verdict:
                history.apply_verdict(session, job, attempts[job.id], change.verdict)
            if isinstance(row := change.survey.controller(job), QueueRow):
                job.partition, job.queue = row.partition, job.queue or row.partition
