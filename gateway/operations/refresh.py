"""Brings the record up to date: gathers evidence, judges it, and stores the verdicts."""

import time
from collections.abc import Collection
from enum import Enum, auto

from gateway.errors import SlurmUnavailableError, StorageError
from gateway.lifecycle.states import State
from gateway.operations.catch_up import catch_up
from gateway.operations.context import Context
from gateway.operations.publish import publish_changes
from gateway.store import queries
from gateway.store.tables import JobRow, PollRow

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
        # On a full disk, a command that only looks can still show the record.
        if held_back or ask in (Ask.NEVER, Ask.NOW):
            raise
        return str(error)
    publish_changes(context)
    return trouble


def _refresh(context: Context, focus: Collection[str], ask: Ask, max_age: float, *, held_back: bool) -> str | None:
    # A plain submission judges nothing, and so loads none of the lifecycle.
    from gateway.operations.poll import poll_slurm
    from gateway.operations.verdicts import judge_all

    began = time.time()
    try:
        cluster = context.cluster
    except SlurmUnavailableError as error:
        judge_all(context, _jobs_to_judge(context, None, focus), {})
        return str(error)
    if ask is Ask.NEVER:
        judge_all(context, context.load(focus), {})
        return None
    # Commands that arrive together take turns, and the later ones use the answer of the first.
    with context.database.lock(f"refresh.{cluster}", patience=3600):
        jobs = _jobs_to_judge(context, cluster, focus)
        with context.database.transaction() as session:
            poll = session.get(PollRow, cluster)
        interval = max(max_age, context.config.site.slurm.min_poll_interval)
        if not any(_is_open(job, began) or _wanted(job, ask, focus) for job in jobs):
            judge_all(context, jobs, {})
            return None
        if poll and ask is not Ask.NOW and _is_recent(poll, began, interval):
            judge_all(context, jobs, {})
            trouble = poll.trouble
        else:
            trouble = poll_slurm(context, jobs)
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
