"""Checks a request, records it, and hands it to Slurm."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from sqlmodel import Session

from gateway.errors import InputError, SlurmUnavailableError, StorageError
from gateway.files import plain_storage_errors
from gateway.ids import new_id, suffix_of
from gateway.images.cache import Image
from gateway.lifecycle.states import Reason, State
from gateway.operations import repeats
from gateway.operations.context import Context
from gateway.operations.control import cancel
from gateway.operations.dispatch import Dispatch, catch_up
from gateway.operations.hidden_files import refuse_hiding
from gateway.operations.images import images_for, keeping_images
from gateway.operations.materialize import materialize
from gateway.operations.refresh import Ask, refresh
from gateway.operations.snapshots import Snapshots, discard_if_unrecorded, snapshots_for
from gateway.plan.fit import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.planner import plan_run
from gateway.plan.resources import describe_request
from gateway.plan.script import render_script
from gateway.plan.snapshot import on_snapshot
from gateway.programs import user_name
from gateway.slurm.rows import Node
from gateway.slurm.sbatch import Doubtful
from gateway.spec.request import RunRequest
from gateway.store import history, queries
from gateway.store.tables import JobRow, RunRow, SubmissionRow

log = logging.getLogger("gateway")

Recorded = list[tuple[JobRow, SubmissionRow]]


@dataclass(frozen=True)
class Options:
    key: str | None = None
    parents: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By position in the run: ids of earlier jobs that must succeed first, besides those that the job names."""
    pinned: Mapping[str, Image] = field(default_factory=dict)
    """Images to use as they are, by name, whatever their tag means by now."""
    pull: bool = False
    """Ask the registries again what each tag means."""
    snapshots: Snapshots = field(default_factory=dict)
    """Earlier copies of base folders, to use in place of new ones."""


def plan_on_cluster(context: Context, request: RunRequest) -> list[Plan]:
    """With the controller down the queue is taken on trust, so that the job can still be recorded."""
    slurm = context.slurm()

    def nodes() -> Sequence[Node]:
        with suppress(SlurmUnavailableError):
            return slurm.nodes()
        return ()

    cluster = ClusterView(for_real=True)
    with suppress(SlurmUnavailableError):
        cluster = ClusterView(slurm.partitions(), nodes, for_real=True)
    return plan_run(request, context.config, cluster)


def submit(context: Context, request: RunRequest, options: Options) -> list[str]:
    """Returns the jobs' ids. A job that Slurm has not confirmed is left `created`."""
    if request.all_problems:
        plan_on_cluster(context, request)  # Raises them, with any others.
    with ExitStack() as turn:
        if options.key is None:
            earlier = repeats.run_cut_short(context, request) if context.cluster_if_known else None
        else:
            turn.enter_context(repeats.turn_for(context, "key", options.key))
            earlier = repeats.run_with_key(context, options.key, request)
        turn.enter_context(keeping_images(context))
        jobs = _resume(context, earlier) if earlier else _submit_anew(context, request, options)
    _raise_if_rejected(context, jobs)
    return [job.id for job in jobs]


def _resume(context: Context, run_id: str) -> list[JobRow]:
    log.info("This repeats %s, so no new job is made.", run_id)
    with context.database.lock(run_id, patience=3600):
        _note_answer(context, run_id, Dispatch(context, run_id).complete())
    with context.database.transaction() as session:
        return queries.jobs_where(session, JobRow.run_id == run_id)


def _note_answer(context: Context, run_id: str, obstacle: object) -> None:
    with context.database.transaction() as session:
        if run := session.get(RunRow, run_id):
            run.answered = run.answered or not isinstance(obstacle, Doubtful)


def _submit_anew(context: Context, request: RunRequest, options: Options) -> list[JobRow]:
    plans = plan_on_cluster(context, request)
    run = RunRow(
        id=new_id("run"),
        name=plans[0].spec.name,
        cluster=context.cluster,
        key=options.key,
        fingerprint=repeats.fingerprint(request),
        created_at=time.time(),
    )
    try:
        recorded = _rows(context, run, plans, options)
    except BaseException:
        discard_if_unrecorded(context, run.id)
        raise
    job_ids = [job.id for job, _ in recorded]
    try:
        with context.database.lock(run.id):
            with context.database.transaction() as session:
                _insert(session, run, recorded)
            _write_folders(context, run, recorded)
            obstacle = Dispatch(context, run.id, fresh=True).complete()
            _note_answer(context, run.id, obstacle)
        if not obstacle:
            catch_up(context, held_back=False)
    except KeyboardInterrupt:
        # Whoever presses Ctrl-C does not expect the next command to finish the submission.
        if interrupted := [job.id for job in context.load(job_ids)]:
            log.info("Interrupted. Cancelling %s.", ", ".join(interrupted[:5]) + (", ..." if interrupted[5:] else ""))
            cancel(context, interrupted)
        raise
    jobs = context.load(job_ids)
    for job, plan in zip(jobs[:10], plans, strict=False):
        if job.slurm_job_id and job.state != State.CREATED:
            log.info("Submitted %s as Slurm job %s: %s", job.id, job.slurm_job_id, describe_request(plan))
    return jobs


def _rows(context: Context, run: RunRow, plans: Sequence[Plan], options: Options) -> Recorded:
    config = context.config
    snapshots = snapshots_for(context, run.id, plans, options.snapshots)
    images = images_for(context, plans, options.pinned, pull=options.pull)
    refuse_hiding(plans, images, config.site.apptainer)
    run.created_at = time.time()
    recorded = []
    for position, plan in enumerate(plans):
        spec, job_id = plan.spec, new_id(plan.spec.name)
        folder, image = config.jobs_dir / job_id, images[plan.image] if plan.image else None
        snapshot = snapshots[plan.base] if spec.base == "snapshot" else None
        log_dir = plan.log_dir(folder)
        parents = [*options.parents.get(position, ()), *([image.pull_job] if image and image.pull_job else [])]
        job = JobRow(
            id=job_id,
            suffix=suffix_of(job_id),
            run_id=run.id,
            position=position,
            name=spec.name,
            user=user_name(),
            cluster=run.cluster,
            project=spec.project,
            queue=plan.queue,
            partition=plan.partition,
            image=str(spec.image),
            image_digest=image.digest if image else None,
            folder=str(folder),
            log_dir=str(log_dir) if log_dir else None,
            created_at=run.created_at,
            state_changed_at=run.created_at,
            reason=Reason.UNCONFIRMED,
            message="Being handed to Slurm.",
        )
        submission = SubmissionRow(
            job_id=job_id,
            spec=spec.model_dump(mode="json"),
            requested=plan.requested,
            base=str(plan.base),
            script=render_script(on_snapshot(plan, snapshot) if snapshot else plan, folder, config.templates_dir),
            snapshot=str(snapshot) if snapshot else None,
            image_path=str(image.path) if image else None,
            parents=[[parent, "succeeded"] for parent in parents],
            sbatch_options=list(plan.cluster_options),
        )
        recorded.append((job, submission))
    return recorded


def _insert(session: Session, run: RunRow, recorded: Recorded) -> None:
    session.add(run)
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
        with context.database.transaction() as session:
            queries.forget(session, [job.id for job, _ in recorded])
        discard_if_unrecorded(context, run.id)
        raise


def _raise_if_rejected(context: Context, jobs: Sequence[JobRow]) -> None:
    rejected = [job for job in jobs if job.reason == Reason.REJECTED]
    if not rejected:
        return
    if any(job.watch_until for job in rejected):
        refresh(context, ask=Ask.NOW)  # Cancels the held copies.
    culprits = [job for job in rejected if str(job.message).startswith("Slurm rejected")] or rejected
    raise InputError(*(f"{job.name}: {job.message}" for job in culprits))
