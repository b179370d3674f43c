"""Dependencies are resolved from the record, since Slurm ignores or refuses one on a job that it has forgotten."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gateway.context import Context
from gateway.lifecycle.dependencies import SLURM_CONDITIONS, rules_out
from gateway.lifecycle.protocol import ParentNotReady, RuledOut
from gateway.lifecycle.states import State
from gateway.slurm.values import indexes
from gateway.store import queries
from gateway.store.history import load_tasks
from gateway.store.parents import Parents, ruling_out
from gateway.store.tables import JobRow
from gateway.util.files import write_whole

_FIRST_FORMAT_THAT_CHECKS = 3


def independent_batches(jobs: Sequence[JobRow], parents: Mapping[str, Parents]) -> Iterator[list[JobRow]]:
    """Keeps their order, and never puts a job beside its parent."""
    batch: dict[str, JobRow] = {}
    for job in jobs:
        if any(parent.id in batch for parent, _ in parents[job.id]):
            yield list(batch.values())
            batch = {}
        batch[job.id] = job
    yield list(batch.values())


def awaited_sweeps(parents: Parents) -> Parents:
    """Returns those whose verdict the child has to check when it starts, because Slurm cannot tell it."""
    return [
        (parent, when)
        for parent, when in parents
        if parent.layout.is_sweep and when in ("succeeded", "unsuccessful") and not parent.has_ended
    ]


def arrays_are_done(context: Context, job: JobRow, parts: Iterable[int], when: str) -> bool:
    """Says whether these arrays of a sweep have ended as its child requires."""
    if not job.layout.has_array_tasks:
        return False
    states = {index: verdict.current.state for index, verdict in context.read(load_tasks, job.id).items()}
    found = (states.get(index, State.QUEUED) for index in job.layout.tasks(parts))
    return all(state.ended and (when == "unsuccessful" or not rules_out(when, state)) for state in found)


def slurm_dependency(
    parents: Parents, in_slurm: Callable[[JobRow, str], Sequence[str] | None]
) -> list[str] | RuledOut | ParentNotReady:
    """Returns the conditions for `--dependency`. `in_slurm` gives a parent's Slurm jobs to wait for, if it can."""
    if ruled_out := ruling_out(parents):
        return ruled_out
    conditions = []
    for parent, when in parents:
        if parent.has_ended:
            continue
        slurm_ids = in_slurm(parent, when)
        if slurm_ids is None:
            return ParentNotReady(f"It depends on {parent.id}, which Slurm does not have whole.")
        if when == "each":  # Any earlier, it would only hold resources.
            conditions += [f"after:{each}_{_first_task(parent)}" for each in slurm_ids[:1] if not parent.started_at]
            continue
        conditions += [f"{_condition(parent, when)}:{slurm_id}" for slurm_id in slurm_ids]
    return conditions


def _condition(parent: JobRow, when: str) -> str:
    """Where Slurm could rule a sweep's child out wrongly, it only waits for the end.

    A sweep can succeed although a packer has died. And Slurm neither counts a waiting task that was cancelled as a
    failure, nor can it say "one of these arrays has failed, and all have ended".
    """
    may_err = parent.layout.is_packed or (parent.layout.is_sweep and when == "unsuccessful")
    return SLURM_CONDITIONS["ended" if may_err else when]


def _first_task(sweep: JobRow) -> int:
    """Counts as its first array in Slurm does."""
    arrays = map(sweep.layout.slurm_array, range(sweep.layout.parts))
    return next(index for array in arrays for index in indexes(array) or ())


def checks_verdicts(job: JobRow) -> bool:
    """A job keeps the runtime that it was recorded with, and an older one would start whatever the verdict."""
    return bool(json.loads(job.files.manifest.read_text())["format"] >= _FIRST_FORMAT_THAT_CHECKS)


def note_awaited(context: Context, job: JobRow, sweeps: Parents) -> None:
    """Tells a job which sweeps it waits for, and each sweep of that job, for `templates/runtime/sweep/verdict.sh`.

    The job's file `awaits` has a line `WHEN TASKS FOLDER` for each sweep. The sweep's folder `children` has a link to
    the folder of each job that waits.
    """
    late = [sweep.id for sweep, _ in sweeps if sweep.layout.awaits_matches]
    rows = context.read(queries.submissions_of, late) if late else {}
    lines = (f"{when} {sweep.tasks_for_nodes(rows.get(sweep.id))} {sweep.folder}\n" for sweep, when in sweeps)
    write_whole(Path(job.folder, "awaits"), "".join(lines), 0o644)
    for sweep, _ in sweeps:
        with suppress(OSError):  # Without the link, the job finds out for itself.
            Path(sweep.folder, "children").mkdir(exist_ok=True)
            Path(sweep.folder, "children", job.id).symlink_to(job.folder)
