"""Writes prepared jobs down, in their folders and in the database, and then has them driven to Slurm."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, StorageError, log
from gateway.facts import or_else
from gateway.images.cache import Image
from gateway.lifecycle.layout import Layout
from gateway.lifecycle.protocol import rejected_with
from gateway.lifecycle.states import Reason, State
from gateway.plan.allocation import describe_request
from gateway.plan.plan import Plan
from gateway.plan.sweep import largest_array
from gateway.reconcile.control import cancel
from gateway.reconcile.driver import Driver
from gateway.reconcile.refresh import Ask, refresh
from gateway.reconcile.resume import catch_up, runs_to_resume
from gateway.reporting.summaries import StoredSummaries
from gateway.sharing.publish import publish_changes
from gateway.site.tariff import Price
from gateway.slurm.sbatch import comment_for
from gateway.spec.job import NO_IMAGE
from gateway.spec.request import RunRequest
from gateway.store import history, queries
from gateway.store.archive import Rows, index_record, record_file, write_folders, write_record
from gateway.store.log_folders import unpublish
from gateway.store.reuse_notes import FORCED, NOT_ASKED, Decision, write_listings, write_notes
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.submission import idempotency
from gateway.submission.budgets import account_variable
from gateway.util.files import plain_storage_errors
from gateway.util.ids import new_id, suffix_of
from gateway.util.programs import user_name
from gateway.util.units import count_of


@dataclass(frozen=True)
class PreparedJob:
    id: str
    plan: Plan
    script: str
    account: str | None
    image: Image | None = None
    snapshot: Path | None = None
    tasks: Sequence[int] = ()
    """The retry of a sweep runs only these."""
    needs: Sequence[Path] = ()
    """It reads these folders of earlier jobs."""
    reuse: Decision = NOT_ASKED


def new_run(context: Context, request: RunRequest, key: str | None = None) -> RunRow:
    return RunRow(
        id=new_id("run"),
        name=request.name,
        cluster=context.cluster,
        key=key,
        fingerprint=idempotency.fingerprint(request, key),
        notify=request.notify.model_dump() if request.notify else {},
        created_at=time.time(),
    )


def as_rows(context: Context, run: RunRow, prepared: Sequence[PreparedJob], after: float = 0) -> Rows:
    """Jobs are in the order of `created_at`. With `after`, a retry follows its job whatever this host's clock says."""
    now = max(time.time(), after + 0.001)
    siblings = {each.plan.name: each.id for each in prepared}
    with_sweeps = {each.plan.route for each in prepared if each.plan.matrix}
    largest = {route: largest_array(or_else(context.on(route).slurm().settings, {})) for route in with_sweeps}
    rows = []
    for position, each in enumerate(prepared):
        plan = each.plan
        image = each.image
        folder = context.config.jobs_dir / each.id
        log_dir = plan.log_dir(folder)
        public_folder = plan.public_folder(folder)
        related = _related_by_id(plan, siblings)
        parents = _parents(related) | ({(image.pull_job, "succeeded")} if image and image.pull_job else set())
        source = each.reuse.source
        tasks = (each.tasks or plan.matrix.indexes) if each.reuse.runs else ()
        is_sweep = plan.matrix and not source
        layout = Layout.of_sweep(tasks, largest[plan.route], plan.packers) if is_sweep else Layout()
        if is_sweep and not each.reuse.runs:
            layout = Layout.without_tasks()
        job = JobRow(
            id=each.id,
            suffix=suffix_of(each.id),
            run_id=run.id,
            position=position,
            name=plan.name,
            user=user_name(),
            cluster=run.cluster,
            routed_to=plan.route,
            project=plan.spec.project,
            queue=plan.queue,
            partition=plan.partition,
            account=each.account,
            price=asdict(plan.price),
            image=plan.spec.image or (plan.image.text if plan.image else NO_IMAGE),
            image_digest=image.digest if image else None,
            folder=str(folder),
            log_dir=str(log_dir) if log_dir else None,
            public_folder=str(public_folder) if public_folder else None,
            arrays=list(layout.arrays),
            tasks=(history.queued(len(tasks)) if each.reuse.runs else {}) if is_sweep else None,
            packers=layout.packers,
            fingerprint=each.reuse.fingerprint,
            reused_from=source.id if source else None,
            task_sources=dict(Counter(origin.job for origin in each.reuse.reused_tasks.values())),
            hold_requested=bool(plan.script and "hold" in plan.script.options),
            created_at=now,
            state_changed_at=now,
            reason=Reason.UNCONFIRMED,
            message="Being handed to Slurm.",
        )
        submission = SubmissionRow(
            job_id=each.id,
            spec=plan.spec.model_dump(mode="json") | related,
            requested=plan.requested | related,
            base=str(plan.base),
            script=each.script,
            snapshot=str(each.snapshot) if each.snapshot else None,
            image_path=str(image.path) if image else None,
            matrix=dict(plan.matrix),
            zipped=plan.matrix.zipped,
            late=plan.matrix.late,
            parents=[list(parent) for parent in sorted(parents)],
            sbatch_options=[*plan.cluster_options, *_comment(each)],
            sbatch_account=None if "\n#SBATCH --account=" in each.script else account_variable(plan),
        )
        rows.append((job, submission))
    return rows


def _parents(related: Mapping[str, list[dict[str, Any]]]) -> set[tuple[str, str]]:
    """Returns each with the end to wait for. An input needs success, unless `depends_on` says otherwise."""
    named = {
        (link["job"], "each" if link["each"] or link["by"] else link["when"]) for link in related.get("depends_on", ())
    }
    read = {link["job"] for link in related.get("inputs", ())} - {job_id for job_id, _ in named}
    return named | {(job_id, "succeeded") for job_id in read}


def _comment(job: PreparedJob) -> list[str]:
    """It goes on the command line, since `render` cannot know the image's digest."""
    if re.search(r"^#SBATCH\b.*\s--comment\b", job.script, re.MULTILINE):
        return []
    digest = job.image.digest if job.image else None
    return [f"--comment={comment_for(job.plan.queue, job.plan.spec.project, digest)}"]


def _related_by_id(plan: Plan, siblings: Mapping[str, str]) -> dict[str, list[dict[str, Any]]]:
    """Returns `depends_on` and `inputs`, with ids in place of names."""
    links = plan.spec.model_dump(include={"depends_on", "inputs"})
    return {
        name: [
            link | {"job": job_id}
            for link in group
            for job_id in plan.earlier.get(link["job"]) or [siblings[link["job"]]]
        ]
        for name, group in links.items()
        if group
    }


def record_and_drive(context: Context, run: RunRow, rows: Rows, prepared: Sequence[PreparedJob]) -> StoredSummaries:
    try:
        stored = _drive(context, run, rows, prepared)
        _announce(run, stored.jobs, prepared, context.config.known_as)
        return stored
    except KeyboardInterrupt:
        # Whoever presses Ctrl-C does not expect the next command to finish the submission.
        if interrupted := [job.id for job in context.load(each.id for each in prepared)]:
            log.info("Interrupted. Cancelling %s.", ", ".join(interrupted[:5]) + (", ..." if interrupted[5:] else ""))
            cancel(context, interrupted)
        raise


def _drive(context: Context, run: RunRow, rows: Rows, prepared: Sequence[PreparedJob]) -> StoredSummaries:
    job_ids = [job.id for job, _ in rows]
    record = record_file(context.config.home, run.id, job_ids[0])
    with context.database.lock(run.id):
        driver = _record(context, record, run, rows, prepared)
        driver.drive()
        record.unlink(missing_ok=True)
        with context.database.transaction() as session:
            driver.record(session)
            cut_short = not driver.obstacle and runs_to_resume(session, run.cluster, held_back=False)
            # The answer must be the last thing that this command notes. Mostly there is nothing else to do first.
            if not (cut_short or (context.config.public_dir and queries.unpublished_jobs(session))):
                return idempotency.note_answer(session, run.id, job_ids)
    if cut_short:
        catch_up(context, held_back=False)
    publish_changes(context)
    return context.read(idempotency.note_answer, run.id, job_ids)


def _refuse_if_pruned(prepared: Sequence[PreparedJob]) -> None:
    """`prune` takes folders away in a transaction too, so either it sees these jobs, or they see what it did."""
    needed_by = {folder: each.plan.name for each in prepared for folder in each.needs}
    for folder, name in needed_by.items():
        if not folder.is_dir():
            raise InputError(f"{name}: it needs {folder}, which is gone. Submit the job that made it again.")


def _record(context: Context, record: Path, run: RunRow, rows: Rows, prepared: Sequence[PreparedJob]) -> Driver:
    """Records all the jobs or none, so that neither a kill nor a full disk leaves half a run."""
    try:
        with plain_storage_errors():
            context.config.jobs_dir.mkdir(parents=True, exist_ok=True)
            _write_reuse_notes(rows, prepared)
            with context.database.transaction() as session:
                _refuse_if_pruned(prepared)
                context.database.advance_stamp(session)
                write_record(record, run, rows)
                index_record(session, run, rows)
                driver = Driver(context, session, run, just_recorded={job.id for job, _ in rows})
            write_folders(context.config.home, run, rows)
    except StorageError:
        # While this command was suspended, another may have found the record and gone on with it.
        if not any(os.path.lexists(job.files.claim_link()) for job, _ in rows):
            _take_back(context, record, rows)
        raise
    return driver


def _take_back(context: Context, record: Path, rows: Rows) -> None:
    with suppress(OSError):
        record.unlink()
    for job, _ in rows:
        shutil.rmtree(job.folder, ignore_errors=True)
        unpublish(job)
    with suppress(StorageError), context.database.transaction() as session:
        queries.forget(session, [job.id for job, _ in rows])


def _write_reuse_notes(rows: Rows, prepared: Sequence[PreparedJob]) -> None:
    for (job, _), each in zip(rows, prepared, strict=True):
        if job.fingerprint and not job.reused_from:
            tasks = job.layout.slurm_jobs() if job.layout.has_array_tasks else 0
            write_notes(Path(job.folder), each.reuse.inventory, tasks=tasks, continues=each.reuse.continues)
            if job.is_reused:
                write_listings(Path(job.folder), each.reuse.inventory)


def _announce(run: RunRow, jobs: Sequence[JobRow], prepared: Sequence[PreparedJob], known_as: str | None) -> None:
    for job, each in zip(jobs[:10], prepared, strict=False):
        if reused := len(each.reuse.reused_tasks):
            rest = f", and runs {len(each.tasks):,}: {each.reuse.why_it_runs}" * bool(each.tasks)
            log.info("%s reuses %s%s.", job.id, count_of(reused, "task"), rest)
        elif each.reuse.why_it_runs not in (None, FORCED):
            log.info("%s runs, because %s.", job.id, each.reuse.why_it_runs)
        if job.reused_from:
            log.info("%s reuses %s, since nothing has changed.", job.id, job.reused_from)
        elif job.slurm_job_id and job.state != State.CREATED:
            request = describe_request(each.plan, job.size, (job.queue, Price.from_dict(job.price), job.packers))
            cluster = job.routed_to or known_as
            where = f" on {cluster}" if cluster else ""
            log.info("Submitted %s as Slurm job %s%s: %s", job.id, job.slurm_job_id, where, request)
    if len(jobs) > 1:
        log.info("These %d jobs are the run %s.", len(jobs), run.id)


def raise_if_rejected(context: Context, jobs: Sequence[JobRow]) -> None:
    rejected = [job for job in jobs if job.reason == Reason.REJECTED]
    if not rejected:
        return
    if any(job.watch_until for job in rejected):
        refresh(context, ask=Ask.NOW)  # Cancels the held copies.
    bystanders = {rejected_with(job.name) for job in rejected}
    culprits = [job for job in rejected if job.message not in bystanders] or rejected
    raise InputError(*(f"{job.name}: {job.message}" for job in culprits))
