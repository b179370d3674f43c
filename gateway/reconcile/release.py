"""The last move of a submission: lets go the held copies that were committed to."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from gateway.context import Context
from gateway.errors import SlurmUnavailableError
from gateway.lifecycle.protocol import NO_COPY, not_released
from gateway.lifecycle.states import Reason, State
from gateway.slurm.backend import Slurm
from gateway.slurm.tools import SlurmRefusedError
from gateway.store import history, queries
from gateway.store.tables import JobRow


def release(context: Context, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> None:
    """A job stays `created` if Slurm gives no answer, or refuses."""
    answered: list[str] = []
    refusals: dict[str, tuple[str, str]] = {}
    for routed_to in {job.routed_to for job in jobs}:
        group = [job for job in jobs if job.routed_to == routed_to]
        wanted = [job for job in group if not (job.hold_requested or job.cancel_requested)]
        with suppress(SlurmUnavailableError):
            refusals |= _release_on(context.on(routed_to).slurm(), wanted, just_submitted)
            answered += [job.id for job in group]
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, answered):
            if job.id not in refusals:
                job.released = len(job.claims)
            if job.state == State.CREATED and job.id in refusals:
                history.set_state(job, *not_released(*refusals[job.id]))
            elif job.state == State.CREATED and job.released == job.layout.parts:
                history.set_state(job, State.QUEUED, Reason.HELD if job.hold_requested else None, None)
                job.slurm_state = "PENDING"


def _release_on(slurm: Slurm, jobs: Sequence[JobRow], just_submitted: Collection[str]) -> dict[str, tuple[str, str]]:
    """Returns the jobs that Slurm goes on holding, each with a Slurm id and Slurm's words."""
    due = {claim: job for job in jobs for claim in job.claims[job.released :] if claim != NO_COPY}
    refusal = None
    if all(slurm_id in just_submitted for slurm_id in due) and not (refusal := _try(slurm, list(due))):
        return {}
    # By now an id may belong to another job, or the job may be running already.
    if not (held := _held(slurm, due, also_by_admin=bool(refusal))) or not (refusal := _try(slurm, held)):
        return {}
    return {due[slurm_id].id: (slurm_id, refusal) for slurm_id in _held(slurm, due, also_by_admin=True)}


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
