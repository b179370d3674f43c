"""Submits again, within their run, the jobs that did not succeed and those that ran without their results."""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError, log
from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.states import Reason, State
from gateway.reconcile.control import cancel
from gateway.reconcile.refresh import Ask, refresh
from gateway.reconcile.resume import resume
from gateway.spec.document import Document
from gateway.spec.layers import Layer
from gateway.spec.request import JobRequest, RunRequest, flag_layer
from gateway.spec.sections import RunNotify
from gateway.store import queries
from gateway.store.archive import Rows, save_outcomes
from gateway.store.database import keeping_run
from gateway.store.history import load_tasks
from gateway.store.tables import AttemptRow, JobRow, SubmissionRow
from gateway.store.takeover import Takeover
from gateway.submission import idempotency, rerun
from gateway.submission.bad_nodes import keeping_off, nodes_to_avoid
from gateway.submission.images import keeping_images
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options
from gateway.submission.record import raise_if_rejected
from gateway.submission.snapshots import snapshots_of
from gateway.submission.submit import add_to_run


def tries_in_runs_of(context: Context, job_ids: Sequence[str]) -> list[str]:
    with context.database.transaction() as session:
        runs = queries.jobs_of_runs(session, {job.run_id for job in queries.jobs_by_id(session, job_ids)})
    return [job.id for jobs in runs.values() for job in jobs]


def retry(
    context: Context,
    job_ids: Sequence[str],
    overrides: Mapping[str, Any],
    known: Collection[str] | None = None,
    *,
    fresh: bool = False,
) -> list[str]:
    """Returns the new jobs' ids. With `known`, a job that has a try beyond those is not retried once more."""
    if fixed := {"name", "matrix", "depends_on"} & set(overrides):
        raise InputError(f'A retry cannot change {", ".join(sorted(fixed))}. Use "gateway clone" for that.')
    rerun.refuse_params(overrides)
    if trouble := refresh(context, job_ids, Ask.NOW):
        raise SlurmUnavailableError(trouble)
    jobs, new_ids = context.load(job_ids), []
    if pruned := set(job_ids) - {job.id for job in jobs}:
        raise InputError(f"{min(pruned)} has just been pruned. Submit its file again.")
    for run_id in dict.fromkeys(job.run_id for job in jobs):
        with keeping_run(context.database, run_id), keeping_images(context), ExitStack() as locks:
            _settle_held_back(context, run_id)
            names = {job.name for job in jobs if job.run_id == run_id}
            made = [] if known is None else _retried_since(context, run_id, names, known)
            new_ids += [job.id for job in made]
            new_ids += _retry_run(context, run_id, names - {job.name for job in made}, overrides, locks, fresh=fresh)
    return new_ids


def _retried_since(context: Context, run_id: str, names: Collection[str], known: Collection[str]) -> list[JobRow]:
    """Returns them with the jobs that were made together with them."""
    new = [job for job in context.read(queries.jobs_of_run, run_id) if job.id not in known]
    moments = {job.created_at for job in new if job.name in names}
    return [job for job in new if job.created_at in moments]


def _settle_held_back(context: Context, run_id: str) -> None:
    """Ends the jobs that a limit held back and that a failure has ruled out since, so that the retry takes them too."""
    waiting = [job for job in context.read(queries.jobs_of_run, run_id) if job.state == State.CREATED]
    if waiting and waiting[0].cluster == context.cluster:
        with context.database.lock(run_id, patience=3600):
            resume(context, run_id)
        refresh(context, [job.id for job in waiting], Ask.NOW)


def _retry_run(
    context: Context,
    run_id: str,
    names: Collection[str],
    overrides: Mapping[str, Any],
    locks: ExitStack,
    *,
    fresh: bool,
) -> list[str]:
    with context.database.transaction() as session:
        everyone = queries.jobs_of_run(session, run_id)
        if not everyone:
            raise InputError(f"{run_id} has just been pruned. Submit its file again.")
        run = queries.run_of(session, everyone[0])
        current = {job.name: job for job in everyone}
        submissions = queries.submissions_of(session, (job.id for job in current.values()))
        # A job refers to the parent that it was submitted with, which a retry may have replaced since.
        latest = {job.id: current[job.name] for job in everyone}
        outside = {parent for each in submissions.values() for parent, _ in each.parents if parent not in latest}
        latest |= {job.id: queries.tries_of(session, job)[-1] for job in queries.jobs_by_id(session, outside)}
        chosen, outdated = _choose(current, latest, submissions, names)
        tasks = {job.name: load_tasks(session, job.id) for job in chosen if job.name not in outdated}
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in chosen))
        firsts = rerun.first_submissions(session, [job for job in everyone if job.name in outdated])
        # A cancel leaves no outcome in the folder, and a rebuilt database must not run both tries.
        save_outcomes(session, [job for job in chosen if job.slurm_job_id is None])
    if not chosen:
        return []
    if run.cluster != context.cluster:
        raise InputError(f'{run_id} ran on the cluster "{run.cluster}". Retry it on one of its login nodes.')
    run.key = idempotency.key_for_retry(context, run, everyone, locks)  # It is stored with the new jobs.
    chosen_ids = {job.id for job in chosen}
    references = {old: job.name if job.id in chosen_ids else job.id for old, job in latest.items()}
    flags = flag_layer(overrides)
    requests = [_request(context, job, submissions[job.id], references, flags, firsts.get(job.name)) for job in chosen]
    for job, request in zip(chosen, requests, strict=True):
        rerun.refuse_other_params(submissions[job.id], request)
    avoided = {job.name: nodes_to_avoid(job, attempts[job.id], tasks.get(job.name, {})) for job in chosen}
    requests = idempotency.behind_namesakes(context, requests, locks)
    notify = RunNotify.model_validate(run.notify) if run.notify else None
    plans = plan_on_cluster(context, RunRequest(requests, pipeline=True, notify=notify))
    plans = [keeping_off(context, plan, avoided[plan.name]) for plan in plans]
    taken = {job.name: Takeover.of(job, tasks[job.name], fresh=fresh) for job in chosen if job.name in tasks}
    snapshots = snapshots_of(submissions[job.id] for job in chosen)
    starts_over = fresh and len(chosen) == len(current) and not any(each.has_work for each in taken.values())
    if not starts_over and all(job.has_ended for job in current.values()):
        for snapshot in snapshots.values():
            snapshot.renew()

    def take_over(recorded: Rows) -> None:
        for job, submission in recorded:
            if job.name in taken:
                taken[job.name].give_to(job, submission)
            job.files.note_avoided(avoided[job.name])
        if active := [job.id for job in chosen if not job.has_ended]:
            log.info("Cancelling %s, to run on what the retry makes.", ", ".join(active))
            for job in context.load(active):
                if not job.cancel_requested:
                    job.files.mark("outdated")  # If this command goes no further, the next retry still runs it again.
            cancel(context, active)

    options = Options(
        pinned={job.name: rerun.pinned_image(context, job, submissions[job.id], overrides) for job in chosen},
        snapshots={} if starts_over else snapshots,
        cloned=snapshots,
        only_tasks={name: each.redone for name, each in taken.items() if each.old.layout.is_sweep},
        tried_before={name: Path(each.old.folder) for name, each in taken.items() if each.has_work},
        after=everyone[-1].created_at,
        force=True,
    )
    jobs = add_to_run(context, run, plans, options, take_over).jobs
    raise_if_rejected(context, jobs)
    if snapshots:
        moment = time.strftime("%F %R", time.localtime(everyone[0].created_at))
        log.warning("This uses the snapshot of %s. For your edits since then, submit the file again.", moment)
    return [job.id for job in jobs]


def _request(
    context: Context,
    job: JobRow,
    submission: SubmissionRow,
    references: Mapping[str, str],
    flags: Layer,
    first: SubmissionRow | None,
) -> JobRequest:
    """An outdated job has its `first` try, since it finds the tasks that it takes from its parents anew."""
    # A retry keeps a sweep's rows, so it cannot mend one that `templates/runtime/data/inputs.sh` has stopped.
    if (note := Path(job.folder, "stale-table")).exists():
        raise InputError(f"{job.id} cannot be retried: {note.read_text(encoding='utf-8', errors='replace')}")
    data = rerun.relinked(rerun.as_requested(submission), references) | rerun.same_cluster(job, submission, flags.data)
    if first and (first.late or not first.spec.get("matrix")):
        data["matrix"] = first.requested.get("matrix")
    elif submission.matrix and not submission.sweep.is_open:
        data["matrix"] = submission.sweep.as_field()  # A glob may match other files by now, and a table change.
        data |= ({"pack": True} if job.layout.is_packed else {}) | rerun.pairable_matrix(context, submission)
    own = Layer.read(data, Document(data, job.id))
    # Whoever retries a script has often mended it.
    path = os.path.join(submission.base, os.path.expanduser(data.get("script") or ""))
    anew = "script" in flags.data or (os.path.isfile(path) and not path.startswith("/dev/"))
    request = JobRequest((own, flags), own, Path(submission.base), is_recorded=True)
    request = rerun.with_own_files(request, snapshots_of([submission]))
    return request.with_files(rerun.given_files(job, [*flags.data, *["script"] * anew]))


def _choose(
    current: Mapping[str, JobRow],
    latest: Mapping[str, JobRow],
    submissions: Mapping[str, SubmissionRow],
    names: Collection[str],
) -> tuple[list[JobRow], set[str]]:
    """Returns the jobs to submit again, and the names of those among them that are outdated.

    They are the named jobs that did not succeed, the failed parents that those need, and the children that never ran.
    A job is outdated if it has run, or would run, on a result that the retry replaces. None of its work is kept.
    """
    unsuccessful = {name for name, job in current.items() if job.has_ended and job.state != State.SUCCEEDED}
    parents = {
        name: [(latest[parent], when) for parent, when in submissions[job.id].parents if parent in latest]
        for name, job in current.items()
    }
    chosen = unsuccessful & set(names)
    outdated = set[str]()

    def is_among(job: JobRow, group: Collection[str]) -> bool:
        return job.name in group and current[job.name] is job

    def outdates(parent: JobRow, when: str, child: JobRow) -> bool:
        if when == "unsuccessful" and child.has_ended:
            return False  # An alarm has done its work.
        return is_among(parent, chosen if when == "ended" else outdated)

    # Parents come before their children, so one pass up and one down reach everything.
    for name in reversed(list(current)):
        if name in chosen:
            needed = (job for job, when in parents[name] if when in ("succeeded", "each"))
            chosen |= {job.name for job in needed if is_among(job, unsuccessful)}
    for name, job in current.items():
        never_ran = name in unsuccessful and (job.reason == Reason.DEPENDENCY_FAILED or job.was_turned_away)
        was_given_up = job.cancel_requested and job.state != State.SUCCEEDED and not job.files.is_marked("outdated")
        unwanted = name not in chosen and was_given_up
        if any(not is_among(parent, chosen) and rules_out(when, State(parent.state)) for parent, when in parents[name]):
            chosen.discard(name)
        elif any(outdates(parent, when, job) for parent, when in parents[name]) and not unwanted:
            chosen.add(name)
            outdated.add(name)
        elif never_ran and any(is_among(parent, chosen) for parent, _ in parents[name]):
            chosen.add(name)
    return [job for name, job in current.items() if name in chosen], outdated
