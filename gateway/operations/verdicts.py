"""Judges jobs by a survey and their own records, and stores what has changed."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.images.cache import origin_of
from gateway.lifecycle.evidence import Evidence, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.states import Reason, State
from gateway.operations.context import Context
from gateway.operations.parents import Parents, doom, parents_of
from gateway.operations.survey import Survey
from gateway.operations.sweeps import SweepVerdict, judge_sweep
from gateway.slurm.rows import QueueRow
from gateway.store import history, queries
from gateway.store.archive import save_outcomes
from gateway.store.folders import JobFolder
from gateway.store.tables import AttemptRow, JobRow
from gateway.store.tasks import load_tasks, save_tasks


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
