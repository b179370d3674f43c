"""Fields that give a retry, a clone or a shell the tasks and the pairs of a recorded sweep."""

from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError
from gateway.plan.dependencies import PairingError, pair_tasks
from gateway.spec.matrix import Matrix
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.tables import JobRow, SubmissionRow


def with_glob_times(submission: SubmissionRow) -> dict[str, Any]:
    """Returns what was requested. In format 2, a glob with no `when` was matched at submission despite any parents."""
    requested, matrix = submission.requested, submission.requested.get("matrix")
    if not (isinstance(matrix, dict) and (requested.get("depends_on") or requested.get("inputs"))):
        return requested
    timed = {
        name: {"when": "submit"} | axis
        for name, axis in matrix.items()
        if isinstance(axis, dict) and "glob" in axis and name != submission.late
    }
    return requested | {"matrix": matrix | timed}


def refuse_stale_rows(job: JobRow) -> None:
    """A retry keeps a sweep's rows, so it cannot mend one that `templates/runtime/data/inputs.sh` has stopped."""
    if (note := Path(job.folder, "stale-table")).exists():
        raise InputError(f"{job.id} cannot be retried: {note.read_text(encoding='utf-8', errors='replace')}")


def pairable_matrix(context: Context, submission: SubmissionRow) -> dict[str, Any]:
    """Returns nothing, unless only positions can pair the job's tasks, as they did in format 2.

    Each task then also gets the values of the task that it followed, which pair the two from now on.
    """
    own = submission.sweep
    for _, theirs in _followed(context, submission).values():
        if not own.is_open and own.count == theirs.count and _pairs(own, theirs) is None:
            rows = [theirs.values_of(index) | own.values_of(index) for index in range(own.count)]
            own = Matrix({name: [row[name] for row in rows] for name in rows[0]}, zipped=True)
    return {} if own == submission.sweep else {"matrix": own.as_field()}


def followed_inputs_as_mounts(context: Context, submission: SubmissionRow, task: int) -> dict[str, Any]:
    """Returns `inputs` and `mounts` for a job that follows nothing, and is to see what this task saw."""
    followed, inputs, mounts = _followed(context, submission), [], []
    for each in submission.spec.get("inputs", ()):
        if each["job"] not in followed:
            inputs.append(each)
            continue
        folder, theirs = followed[each["job"]]
        pairs = _pairs(submission.sweep, theirs)
        if (source := folder.task(pairs[task] if pairs else task).path / "results" / each["output"]).exists():
            mounts.append({"source": str(source), "target": each["mount"], "mode": "ro"})
    return {"inputs": inputs, "mounts": [*submission.spec["mounts"], *mounts]} if followed else {}


def _followed(context: Context, submission: SubmissionRow) -> dict[str, tuple[JobFolder, Matrix]]:
    """Returns the followed sweeps that have not been pruned, by id."""
    with context.database.transaction() as session:
        parents = queries.jobs_by_id(session, [job_id for job_id, when in submission.parents if when == "each"])
        results = {parent.id: queries.result_of(session, parent.id) for parent in parents}
        return {job_id: (job.files, row.sweep) for job_id, (job, row) in results.items()}


def _pairs(child: Matrix, parent: Matrix) -> list[int] | None:
    try:
        return pair_tasks(child, parent)
    except PairingError:
        return None
