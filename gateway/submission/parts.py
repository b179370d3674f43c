"""Runs a part of a pipeline, on what the other jobs made when they last ran."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, suggest
from gateway.lifecycle.dependencies import rules_out
from gateway.lifecycle.states import State
from gateway.reconcile.refresh import refresh
from gateway.spec.request import JobRequest, RunRequest
from gateway.store import queries
from gateway.store.tables import JobRow
from gateway.submission.stand_ins import check_stand_ins

log = logging.getLogger("gateway")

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
    with context.database.transaction() as session:
        check_stand_ins(session, {name: latest.get(name) for name in sorted(needed)}, jobs, parents)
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
        must_succeed = all(each.get("when", "succeeded") == "succeeded" and not each.get("each") for each in conditions)
        if must_succeed and rules_out("succeeded", State(parent.state)):
            raise InputError(f'{data["name"]} needs "{name}", and {parent.id} is {parent.state}. Add --from {name}.')
        return link | {"job": parent.id}

    own = replace(job.own, data=job.own.data | {key: list(map(relink, data[key])) for key in _LINKS if key in data})
    return replace(job, layers=tuple(own if layer is job.own else layer for layer in job.layers), own=own)
