"""Recognises a request that has been made before, so that trying again never queues a job twice."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, KeyTakenError
from gateway.lifecycle.states import ACTIVE, Reason, State
from gateway.reconcile.refresh import refresh
from gateway.reporting.summaries import StoredSummaries
from gateway.results import Job
from gateway.site.config import expand_path
from gateway.spec.request import JobRequest, RunRequest
from gateway.store import queries
from gateway.store.archive import key_at_submission, was_rejected_whole
from gateway.store.database import Session
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.submission.snapshots import Snapshots, base_has_changed
from gateway.util.locks import Lock

# After this long, an identical request without a key is taken for a new one.
_RETRY_WINDOW = 3600


def fingerprint(request: RunRequest, key: str | None) -> str:
    """A script's variables differ from one shell to the next, so with a key they do not count."""
    part = [(request.only, request.start_from)] if request.only or request.start_from else []
    files = (content for job in request.jobs for name, content in job.files.items() if name != "environment")
    contents = (hashlib.sha256(content).hexdigest() for content in files)
    variables = [job.script.lasting_variables for job in request.jobs if job.script and key is None]
    return json_digest([*((str(job.base), job.data) for job in request.jobs), *part, *contents, *variables])


def submit_lock(context: Context, *what: str) -> Lock:
    """It is held from the look for an earlier run until this one is recorded, pulls included."""
    return context.database.lock(f"submit.{json_digest([context.cluster, *what])[:24]}", patience=86400)


def earlier_run(
    context: Context, request: RunRequest, key: str | None, snapshots: Snapshots, locks: ExitStack
) -> str | None:
    """Returns the id of the run that this request repeats. `snapshots` are those that it would use again."""
    if key is None:
        return _run_cut_short(context, request, snapshots, locks) if context.cluster_if_known else None
    if not key or not key.isprintable():
        raise InputError("The key is empty or holds a control character. Use text such as nightly-2030-01-31.")
    if not (run := _run_with_key(context, key, locks)):
        return None
    if run.fingerprint != fingerprint(request, key):
        raise _taken(run, "which asked for something else")
    if table := _changed_table(context.read(_submissions, run.id)):
        raise _taken(run, f"and {table} has changed since")
    return run.id


def _taken(run: RunRow, why: str) -> KeyTakenError:
    error = KeyTakenError(f'The key "{run.key}" belongs to {run.id}, {why}. Use a new key.')
    error.run_id = run.id
    return error


def _submissions(session: Session, run_id: str) -> list[SubmissionRow]:
    job_ids = [job.id for job in queries.jobs_of_run(session, run_id)]
    return list(queries.submissions_of(session, job_ids).values())


def _changed_table(submissions: Sequence[SubmissionRow]) -> Path | None:
    """Returns a table that no longer gives the tasks that the run took from it.

    A table that is gone does not count, and nor do a glob's matches: the run itself may have moved or made the files.
    """
    for submission in submissions:
        if isinstance(named := submission.spec.get("matrix"), str):
            from gateway.spec.tables import gives_tasks

            table = expand_path(named, Path(submission.base))
            if os.path.isfile(table) and not gives_tasks(table, submission.sweep):
                return table
    return None


def key_for_retry(context: Context, run: RunRow, jobs: Sequence[JobRow], locks: ExitStack) -> str | None:
    """A run that Slurm rejected whole has given up its key. Unless it takes it back, a repeat would run as well."""
    rejected = next((job for job in jobs if job.was_turned_away), None)
    try:
        key = run.key or (key_at_submission(rejected) if rejected else None)
    except (OSError, ValueError, KeyError):
        raise InputError(f"Slurm rejected {run.id}, and its folders cannot be read. Submit its file again.") from None
    if key and (holder := _run_with_key(context, key, locks)) and holder.id != run.id:
        cure = 'To run it all the same, use "gateway clone".'
        raise InputError(f'{holder.id} has taken the key "{key}", and with it the place of {run.id}. {cure}')
    return key


def _run_with_key(context: Context, key: str, locks: ExitStack) -> RunRow | None:
    locks.enter_context(submit_lock(context, "key", key))
    with context.database.transaction() as session:
        run = queries.run_with_key(session, context.cluster, key)
        jobs = [job for job in queries.jobs_of_run(session, run.id) if not job.is_reused] if run else []
        # A database that was put back or rebuilt may have missed the rejection.
        if run and jobs and all(map(was_rejected_whole, jobs)):
            run.key = None
    return run if run and run.key else None


def authorship(context: Context, run_id: str) -> Lock:
    """It is held by the command that will tell the user about the run, and not by those that only help it along."""
    return context.database.lock(f"{run_id}.author")


@contextmanager
def as_author(context: Context, jobs: Sequence[Job]) -> Iterator[None]:
    """While a command waits for what it has submitted, the same request is no retry."""
    with ExitStack() as held:
        if any(job.state == State.CREATED for job in jobs):
            lock = authorship(context, jobs[0].run_id)
            if lock.try_acquire():
                held.callback(lock.release)
        yield


def _run_cut_short(context: Context, request: RunRequest, snapshots: Snapshots, held: ExitStack) -> str | None:
    """Finds an identical request whose command was left in doubt, or killed. The user is then trying again."""
    for run_id in _unanswered(context, request):
        rows = context.read(_submissions, run_id)
        if _changed_table(rows) or base_has_changed(context.config, rows, snapshots):
            continue
        lock = authorship(context, run_id)
        if lock.try_acquire():  # Otherwise its own command is alive, and this is a second job.
            held.callback(lock.release)
            if run_id in _unanswered(context, request):  # That command may have finished meanwhile.
                return run_id
    return None


def note_answer(session: Session, run_id: str, job_ids: Sequence[str]) -> StoredSummaries:
    """From now on the same request means new jobs. Returns the jobs as they stand."""
    jobs = queries.jobs_by_id(session, job_ids)
    run = queries.run_by_id(session, run_id)
    # A submit limit is a clear answer, which a loop of submits meets.
    if run and all(job.state != State.CREATED or job.reason == Reason.SUBMIT_LIMIT for job in jobs):
        run.answered = True
    return StoredSummaries(session, jobs)


def _unanswered(context: Context, request: RunRequest) -> list[str]:
    since = time.time() - _RETRY_WINDOW
    return context.read(queries.unanswered_runs, context.cluster, fingerprint(request, None), since)


def active_job(context: Context, name: str, locks: ExitStack) -> JobRow | None:
    """Returns an active job of a run with this name."""
    locks.enter_context(submit_lock(context, "name", name))
    refresh(context, held_back=True)
    return context.read(queries.active_job_of_run_named, context.cluster, name)


def behind_namesakes(context: Context, jobs: Sequence[JobRequest], locks: ExitStack) -> list[JobRequest]:
    """Has each script with `--dependency=singleton` wait for the active jobs of its name."""
    waiting = {job.data["name"]: list[dict[str, str]]() for job in jobs if job.script and job.script.is_singleton}
    for name in sorted(waiting):
        locks.enter_context(submit_lock(context, "singleton", name))
        ahead = context.read(queries.most_relevant, queries.Filter(ACTIVE, name=name), None)
        waiting[name] += [{"job": job.id, "when": "ended"} for job in ahead if job.cluster == context.cluster]
    return [job.after(waiting.get(job.data.get("name"), ())) for job in jobs] if waiting else list(jobs)


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
