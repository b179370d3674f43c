"""Brings the record up to date: gathers evidence, judges it, and stores the verdicts."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from gateway.errors import GatewayError, SlurmUnavailableError, StorageError
from gateway.ids import JOB_ID
from gateway.lifecycle.evidence import Evidence, Verdict
from gateway.lifecycle.judge import judge
from gateway.lifecycle.states import State, has_ended
from gateway.operations.context import Context
from gateway.operations.dispatch import catch_up
from gateway.operations.survey import Survey
from gateway.slurm.rows import QueueRow
from gateway.store import history, queries
from gateway.store.archive import save_outcomes
from gateway.store.folders import JobFolder
from gateway.store.tables import AttemptRow, JobRow, PollRow

# For this long every refresh looks for a lost job. After that only `sync` and `status` do.
_SEARCH_FOR_LOST = 86400


class Ask(Enum):
    NEVER = auto()
    """Read only the jobs' own records."""
    IF_OPEN = auto()
    """Ask Slurm if some job's end is not yet confirmed."""
    IF_UNSETTLED = auto()
    """Also if only a job's usage, or word of a lost job, is missing."""
    NOW = auto()
    """Whatever `min_poll_interval` says, and about settled jobs too, since we are changing something."""


def refresh(
    context: Context,
    focus: Collection[str] = (),
    ask: Ask = Ask.IF_OPEN,
    *,
    max_age: float = 0,
    held_back: bool = False,
) -> str | None:
    """Returns why the record is stale, if so.

    `focus` names jobs to look at even if they are settled. Another command's answer is reused if it is younger than
    `max_age`. `held_back` also submits what a submit limit stopped.
    """
    try:
        return _refresh(context, focus, ask, max_age, held_back=held_back)
    except StorageError as error:
        # On a full disk, a command that only looks can still show the record.
        if held_back or ask in (Ask.NEVER, Ask.NOW):
            raise
        return str(error)


def _refresh(context: Context, focus: Collection[str], ask: Ask, max_age: float, *, held_back: bool) -> str | None:
    began = time.time()
    try:
        cluster = context.cluster
    except SlurmUnavailableError as error:
        _judge_all(context, _jobs_to_judge(context, None, focus), {})
        return str(error)
    if ask is Ask.NEVER:
        _judge_all(context, context.load(focus), {})
        return None
    # Commands that arrive together take turns, and the later ones use the answer of the first.
    with context.database.lock(f"refresh.{cluster}", patience=3600):
        jobs = _jobs_to_judge(context, cluster, focus)
        with context.database.transaction() as session:
            poll = session.get(PollRow, cluster)
        interval = max(max_age, context.config.site.slurm.min_poll_interval)
        if not any(_is_open(job, began) or _wanted(job, ask, focus) for job in jobs):
            _judge_all(context, jobs, {})
            return None
        if poll and ask is not Ask.NOW and _is_recent(poll, began, interval):
            _judge_all(context, jobs, {})
            trouble = poll.trouble
        else:
            trouble = _poll(context, jobs)
    if not trouble and any(job.state == State.CREATED for job in jobs):
        catch_up(context, held_back=held_back)
    return trouble


def _jobs_to_judge(context: Context, cluster: str | None, focus: Collection[str]) -> list[JobRow]:
    with context.database.transaction() as session:
        jobs = queries.unsettled_jobs(session, cluster) + queries.jobs_by_id(session, focus)
    return list({job.id: job for job in jobs}.values())


def _is_open(job: JobRow, now: float) -> bool:
    searching = job.state == State.LOST and now - job.state_changed_at < _SEARCH_FOR_LOST
    return not job.confirmed or searching or job.watch_until is not None


def _wanted(job: JobRow, ask: Ask, focus: Collection[str]) -> bool:
    if job.settled:
        return ask is Ask.NOW and job.id in focus  # It may have been requeued since.
    return ask is not Ask.IF_OPEN and (not focus or job.id in focus)


def _is_recent(poll: PollRow, began: float, interval: float) -> bool:
    if poll.finished_at > time.time() + max(interval, 5):
        return False  # Written by a host whose clock is ahead.
    # An answer is as old as its question, but a failure is news until the moment it came.
    return (poll.finished_at if poll.trouble else poll.started_at) >= began - interval


def _poll(context: Context, jobs: list[JobRow]) -> str | None:
    started = time.time()
    surveys: dict[str | None, Survey] = {}
    for routed_to in {job.routed_to for job in jobs if job.cluster == context.cluster}:
        slurm, survey = context.slurm(routed_to), surveys.setdefault(routed_to, Survey())
        survey.ask_controller(slurm)
        jobs += _come_back_to_life(context, survey, {job.id for job in jobs})
        group = [job for job in jobs if (job.cluster, job.routed_to) == (context.cluster, routed_to)]
        _cancel_unwanted(context, routed_to, survey, group)
        survey.ask_accounting(slurm, [job for job in group if not job.settled])
    _judge_all(context, jobs, surveys)
    trouble = next((survey.trouble for survey in surveys.values() if survey.trouble), None)
    with context.database.transaction() as session:
        session.merge(PollRow(cluster=context.cluster, started_at=started, finished_at=time.time(), trouble=trouble))
    return trouble


def _come_back_to_life(context: Context, survey: Survey, seen: Collection[str]) -> list[JobRow]:
    """Settled jobs that Slurm lists as live: requeued after their end, or with a spare copy that landed late."""
    live = (name for name, rows in survey.listing.items() if not all(has_ended(row.state) for row in rows))
    names = [name for name in live if name not in seen and JOB_ID.fullmatch(name)]
    return [job for job in context.load(names) if job.settled] if names else []


def _cancel_unwanted(context: Context, routed_to: str | None, survey: Survey, jobs: Sequence[JobRow]) -> None:
    """Spare copies, and jobs whose cancel has not reached Slurm yet."""
    unwanted = {
        row.slurm_id
        for job in jobs
        for row in survey.listing.get(job.id, ())
        if not has_ended(row.state) and _is_unwanted(job, row)
    }
    try:
        context.slurm(routed_to).cancel(sorted(unwanted))
    except GatewayError as error:
        survey.trouble = str(error)


def _is_unwanted(job: JobRow, row: QueueRow) -> bool:
    if job.slurm_job_id is None:
        return State(job.state).ended  # Otherwise the copy may yet be adopted.
    return row.slurm_id != job.slurm_job_id or job.cancel_requested


def _judge_all(context: Context, jobs: Sequence[JobRow], surveys: dict[str | None, Survey]) -> None:
    if not jobs:
        return
    with context.database.transaction() as session:
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
    changes: dict[str, tuple[JobRow, Verdict | None, Survey]] = {}
    for job in jobs:
        survey = (surveys.get(job.routed_to) if surveys and job.cluster == context.cluster else None) or Survey()
        known = history.known_verdict(job, attempts[job.id])
        verdict = _judge(job, known, survey)
        if verdict not in (None, known) or _watch_is_over(job, survey):
            changes[job.id] = (job, verdict, survey)
    if changes:
        _store(context, changes)
        save_outcomes(
            context.database, [key for key, (_, verdict, _) in changes.items() if verdict and verdict.confirmed]
        )


def _judge(job: JobRow, known: Verdict, survey: Survey) -> Verdict | None:
    """None for a job that is not, or not yet, in Slurm's hands."""
    if job.slurm_job_id is None:
        return None
    controller, record = survey.controller(job), JobFolder(Path(job.folder)).record()
    if job.state == State.CREATED and not record:
        return None
    evidence = Evidence(time.time(), os.getuid(), controller, survey.accounting(job), record, job.cancel_requested)
    verdict = judge(known, evidence)
    return replace(verdict, settled=False) if job.watch_until and not _watch_is_over(job, survey) else verdict


def _watch_is_over(job: JobRow, survey: Survey) -> bool:
    return job.watch_until is not None and survey.answered and job.watch_until < time.time()


def _store(context: Context, changes: dict[str, tuple[JobRow, Verdict | None, Survey]]) -> None:
    with context.database.transaction() as session:
        attempts = queries.rows_of(session, AttemptRow, changes)
        for job in queries.jobs_by_id(session, changes):
            seen, verdict, survey = changes[job.id]
            if job.revision != seen.revision:
                continue
            if _watch_is_over(job, survey):
                job.watch_until, job.settled = None, job.confirmed and job.slurm_job_id is None
            if verdict:
                history.apply_verdict(session, job, attempts[job.id], verdict)
            if isinstance(row := survey.controller(job), QueueRow):
                job.partition = row.partition
