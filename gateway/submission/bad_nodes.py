"""Keeps a retry by hand off the nodes that failed the try before it."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.context import Context
from gateway.lifecycle.evidence import Verdicts
from gateway.lifecycle.nodes import MAY_BE_THE_NODES, suspects
from gateway.plan.plan import Plan
from gateway.slurm.sbatch import WouldStart
from gateway.store.tables import AttemptRow, JobRow
from gateway.submission.planning import trial_request

_MOST_AVOIDED = 8


def nodes_to_avoid(job: JobRow, attempts: Sequence[AttemptRow], tasks: Verdicts) -> list[str]:
    """Returns the likeliest first. A sweep that has failed on several nodes alike avoids none of them."""
    ends = [each.current for each in tasks.values()] if job.layout.is_sweep else attempts[-1:]
    last = {end.node for end in ends if end.node and end.reason in MAY_BE_THE_NODES}
    found = [*suspects(job.files.node_histories()), *(last if len(last) == 1 else ()), *job.files.unfit_nodes()]
    return list(dict.fromkeys(found))[:_MOST_AVOIDED]


def keeping_off(context: Context, plan: Plan, nodes: Sequence[str]) -> Plan:
    """Excludes as many of them as Slurm says leave enough others in service. The job's own fields stay as they are."""
    given = [plan.directives["exclude"]] if plan.directives.get("exclude") else []
    for count in range(len(nodes), 0, -1):
        trial = replace(
            plan, cluster_options=(*plan.cluster_options, f"--exclude={','.join([*given, *nodes[:count]])}")
        )
        with trial_request(trial, context.config) as request:
            if isinstance(context.on(plan.route).slurm().test_only(request), WouldStart):
                return trial
    return plan
