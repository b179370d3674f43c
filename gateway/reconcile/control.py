"""Cancel, hold and release."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, StorageError
from gateway.lifecycle.states import ON_NODES, Reason, State, has_ended
from gateway.reconcile.refresh import Ask, refresh
from gateway.store import history, queries
from gateway.store.tables import JobRow
from gateway.util.ids import job_of_part


def cancel(context: Context, job_ids: Sequence[str]) -> None:
    """The wish is recorded first, so that whichever command next reaches Slurm carries it out."""
    # Slurm may have requeued a job after its end.
    any_ended = any(job.has_ended for job in context.load(job_ids))
    refresh(context, job_ids, Ask.NOW if any_ended else Ask.NEVER)
    jobs = context.load(job_ids)
    # A lost job may turn up again.
    jobs = _active_here(context, jobs) + [job for job in jobs if job.state == State.LOST]
    unmarked = [job for job in jobs if not _mark_cancelled(job)]
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, [job.id for job in jobs]):
            history.request_cancel(session, job)
    _carry_out(context, job_ids, unmarked)


def _mark_cancelled(job: JobRow, task: int | None = None) -> bool:
    """The mark keeps the job from starting, and tells later commands if the database cannot."""
    folder = job.files if task is None else job.files.task(task)
    with suppress(OSError):
        folder.path.mkdir(mode=0o700 if task is None else 0o777, parents=True, exist_ok=True)
        folder.mark("cancelled")
        return True
    if task is None:
        with suppress(OSError):  # With no inode to be had, a file that it no longer needs becomes the mark.
            (folder.path / "runtime.sh").rename(folder.path / "cancelled")
    return folder.is_marked("cancelled")


def cancel_tasks(context: Context, job_ids: Sequence[str], tasks: Sequence[int]) -> None:
    for job in (jobs := context.load(job_ids)):
        if unknown := sorted(set(tasks) - set(job.layout.tasks())):
            raise InputError(f'{job.id} has no task {unknown[0]}. "gateway status --tasks" lists those of a sweep.')
    jobs = _active_here(context, jobs)
    unmarked = [job for job in jobs for index in tasks if not _mark_cancelled(job, index)]
    if packed := next((job for job in unmarked if job.layout.is_packed), None):  # Slurm knows nothing of its tasks.
        raise StorageError(
            f"The cancel cannot be written in {packed.folder}. Free some space, or cancel the whole job."
        )
    for job in jobs:
        with suppress(OSError):  # Later commands look for the marks of tasks only in a sweep that has this one.
            job.files.mark("tasks-cancelled")
    unmarked += [job for job in jobs if not job.files.is_marked("tasks-cancelled")]
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, [job.id for job in jobs]):
            history.request_cancel_of_tasks(session, job, tasks)
    _carry_out(context, job_ids, unmarked)


def _carry_out(context: Context, job_ids: Sequence[str], unmarked: Sequence[JobRow]) -> None:
    trouble = refresh(context, job_ids, Ask.NOW)
    unnoted = [job for job in unmarked if context.database.is_copy and (trouble or job.state == State.CREATED)]
    if unnoted:
        raise StorageError(
            f"Slurm cannot cancel all of {unnoted[0].id} now, and the cancel cannot be written in {unnoted[0].folder}. "
            "Cancel it again when that folder can be written."
        )
    if not trouble:
        refresh(context, job_ids, Ask.NOW)
    elif _active_here(context, context.load(job_ids)):
        raise SlurmUnavailableError(f'{trouble}\nThe cancel is recorded, and "gateway sync" will carry it out.')


def set_hold(context: Context, job_ids: Sequence[str], *, held: bool) -> None:
    unsent = _active_here(context, [job for job in context.load(job_ids) if job.state == State.CREATED])
    # The refresh completes a submit that was killed, and would release the very jobs that are to be held.
    marked = [job for job in unsent if held and not job.files.is_marked("held")]
    with ExitStack() as undo:
        for job in marked:
            job.files.make()
            job.files.mark("held")
            undo.callback(job.files.mark, "held", wanted=False)
        if trouble := refresh(context, job_ids, Ask.NOW):
            raise SlurmUnavailableError(trouble)
        undo.pop_all()
    with ExitStack() as locks:
        # A command that is still submitting them would release a held job, or leave a released one held.
        for run_id in sorted({job.run_id for job in unsent}):
            locks.enter_context(context.database.lock(run_id))
        jobs = context.load(job_ids)
        active = _active_here(context, jobs)
        waiting = {job.id: job for job in active if _is_waiting(job) and not (held and _is_taking_tasks(job))}
        if too_late := [job for job in marked if job.id not in waiting]:
            _note_hold(context, too_late, None)
        if not waiting and (held or not active):
            states = ", ".join(f"{job.id} is {job.state}" for job in jobs[:5])
            raise GatewayError(f"Only a waiting job can be {'held' if held else 'released'}: {states}.")
        _hold_in_slurm(context, waiting, held=held)
        _note_hold(context, waiting.values(), "held" if held else "released")
    refresh(context, job_ids, Ask.NOW)


def _hold_in_slurm(context: Context, by_id: Mapping[str, JobRow], *, held: bool) -> None:
    for routed_to in {job.routed_to for job in by_id.values()}:
        slurm = context.on(routed_to).slurm()
        live = (row for row in slurm.jobs() if job_of_part(row.name) in by_id and not has_ended(row.state))
        if held:  # That includes a copy whose claim the database has yet to hear of.
            slurm.hold(sorted({row.slurm_id for row in live}))
        else:
            claimed = {row.slurm_id for row in live if by_id[job_of_part(row.name)].owns(row.slurm_id, row.name)}
            slurm.release(sorted(claimed))


def _note_hold(context: Context, jobs: Collection[JobRow], event: Literal["held", "released"] | None) -> None:
    """Without an event, it takes back a hold that came too late."""
    for job in jobs:
        job.files.mark("held", wanted=event == "held")
    with context.database.transaction() as session:
        for job in queries.jobs_by_id(session, [job.id for job in jobs]):
            job.hold_requested = event == "held"
            if event:
                history.note(session, job, event)


def _is_waiting(job: JobRow) -> bool:
    return State.QUEUED in (job.tasks or ()) or (job.state not in ON_NODES and job.reason != Reason.SUSPENDED)


def _is_taking_tasks(job: JobRow) -> bool:
    """A packer that runs goes on to the next task, whatever Slurm holds."""
    return job.layout.is_packed and job.state in ON_NODES


def _active_here(context: Context, jobs: Sequence[JobRow]) -> list[JobRow]:
    active = [job for job in jobs if not job.has_ended]
    context.require_here(active, "Run this on one of its login nodes.")
    return active
