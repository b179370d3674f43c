"""Asks Slurm about jobs, cancels what should not be there, and has the jobs judged by the answer."""

import time
from collections.abc import Collection, Sequence

from gateway.errors import GatewayError
from gateway.ids import JOB_ID, part_name
from gateway.lifecycle.states import State, has_ended
from gateway.operations.context import Context
from gateway.operations.survey import Survey
from gateway.operations.verdicts import judge_all
from gateway.slurm.rows import QueueRow
from gateway.store.tables import JobRow, PollRow


def poll_slurm(context: Context, jobs: list[JobRow]) -> str | None:
    """Returns why there was no answer, if so."""
    started = time.time()
    surveys: dict[str | None, Survey] = {}
    for routed_to in {job.routed_to for job in jobs if job.cluster == context.cluster}:
        slurm, survey = context.slurm(routed_to), surveys.setdefault(routed_to, Survey())
        survey.ask_controller(slurm)
        jobs += _come_back_to_life(context, survey, {job.id for job in jobs})
        here = [job for job in jobs if job.cluster == context.cluster]
        group = [job for job in here if job.routed_to == routed_to]
        # A job without a claim has no cluster yet, so its spare copies may be on any.
        unclaimed = [job for job in here if job.routed_to != routed_to and not job.slurm_ids]
        _cancel_unwanted(context, routed_to, survey, group + unclaimed)
        survey.ask_accounting(slurm, [job for job in group if not job.settled])
    doomed_before = {job.id for job in jobs if job.doomed}
    judge_all(context, jobs, surveys)
    if doomed := [job for job in jobs if job.doomed and job.id not in doomed_before]:
        for routed_to, survey in surveys.items():
            _cancel_unwanted(context, routed_to, survey, [job for job in doomed if job.routed_to == routed_to])
        judge_all(context, context.load(job.id for job in doomed), surveys)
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
        slurm_id
        for job in jobs
        for row in survey.listing.get(job.id, ())
        if not has_ended(row.state)
        for slurm_id in _unwanted_in(job, row)
    }
    try:
        context.slurm(routed_to).cancel(sorted(unwanted))
    except GatewayError as error:
        survey.trouble = str(error)
    else:
        survey.note_cancelled(unwanted)


def _unwanted_in(job: JobRow, row: QueueRow) -> list[str]:
    if not job.owns(row.slurm_id, row.name):
        # A copy of a part that has no claim may yet be adopted.
        claimed = row.name in (part_name(job.id, number) for number in range(len(job.claims)))
        return [row.slurm_id] if claimed or State(job.state).ended else []
    if job.cancel_requested or job.doomed:
        return [row.slurm_id]
    if not job.cancelled_tasks:
        return []
    first, cancelled = job.arrays[job.claims.index(row.slurm_id)]["first"], set(job.cancelled_tasks)
    return [f"{row.slurm_id}_{index}" for index in row.tasks or () if first + index in cancelled]
