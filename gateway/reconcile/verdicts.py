"""Judges jobs and their tasks by a survey and their own records, and stores what has changed."""

import os
import time
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from gateway.context import Context
from gateway.lifecycle.dependencies import as_never_run
from gateway.lifecycle.evidence import AttemptRecord, Evidence, Missing, Verdict
from gateway.lifecycle.judge import INTERRUPTIONS, judge
from gateway.lifecycle.states import Reason, State, has_ended
from gateway.lifecycle.sweep import count_states, sum_up
from gateway.reconcile.driver import adopt_if_started
from gateway.reconcile.survey import Survey
from gateway.reconcile.sweeps import SweepVerdict, judge_packed, judge_sweep
from gateway.slurm.rows import QueueRow
from gateway.store import history, queries
from gateway.store.archive import adopt_matches, save_outcomes
from gateway.store.database import Session
from gateway.store.parents import Parents, parents_of, ruling_out
from gateway.store.tables import AttemptRow, JobRow, PackerRow
from gateway.store.tallies import load_tally, save_tally

Surveys = Mapping[str | None, Survey]
"""There is one for each cluster that jobs were routed to."""

_KEPT_BACK = ("Dependency", "JobHeld")


def judge_public_job(
    job: JobRow, uid: int, known: Verdict, record: Mapping[int, AttemptRecord], survey: Survey
) -> tuple[Verdict | None, bool]:
    """Returns the verdict on another user's job, if there is any evidence, and whether it is stale.

    Such a job is never called lost, since a site may hide one user's jobs from another.
    """
    evidence = Evidence(time.time(), uid, survey.controller(job), survey.accounting(job), record, job.cancel_requested)
    listed = isinstance(evidence.controller, QueueRow)
    accounted = not isinstance(evidence.accounting, Missing)
    if not (listed or accounted or record):
        return None, True
    verdict = judge(known, evidence)
    stopped = record[max(record)].last("stopped") if record else None
    # A job that we cannot see in Slurm may be back in its queue.
    maybe_requeued = not accounted and stopped is not None and stopped.reason in INTERRUPTIONS
    if listed or (verdict.current.end_is_known and not maybe_requeued):
        return verdict, False
    verdict = judge(known, replace(evidence, controller=Missing.UNASKED))
    return verdict, not verdict.current.end_is_known


def judge_public_sweep(job: JobRow, uid: int, survey: Survey) -> tuple[Verdict | None, bool]:
    """Judges by Slurm alone, since tasks publish no record. Sets the row's `tasks`."""
    tasks: dict[int, Verdict] = {}
    by_rows: dict[tuple[int, ...], Verdict] = {}
    for index, rows in survey.tasks(job).items():
        # Thousands of waiting tasks share one row.
        if (key := (id(rows.live), *map(id, rows.accounts))) not in by_rows:
            # A task that exited 0 got over any kill in its steps.
            accounts = [
                replace(row, step_out_of_memory=False) if row.state == "COMPLETED" else row for row in rows.accounts
            ]
            evidence = Evidence(time.time(), uid, rows.live or survey.unlisted, accounts, {}, job.cancel_requested)
            by_rows[key] = judge(Verdict(), evidence)
        if rows.live or (rows.accounts and by_rows[key].current.end_is_known):
            tasks[index] = by_rows[key]
    complete = len(tasks) == job.size
    active = [each.current for each in tasks.values() if not each.current.state.ended]
    if not (tasks and (complete or active)):
        return None, True
    job.tasks = count_states(tasks, len(tasks))
    waiting = active[0] if active else Verdict().current
    return sum_up(tasks, len(tasks), waiting, cancelled=job.cancel_requested, own=False), not complete


@dataclass(frozen=True)
class _Change:
    seen: JobRow
    verdict: Verdict | None
    survey: Survey
    sweep: SweepVerdict | None
    placement: dict[str, Any]


class Known:
    """This is what the database holds about some jobs, with all that it takes to judge them."""

    def __init__(self, session: Session, jobs: Sequence[JobRow]) -> None:
        for job in (job for job in jobs if job.layout.awaits_matches):
            adopt_matches(*queries.job_and_submission(session, job.id))
        for job in (job for job in jobs if job.state == State.CREATED):
            adopt_if_started(session, job)
        self.jobs = jobs
        self.attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
        self.parents = parents_of(session, (job.id for job in jobs))
        self.tasks = {job.id: history.load_tasks(session, job.id) for job in jobs if job.layout.has_array_tasks}
        self.tallies = {job.id: load_tally(session, job) for job in jobs if job.layout.is_packed}
        self.packers = {job.id: history.load_tasks(session, job.id, PackerRow) for job in jobs if job.layout.is_packed}

    @classmethod
    def load(cls, context: Context, job_ids: Iterable[str]) -> Self:
        with context.database.transaction() as session:
            return cls(session, queries.jobs_by_id(session, list(job_ids)))

    def judge_all(self, context: Context, surveys: Surveys) -> None:
        """Also notes on each row if a parent has ruled it out."""
        if changes := _find_changes(context, self, surveys):
            _store(context, changes)


def _find_changes(context: Context, stored: Known, surveys: Surveys) -> dict[str, _Change]:
    changes: dict[str, _Change] = {}
    states: dict[str, State] = {}
    failing: dict[str, State] = {}
    placed = _new_placements(context, stored.jobs, surveys)
    for job in sorted(stored.jobs, key=lambda job: (job.created_at, job.position)):
        survey = (surveys.get(job.routed_to) if surveys and job.cluster == context.cluster else None) or Survey()
        known = history.known_verdict(job, stored.attempts[job.id])
        ruled_out_before = job.why_ruled_out
        # Slurm cancels a sweep's child as soon as one of its arrays has failed, while others may still run.
        has_left_the_queue = survey.answered and all(has_ended(row.state) for row in survey.rows_of(job))
        parent_states = ChainMap(failing, states) if has_left_the_queue else states
        job.why_ruled_out = job.why_ruled_out or _why_ruled_out(job, stored.parents[job.id], parent_states, survey)
        # Without its folder, as after a killed `prune`, a job runs nothing even if Slurm requeues it.
        is_final = survey.answered and known.current.end_is_known and job.files.is_gone
        sweep = None
        if job.layout.is_packed and job.slurm_job_id and not is_final:
            sweep = judge_packed(job, stored.tallies[job.id], stored.packers[job.id], survey)
        elif job.layout.is_sweep and job.slurm_job_id and not is_final:
            sweep = judge_sweep(job, stored.tasks[job.id], survey)
            if not sweep.whole.current.state.ended and sweep.counts.keys() & {State.FAILED, State.CANCELLED}:
                failing[job.id] = State.FAILED
        verdict = _judge(job, known, survey, sweep, is_final=is_final)
        if verdict:
            states[job.id] = State.CANCELLED if job.why_ruled_out else verdict.current.state
        if (
            verdict not in (None, known)
            or job.id in placed
            or (sweep and (sweep.changed or sweep.packers or sweep.standstill))
            or job.why_ruled_out != ruled_out_before
            or _watch_is_over(job, survey)
        ):
            changes[job.id] = _Change(job, verdict, survey, sweep, placed.get(job.id, {}))
    return changes


def _new_placements(context: Context, jobs: Sequence[JobRow], surveys: Surveys) -> dict[str, dict[str, Any]]:
    rows = ((job, row) for job in jobs if job.routed_to in surveys for row in surveys[job.routed_to].rows_of(job)[:1])
    if not (changed := [(job, row) for job, row in rows if not job.is_placed_as(row)]):
        return {}
    from gateway.reconcile.placement import placements

    return placements(context, changed)


def _why_ruled_out(job: JobRow, parents: Parents, states: Mapping[str, State], survey: Survey) -> str | None:
    if not parents or job.slurm_job_id is None or job.cancel_requested:
        return None
    if job.has_ended and job.reason not in (None, Reason.DEPENDENCY_FAILED):
        return None
    row, folder = survey.controller(job), job.files
    listed = row if isinstance(row, QueueRow) else None
    sweeps = [(parent, when) for parent, when in parents if parent.layout.is_sweep]
    deciding = parents
    if job.started_at or (listed and listed.state != "CANCELLED" and not listed.reason.startswith(_KEPT_BACK)):
        # Slurm has let it go, so it saw its parents end as required. Only a sweep's verdict is not Slurm's to know.
        deciding = [(parent, when) for parent, when in sweeps if states.get(parent.id, parent.state) != State.LOST]
    why = refusal.message if (refusal := ruling_out(deciding, states)) else None
    if sweeps and not (why or (listed and listed.state == "PENDING")):
        why = folder.why_ruled_out()  # A node may know the verdict before we do.
    return why if why and not (folder.record() or folder.started_tasks()) else None


def _judge(
    job: JobRow, known: Verdict, survey: Survey, sweep: SweepVerdict | None, *, is_final: bool
) -> Verdict | None:
    """Returns None for a job that is not, or not yet, in Slurm's hands."""
    if job.slurm_job_id is None:
        return None
    record = {} if sweep else job.files.record()
    if job.state == State.CREATED and not record:
        return None
    seen = (survey.controller(job), survey.accounting(job), record)
    excess = survey.excesses.get(job.slurm_job_id)
    evidence = Evidence(time.time(), os.getuid(), *seen, job.cancel_requested, bool(job.why_ruled_out), excess)
    if is_final:
        verdict = replace(known, confirmed=True, settled=True)
    else:
        verdict = sweep.whole if sweep else judge(known, evidence)
    if job.why_ruled_out and not (sweep or record or is_final):
        verdict = as_never_run(verdict, job.why_ruled_out)
    if job.why_ruled_out and verdict.current.reason is Reason.DEPENDENCY_FAILED:
        last = replace(verdict.current, message=job.why_ruled_out)
        verdict = replace(verdict, attempts=(*verdict.attempts[:-1], last))
    return replace(verdict, settled=False) if job.watch_until and not _watch_is_over(job, survey) else verdict


def _watch_is_over(job: JobRow, survey: Survey) -> bool:
    """It goes on while Slurm has failed to answer a cancel, which may have been that of a spare copy."""
    return job.watch_until is not None and survey.answered and not survey.trouble and job.watch_until < time.time()


def _store(context: Context, changes: Mapping[str, _Change]) -> None:
    from gateway.images.cache import origin_of

    with context.database.transaction() as session:
        attempts = queries.rows_of(session, AttemptRow, changes)
        confirmed = []
        for job in queries.jobs_by_id(session, changes):
            change = changes[job.id]
            if job.revision != change.seen.revision:
                continue
            job.why_ruled_out = change.seen.why_ruled_out
            if _watch_is_over(job, change.survey):
                job.watch_until = None
                job.settled = job.confirmed and job.slurm_job_id is None
            if job.image_digest is None:  # A pull job may have found it out by now.
                job.image_digest = origin_of((job.files.path / "image").resolve())[0]
            if change.sweep:
                history.save_tasks(session, job.id, change.sweep.changed)
                history.save_tasks(session, job.id, change.sweep.packers, PackerRow)
                if change.sweep.tally and change.sweep.changed:
                    save_tally(session, job.id, change.sweep.tally)
                job.tasks, job.revision = change.sweep.counts, job.revision + 1
                if standstill := change.sweep.standstill:
                    history.set_state(job, State.CREATED, standstill.reason, standstill.message)
                if change.sweep.requeued:
                    task, attempt = change.sweep.requeued
                    history.note(session, job, "requeued", f"Task {task}: {attempt.message}", attempt.ended_at)
            if change.verdict:
                history.apply_verdict(session, job, attempts[job.id], change.verdict)
            job.sqlmodel_update(change.placement)
            if change.verdict and change.verdict.confirmed:
                confirmed.append(job)
        save_outcomes(session, confirmed)
