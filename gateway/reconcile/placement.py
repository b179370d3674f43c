"""Reads back where Slurm has put a job, since a filter may change its partition, QOS, account and size."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from gateway.context import Context
from gateway.facts import Facts
from gateway.plan.allocation import prices, usage_factor
from gateway.site.model import Queue
from gateway.site.tariff import Price
from gateway.slurm.rows import QueueRow
from gateway.spec.job import JobSpec
from gateway.store import queries
from gateway.store.tables import JobRow

_PRICED_FIELDS = ("name", "resources", "workers", "launcher", "slurm")


def placements(context: Context, found: Iterable[tuple[JobRow, QueueRow]]) -> dict[str, dict[str, Any]]:
    """Returns the fields of each job's row as Slurm has them, by its id."""
    facts = cache(lambda route: Facts(context.on(route)))
    return {job.id: _placement(context, job, row, facts(job.routed_to)) for job, row in found}


def _placement(context: Context, job: JobRow, row: QueueRow, cluster: Facts) -> dict[str, Any]:
    site = context.whole_config.site
    price = Price.from_dict(job.price)
    moved = row.partition not in (job.partition, *(job.partition or "").split(","))
    if (moved or row.qos != job.qos) and cluster.partitions:
        factor = usage_factor(row.qos, row.account, cluster)
        if moved:
            _, submission = context.read(queries.job_and_submission, job.id)
            spec = JobSpec.model_validate({name: submission.spec[name] for name in _PRICED_FIELDS})
            there, _ = prices(spec, site.queues.get(job.queue or "") or Queue.empty(), row.partition, factor, cluster)
            price = replace(there, packers=price.packers, at_once=price.at_once)
        price = replace(price, tariff=replace(price.tariff, usage_factor=factor))
    asked = {name: amount for name, amount in row.resources.items() if name in ("cpu", "mem", "gres/gpu")}
    time_limit = None if job.layout.is_packed else row.time_limit
    price = replace(price.with_at_least(asked), time_limit=time_limit or price.time_limit)
    queue = job.queue if job.queue in site.queues else row.partition
    known = {"partition": row.partition, "queue": queue, "qos": row.qos, "account": row.account or job.account}
    return known | {"price": asdict(price)}
