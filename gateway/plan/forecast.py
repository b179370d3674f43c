"""Decides when Slurm is asked what it would do with a planned job, and what its answer means."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.errors import Problem
from gateway.plan.allocation import as_sent, fits
from gateway.plan.draft import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.prices import prices
from gateway.plan.resources import time_limit, total_memory
from gateway.site.config import Config
from gateway.site.queues import Queue
from gateway.slurm.qos import wall_limiting
from gateway.slurm.rows import Node
from gateway.slurm.sbatch import Forecast, Rejected, WouldStart
from gateway.slurm.values import hostnames
from gateway.util.units import MB_PER_GB, format_duration

_SAY_NOTHING_OF_FIT = {"account", "begin", "comment", "mail-type", "mail-user", "nice", "qos", "requeue", "no-requeue"}
_FITS_NO_NODE = re.compile("node configuration is not available|More processors|Node count|Memory specification")
_NO_PARTITION = re.compile("partition config|time limit is invalid|No partition specified|Invalid partition")
# sbatch takes such a job, and it waits.
NOT_NOW = re.compile(r"partition configuration not available|Required node not avail|busy|is not usable")


def needs_forecast(plan: Plan, cluster: ClusterView) -> bool:
    """The question costs the controller about as much as a job does."""
    spec, resources = plan.spec, plan.spec.resources
    if plan.doubts or plan.script or plan.directives.get("constraint") or spec.slurm.keys() - _SAY_NOTHING_OF_FIT:
        return True
    small = (resources.cpu or 1) == spec.workers == 1 and (total_memory(resources) or 0) <= MB_PER_GB
    modest = small and not (resources.gpu or resources.disk)
    return cluster.has_filter and (not modest or any(each.limit is not None for each in cluster.associations))


def fits_no_node(forecast: Forecast) -> bool:
    return isinstance(forecast, Rejected) and bool(_FITS_NO_NODE.search(forecast.verdict))


def refusal_of(plan: Plan, forecast: Forecast, *, dry: bool) -> list[Problem | str]:
    """Without `dry`, this refuses only what a held job would get past. The real sbatch says the rest."""
    if not isinstance(forecast, Rejected):
        return []
    if plan.doubts and (fits_no_node(forecast) or _NO_PARTITION.search(forecast.verdict)):
        return list(plan.doubts)
    final = fits_no_node(forecast) or (dry and not NOT_NOW.search(forecast.verdict))
    return [f"{plan.spec.name}: Slurm would reject the job: {forecast.message}"] if final else []


def waits_for_repairs(plan: Plan, config: Config, nodes: Sequence[Node]) -> bool:
    """`--test-only` leaves out the nodes that are down, and sbatch does not."""
    options, workers = plan.directives, plan.spec.workers
    usable = ClusterView(ask_for_nodes=lambda: nodes).nodes_of(options.get("partition"), options.get("constraint"))
    lists = [str(options.get(name, "")) for name in ("nodelist", "exclude")]
    named, excluded = (set(() if "/" in each else hostnames(each)) for each in lists)
    amounts = as_sent(plan.spec.resources, _queue_of(plan, config))
    fitting = {node.name for node in usable if fits(node, amounts)} - excluded
    if len(fitting) < workers or len(named & fitting) < min(len(named), workers):
        return False
    down = fitting & {node.name for node in usable if not node.available}
    # Slurm reads a list with a slash from that file, which may name any node.
    in_a_file = "nodefile" in options or "/" in "".join(lists)
    return len(fitting - down) < workers or bool(down if in_a_file else down & named)


def with_forecast(plan: Plan, forecast: Forecast | None, config: Config, cluster: ClusterView) -> Plan:
    """Places the job where Slurm would run it. This fact alone comes after the plan, since Slurm judges the script."""
    queue, partition, price, billed = plan.queue, plan.partition, plan.price, plan.billed
    if isinstance(forecast, WouldStart):
        if forecast.partition and forecast.partition not in (partition or "").split(","):
            partition = forecast.partition
            queue = queue if queue in config.site.queues else partition
            price, billed = prices(plan.spec, _queue_of(plan, config), partition, price.tariff.usage_factor, cluster)
        cpus = {"cpu": forecast.cpus or 0}
        price, billed = price.with_at_least(cpus), billed.with_at_least(cpus)
    warnings = (*plan.warnings, *_above_qos(plan, partition, cluster))
    return replace(plan, queue=queue, partition=partition, price=price, billed=billed, warnings=warnings)


def _above_qos(plan: Plan, partition: str | None, cluster: ClusterView) -> Iterator[str]:
    """Without DenyOnLimit, sbatch takes a job that is longer than its QOS allows."""
    if not any(each.max_seconds for each in cluster.qos.values()):
        return
    own = plan.directives.get("qos") or cluster.usual_qos(plan.directives.get("account"))
    qos = wall_limiting(cluster.qos, own, cluster.partition(partition))
    if qos and qos.max_seconds and (time_limit(plan.spec.resources) or 0) > qos.max_seconds:
        limit = format_duration(qos.max_seconds)
        yield f'the QOS "{qos.name}" allows {limit}, so the job may never start. Lower the timeout.'


def _queue_of(plan: Plan, config: Config) -> Queue:
    return config.site.queues.get(plan.queue or "") or Queue.empty()
