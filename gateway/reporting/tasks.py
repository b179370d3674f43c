"""The tasks of a sweep: all of them, one page, or the one that tells most."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from gateway.context import Context
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.states import Reason, State
from gateway.lifecycle.sweep import describe_failure
from gateway.reporting.summaries import result_from
from gateway.results import Attempt, Job, Task
from gateway.spec.matrix import Matrix
from gateway.store import queries
from gateway.store.database import Database, Session
from gateway.store.history import first_task_that_stalled, load_some_tasks, load_tasks, tasks_in
from gateway.store.origins import linked_origins
from gateway.store.tables import JobRow
from gateway.store.tallies import load_tally

_AT_A_TIME = 500
_MOST_TELLING_FIRST = (State.FAILED, State.LOST, State.RUNNING, State.SUCCEEDED, State.CANCELLED)


def tasks_of(
    context: Context, job_id: str, among: Collection[int] | None = None, *, waiting: bool = True
) -> list[Task]:
    """With `among`, it reads only those tasks. Without `waiting`, it leaves out those that have only waited."""
    with context.database.transaction() as session:
        job = queries.maker_of(session, job_id)
        own = set(job.layout.tasks()) if among is None else job.layout.among(among)
        # A retry takes over the tasks that succeeded before it.
        earlier = [each for each in queries.tries_of(session, job) if each.created_at < job.created_at]
        known = _verdicts_of(session, job, among)
        for each in earlier:
            known |= {index: task for index, task in _verdicts_of(session, each, among).items() if index not in own}
    unrun = Outcome(1, State.QUEUED)
    if job.slurm_job_id is None:
        unrun = Outcome(1, State(job.state), Reason(job.reason) if job.reason else None, job.message)
    tasks, matrix = [], matrix_of(context, job)
    for index, origin in linked_origins(job.files.path, among).items() if job.task_sources else ():
        if origin.job in job.task_sources:
            words = f"It is task {origin.task} of {origin.job}."
            known[index] = Verdict((Outcome(1, State.SUCCEEDED, Reason.REUSED, words, 0),))
    for index in sorted(own | known.keys() if waiting or unrun.state.ended else known):
        verdict = known.get(index) or Verdict((unrun,))
        attempts = [result_from(Attempt, each) for each in verdict.attempts]
        own_fields = {"index": index, "values": matrix.values_of(index), "silent_since": verdict.silent_since}
        tasks.append(result_from(Task, verdict.current, attempts=attempts, **own_fields))
    return tasks


def _verdicts_of(session: Session, job: JobRow, among: Collection[int] | None) -> dict[int, Verdict]:
    if among is None:
        return load_tasks(session, job.id)
    unseen = load_tally(session, job).unseen if job.layout.is_packed else ()
    return load_some_tasks(session, job.id, set(among).difference(unseen))


def indexes_of(context: Context, job_id: str) -> Sequence[int]:
    return matrix_of(context, context.read(queries.maker_of, job_id)).indexes


def matrix_of(context: Context, job: JobRow) -> Matrix:
    """A large one is slow to read, and changes only when a late glob gets its matches."""
    read = _matrix.__wrapped__ if job.layout.awaits_matches else _matrix
    return read(context.database, job.id)


@lru_cache(maxsize=4)
def _matrix(database: Database, job_id: str) -> Matrix:
    with database.transaction() as session:
        return queries.submissions_of(session, [job_id])[job_id].sweep


def page_of_tasks(context: Context, job_id: str, state: State | None, rows: slice) -> list[Task]:
    """Reads little more than the page. `rows` count among the tasks in that state, and must all be there."""
    indexes = indexes_of(context, job_id)
    if state is None:
        return tasks_of(context, job_id, indexes[rows])
    with context.database.transaction() as session:
        job = queries.maker_of(session, job_id)
        # A task has no row of this job while it waits, nor if another job has run it.
        has_rows = state is not State.SUCCEEDED or job.size == len(indexes)
        found = list(islice(tasks_in(session, job.id, state), rows.stop)) if has_rows else []
    if len(found) == rows.stop and state is not State.QUEUED:
        return tasks_of(context, job_id, found[rows])
    fitting = (task for task in _one_by_one(context, job_id, indexes) if task.state is state)
    return list(islice(fitting, rows.start, rows.stop))


def _one_by_one(context: Context, job_id: str, indexes: Sequence[int]) -> Iterator[Task]:
    start, count = 0, _AT_A_TIME
    while batch := indexes[start : start + count]:
        yield from tasks_of(context, job_id, batch)
        start, count = start + count, 2 * count


def first_task(context: Context, job_id: str, state: State) -> Task | None:
    """Finds the first task that the sweep itself has had in this state."""
    with context.database.transaction() as session:
        job = queries.maker_of(session, job_id)
        index = next(tasks_in(session, job.id, state), None)
    among = job.layout.tasks()[:1] if index is None else [index]  # Slurm may never have had any of them.
    return next((task for task in tasks_of(context, job_id, among) if task.state is state), None)


def telling_task(context: Context, sweep: Job) -> Task | None:
    """Returns the task whose log says most: the first that has failed, or else one that has run, or else the first."""
    found = (first_task(context, sweep.id, state) for state in _MOST_TELLING_FIRST if state in (sweep.tasks or ()))
    return next(filter(None, found), None) or next(iter(page_of_tasks(context, sweep.id, None, slice(1))), None)


def first_stalled_task(context: Context, job_id: str) -> Task | None:
    index = context.read(first_task_that_stalled, job_id)
    return None if index is None else next(iter(tasks_of(context, job_id, [index])), None)


def message_of_sweep(context: Context, sweep: Job, *, own: bool) -> str | None:
    """Words a failure from the sweep's counts and tasks, for its owner or for others."""
    if sweep.tasks and sweep.state.ended and sweep.state is not State.SUCCEEDED:
        task = first_task(context, sweep.id, sweep.state)
        if task and task.reason == sweep.reason:
            return describe_failure(sweep.tasks, task.index, task.message, own=own)
    return sweep.message
