"""Decides when Slurm is asked what it would do with a job, and places the job by its answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.errors import Problem
from gateway.plan.allocation import as_sent, fits, prices, time_limit, total_memory, usage_factor
from gateway.plan.draft import ClusterView, Draft
from gateway.plan.plan import Plan
from gateway.site.config import Config
from gateway.site.model import Queue
from gateway.slurm.accounts import wall_limiting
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


def is_final(forecast: Forecast) -> bool:
    """Slurm rejects the job, and waiting would not help."""
    return isinstance(forecast, Rejected) and not NOT_NOW.search(forecast.verdict)


def refusal_of(plan: Plan, forecast: Forecast, *, dry: bool) -> list[Problem | str]:
    """Without `dry`, this refuses only what a held job would get past. The real sbatch says the rest."""
    if not isinstance(forecast, Rejected):
        return []
    if plan.doubts and (fits_no_node(forecast) or _NO_PARTITION.search(forecast.verdict)):
        return list(plan.doubts)
    final = fits_no_node(forecast) or (dry and is_final(forecast))
    return [f"{plan.name}: Slurm would reject the job: {forecast.message}"] if final else []


def waits_for_repairs(plan: Plan, config: Config, nodes: Sequence[Node]) -> bool:
    """`--test-only` leaves out the nodes that are down, and sbatch does not."""
    options, workers = plan.directives, plan.spec.workers
    usable = ClusterView(nodes=nodes).nodes_of(options.get("partition"), options.get("constraint"))
    lists = [str(options.get(name, "")) for name in ("nodelist", "exclude")]
    named, excluded = (set(() if "/" in each else hostnames(each)) for each in lists)
    amounts = as_sent(plan.spec.resources, _site_queue(plan.queue, config))
    fitting = {node.name for node in usable if fits(node, amounts)} - excluded
    if len(fitting) < workers or len(named & fitting) < min(len(named), workers):
        return False
    down = fitting & {node.name for node in usable if not node.available}
    # Slurm reads a list with a slash from that file, which may name any node.
    in_a_file = "nodefile" in options or "/" in "".join(lists)
    return len(fitting - down) < workers or bool(down if in_a_file else down & named)


def place(draft: Draft, unplaced: partial[Plan]) -> Plan:
    """Finishes the plan with where the job would run, and its price there.

    Slurm judges a whole script, so it is asked about a trial plan that assumes the partition which the job names.
    """
    cluster, options = draft.cluster, unplaced.keywords["directives"]
    queue, partition = draft.shown_queue, draft.partition.name if draft.partition else draft.named_partition
    factor = usage_factor(options.get("qos"), options.get("account"), cluster)
    plan: Plan = unplaced(queue, partition, *prices(draft.spec, draft.queue, partition, factor, cluster))
    spec, price, billed, packers = draft.spec, plan.price, plan.billed, None
    if draft.is_packed:
        from gateway.plan.packers import pack

        plan, packers = pack(draft, plan)
        spec = packers.spec
        price, billed = prices(spec, draft.queue, partition, factor, cluster)
    forecast = draft.lookup and draft.lookup.forecast(plan)
    if isinstance(forecast, WouldStart):
        if forecast.partition and forecast.partition not in (partition or "").split(","):
            partition = forecast.partition
            price, billed = prices(spec, _site_queue(queue, draft.config), partition, factor, cluster)
            queue = queue if queue in draft.config.site.queues else partition
        cpus = {"cpu": forecast.cpus or 0}
        price, billed = price.with_at_least(cpus), billed.with_at_least(cpus)
    if packers:
        price, billed = packers.sharing(price), packers.sharing(billed)
    _warn_of_qos_limit(draft, options, partition)
    return replace(plan, queue=queue, partition=partition, price=price, billed=billed, warnings=tuple(draft.warnings))


def _warn_of_qos_limit(draft: Draft, options: Mapping[str, Any], partition: str | None) -> None:
    """Without DenyOnLimit, sbatch takes a job that is longer than its QOS allows."""
    cluster = draft.cluster
    if not any(each.max_seconds for each in cluster.qos.values()):
        return
    own = options.get("qos") or cluster.usual_qos(options.get("account"))
    qos = wall_limiting(cluster.qos, own, cluster.partition(partition))
    if qos and qos.max_seconds and (time_limit(draft.spec.resources) or 0) > qos.max_seconds:
        limit = format_duration(qos.max_seconds)
        draft.warnings.append(f'the QOS "{qos.name}" allows {limit}, so the job may never start. Lower the timeout.')


def _site_queue(name: str | None, config: Config) -> Queue:
    return config.site.queues.get(name or "") or Queue.empty()
