"""Plans jobs against the cluster, whose slowly changing facts are kept for a minute."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from gateway.context import Context
from gateway.errors import InputError, SlurmUnavailableError
from gateway.lifecycle.states import ACTIVE
from gateway.plan.draft import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.planner import plan_run
from gateway.slurm.accounts import Association
from gateway.slurm.rows import Partition
from gateway.spec.request import RunRequest
from gateway.util.files import write_whole
from gateway.util.programs import user_name

T = TypeVar("T")

_FACTS_KEEP = 60


def or_else(ask: Callable[[], T], fallback: T) -> T:
    try:
        return ask()
    except SlurmUnavailableError:
        return fallback


def view_cluster(context: Context) -> ClusterView:
    """As it is now. Raises `SlurmUnavailableError`."""
    return _view(context, context.slurm().partitions())


def own_associations(context: Context, *, recent: bool = False) -> list[Association]:
    """A `recent` answer will do where it holds no budget, since nothing in it then runs down."""
    kept = _recall(context, "associations") if recent else None
    if kept is not None and all(each["limit"] is None for each in kept):
        return [Association(**each) for each in kept]
    return or_else(lambda: _remember(context, "associations", context.slurm().associations(user_name())), [])


def plan_on_cluster(context: Context, request: RunRequest, *, quiet: bool = False) -> list[Plan]:
    """With the controller down the queue is taken on trust, so that the job can still be recorded."""

    @cache
    def find_jobs(reference: str) -> list[str]:
        job_ids = context.resolve([reference])
        for job in context.load(job_ids):
            if job.state in ACTIVE and job.cluster != context.cluster:
                raise InputError(f'{job.id} is active on another cluster, "{job.cluster}". Wait for it first.')
        return job_ids

    def plan(cluster: ClusterView) -> list[Plan]:
        cluster.find_jobs, cluster.for_real = find_jobs, True
        return plan_run(request, context.config, cluster, quiet=quiet)

    if kept := _recall(context, "partitions"):
        with suppress(InputError):  # What was kept never causes a refusal: Slurm is asked again first.
            return plan(_view(context, [Partition(**each) for each in kept]))
    ask = context.slurm().partitions
    return plan(or_else(lambda: _view(context, _remember(context, "partitions", ask())), ClusterView()))


def _view(context: Context, partitions: list[Partition]) -> ClusterView:
    slurm = context.slurm()
    return ClusterView(partitions, lambda: or_else(slurm.nodes, []), lambda: or_else(slurm.settings, {}))


def _file_for(context: Context, kind: str) -> Path:
    return context.config.home / "hosts" / f"{context.cluster}.{kind}"


def _remember(context: Context, kind: str, facts: list[Any]) -> list[Any]:
    with suppress(OSError, SlurmUnavailableError):
        (file := _file_for(context, kind)).parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(file, json.dumps([time.time(), [asdict(each) for each in facts]]))
    return facts


def _recall(context: Context, kind: str) -> list[dict[str, Any]] | None:
    with suppress(OSError, ValueError, SlurmUnavailableError):
        asked_at, facts = json.loads(_file_for(context, kind).read_text())
        return facts if 0 <= time.time() - asked_at < _FACTS_KEEP else None
    return None
