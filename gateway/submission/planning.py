"""Plans jobs against the cluster. Where a filter or a QOS has a say, Slurm is asked what it would do."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from gateway.context import Context
from gateway.errors import InputError, Problem
from gateway.facts import Facts, or_else, require_cluster
from gateway.lifecycle.states import ACTIVE
from gateway.plan.allocation import as_sent, fits
from gateway.plan.draft import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.planner import log_warnings, plan_run
from gateway.plan.prices import prices
from gateway.plan.resources import time_limit, total_memory
from gateway.reconcile.refresh import refresh
from gateway.site.config import Config
from gateway.site.queues import Queue
from gateway.slurm.qos import wall_limiting
from gateway.slurm.rows import Node
from gateway.slurm.sbatch import Forecast, Rejected, WouldStart
from gateway.slurm.values import hostnames
from gateway.spec.matrix import Matrix
from gateway.spec.request import RunRequest
from gateway.store import queries
from gateway.store.archive import adopt_matches
from gateway.submission.limits import trial_request
from gateway.util.units import MB_PER_GB, format_duration

log = logging.getLogger("gateway")

_IGNORED_VARIABLES = {"partition": "queue", "qos": "slurm.qos", "reservation": "slurm.reservation"}
_SAY_NOTHING_OF_FIT = {"account", "begin", "comment", "mail-type", "mail-user", "nice", "qos", "requeue", "no-requeue"}
_FITS_NO_NODE = re.compile("node configuration is not available|More processors|Node count|Memory specification")
_NO_PARTITION = re.compile("partition config|time limit is invalid|No partition specified|Invalid partition")
# sbatch takes such a job, and it waits.
NOT_NOW = re.compile(r"partition configuration not available|Required node not avail|busy|is not usable")


def plan_on_cluster(context: Context, request: RunRequest, *, quiet: bool = False, dry: bool = False) -> list[Plan]:
    """With the controller down the queue is taken on trust, so that the job can still be recorded.

    `dry` also refuses what sbatch itself would, since nothing will be submitted.
    """

    @cache
    def find_jobs(reference: str) -> list[str]:
        job_ids = context.resolve([reference])
        for job in context.load(job_ids):
            if job.state in ACTIVE and job.cluster != context.cluster:
                raise InputError(f'{job.id} is active on another cluster, "{job.cluster}". Wait for it first.')
        return job_ids

    def find_matrix(job_id: str) -> Matrix:
        with context.database.transaction() as session:
            job, submission = queries.result_of(session, job_id)
            if job.layout.awaits_matches:
                adopt_matches(job, submission)
            return submission.sweep

    def find_waiting(job_ids: Sequence[str]) -> dict[str, str | None]:
        jobs = context.load(job_ids)
        if any(job.routed_to for job in jobs) or len(facts) > 1:
            refresh(context, job_ids)
            jobs = context.load(job_ids)
        # A site's sbatch may send the new job where it has sent these.
        is_wrapped = len(facts) == 1 and context.slurm().is_wrapped()
        return {job.id: job.routed_to for job in jobs if job.state in ACTIVE and not is_wrapped}

    def plan(*, fresh: bool) -> list[Plan]:
        @cache
        def view_of(route: str | None) -> ClusterView:
            facts[route] = Facts(context.on(route), fresh=fresh)
            if not (view := facts[route].view()).partitions and route:
                require_cluster(context.on(route))
            return view

        cluster = replace(
            view_of(None),
            find_jobs=find_jobs,
            find_waiting=find_waiting,
            find_matrix=find_matrix,
            elsewhere=view_of,
            for_real=True,
        )
        plans = plan_run(request, context.whole_config, cluster, quiet=True)
        return _as_slurm_sees_them(context, plans, lambda route: view_of(route) if route else cluster, dry=dry)

    facts: dict[str | None, Facts] = {}
    try:
        plans = plan(fresh=dry)
    except InputError:
        if not any(each.any_kept for each in facts.values()):
            raise
        plans = plan(fresh=True)  # What was kept never causes a refusal.
    if not quiet:
        log_warnings(plans)
        _warn_of_ignored_variables(plans)
    return plans


def _as_slurm_sees_them(
    context: Context, plans: Sequence[Plan], view_of: Callable[[str | None], ClusterView], *, dry: bool
) -> list[Plan]:
    forecasts: dict[object, Forecast] = {}
    problems: list[Problem | str] = []
    placed = []
    for plan in plans:
        context, cluster = context.on(plan.route), view_of(plan.route)
        if cluster.partitions and (dry or _worth_asking(plan, cluster)):
            if (key := (*plan.directives.items(), plan.cluster_options, plan.route)) not in forecasts:
                forecasts[key] = _forecast(context, plan)
            forecast = forecasts[key]
            if isinstance(forecast, Rejected):
                problems += _refusal_of(plan, forecast, dry=dry)
            plan = _routed(plan, forecast, context.config, cluster) if isinstance(forecast, WouldStart) else plan
        placed.append(replace(plan, warnings=(*plan.warnings, *_above_qos(plan, cluster))))
    if problems:
        raise InputError(*problems)
    return placed


def _worth_asking(plan: Plan, cluster: ClusterView) -> bool:
    """The question costs the controller about as much as a job does."""
    spec, resources = plan.spec, plan.spec.resources
    if plan.doubts or plan.script or plan.directives.get("constraint") or spec.slurm.keys() - _SAY_NOTHING_OF_FIT:
        return True
    small = (resources.cpu or 1) == spec.workers == 1 and (total_memory(resources) or 0) <= MB_PER_GB
    modest = small and not (resources.gpu or resources.disk)
    return cluster.has_filter and (not modest or any(each.limit is not None for each in cluster.associations))


def _forecast(context: Context, plan: Plan) -> Forecast:
    with trial_request(plan, context.config) as request:
        forecast = context.slurm().test_only(request)
        if plan.doubts or not (isinstance(forecast, Rejected) and _FITS_NO_NODE.search(forecast.verdict)):
            return forecast
        # Nodes may have come back between the two looks, as all do soon after the controller starts.
        return WouldStart() if _waits_for_repairs(context, plan) else context.slurm().test_only(request)


def _refusal_of(plan: Plan, forecast: Rejected, *, dry: bool) -> list[Problem | str]:
    """Without `dry`, only what a held job would get past. The real sbatch says the rest."""
    fits_nowhere = _FITS_NO_NODE.search(forecast.verdict)
    if plan.doubts and (fits_nowhere or _NO_PARTITION.search(forecast.verdict)):
        return list(plan.doubts)
    final = fits_nowhere or (dry and not NOT_NOW.search(forecast.verdict))
    return [f"{plan.spec.name}: Slurm would reject the job: {forecast.message}"] if final else []


def _waits_for_repairs(context: Context, plan: Plan) -> bool:
    """`--test-only` leaves out the nodes that are down, and sbatch does not."""
    nodes: list[Node] = or_else(context.slurm().nodes, [])
    usable = ClusterView(ask_for_nodes=lambda: nodes).nodes_of(
        plan.directives.get("partition"), plan.directives.get("constraint")
    )
    lists = [str(plan.directives.get(name, "")) for name in ("nodelist", "exclude")]
    named, excluded = (set(() if "/" in each else hostnames(each)) for each in lists)
    amounts, workers = as_sent(plan.spec.resources, queue_of(plan.queue, context.config)), plan.spec.workers
    fitting = {node.name for node in usable if fits(node, amounts)} - excluded
    if len(fitting) < workers or len(named & fitting) < min(len(named), workers):
        return False
    down = fitting & {node.name for node in usable if not node.available}
    # Slurm reads a list with a slash from that file, which may name any node.
    in_a_file = "nodefile" in plan.directives or "/" in "".join(lists)
    return len(fitting - down) < workers or bool(down if in_a_file else down & named)


def _above_qos(plan: Plan, cluster: ClusterView) -> Iterator[str]:
    """Without DenyOnLimit sbatch takes such a job."""
    if not any(each.max_seconds for each in cluster.qos.values()):
        return
    own = plan.directives.get("qos") or cluster.usual_qos(plan.directives.get("account"))
    qos = wall_limiting(cluster.qos, own, cluster.partition(plan.partition))
    if qos and qos.max_seconds and (time_limit(plan.spec.resources) or 0) > qos.max_seconds:
        limit = format_duration(qos.max_seconds)
        yield f'the QOS "{qos.name}" allows {limit}, so the job may never start. Lower the timeout.'


def queue_of(name: str | None, config: Config) -> Queue:
    return config.site.queues.get(name or "") or Queue.empty()


def _routed(plan: Plan, forecast: WouldStart, config: Config, cluster: ClusterView) -> Plan:
    if forecast.partition and forecast.partition not in (plan.partition or "").split(","):
        factor = plan.price.tariff.usage_factor
        price, billed = prices(plan.spec, queue_of(plan.queue, config), forecast.partition, factor, cluster)
        queue = plan.queue if plan.queue in config.site.queues else forecast.partition
        plan = replace(plan, queue=queue, partition=forecast.partition, price=price, billed=billed)
    cpus = {"cpu": forecast.cpus or 0}
    return replace(plan, price=plan.price.with_at_least(cpus), billed=plan.billed.with_at_least(cpus))


def _warn_of_ignored_variables(plans: Sequence[Plan]) -> None:
    for option, field in _IGNORED_VARIABLES.items():
        value = os.environ.get(variable := f"SBATCH_{option.upper()}")
        if value and any(plan.directives.get(option) != value for plan in plans):
            log.warning("%s=%s is ignored. Set %s in the job, or in your personal defaults.", variable, value, field)
