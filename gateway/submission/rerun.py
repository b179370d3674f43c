"""Reads past jobs back from the record, and submits them again as a new run: a clone, or a shell."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, Problem, about
from gateway.images.cache import Image
from gateway.plan.pairing import PairingError, followed_tasks, pair_tasks
from gateway.results import Job
from gateway.spec.document import Document, Files
from gateway.spec.layers import Layer
from gateway.spec.matrix import Matrix
from gateway.spec.request import JobRequest, RunRequest, read_request
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, SubmissionRow
from gateway.submission.exact import Past, code_as_it_ran, is_live, warn_if_code_has_changed
from gateway.submission.prepare import Options
from gateway.submission.snapshots import Snapshots, snapshots_of
from gateway.submission.submit import submit

_IMAGE_FIELDS = {"image", "registry", "build"}
# Only an executor's own command can serve one call after another.
_FILE_OF = {"script": "script", "command": "serves"}
_NAMING_DATA = ("mounts", "datasets", "volumes", "matrix", "workdir", "args", "outputs")
_NO_PART_OF_A_SHELL = {
    *("pack", "max_parallel", "max_failures", "reuse", "retries", "checkpoint", "stall_timeout"),
    *("notify", "start_at", "visibility"),
}


def clone(context: Context, job_id: str, changes: Mapping[str, Any] | RunRequest, options: Options) -> list[Job]:
    """`changes` is overrides, or the whole request as edited. The job's image and files are used again."""
    job, submission = context.read(queries.job_and_submission, job_id)
    before = as_requested(submission) | same_cluster(job, submission, changes)
    if isinstance(changes, RunRequest):
        after = changes.jobs[0].data
        files = given_files(job, [name for name in _FILE_OF if after.get(name) != before.get(name)])
        request = replace(changes, jobs=[changes.jobs[0].with_files(files), *changes.jobs[1:]])
        changes = {name: after.get(name) for name in _IMAGE_FIELDS if after.get(name) != before.get(name)}
    else:
        refuse_params(changes)
        files, before = given_files(job, changes), before | pairable_matrix(context, submission)
        request = read_request(Document(before, job_id), changes, Path(submission.base), recorded=[files])
    pinned = {request.name: pinned_image(context, job, submission, changes)}
    return _submit_again(context, request, [(job, submission)], replace(options, pinned=pinned))


def _submit_again(context: Context, request: RunRequest, past: Past, options: Options) -> list[Job]:
    for job, (_, submission) in zip(request.jobs, past, strict=False):
        refuse_other_params(submission, job)
    if not options.exact:
        warn_if_code_has_changed(past)
    with code_as_it_ran(context.config, past if options.exact else ()) as (restored, ignored):
        cloned = {**snapshots_of(row for _, row in past), **restored}
        jobs = [with_own_files(job, cloned) for job in request.jobs]
        if restored:
            jobs = [_on_restored_code(job, row, ignored) for job, (_, row) in zip(jobs, past, strict=True)]
        return submit(context, replace(request, jobs=jobs), replace(options, cloned=cloned))


def _on_restored_code(job: JobRequest, submission: SubmissionRow, ignored: Sequence[str]) -> JobRequest:
    if not is_live(submission):
        return job
    mounts = job.data.get("mounts", submission.spec["mounts"])
    taken = {each["target"] for each in mounts}
    mounts = [*mounts, *({"source": path, "target": path, "mode": "rw"} for path in ignored if path not in taken)]
    return replace(job, layers=(*job.layers, Layer({"base": "snapshot", "mounts": mounts})))


def with_own_files(job: JobRequest, snapshots: Snapshots) -> JobRequest:
    snapshot = snapshots.get(job.base)
    return replace(job, own_files=snapshot.original) if snapshot and job.data.get("base") != "live" else job


def as_it_ran(
    context: Context, job_id: str, task: int | None, overrides: Mapping[str, Any]
) -> tuple[RunRequest, Options]:
    """Asks for one job or task with its image, snapshot, values and inputs, and with nothing to wait for."""
    job, submission = context.read(queries.job_and_submission, job_id)
    if (task is None) == bool(submission.matrix) or (task is not None and task not in submission.sweep.indexes):
        cure = 'Pick one of "gateway status --tasks" with --task.' if submission.matrix else "Leave out --task."
        raise InputError(f"{job.id} is {'a' if submission.matrix else 'no'} sweep. {cure}")
    data: dict[str, Any] = as_requested(submission) | same_cluster(job, submission, overrides)
    data |= {} if task is None else _followed_inputs_as_mounts(context, submission, task)
    data = {name: value for name, value in data.items() if name not in _NO_PART_OF_A_SHELL} | {"name": "shell"}
    if 0 < (submission.spec["resources"]["gpu"] or 0) < 1:  # A share would make it a packed sweep.
        data["resources"] = data.get("resources", {}) | {"gpu": 1}
    parents = {each["job"] for each in data.get("inputs", ())}
    data["depends_on"] = [{"job": parent, "when": "ended"} for parent in parents]
    data |= {"matrix": submission.sweep.as_field()} if submission.matrix else {}
    request = read_request(Document(data, job.id), overrides, Path(submission.base), recorded=[given_files(job, ())])
    pinned = {request.name: pinned_image(context, job, submission, overrides)}
    only_tasks = {} if task is None else {request.name: [task]}
    return request, Options(pinned=pinned, cloned=snapshots_of([submission]), with_changes=True, only_tasks=only_tasks)


def clone_run(context: Context, job_ids: Sequence[str], overrides: Mapping[str, Any], options: Options) -> list[Job]:
    """`job_ids` are the present jobs of one run."""
    refuse_params(overrides)
    with context.database.transaction() as session:
        jobs = queries.jobs_by_id(session, job_ids)
        submissions = queries.submissions_of(session, job_ids)
        run = queries.run_of(session, jobs[0])
        tries = queries.jobs_of_run(session, run.id)
        firsts = first_submissions(session, tries)
    names = {job.id: job.name for job in tries}
    written = {name: _with_glob_times(first) | pairable_matrix(context, first) for name, first in firsts.items()}
    listed = [
        relinked(as_requested(submissions[job.id]), names)
        | {"matrix": written[job.name].get("matrix")}
        | same_cluster(job, submissions[job.id], overrides)
        for job in jobs
    ]
    document = Document({"name": run.name, "notify": run.notify or None, "jobs": listed}, run.id)
    files = [given_files(job, overrides) for job in jobs]
    request = read_request(document, overrides, Path(submissions[jobs[0].id].base), recorded=files)
    pinned = {job.name: pinned_image(context, job, submissions[job.id], overrides) for job in jobs}
    return _submit_again(
        context, request, [(job, submissions[job.id]) for job in jobs], replace(options, pinned=pinned)
    )


def first_submissions(session: Session, tries: Sequence[JobRow]) -> dict[str, SubmissionRow]:
    """Returns them by name. A retry has fixed the matrix, which the first try has as it was written."""
    firsts = {job.name: job.id for job in reversed(tries)}
    submissions = queries.submissions_of(session, firsts.values())
    return {name: submissions[job_id] for name, job_id in firsts.items()}


def same_cluster(job: JobRow, submission: SubmissionRow, changes: Mapping[str, Any] | RunRequest) -> dict[str, str]:
    """A default may have chosen it. Another queue may lead elsewhere."""
    moves = isinstance(changes, RunRequest) or "queue" in changes
    return {"cluster": job.routed_to} if job.routed_to and submission.spec.get("cluster") and not moves else {}


def given_files(job: JobRow, changed: Collection[str]) -> Files:
    """Returns the files that came with a job, less those that belong to a changed field."""
    outdated = {file for field, file in _FILE_OF.items() if field in changed}
    return {name: content for name, content in job.files.given().items() if name not in outdated}


def refuse_params(changed: Collection[str]) -> None:
    if "params" in changed:
        with about("params"):
            raise InputError("Parameters were filled in when the file was submitted. Submit it again, with --param.")


def refuse_other_params(submission: SubmissionRow, edited: JobRequest) -> None:
    """A new variable of a parameter's name would change what the program is told, and not what it reads."""
    before, after = submission.requested, edited.data
    params, had, has = (
        each or {} for each in (before.get("params"), before.get("environment"), after.get("environment"))
    )
    refuse_params(["params"] * (params != (after.get("params") or {})))
    for name in (
        name for name, value in params.items() if value and has.get(name, value) not in (value, had.get(name))
    ):
        word = re.compile(rf"(?<![^\W_]){re.escape(params[name])}(?![^\W_])")
        for field in (each for each in _NAMING_DATA if word.search(json.dumps(after.get(each), ensure_ascii=False))):
            cause = f'{name} is a parameter, and {field} still has its value "{params[name][:40]}".'
            raise InputError(Problem("", "environment", f"{cause} Change that too, or submit the file with --param."))


def as_requested(submission: SubmissionRow) -> dict[str, Any]:
    """The job keeps the image that defaults gave it then, whatever they give now."""
    build = {name: value for name, value in (submission.spec.get("build") or {}).items() if value}
    kept = {"image": submission.spec["image"], "build": build}
    return _with_glob_times(submission) | {name: value for name, value in kept.items() if value}


def pinned_image(context: Context, job: JobRow, submission: SubmissionRow, changed: Collection[str]) -> Image | None:
    path = Path(submission.image_path) if submission.image_path else None
    # A file of the user's own may have changed since.
    cached = path and path.parent in (context.config.images_dir, context.config.shared_images_dir)
    return Image(path, job.image_digest) if path and cached and _IMAGE_FIELDS.isdisjoint(changed) else None


def relinked(data: dict[str, Any], references: Mapping[str, str]) -> dict[str, Any]:
    return data | {
        field: [each | {"job": references.get(each["job"], each["job"])} for each in data[field]]
        for field in {"depends_on", "inputs"} & set(data)
    }


def _with_glob_times(submission: SubmissionRow) -> dict[str, Any]:
    """Returns what was requested. In format 2, a glob with no `when` was matched at submission despite any parents."""
    requested = submission.requested
    matrix = requested.get("matrix")
    if not (
        isinstance(matrix, dict)
        and submission.spec.get("matrix")
        and (requested.get("depends_on") or requested.get("inputs"))
    ):
        return requested
    timed = {
        name: {"when": "submit"} | axis
        for name, axis in matrix.items()
        if isinstance(axis, dict) and "glob" in axis and name != submission.late
    }
    return requested | {"matrix": matrix | timed}


def pairable_matrix(context: Context, submission: SubmissionRow) -> dict[str, Any]:
    """Returns nothing, unless only positions can pair the job's tasks, as they did in format 2.

    Each task then also gets the values of the task that it followed, which pair the two from now on.
    """
    own = submission.sweep
    for job_id, (_, theirs) in _followed(context, submission).items():
        if (
            not (own.is_open or submission.follows[job_id])
            and own.count == theirs.count
            and _pairs(own, theirs) is None
        ):
            rows = [theirs.values_of(index) | own.values_of(index) for index in range(own.count)]
            own = Matrix({name: [row[name] for row in rows] for name in rows[0]}, zipped=True)
    return {} if own == submission.sweep else {"matrix": own.as_field()}


def _followed_inputs_as_mounts(context: Context, submission: SubmissionRow, task: int) -> dict[str, Any]:
    """Returns `inputs` and `mounts` for a job that follows nothing, and is to see what this task saw."""
    followed = _followed(context, submission)
    inputs = []
    mounts = []
    for each in submission.spec.get("inputs", ()):
        if each["job"] not in followed:
            inputs.append(each)
            continue
        folder, theirs = followed[each["job"]]
        if by := submission.follows[each["job"]]:
            members = followed_tasks(submission.sweep, theirs, by)[task]
            for position, member in enumerate(members):
                target = f"{each['mount']}/{position:0{len(str(len(members) - 1))}}"
                if (source := folder.path / "collected" / each["output"] / str(member)).exists():
                    mounts.append({"source": str(source), "target": target, "mode": "ro"})
            continue
        pairs = _pairs(submission.sweep, theirs)
        if (source := folder.task(pairs[task] if pairs else task).path / "results" / each["output"]).exists():
            mounts.append({"source": str(source), "target": each["mount"], "mode": "ro"})
    return {"inputs": inputs, "mounts": [*submission.spec["mounts"], *mounts]} if followed else {}


def _followed(context: Context, submission: SubmissionRow) -> dict[str, tuple[JobFolder, Matrix]]:
    """Returns the followed sweeps that have not been pruned, by id."""
    with context.database.transaction() as session:
        parents = queries.jobs_by_id(session, submission.follows)
        results = {parent.id: queries.result_of(session, parent.id) for parent in parents}
        return {job_id: (job.files, row.sweep) for job_id, (job, row) in results.items()}


def _pairs(child: Matrix, parent: Matrix) -> list[int] | None:
    try:
        return pair_tasks(child, parent)
    except PairingError:
        return None
