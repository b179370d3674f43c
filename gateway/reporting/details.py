"""Turns rows and job folders into jobs in full, the tasks of a sweep, and runs as a whole."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from gateway.context import Context
from gateway.images.cache import origin_of
from gateway.lifecycle.evidence import Outcome, Verdict
from gateway.lifecycle.nodes import describe_suspects
from gateway.lifecycle.states import ON_NODES, Reason, State, state_of_run
from gateway.lifecycle.sweep import describe_failure
from gateway.reporting.costs import allocations, better_request, cost_of, total_of, usage_of
from gateway.reporting.outputs import outputs_in, written_base
from gateway.reporting.summaries import StoredSummaries, result_from
from gateway.results import Attempt, Cost, Event, Job, JobDetail, Run, Task
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.history import first_task_in, first_task_that_stalled, load_allocations, load_some_tasks, load_tasks
from gateway.store.measurements import read_samples
from gateway.store.origins import origins_of
from gateway.store.parents import parents_of, skipped_among
from gateway.store.source import source_in
from gateway.store.tables import AttemptRow, EventRow, JobRow, RunRow
from gateway.store.tallies import load_tally

WENT_WRONG = (State.FAILED, State.LOST)


def details(context: Context, job_ids: Sequence[str], trouble: str | None) -> list[JobDetail]:
    return context.read(StoredDetails, job_ids).describe(context, trouble)


class StoredDetails:
    """Reads what the database holds of some jobs. `describe` reads their files later, outside the transaction."""

    def __init__(self, session: Session, job_ids: Sequence[str]) -> None:
        self.job_ids = job_ids
        jobs = queries.jobs_by_id(session, job_ids)
        self._summaries = StoredSummaries(session, jobs)
        self._runs = queries.runs_by_id(session, (job.run_id for job in jobs))
        self._submissions = queries.submissions_of(session, job_ids)
        self._attempts = queries.rows_of(session, AttemptRow, job_ids)
        self._events = queries.rows_of(session, EventRow, job_ids)
        self._parents = parents_of(session, job_ids)
        active_sweeps = (job for job in jobs if job.layout.is_sweep and not job.ended_at)
        self._tasks = {job.id: load_allocations(session, job) for job in active_sweeps}
        self._written_base = cache(written_base)  # The jobs of a run share one.

    def describe(self, context: Context, trouble: str | None) -> list[JobDetail]:
        return list(map(self._detail, self._summaries.jobs, self._summaries.describe(context, trouble)))

    def _detail(self, job: JobRow, summary: Job) -> JobDetail:
        submission = self._submissions[job.id]
        attempts = self._attempts[job.id]
        folder = Path(job.folder)
        held = allocations(job, attempts, self._tasks.get(job.id))
        samples = [sample for worker in read_samples(folder).values() for sample in worker]
        usage = usage_of((each.attempt for each in held), held, samples)
        if job.state == State.RUNNING and submission.spec.get("keep_alive") and not summary.message:
            summary = replace(summary, message=_command_has_ended(job, attempts))
        if job.layout.is_sweep and (suspects := describe_suspects(job.files.node_histories())):
            summary = replace(summary, message=f"{summary.message or ''} {suspects}".lstrip())
        source = origin_of(Path(submission.image_path))[1] if submission.image_path else None
        events = sorted(self._events[job.id], key=lambda row: int(row.time))
        base = self._written_base(submission.snapshot)
        return JobDetail(
            **vars(summary),
            registry=(source or "").partition("://")[2].partition("/")[0] or None,
            source=source_in(folder.with_name(job.reused_from or folder.name)),
            key=self._runs[job.run_id].users_key,
            spec=submission.spec,
            attempts=[] if job.layout.is_sweep else [result_from(Attempt, row) for row in attempts],
            events=[result_from(Event, row) for row in events],
            outputs=outputs_in(folder.with_name(job.reused_from or folder.name), base=base),
            usage=usage,
            cost=cost_of(job, held),
            suggested_resources=better_request(job, submission.spec, usage, held),
            account=job.account,
            qos=job.qos or None,
            estimated_end=_estimated_end(job, attempts),
            parents=list(dict.fromkeys(parent.id for parent, _ in self._parents[job.id])),
            folder=job.folder,
            log_tail=_log_tail(job, attempts),
        )


def tasks_of(context: Context, job_id: str, among: Collection[int] | None = None) -> list[Task]:
    """With `among`, it reads only those tasks, and leaves out the ones that have done nothing but wait."""
    with context.database.transaction() as session:
        job, submission = queries.result_of(session, job_id)
        own = set(job.layout.tasks())
        # A retry takes over the tasks that succeeded before it.
        earlier = [each for each in queries.tries_of(session, job) if each.created_at < job.created_at]
        known = _verdicts_of(session, job, among)
        for each in earlier:
            known |= {index: task for index, task in _verdicts_of(session, each, among).items() if index not in own}
    unrun = Outcome(1, State.QUEUED)
    if job.slurm_job_id is None:
        unrun = Outcome(1, State(job.state), Reason(job.reason) if job.reason else None, job.message)
    if among is not None:
        own = own.intersection(among) if unrun.state.ended else set()
    tasks, matrix = [], submission.sweep
    for index, origin in origins_of(job.files.path, ()).items() if job.task_sources else ():
        if origin.job in job.task_sources and (among is None or index in among):
            words = f"It is task {origin.task} of {origin.job}."
            known[index] = Verdict((Outcome(1, State.SUCCEEDED, Reason.REUSED, words, 0),))
    for index in sorted(own | known.keys()):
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


def first_task(context: Context, job_id: str, state: State) -> Task | None:
    """Finds the first task of a sweep that has ended in this state, which is not `succeeded`."""
    with context.database.transaction() as session:
        job, _ = queries.result_of(session, job_id)
        index = first_task_in(session, job.id, state)
    among = job.layout.tasks()[:1] if index is None else [index]  # Slurm may never have had any of them.
    return next((task for task in tasks_of(context, job_id, among) if task.state is state), None)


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


def _estimated_end(job: JobRow, attempts: Sequence[AttemptRow]) -> datetime | None:
    if job.layout.is_sweep or not attempts or job.has_ended:
        return None
    start = attempts[-1].started_at if job.state in ON_NODES else job.estimated_start
    limit = attempts[-1].time_limit or job.price["time_limit"]
    return datetime.fromtimestamp(start + limit, UTC) if start and limit else None


def _log_tail(job: JobRow, attempts: Sequence[AttemptRow]) -> list[str]:
    if not attempts or job.state not in WENT_WRONG:
        return []
    from gateway.reporting.log_excerpts import tail_of_job

    return tail_of_job(job, attempts[-1])


def _command_has_ended(job: JobRow, attempts: Sequence[AttemptRow]) -> str | None:
    """The wrapper of `keep_alive` leaves the command's exit code in a file."""
    with suppress(OSError, ValueError, IndexError):
        code = int(Path(job.folder, f"checkpoint/.command-ended.{attempts[-1].number}.0").read_text())
        return f"Its command has ended with exit code {code}, and keep_alive holds the container."
    return None


def describe_runs(context: Context, runs: Sequence[RunRow]) -> list[Run]:
    with context.database.transaction() as session:
        members = queries.jobs_of_runs(session, (run.id for run in runs))
        jobs = [job for group in members.values() for job in group]
        attempts = queries.rows_of(session, AttemptRow, (job.id for job in jobs))
        skipped = skipped_among(session, jobs)
        params = queries.params_of(session, (group[0].id for group in members.values()))
        running = {job.id: load_allocations(session, job) for job in jobs if job.layout.is_sweep and not job.confirmed}
    costs = {job.id: cost_of(job, allocations(job, attempts[job.id], running.get(job.id))) for job in jobs}
    return [_describe_run(run, members[run.id], skipped, costs, params) for run in runs if members[run.id]]


def _describe_run(
    run: RunRow,
    everyone: list[JobRow],
    skipped: Collection[str],
    costs: Mapping[str, Cost],
    params: Mapping[str, dict[str, str]],
) -> Run:
    """A job that was retried counts only towards the time and the cost."""
    jobs = queries.without_replaced(everyone)
    state = state_of_run([State(job.state) for job in jobs if job.id not in skipped])
    started_at = min((job.started_at for job in everyone if job.started_at), default=None)
    ended_at = max(job.ended_at or job.state_changed_at for job in jobs) if state.ended else None
    counts = Counter("skipped" if job.id in skipped else job.state for job in jobs)
    return result_from(
        Run,
        run,
        key=run.users_key,
        params=params[everyone[0].id],
        state=state,
        counts={name: counts[name] for name in (*map(str, State), "skipped") if counts[name]},
        retried=len(everyone) - len(jobs),
        started_at=started_at,
        ended_at=ended_at,
        duration_seconds=started_at and max(0, round((ended_at or time.time()) - started_at)),
        cost=total_of([costs[job.id] for job in everyone]),
    )
