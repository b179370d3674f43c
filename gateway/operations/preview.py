"""What a submission would be, without Slurm or the database."""

from gateway.ids import PLACEHOLDER, new_id
from gateway.jobs import Cost, Preview
from gateway.plan.inputs import with_inputs
from gateway.plan.plan import Plan
from gateway.plan.resources import describe_request
from gateway.plan.script import render_script
from gateway.plan.snapshot import on_snapshot
from gateway.plan.sweep import task_count
from gateway.site.config import Config


def preview_script(plan: Plan, config: Config) -> str:
    """The script that `submit` sends, but for the random part of the job's id."""
    parents = {each.job: plan.earlier.get(each.job, [new_id(each.job, PLACEHOLDER)])[0] for each in plan.spec.inputs}
    plan = with_inputs(plan, {name: config.jobs_dir / job_id for name, job_id in parents.items()})
    if plan.spec.base == "snapshot":
        plan = on_snapshot(plan, config.snapshots_dir / f"{new_id('run', PLACEHOLDER)}.0")
    return render_script(plan, config.jobs_dir / new_id(plan.spec.name, PLACEHOLDER), config.templates_dir)


def preview(plan: Plan, config: Config) -> Preview:
    estimate = plan.price.at_most(task_count(plan.matrix))
    return Preview(
        name=plan.spec.name,
        queue=plan.queue,
        summary=describe_request(plan),
        spec=plan.spec.model_dump(mode="json"),
        script=preview_script(plan, config),
        cost=Cost(spent=0, estimated_total=None if estimate is None else round(estimate, 6)),
    )
