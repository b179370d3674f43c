"""Sizes a sweep's packers again, where a submit limit or a retry leaves it fewer than were planned."""

from dataclasses import asdict, replace

from gateway.context import Context
from gateway.facts import Facts
from gateway.plan.allocation import prices
from gateway.plan.directives import disk_options
from gateway.plan.forecast import is_final
from gateway.plan.packers import packer_directives, sizer_for
from gateway.reconcile.limits import of_size
from gateway.site.model import Queue
from gateway.site.tariff import Price
from gateway.slurm.sbatch import Request
from gateway.spec.job import JobSpec
from gateway.store.tables import JobRow, SubmissionRow

_SIZED_FIELDS = ("name", "resources", "slurm", "retries", "max_parallel", "priority")


def resize(context: Context, job: JobRow, submission: SubmissionRow, request: Request) -> tuple[str, ...]:
    """Returns options that override the script's, and gives the job the number and the price of such packers.

    It goes by the job's record alone, so that any later command can do the same.
    """
    price, tasks = Price.from_dict(job.price), None if job.layout.awaits_matches else job.size
    is_as_planned = job.packers == price.packers and not job.files.packer_count()
    # A sweep that an earlier release recorded has no slots.
    if not price.packers or (is_as_planned and tasks in (None, submission.sweep.count)):
        return ()
    config, cluster = context.config, Facts(context).view()
    spec = JobSpec.model_validate({name: submission.spec[name] for name in _SIZED_FIELDS})
    queue = config.site.queues.get(job.queue or "") or Queue.empty()
    priority = queue.priorities.get(spec.priority)
    qos = spec.slurm.get("qos") or (priority and priority.qos) or queue.slurm.get("qos") or queue.qos
    named = {"qos": qos, "account": job.account}
    sizer = sizer_for(spec, queue, job.partition, cluster, config, submission.requested, named)
    packers = sizer.packers(tasks, job.packers)
    directives = packer_directives(sizer, packers, tasks, config, named)
    options = tuple(f"--{name}={value}" for name, value in directives.items() if value)
    options += disk_options(packers.spec.resources, sizer.nodes)
    trial = of_size(replace(request, options=request.options + options), 1)
    if not sizer.nodes or is_final(context.slurm().test_only(trial)):
        at_once = min(price.at_once, job.packers * price.slots)
        job.price = asdict(replace(price, packers=job.packers, at_once=at_once))
        return ()
    resized, _ = prices(packers.spec, queue, job.partition, price.tariff.usage_factor, cluster)
    job.packers, job.price = packers.number, asdict(packers.sharing(replace(price, request=resized.request)))
    return options
