"""The last move of a submission: lets go the held copies that were committed to."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.protocol import NO_COPY, Standing, not_released
from gateway.slurm.backend import Slurm
from gateway.slurm.tools import SlurmRefusedError
from gateway.store.tables import JobRow


def release(context: Context, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> dict[str, Standing | None]:
    """Returns Slurm's answer for each job that got one, by id: None if it let the job go, or else why it did not."""
    answers: dict[str, Standing | None] = {}
    for routed_to in {job.routed_to for job in jobs}:
        group = [job for job in jobs if job.routed_to == routed_to]
        with suppress(SlurmUnavailableError):
            refusals = _release_on(context.on(routed_to).slurm(), group, just_submitted)
            answers |= {job.id: refusals.get(job.id) for job in group}
    return answers


def _release_on(slurm: Slurm, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> dict[str, Standing]:
    """Returns the jobs that Slurm goes on holding."""
    due = {claim: job for job in jobs for claim in job.claims[job.released :] if claim != NO_COPY}
    refusal = None
    if all(slurm_id in just_submitted for slurm_id in due) and not (refusal := _try(slurm, list(due))):
        return {}
    # By now an id may belong to another job, or the job may be running already.
    if not (held := _held(slurm, due, also_by_admin=bool(refusal))) or not (refusal := _try(slurm, held)):
        return {}
    return {due[each].id: not_released(each, refusal) for each in _held(slurm, due, also_by_admin=True)}


def _held(slurm: Slurm, due: dict[str, JobRow], *, also_by_admin: bool) -> list[str]:
    rows = (row for row in slurm.jobs() if row.held_by_user or (also_by_admin and row.reason == "JobHeldAdmin"))
    return sorted(
        {row.slurm_id for row in rows if row.slurm_id in due and due[row.slurm_id].owns(row.slurm_id, row.name)}
    )


def _try(slurm: Slurm, slurm_ids: Sequence[str]) -> str | None:
    """Slurm releases all that it can, also when it refuses some."""
    try:
        slurm.release(slurm_ids)
    except SlurmRefusedError as error:
        return f"{str(error).rstrip('.')}."
    return None
