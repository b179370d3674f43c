"""Checks a request, records it, and hands it to Slurm."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from sqlmodel import Session

from gateway.context import Context
from gateway.errors import InputError, StorageError
from gateway.lifecycle.states import Reason, State
from gateway.plan.plan import Plan
from gateway.plan.resources import describe_request
from gateway.sharing.publish import publish_changes
from gateway.spec.request import RunRequest
from gateway.store import history, queries
from gateway.store.log_folders import unpublish
from gateway.store.tables import JobRow, RunRow
from gateway.submission import idempotency
from gateway.submission.driver import Dispatch, catch_up, materialize
from gateway.submission.images import keeping_images
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options, Recorded, make_rows
from gateway.submission.snapshots import discard_if_unrecorded
from gateway.tracking.control import cancel
from gateway.tracking.refresh import Ask, refresh
from gateway.util.files import plain_storage_errors
from gateway.util.ids import new_id

log = logging.getLogger("gateway")

_NO_OPTIONS = Options()


def submit(context: Context, request: RunRequest, options: Options = _NO_OPTIONS) -> list[JobRow]:
    """A job that Slurm has not confirmed is left `created`."""
    if request.all_problems:
        plan_on_cluster(context, request)  # Raises them, with any others.
    with ExitStack() as turn:
        if options.key is None:
            earlier = idempotency.take_over_run_cut_short(context, request, turn) if context.cluster_if_known else None
        else:
            turn.enter_context(idempotency.turn_for(context, "key", options.key))
            earlier = idempotency.run_with_key(context, options.key, request)
        if options.no_overlap and not earlier:
            turn.enter_context(idempotency.turn_for(context, "name", request.name))
            if active := idempotency.active_run(context, request.name):
                log.info('Nothing was submitted: "%s" is still active as %s.', request.name, active)
                return []
        turn.enter_context(keeping_images(context))
        jobs = _resume(context, earlier) if earlier else _submit_anew(context, request, options)
    raise_if_rejected(context, jobs)
    return jobs


def _resume(context: Context, run_id: str) -> list[JobRow]:
    log.info("This repeats %s, so no new job is made.", run_id)
    with context.database.lock(run_id, patience=3600):
        Dispatch(context, run_id).complete()
    publish_changes(context)
    with context.database.transaction() as session:
        jobs = queries.without_replaced(queries.jobs_where(session, JobRow.run_id == run_id))
    idempotency.note_answer(context, run_id, jobs)
    return jobs


def _submit_anew(context: Context, request: RunRequest, options: Options) -> list[JobRow]:
    plans = plan_on_cluster(context, request)
    run = RunRow(
        id=new_id("run"),
        name=request.name,
        cluster=context.cluster,
        key=options.key,
        fingerprint=idempotency.fingerprint(request),
        created_at=time.time(),
    )
    with idempotency.authorship(context, run.id):
        return add_to_run(context, run, plans, options)


def add_to_run(
    context: Context,
    run: RunRow,
    plans: Sequence[Plan],
    options: Options,
    prepare: Callable[[Recorded], None] | None = None,
) -> list[JobRow]:
    """Records the jobs and hands them to Slurm. `prepare` may fill their folders first."""
    if earlier := [job_id for plan in plans for job_ids in plan.earlier.values() for job_id in job_ids]:
        refresh(context, earlier)
    try:
        recorded = make_rows(context, run, plans, options, submit)
    except BaseException:
        discard_if_unrecorded(context, run.id)
        raise
    if prepare:
        prepare(recorded)
    job_ids = [job.id for job, _ in recorded]
    try:
        with context.database.lock(run.id):
            with context.database.transaction() as session:
                _insert(session, run, recorded)
            _write_folders(context, run, recorded)
            obstacle = Dispatch(context, run.id, fresh=True).complete()
        if not obstacle:
            catch_up(context, held_back=False)
        publish_changes(context)
        jobs = context.load(job_ids)
        _announce(run, jobs, plans)
        idempotency.note_answer(context, run.id, jobs)
    except KeyboardInterrupt:
        # Whoever presses Ctrl-C does not expect the next command to finish the submission.
        if interrupted := [job.id for job in context.load(job_ids)]:
            log.info("Interrupted. Cancelling %s.", ", ".join(interrupted[:5]) + (", ..." if interrupted[5:] else ""))
            cancel(context, interrupted)
        raise
    return jobs


def _announce(run: RunRow, jobs: Sequence[JobRow], plans: Sequence[Plan]) -> None:
    for job, plan in zip(jobs[:10], plans, strict=False):
        if job.slurm_job_id and job.state != State.CREATED:
            log.info("Submitted %s as Slurm job %s: %s", job.id, job.slurm_job_id, describe_request(plan, job.size))
    if len(jobs) > 1:
        log.info("These %d jobs are the run %s.", len(jobs), run.id)


def _insert(session: Session, run: RunRow, recorded: Recorded) -> None:
    session.merge(run)
    for job, submission in recorded:
        session.add_all((job, submission, *submission.dependencies()))
        history.note(session, job, "created")


def _write_folders(context: Context, run: RunRow, recorded: Recorded) -> None:
    """All of them or none, so that a full disk leaves no half-made job."""
    try:
        with plain_storage_errors():
            for job, submission in recorded:
                materialize(context, run, job, submission)
    except StorageError:
        for job, _ in recorded:
            shutil.rmtree(job.folder, ignore_errors=True)
            unpublish(job)
        with context.database.transaction() as session:
            queries.forget(session, [job.id for job, _ in recorded])
        discard_if_unrecorded(context, run.id)
        raise


def raise_if_rejected(context: Context, jobs: Sequence[JobRow]) -> None:
    rejected = [job for job in jobs if job.reason == Reason.REJECTED]
    if not rejected:
        return
    if any(job.watch_until for job in rejected):
        refresh(context, ask=Ask.NOW)  # Cancels the held copies.
    culprits = [job for job in rejected if str(job.message).startswith("Slurm rejected")] or rejected
    raise InputError(*(f"{job.name}: {job.message}" for job in culprits))
