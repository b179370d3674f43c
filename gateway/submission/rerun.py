"""Submits past jobs again: a clone as a new run, and a retry as part of the same one."""

import logging
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError
from gateway.images.cache import Image
from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.states import Reason, State
from gateway.spec.document import Document
from gateway.spec.layers import Layer
from gateway.spec.request import Files, JobRequest, RunRequest, flag_layer, read_request
from gateway.store import queries
from gateway.store.archive import save_outcomes
from gateway.store.folders import JobFolder
from gateway.store.history import load_tasks
from gateway.store.log_folders import make_log_folder
from gateway.store.tables import JobRow, SubmissionRow
from gateway.submission import idempotency
from gateway.submission.driver import resume
from gateway.submission.images import keeping_images
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options
from gateway.submission.record import Rows, raise_if_rejected
from gateway.submission.snapshots import snapshots_of
from gateway.submission.submit import add_to_run, submit
from gateway.tracking.refresh import Ask, refresh

log = logging.getLogger("gateway")

_IMAGE_FIELDS = {"image", "registry", "build"}
_NO_PART_OF_A_SHELL = {"pack", "max_parallel", "reuse", "retries", "checkpoint", "notify", "start_at", "visibility"}


def clone(context: Context, job_id: str, changes: Mapping[str, Any] | RunRequest, options: Options) -> list[JobRow]:
    """`changes` is overrides, or the whole request as edited. The job's image and snapshot are used again."""
    job, submission = recorded(context, job_id)
    before = as_requested(submission) | _same_cluster(job, submission, changes)
    if isinstance(changes, RunRequest):
        after = changes.jobs[0].data
        files = _given(job, {"script"} if after.get("script") != before.get("script") else ())
        request = replace(changes, jobs=[changes.jobs[0].with_files(files), *changes.jobs[1:]])
        changes = {name: after.get(name) for name in _IMAGE_FIELDS if after.get(name) != before.get(name)}
    else:
        _refuse_params(changes)
        files = _given(job, changes)
        request = read_request(Document(before, job_id), changes, Path(submission.base), recorded=[files])
    pinned = {request.name: image} if (image := _pinned_image(context, job, submission, changes)) else {}
    return submit(context, request, replace(options, pinned=pinned, snapshots=snapshots_of(context, [job_id])))


def as_it_ran(
    context: Context, job_id: str, task: int | None, overrides: Mapping[str, Any]
) -> tuple[RunRequest, Options]:
    """One job or task with its image, snapshot, values and inputs, and with nothing to wait for."""
    job, submission = recorded(context, job_id)
    if (task is None) == bool(submission.matrix) or (task is not None and task not in submission.sweep.indexes):
        cure = 'Pick one of "gateway status --tasks" with --task.' if submission.matrix else "Leave out --task."
        raise InputError(f"{job.id} is {'a' if submission.matrix else 'no'} sweep. {cure}")
    data: dict[str, Any] = as_requested(submission) | _same_cluster(job, submission, overrides)
    if submission.spec.get("inputs") and any(link.get("each") for link in data.get("depends_on", ())):
        log.warning("An input from a sweep holds the outputs of all of its tasks here, each under its index.")
    data = {name: value for name, value in data.items() if name not in _NO_PART_OF_A_SHELL} | {"name": "shell"}
    data["depends_on"] = [
        {"job": parent, "when": "ended"} for parent in {each["job"] for each in data.get("inputs", ())}
    ]
    data |= {"matrix": submission.sweep.as_field()} if submission.matrix else {}
    request = read_request(Document(data, job.id), overrides, Path(submission.base), recorded=[_given(job, ())])
    pinned = {request.name: image} if (image := _pinned_image(context, job, submission, overrides)) else {}
    only_tasks = {} if task is None else {request.name: [task]}
    return request, Options(pinned=pinned, snapshots=snapshots_of(context, [job_id]), only_tasks=only_tasks)


def clone_run(context: Context, job_ids: Sequence[str], overrides: Mapping[str, Any], options: Options) -> list[JobRow]:
    """`job_ids` are the present jobs of one run."""
    _refuse_params(overrides)
    with context.database.transaction() as session:
        jobs, submissions = queries.jobs_by_id(session, job_ids), queries.submissions_of(session, job_ids)
        run = queries.run_of(session, jobs[0])
        tries = queries.jobs_of_run(session, run.id)
        # A retry has fixed the matrix, which the first try has as it was written.
        firsts = queries.submissions_of(session, (job.id for job in queries.without_replaced(tries[::-1])))
    names = {job.id: job.name for job in tries}
    written = {names[job_id]: each.requested.get("matrix") for job_id, each in firsts.items()}
    listed = [
        _relinked(as_requested(submissions[job.id]), names)
        | {"matrix": written[job.name]}
        | _same_cluster(job, submissions[job.id], overrides)
        for job in jobs
    ]
    document = Document({"name": run.name, "notify": run.notify or None, "jobs": listed}, run.id)
    files = [_given(job, overrides) for job in jobs]
    request = read_request(document, overrides, Path(submissions[jobs[0].id].base), recorded=files)
    pinned = {job.name: image for job in jobs if (image := _pinned_image(context, job, submissions[job.id], overrides))}
    return submit(context, request, replace(options, pinned=pinned, snapshots=snapshots_of(context, job_ids)))


def _same_cluster(job: JobRow, submission: SubmissionRow, changes: Mapping[str, Any] | RunRequest) -> dict[str, str]:
    """A default may have chosen it. Another queue may lead elsewhere."""
    moves = isinstance(changes, RunRequest) or "queue" in changes
    return {"cluster": job.routed_to} if job.routed_to and submission.spec.get("cluster") and not moves else {}


def _given(job: JobRow, changed: Collection[str]) -> Files:
    """The files that came with a job, less its script if another is wanted."""
    files = JobFolder(Path(job.folder)).given()
    return {name: content for name, content in files.items() if name != "script" or "script" not in changed}


def _refuse_params(overrides: Mapping[str, Any]) -> None:
    if "params" in overrides:
        raise InputError("Parameters were filled in when the file was submitted. Submit it again, with --param.")


def as_requested(submission: SubmissionRow) -> dict[str, Any]:
    """With the image that defaults gave it then, whatever they give now."""
    build = {name: value for name, value in (submission.spec.get("build") or {}).items() if value}
    return submission.requested | {
        name: value for name, value in (("image", submission.spec["image"]), ("build", build)) if value
    }


def recorded(context: Context, job_id: str) -> tuple[JobRow, SubmissionRow]:
    with context.database.transaction() as session:
        return queries.job_and_submission(session, job_id)


def _pinned_image(
    context: Context, job: JobRow, submission: SubmissionRow, overrides: Mapping[str, Any]
) -> Image | None:
    path = Path(submission.image_path) if submission.image_path else None
    # A file of the user's own may have changed since.
    cached = path and path.parent in (context.config.images_dir, context.config.shared_images_dir)
    return Image(path, job.image_digest) if path and cached and _IMAGE_FIELDS.isdisjoint(overrides) else None


def tries_in_runs_of(context: Context, job_ids: Sequence[str]) -> list[str]:
    with context.database.transaction() as session:
        runs = queries.jobs_of_runs(session, {job.run_id for job in queries.jobs_by_id(session, job_ids)})
    return [job.id for jobs in runs.values() for job in jobs]


def retry(
    context: Context, job_ids: Sequence[str], overrides: Mapping[str, Any], known: Collection[str] | None = None
) -> list[str]:
    """Returns the new jobs' ids. With `known`, a job that has a try beyond those is not retried once more."""
    if fixed := {"name", "matrix", "depends_on"} & set(overrides):
        raise InputError(f'A retry cannot change {", ".join(sorted(fixed))}. Use "gateway clone" for that.')
    _refuse_params(overrides)
    context.restore_missing()
    if trouble := refresh(context, job_ids, Ask.NOW):
        raise SlurmUnavailableError(trouble)
    jobs, new_ids = context.load(job_ids), []
    for run_id in dict.fromkeys(job.run_id for job in jobs):
        with idempotency.turn_for(context, "retry", run_id), keeping_images(context), ExitStack() as locks:
            _settle_held_back(context, run_id)
            names = {job.name for job in jobs if job.run_id == run_id}
            made = [] if known is None else _retried_since(context, run_id, names, known)
            new_ids += [job.id for job in made]
            new_ids += _retry_run(context, run_id, names - {job.name for job in made}, overrides, locks)
    return new_ids


def _retried_since(context: Context, run_id: str, names: Collection[str], known: Collection[str]) -> list[JobRow]:
    """With the jobs that were made together with them."""
    with context.database.transaction() as session:
        new = [job for job in queries.jobs_of_run(session, run_id) if job.id not in known]
    moments = {job.created_at for job in new if job.name in names}
    return [job for job in new if job.created_at in moments]


def _settle_held_back(context: Context, run_id: str) -> None:
    """Ends the jobs that a limit held back and that a failure has ruled out since, so that the retry takes them too."""
    with context.database.transaction() as session:
        waiting = [job for job in queries.jobs_of_run(session, run_id) if job.state == State.CREATED]
    if waiting and waiting[0].cluster == context.cluster:
        with context.database.lock(run_id, patience=3600):
            resume(context, run_id)
        refresh(context, [job.id for job in waiting], Ask.NOW)


def _retry_run(
    context: Context, run_id: str, names: Collection[str], overrides: Mapping[str, Any], locks: ExitStack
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
        chosen = _choose(current, latest, submissions, names)
        tasks = {job.name: load_tasks(session, job.id) for job in chosen if job.arrays}
    if not chosen:
        return []
    if run.cluster != context.cluster:
        raise InputError(f'{run_id} ran on the cluster "{run.cluster}". Retry it on one of its login nodes.')
    run.key = idempotency.key_for_retry(context, run, everyone, locks)  # It is stored with the new jobs.
    # A kill may have kept these ends from their folders, and a rebuilt database would then run both tries.
    save_outcomes(context.database, [job.id for job in chosen if job.slurm_job_id is None])
    chosen_ids = {job.id for job in chosen}
    references = {old: job.name if job.id in chosen_ids else job.id for old, job in latest.items()}
    flags = flag_layer(overrides)
    request = RunRequest([_request(job, submissions[job.id], references, flags) for job in chosen], pipeline=True)
    succeeded = {
        name: {index for index, verdict in known.items() if verdict.current.state is State.SUCCEEDED}
        for name, known in tasks.items()
    }
    redo = {name: [index for index in current[name].task_indexes() if index not in succeeded[name]] for name in tasks}
    pinned = {
        job.name: image for job in chosen if (image := _pinned_image(context, job, submissions[job.id], overrides))
    }

    def reuse_outputs(recorded: Rows) -> None:
        for job, submission in recorded:
            if job.name in redo:
                job.fingerprint = _joint_fingerprint(current[job.name], job, submission)
                _link_collected(Path(current[job.name].folder), Path(job.folder), set(map(str, redo[job.name])))
                _link_tasks(current[job.name], job, set(redo[job.name]))

    jobs = add_to_run(
        context,
        run,
        plan_on_cluster(context, request),
        Options(
            pinned=pinned,
            snapshots=snapshots_of(context, chosen_ids),
            only_tasks=redo,
            tried_before={name: Path(current[name].folder) for name in redo if succeeded[name]},
            after=everyone[-1].created_at,
            force=True,
        ),
        reuse_outputs,
    )
    raise_if_rejected(context, jobs)
    if snapshots_of(context, chosen_ids):
        taken = datetime.fromtimestamp(everyone[0].created_at).astimezone()
        log.warning("This uses the snapshot of %s. For your edits since then, submit the file again.", f"{taken:%F %R}")
    return [job.id for job in jobs]


def _joint_fingerprint(old: JobRow, new: JobRow, submission: SubmissionRow) -> dict[str, str]:
    """Empty, so that it is never reused, if the tasks that the new sweep takes over ran on anything else."""
    joint = new.fingerprint | {"tasks": old.fingerprint.get("tasks", "")}
    # No task has run on a result that a parent had to bring about first, and has now replaced.
    free = {"parents": ""} if all(when in ("succeeded", "each") for _, when in submission.parents) else {}
    return joint if joint | free == old.fingerprint | free else {}


def _choose(
    current: Mapping[str, JobRow],
    latest: Mapping[str, JobRow],
    submissions: Mapping[str, SubmissionRow],
    names: Collection[str],
) -> list[JobRow]:
    """The named jobs that did not succeed, the failed parents that they need, and the children that never ran."""
    unsuccessful = {
        name: job for name, job in current.items() if State(job.state).ended and job.state != State.SUCCEEDED
    }
    parents = {
        name: [(latest[parent], when) for parent, when in submissions[job.id].parents if parent in latest]
        for name, job in unsuccessful.items()
    }
    chosen = unsuccessful.keys() & set(names)

    def is_chosen(job: JobRow) -> bool:
        return job.name in chosen and current[job.name] is job

    # Parents come before their children, so one pass up and one down reach everything.
    for name in reversed(unsuccessful):
        if name in chosen:
            chosen |= {
                job.name
                for job, when in parents[name]
                if when in ("succeeded", "each") and unsuccessful.get(job.name) is job
            }
    for name, job in unsuccessful.items():
        never_ran = job.reason == Reason.DEPENDENCY_FAILED or job.was_turned_away
        if never_ran and any(is_chosen(parent) for parent, _ in parents[name]):
            chosen.add(name)
        if any(not is_chosen(parent) and rules_out(when, State(parent.state)) for parent, when in parents[name]):
            chosen.discard(name)
    return [job for name, job in unsuccessful.items() if name in chosen]


def _request(job: JobRow, submission: SubmissionRow, references: Mapping[str, str], flags: Layer) -> JobRequest:
    data = _relinked(as_requested(submission), references) | _same_cluster(job, submission, flags.data)
    if submission.matrix and not submission.sweep.is_open:
        data["matrix"] = submission.sweep.as_field()  # A glob may match other files by now, and a table change.
        data |= {"pack": True} if submission.late else {}
    own = Layer.read(data, Document(data, job.id))
    # Whoever retries a script has often mended it.
    path = os.path.join(submission.base, os.path.expanduser(data.get("script") or ""))
    anew = "script" in flags.data or (os.path.isfile(path) and not path.startswith("/dev/"))
    return JobRequest((own, flags), own, Path(submission.base)).with_files(_given(job, ["script"] * anew))


def _relinked(data: dict[str, Any], references: Mapping[str, str]) -> dict[str, Any]:
    return data | {
        field: [each | {"job": references.get(each["job"], each["job"])} for each in data[field]]
        for field in {"depends_on", "inputs"} & set(data)
    }


def _link_collected(old: Path, new: Path, redone: Collection[str]) -> None:
    """The tasks that succeeded before count towards the new sweep's outputs."""
    collected = old / "collected"
    new.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (old / "matches").exists():
        shutil.copy(old / "matches", new)

    def skip(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name in redone] if Path(folder).parent == collected else []

    if collected.is_dir():
        shutil.copytree(
            collected, new / "collected", symlinks=True, ignore=skip, copy_function=_link, dirs_exist_ok=True
        )


def _link_tasks(old: JobRow, new: JobRow, redone: Collection[int]) -> None:
    """So do their logs and other files. A run is pruned whole, so the links last."""
    make_log_folder(new)
    for source, target in {(old.folder, new.folder), (old.log_dir or old.folder, new.log_dir or new.folder)}:
        before, after = JobFolder(Path(source)), JobFolder(Path(target))
        (after.path / "tasks").mkdir(parents=True, exist_ok=True)
        for index in before.started_tasks().difference(redone):
            with suppress(FileExistsError):
                after.task(index).path.symlink_to(before.task(index).path.resolve())


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
