"""Runs a part of a pipeline on what the other jobs made when they last ran, unless that is outdated."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, log, suggest
from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.states import State
from gateway.reconcile.refresh import refresh
from gateway.site.config import expand_path
from gateway.spec.matrix import Matrix
from gateway.spec.request import JobRequest, RunRequest
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.tables import JobRow

_LINKS = ("depends_on", "inputs")


def chosen_part(context: Context, request: RunRequest) -> RunRequest:
    """Its jobs name those that are left out by the ids of their latest tries."""
    if request.all_problems or not (request.only or request.start_from):
        return request
    if not request.pipeline:
        raise InputError("--only and --from choose among the jobs of a pipeline, and this is one job. Leave them out.")
    jobs = {str(job.data.get("name")): job for job in request.jobs}
    for name in (name for name in (*request.only, *request.start_from) if name not in jobs):
        raise InputError(f'"{name}" is not a job of {request.name}. {suggest(name, jobs)}')
    parents = {name: {link["job"] for key in _LINKS for link in job.data.get(key, ())} for name, job in jobs.items()}
    chosen = set(request.start_from)
    while children := {name for name in jobs.keys() - chosen if parents[name] & chosen}:
        chosen |= children
    chosen |= set(request.only)
    needed = {parent for name in chosen for parent in parents[name] if parent in jobs}
    refresh(context)
    with context.database.transaction() as session:
        tries = {name: queries.tries_in_runs_named(session, request.name, name) for name in sorted(needed - chosen)}
    latest = {name: _last_alike(each, jobs[name].data.get("params", {})) for name, each in tries.items()}
    part = [_relinked(job, latest) for job in request.jobs if job.data.get("name") in chosen]
    context.read(_check_stand_ins, {name: latest.get(name) for name in sorted(needed)}, jobs, parents)
    for name, job in latest.items():
        if job:
            log.info("%s is %s of %s.", name, job.id, job.run_id)
    return replace(request, jobs=part)


def _last_alike(tries: Sequence[tuple[JobRow, dict[str, str]]], wanted: Mapping[str, str]) -> JobRow | None:
    """Every job gets every parameter, so a try with other values may have made something else."""
    if alike := next((job for job, params in tries if params == wanted), None):
        return alike
    if not tries:
        return None
    job, params = tries[0]
    name = next(name for name in (*wanted, *params) if params.get(name) != wanted.get(name))
    had = f"with {name}={params[name]}" if name in params else f"without {name}"
    raise InputError(
        f'"{job.name}" has not run with these parameters: {job.id} ran {had}. '
        f"Add --from {job.name}. To change a variable for the later jobs alone, use --env in place of --param."
    )


def _relinked(job: JobRequest, latest: Mapping[str, JobRow | None]) -> JobRequest:
    data = job.data

    def relink(link: dict[str, Any]) -> dict[str, Any]:
        if (name := link["job"]) not in latest:
            return link
        if (parent := latest[name]) is None:
            raise InputError(f'{data["name"]} needs "{name}", which has not run yet. Add --from {name}.')
        conditions = [each for each in data.get("depends_on", ()) if each["job"] == name]
        is_followed = any(each.get("each") or each.get("by") for each in conditions)
        must_succeed = not is_followed and all(each.get("when", "succeeded") == "succeeded" for each in conditions)
        if must_succeed and rules_out("succeeded", State(parent.state)):
            raise InputError(f'{data["name"]} needs "{name}", and {parent.id} is {parent.state}. Add --from {name}.')
        return link | {"job": parent.id}

    links = {key: list(map(relink, data[key])) for key in _LINKS if key in data}
    own = replace(job.own, data=job.own.data | links)
    return replace(job, layers=tuple(own if layer is job.own else layer for layer in job.layers), own=own)


def _check_stand_ins(
    session: Session,
    needed: Mapping[str, JobRow | None],
    jobs: Mapping[str, JobRequest],
    parents: Mapping[str, Collection[str]],
) -> None:
    """`needed` has the earlier job that stands in for each one that the part reads, or None if that runs again."""
    results = {name: job and _result(job) for name, job in needed.items()}
    readers: dict[str, JobRow] = {}
    pending = [job for job in needed.values() if job]
    while pending:
        job = pending.pop()
        if _has_other_tasks(jobs[job.name], queries.result_of(session, job.id)[1].sweep):
            matrix = jobs[job.name].data["matrix"]
            what = matrix if isinstance(matrix, str) else f'The matrix of "{job.name}"'
            raise InputError(f"{what} has changed since {job.id} ran. Add --from {job.name}.")
        for name, source in _sources(session, job, sorted(jobs.keys() & parents[job.name])).items():
            if name not in results:
                if source:
                    results[name] = _result(source)
                    readers[name] = job
                    pending.append(source)
            elif not source or _result(source) != results[name]:
                stale = " ".join(f"--from {each.name}" for each in (readers.get(name), job) if each)
                raise InputError(f'{job.id} was made from another "{name}" than the rest would use. Add {stale}.')


def _result(job: JobRow) -> str:
    return job.reused_from or job.id


def _sources(session: Session, job: JobRow, names: Collection[str]) -> dict[str, JobRow | None]:
    """Returns the jobs of these names whose results it has read. None stands for one that may have been pruned."""
    links = {link[0]: link[1] for link in queries.job_and_submission(session, job.id)[1].parents}
    found = queries.jobs_by_id(session, links)
    sources: dict[str, JobRow | None] = dict.fromkeys(names if len(found) < len(links) else ())
    for parent in found:
        if parent.name in names and links[parent.id] != "unsuccessful":
            # The retry of a sweep keeps the tasks that had succeeded, and so what their followers have read.
            sources[parent.name] = queries.tries_of(session, parent)[-1] if links[parent.id] == "each" else parent
    return sources


def _has_other_tasks(job: JobRequest, recorded: Matrix) -> bool:
    """Their order does not count, nor what a glob matches, nor a table that is gone."""
    if not (matrix := job.data.get("matrix")):
        return False
    if isinstance(matrix, str):
        from gateway.spec.tables import gives_tasks, read_table

        if not os.path.isfile(table := expand_path(matrix, job.base)) or gives_tasks(table, recorded):
            return False
        matrix = read_table(table).as_field()
    if isinstance(matrix, list):
        return _sorted_rows(matrix) != _sorted_rows(map(recorded.values_of, recorded.indexes))
    listed = {
        name: axis if isinstance(axis, list) else range(*axis["range"])[: recorded.count + 1]
        for name, axis in matrix.items()
        if isinstance(axis, list) or "range" in axis
    }
    return set(matrix) != set(recorded) or any(set(map(str, listed[name])) != set(recorded[name]) for name in listed)


def _sorted_rows(rows: Iterable[Mapping[str, str]]) -> list[list[tuple[str, str]]]:
    return sorted(sorted(row.items()) for row in rows)
