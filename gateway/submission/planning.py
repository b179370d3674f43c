"""Looks at the cluster on behalf of planning."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError
from gateway.lifecycle.states import ACTIVE
from gateway.plan.draft import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.planner import plan_run
from gateway.spec.request import RunRequest

T = TypeVar("T")


def or_else(ask: Callable[[], T], fallback: T) -> T:
    try:
        return ask()
    except SlurmUnavailableError:
        return fallback


def view_cluster(context: Context) -> ClusterView:
    """Raises `SlurmUnavailableError`."""
    slurm = context.slurm()
    return ClusterView(
        slurm.partitions(), lambda: or_else(slurm.nodes, []), lambda: or_else(context.slurm().settings, {})
    )


def plan_on_cluster(context: Context, request: RunRequest, *, quiet: bool = False) -> list[Plan]:
    """With the controller down the queue is taken on trust, so that the job can still be recorded."""

    @cache
    def find_jobs(reference: str) -> list[str]:
        job_ids = context.resolve([reference])
        for job in context.load(job_ids):
            if job.state in ACTIVE and job.cluster != context.cluster:
                raise InputError(f'{job.id} is active on another cluster, "{job.cluster}". Wait for it first.')
        return job_ids

    cluster = or_else(lambda: view_cluster(context), ClusterView())
    cluster.find_jobs, cluster.for_real = find_jobs, True
    return plan_run(request, context.config, cluster, quiet=quiet)
