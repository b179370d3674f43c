"""Brings the record up to date: asks Slurm, cancels what should not be there, and has the jobs judged."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

from gateway.context import Context
from gateway.errors import GatewayError, SlurmUnavailableError, StorageError, UnwritableError
from gateway.lifecycle.states import State, has_ended
from gateway.reconcile.resume import catch_up
from gateway.reconcile.survey import Survey
from gateway.sharing.publish import publish_changes
from gateway.slurm.rows import QueueRow
from gateway.store import history, queries
from gateway.store.database import Session
from gateway.store.polls import Poll, last_poll, note_poll
from gateway.store.tables import JobRow
from gateway.util.ids import JOB_ID, part_name, part_number

if TYPE_CHECKING:
    from gateway.reconcile.verdicts import Known

T = TypeVar("T")
_Focus = Collection[str] | Callable[[Session], Collection[str]]

# For this long every refresh looks for a lost job. After that only `sync` and `status` do.
_SEARCH_FOR_LOST = 86400


class Ask(Enum):
    NEVER = auto()
    """Read only the jobs' own records."""
    IF_OPEN = auto()
    """Ask Slurm if some job's end is not yet confirmed."""
    IF_UNSETTLED = auto()
    """Ask also if only a job's usage, or word of a lost job, is missing."""
    NOW = auto()
    """Ask whatever `min_poll_interval` says, and about settled jobs too, since we are changing something."""


def refresh(
    context: Context, focus: _Focus = (), ask: Ask = Ask.IF_OPEN, *, max_age: float = 0, held_back: bool = False
) -> str | None:
    """Returns why the record is stale, if so.

    `focus` names or finds jobs to look at even if they are settled. Another command's answer is reused if it is younger
    than `max_age`. `held_back` also submits what a submit limit stopped.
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


def read_fresh(
    context: Context, read: Callable[[Session], T], focus: Callable[[T], Collection[str]], ask: Ask
) -> tuple[T, str | None]:
    """Returns what `read` finds after a refresh, and why that is stale, if so.

    It reads in the refresh's own transaction, and reads again only if the refresh has changed anything.
    """
    readings: list[T] = []

    def read_first(session: Session) -> Collection[str]:
        readings.append(read(session))
        return focus(readings[0])

    commits = context.database.commits
    trouble = refresh(context, read_first, ask)
    if readings and context.database.commits == commits:
        return readings[0], trouble
    return context.read(read), trouble


def _refresh(context: Context, focus: _Focus, ask: Ask, max_age: float, *, held_back: bool) -> str | None:
    # A plain submission judges nothing, and so loads none of the lifecycle.
    from gateway.reconcile.verdicts import Known

    interval = max(max_age, context.config.site.slurm.min_poll_interval)
    fresh_since = time.time() - interval
    cluster, trouble = None, None
    try:
        cluster = context.cluster
    except SlurmUnavailableError as error:
        trouble = str(error)
    may_ask = cluster is not None and ask is not Ask.NEVER
    # Commands that arrive together take turns, and the later ones use the answer of the first.
    with context.database.lock(f"refresh.{cluster}", patience=3600) if may_ask else nullcontext():
        with context.database.transaction() as session:
            focus = focus(session) if callable(focus) else focus
            others = [] if ask is Ask.NEVER else queries.unsettled_jobs(session, cluster)
            jobs = {job.id: job for job in others + queries.jobs_by_id(session, focus)}
            known = Known(session, list(jobs.values()))
        if not (may_ask and any(_is_open(job) or _wanted(job, ask, focus) for job in known.jobs)):
            known.judge_all(context, {})
            return trouble
        poll = last_poll(context.database.home, context.cluster)
        if poll and ask is not Ask.NOW and poll.counts_since(fresh_since, interval):
            known.judge_all(context, {})
            trouble = poll.trouble
        else:
            trouble = _poll_slurm(context, known)
    created = [job for job in known.jobs if job.state == State.CREATED]
    if created and not (trouble or context.database.is_copy):
        claimed = [job.id for job in created if job.files.claimed(job.released)]
        catch_up(context, held_back=held_back)
        # A command that was killed may have released them long ago, and only Slurm knows what became of them.
        if claimed and any(job.state == State.QUEUED for job in context.load(claimed)):
            return _refresh(context, focus, Ask.NOW, 0, held_back=False)
    return trouble


def _is_open(job: JobRow) -> bool:
    searching = job.state == State.LOST and time.time() - job.state_changed_at < _SEARCH_FOR_LOST
    return not job.confirmed or searching or job.watch_until is not None


def _wanted(job: JobRow, ask: Ask, focus: Collection[str]) -> bool:
    if job.settled:
        return ask is Ask.NOW and job.id in focus  # It may have been requeued since.
    return ask is not Ask.IF_OPEN and (not focus or job.id in focus)


def _poll_slurm(context: Context, known: "Known") -> str | None:
    """Returns why there was no answer, if so."""
    started = time.time()
    job_ids = [job.id for job in known.jobs]
    if _note_marked_cancels(context, known):
        known = known.load(context, job_ids)
    surveys: dict[str | None, Survey] = {}
    for routed_to in {job.routed_to for job in known.jobs if job.cluster == context.cluster}:
        slurm = context.on(routed_to).slurm()
        survey = surveys[routed_to] = Survey()
        survey.ask_controller(slurm.jobs)
        if revived := _revived(context, survey, set(job_ids)):
            job_ids += revived
            known = known.load(context, job_ids)
        here = [job for job in known.jobs if job.cluster == context.cluster]
        group = [job for job in here if job.routed_to == routed_to]
        # A job without a claim has no cluster yet, so its spare copies may be on any.
        unclaimed = [job for job in here if job.routed_to != routed_to and not job.slurm_ids]
        _cancel_unwanted(context, routed_to, survey, group + unclaimed)
        survey.ask_accounting(slurm, [job for job in group if not job.settled])
        survey.ask_about_limits(slurm, group)
    ruled_out_before = {job.id for job in known.jobs if job.why_ruled_out}
    known.judge_all(context, surveys)
    if ruled_out := [job for job in known.jobs if job.why_ruled_out and job.id not in ruled_out_before]:
        for routed_to, survey in surveys.items():
            _cancel_unwanted(context, routed_to, survey, [job for job in ruled_out if job.routed_to == routed_to])
        known.load(context, (job.id for job in ruled_out)).judge_all(context, surveys)
    trouble = next((survey.trouble for survey in surveys.values() if survey.trouble), None)
    note_poll(context.database.home, context.cluster, Poll(started, time.time(), trouble))
    return trouble


def _note_marked_cancels(context: Context, known: "Known") -> bool:
    """A cancel that was killed, or could not write the database, has left its mark. Says whether there was one."""
    active = [job for job in known.jobs if not (job.cancel_requested or job.has_ended)]
    marked = [job.id for job in active if job.files.is_marked("cancelled")]
    sweeps = (job for job in active if job.layout.is_sweep and job.files.is_marked("tasks-cancelled"))
    tasks = {job.id: found for job in sweeps if (found := _newly_marked_tasks(job, known))}
    if not (marked or tasks):
        return False
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, tasks):
            history.request_cancel_of_tasks(session, job, tasks[job.id])
        for job in queries.jobs_by_id(session, marked):
            history.request_cancel(session, job)
    return True


def _newly_marked_tasks(job: JobRow, known: "Known") -> list[int]:
    tasks = known.tallies[job.id].unsettled if job.layout.is_packed else set(job.layout.tasks())
    others = job.files.started_tasks() & tasks - set(job.cancelled_tasks)
    return sorted(index for index in others if job.files.task(index).is_marked("cancelled"))


def _revived(context: Context, survey: Survey, seen: Collection[str]) -> list[str]:
    """Returns the settled jobs that Slurm lists as live: requeued after their end, or with a spare copy."""
    live = (name for name, rows in survey.listing.items() if not all(has_ended(row.state) for row in rows))
    names = [name for name in live if name not in seen and JOB_ID.fullmatch(name)]
    return [job.id for job in context.load(names) if job.settled] if names else []


def _cancel_unwanted(context: Context, routed_to: str | None, survey: Survey, jobs: Sequence[JobRow]) -> None:
    """Cancels spare copies, and jobs whose cancel has not reached Slurm yet."""
    unwanted: set[str] = set()
    for job in jobs:
        for row in survey.listing.get(job.id, ()):
            if not has_ended(row.state):
                unwanted.update(_unwanted_in(job, row))
    try:
        context.on(routed_to).slurm().cancel(sorted(unwanted))
    except GatewayError as error:
        survey.trouble = str(error)
    else:
        survey.note_cancelled(unwanted)


def _unwanted_in(job: JobRow, row: QueueRow) -> list[str]:
    part = part_number(row.name)
    is_claimed = job.owns(row.slurm_id, row.name)
    if job.cancel_requested or job.is_given_up or (is_claimed and job.why_ruled_out):
        return [row.slurm_id]
    if not is_claimed:
        # A copy of a part that has no claim may yet be adopted.
        is_spare = row.name == part_name(job.id, part) and part < len(job.claims)
        return [row.slurm_id] if is_spare or job.has_ended else []
    if not job.cancelled_tasks or job.layout.is_packed:  # A packer watches for the mark in the task's folder.
        return []
    first = job.layout.first_task(part)
    cancelled = set(job.cancelled_tasks)
    return [f"{row.slurm_id}_{index}" for index in row.tasks or () if first + index in cancelled]
