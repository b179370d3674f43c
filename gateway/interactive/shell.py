"""A job that exists for as long as somebody is inside it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from gateway.errors import InputError
from gateway.interactive.entrance import NotRunningError, find_entrance
from gateway.interactive.execute import execute
from gateway.lifecycle.states import State
from gateway.operations.cluster import plan_on_cluster
from gateway.operations.context import Context
from gateway.operations.control import cancel
from gateway.operations.repeats import staying_with
from gateway.operations.submit import submit
from gateway.operations.wait import watch
from gateway.spec.layers import Layer
from gateway.spec.request import RunRequest

log = logging.getLogger("gateway")

_USUAL_SECONDS = 3600


def run_shell(context: Context, request: RunRequest, command: Sequence[str]) -> int:
    jobs = submit(context, _kept_alive(context, request))
    job_id = jobs[0].id
    try:
        with staying_with(context, jobs):
            _until_running(context, job_id)
            return execute(find_entrance(context, job_id, 0, None), command)
    finally:
        cancel(context, [job_id])
        log.info("Released %s.", job_id)


def _kept_alive(context: Context, request: RunRequest) -> RunRequest:
    """The job as the file and flags describe it, but idle."""
    if request.pipeline or request.jobs[0].data.get("matrix"):
        raise InputError("A shell is one job, not a pipeline or a sweep. Give a plain job file, or flags.")

    def with_fields(**fields: object) -> RunRequest:
        (job,) = request.jobs
        idle = {"command": ["/bin/sh", "-c", ":"], "args": [], "outputs": [], **fields}
        return replace(request, jobs=[replace(job, layers=(Layer({"name": "shell"}), *job.layers, Layer(idle)))])

    return with_fields(keep_alive=True, resources={"timeout": interactive_timeout(context, with_fields())})


def interactive_timeout(context: Context, request: RunRequest) -> int:
    """A job that somebody may forget gets an hour, unless it or its queue says otherwise."""
    (plan,) = plan_on_cluster(context, request, quiet=True)
    return plan.spec.resources.timeout or min(plan.price.time_limit or _USUAL_SECONDS, _USUAL_SECONDS)


def _until_running(context: Context, job_id: str) -> None:
    told = None
    for (job,) in watch(context, [job_id]):
        if job.state == State.RUNNING:
            return
        if State(job.state).ended:
            raise NotRunningError(f"{job.id} ended before it could be entered. {job.message}")
        if job.message not in (None, told):
            log.info("%s", told := job.message)
