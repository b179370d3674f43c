"""Brings the record up to date: asks Slurm, cancels what should not be there, and has the jobs judged."""

import time
from collections.abc import Collection, Sequence
from enum import Enum, auto
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, SlurmUnavailableError, StorageError, UnwritableError
from gateway.lifecycle.states import State, has_ended
from gateway.reconcile.driver import catch_up
from gateway.reconcile.survey import Survey
from gateway.sharing.publish import publish_changes
from gateway.slurm.rows import QueueRow
from gateway.store import history, queries
from gateway.store.database import Session
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, PollRow
from gateway.util.ids import JOB_ID, part_name, part_number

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
        trouble = _refresh(context, focus, ask, max_age, held_back=held_back)
    except StorageError as error:
        # A command that only looks can still show the record, or go on with a copy of it.
        if held_back or ask in (Ask.NEVER, Ask.NOW) or isinstance(error, UnwritableError):
            raise
        return str(error)
    publish_changes(context)
    return trouble


def _refresh(context: Context, focus: Collection[str], ask: Ask, max_age: float, *, held_back: bool) -> str | None:
    # A plain submission judges nothing, and so loads none of the lifecycle.
    from gateway.reconcile.verdicts import judge_all

    began = time.time()
    try:
        cluster = context.cluster
    except SlurmUnavailableError as error:
        with context.database.transaction() as session:
            jobs = _jobs_to_judge(session, None, focus)
        judge_all(context, jobs, {})
        return str(error)
    if ask is Ask.NEVER:
        judge_all(context, context.load(focus), {})
        return None
    # Commands that arrive together take turns, and the later ones use the answer of the first.
    with context.database.lock(f"refresh.{cluster}", patience=3600):
        with context.database.transaction() as session:
            jobs, poll = _jobs_to_judge(session, cluster, focus), queries.last_poll(session, cluster)
        interval = max(max_age, context.config.site.slurm.min_poll_interval)
        if not _needs_slurm(jobs, ask, focus):
            judge_all(context, jobs, {})
            return None
        if poll and ask is not Ask.NOW and _is_recent(poll, began, interval):
            judge_all(context, jobs, {})
            trouble = poll.trouble
        else:
            trouble = _poll_slurm(context, jobs)
    if not (trouble or context.database.is_copy) and any(job.state == State.CREATED for job in jobs):
        catch_up(context, held_back=held_back)
    return trouble


def jobs_if_slurm_is_needless(session: Session, cluster: str, focus: Collection[str], ask: Ask) -> list[JobRow]:
    """Returns the jobs that `refresh` would judge by their own records alone, or none if it would ask Slurm."""
    jobs = _jobs_to_judge(session, cluster, focus)
    return [] if _needs_slurm(jobs, ask, focus) else jobs


def _needs_slurm(jobs: Sequence[JobRow], ask: Ask, focus: Collection[str]) -> bool:
    now = time.time()
    return any(_is_open(job, now) or _wanted(job, ask, focus) for job in jobs)


def _jobs_to_judge(session: Session, cluster: str | None, focus: Collection[str]) -> list[JobRow]:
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


def _poll_slurm(context: Context, jobs: list[JobRow]) -> str | None:
    """Returns why there was no answer, if so."""
    from gateway.reconcile.verdicts import judge_all

    started, jobs = time.time(), _with_marked_cancels(context, jobs)
    surveys: dict[str | None, Survey] = {}
    for routed_to in {job.routed_to for job in jobs if job.cluster == context.cluster}:
        slurm, survey = context.on(routed_to).slurm(), surveys.setdefault(routed_to, Survey())
        survey.ask_controller(slurm)
        jobs += _come_back_to_life(context, survey, {job.id for job in jobs})
        here = [job for job in jobs if job.cluster == context.cluster]
        group = [job for job in here if job.routed_to == routed_to]
        # A job without a claim has no cluster yet, so its spare copies may be on any.
        unclaimed = [job for job in here if job.routed_to != routed_to and not job.slurm_ids]
        _cancel_unwanted(context, routed_to, survey, group + unclaimed)
        survey.ask_accounting(slurm, [job for job in group if not job.settled])
        survey.ask_about_limits(slurm, group)
    ruled_out_before = {job.id for job in jobs if job.why_ruled_out}
    judge_all(context, jobs, surveys)
    if ruled_out := [job for job in jobs if job.why_ruled_out and job.id not in ruled_out_before]:
        for routed_to, survey in surveys.items():
            _cancel_unwanted(context, routed_to, survey, [job for job in ruled_out if job.routed_to == routed_to])
        judge_all(context, context.load(job.id for job in ruled_out), surveys)
    trouble = next((survey.trouble for survey in surveys.values() if survey.trouble), None)
    with context.database.transaction() as session:
        history.note_poll(session, context.cluster, started, trouble)
    return trouble


def _with_marked_cancels(context: Context, jobs: list[JobRow]) -> list[JobRow]:
    """A cancel that was killed, or could not write the database, has left its mark in the job's folder."""
    active = [job for job in jobs if not (job.cancel_requested or State(job.state).ended)]
    marked = [job.id for job in active if JobFolder(Path(job.folder)).is_marked("cancelled")]
    tasks = {job.id: found for job in active if job.layout.is_sweep and (found := _newly_marked_tasks(job))}
    if not (marked or tasks):
        return jobs
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, tasks):
            history.request_cancel_of_tasks(session, job, tasks[job.id])
        for job in queries.jobs_by_id(session, marked):
            history.request_cancel(session, job)
    return context.load(job.id for job in jobs)


def _newly_marked_tasks(job: JobRow) -> list[int]:
    folder = JobFolder(Path(job.folder))
    if not folder.is_marked("tasks-cancelled"):
        return []
    others = folder.started_tasks() & set(job.layout.tasks()) - set(job.cancelled_tasks)
    return sorted(index for index in others if folder.task(index).is_marked("cancelled"))


def _come_back_to_life(context: Context, survey: Survey, seen: Collection[str]) -> list[JobRow]:
    """Settled jobs that Slurm lists as live: requeued after their end, or with a spare copy that landed late."""
    live = (name for name, rows in survey.listing.items() if not all(has_ended(row.state) for row in rows))
    names = [name for name in live if name not in seen and JOB_ID.fullmatch(name)]
    return [job for job in context.load(names) if job.settled] if names else []


def _cancel_unwanted(context: Context, routed_to: str | None, survey: Survey, jobs: Sequence[JobRow]) -> None:
    """Spare copies, and jobs whose cancel has not reached Slurm yet."""
    unwanted = {
        slurm_id
        for job in jobs
        for row in survey.listing.get(job.id, ())
        if not has_ended(row.state)
        for slurm_id in _unwanted_in(job, row)
    }
    try:
        context.on(routed_to).slurm().cancel(sorted(unwanted))
    except GatewayError as error:
        survey.trouble = str(error)
    else:
        survey.note_cancelled(unwanted)


def _unwanted_in(job: JobRow, row: QueueRow) -> list[str]:
    if not job.owns(row.slurm_id, row.name):
        # A copy of a part that has no claim may yet be adopted.
        claimed = row.name == part_name(job.id, part := part_number(row.name)) and part < len(job.claims)
        return [row.slurm_id] if claimed or State(job.state).ended else []
    if job.cancel_requested or job.why_ruled_out:
        return [row.slurm_id]
    if not job.cancelled_tasks or job.layout.is_packed:  # A packer watches for the mark in the task's folder.
        return []
    first, cancelled = job.layout.first_task(part_number(row.name)), set(job.cancelled_tasks)
    return [f"{row.slurm_id}_{index}" for index in row.tasks or () if first + index in cancelled]
