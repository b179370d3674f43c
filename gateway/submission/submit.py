"""A submission from end to end: plan the jobs, prepare them, record them, and drive them to Slurm."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from gateway.context import Context
from gateway.errors import StorageError, log
from gateway.plan.plan import Plan
from gateway.reconcile.resume import resume
from gateway.reporting.summaries import StoredSummaries
from gateway.results import Job
from gateway.sharing.publish import publish_changes
from gateway.spec.request import RunRequest
from gateway.store import queries
from gateway.store.archive import Rows
from gateway.store.tables import JobRow, RunRow
from gateway.submission import idempotency
from gateway.submission.furnishing import furnish
from gateway.submission.images import keeping_images
from gateway.submission.parts import chosen_part
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options, prepare
from gateway.submission.record import as_rows, new_run, raise_if_rejected, record_and_drive
from gateway.submission.snapshots import remove_unused

_NO_OPTIONS = Options()


class StillActive(Exception):
    """With `no_overlap`, nothing was submitted because of this job."""

    def __init__(self, job: JobRow) -> None:
        self.job = job


def submit(context: Context, request: RunRequest, options: Options = _NO_OPTIONS) -> list[Job]:
    """A job that Slurm has not confirmed is left `created`."""
    if request.all_problems:
        plan_on_cluster(context, request)  # Raises them, with any others.
    with ExitStack() as locks:
        earlier = idempotency.earlier_run(context, request, options.key, {**options.snapshots, **options.cloned}, locks)
        if options.no_overlap and not earlier and (active := idempotency.active_job(context, request.name, locks)):
            log.info('Nothing was submitted: "%s" is still active as %s.', request.name, active.run_id)
            raise StillActive(active)
        locks.enter_context(keeping_images(context))
        if earlier:
            stored = _repeat(context, earlier)
        else:
            part = chosen_part(context, request)
            plans = plan_on_cluster(
                context, replace(part, jobs=idempotency.behind_namesakes(context, part.jobs, locks))
            )
            run = new_run(context, request, options.key)
            with idempotency.authorship(context, run.id):
                stored = add_to_run(context, run, plans, options)
    raise_if_rejected(context, stored.jobs)
    return stored.describe(context)


def add_to_run(
    context: Context,
    run: RunRow,
    plans: Sequence[Plan],
    options: Options,
    fill_folders: Callable[[Rows], None] = lambda _: None,
) -> StoredSummaries:
    rows: Rows = []
    try:
        prepared = prepare(context, run.id, plans, options)
        rows = as_rows(context, run, prepared, options.after)
        furnish(context, run, rows, prepared)
        fill_folders(rows)
        return record_and_drive(context, run, rows, prepared)
    except BaseException:
        with suppress(StorageError, OSError):
            recorded = {job.id for job in context.load(job.id for job, _ in rows)}
            for job in (job for job, _ in rows if job.id not in recorded):
                shutil.rmtree(job.folder, ignore_errors=True)
            remove_unused(context, context.config.snapshots_dir.glob(f"{run.id}.*/base"))
        raise


def _repeat(context: Context, run_id: str) -> StoredSummaries:
    log.info("This repeats %s, so no new job is made.", run_id)
    with context.database.lock(run_id, patience=3600):
        resume(context, run_id)
    publish_changes(context)
    with context.database.transaction() as session:
        jobs = queries.without_replaced(queries.jobs_of_run(session, run_id))
        if any(job.was_turned_away for job in jobs):
            log.info('"gateway retry %s" submits its rejected jobs again.', run_id)
        return idempotency.note_answer(session, run_id, [job.id for job in jobs])
