"""Asks Slurm what it would do with planned jobs: for a forecast, and for what a submit limit would hold back."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.facts import or_else
from gateway.plan.plan import Plan
from gateway.plan.script import preview_script
from gateway.plan.sweep import largest_array
from gateway.reconcile.limits import charged_associations, never_accepted, of_size, room_for
from gateway.site.config import Config
from gateway.slurm.sbatch import Limited, Request
from gateway.submission.budgets import account_variable


@contextmanager
def trial_request(plan: Plan, config: Config) -> Iterator[Request]:
    """Makes a request for `sbatch --test-only`, with one task of a sweep."""
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as script:
        script.write(preview_script(plan, config))
        script.flush()
        options = (*plan.cluster_options, *(["--array=0-0"] if plan.matrix else ()))
        yield Request(plan.spec.name, Path(script.name), options, account=account_variable(plan))


def held_back(context: Context, plans: Sequence[Plan], accounts: Mapping[str, str | None]) -> dict[str, int]:
    """Tells a dry run how many of each job's tasks would have to wait for room, by its name."""
    alike: dict[tuple[str | None, ...], list[Plan]] = defaultdict(list)
    for plan in plans:
        alike[plan.route, plan.queue, accounts[plan.spec.name]].append(plan)
    found = {}
    for (route, _, account), group in alike.items():
        room = _room_now(context.on(route), group[0], account, sum(_least_jobs(plan) for plan in group))
        for plan in group:
            found[plan.spec.name] = max(_least_jobs(plan) - room, 0)
            room = max(room - _least_jobs(plan), 0)
    return found


def _least_jobs(plan: Plan) -> int:
    return 1 if plan.packers else plan.matrix.count


def _room_now(context: Context, plan: Plan, account: str | None, wanted: int) -> int:
    try:
        most = min(wanted, largest_array(or_else(context.slurm().settings, {}))) if wanted > 1 else 1
    except InputError:  # There are no arrays to ask with.
        most = 1
    with trial_request(plan, context.config) as request:
        if isinstance(limit := context.slurm().test_only(of_size(request, most)), Limited):
            if never := never_accepted(context, request, limit, account, plan.partition):
                raise InputError(f"{plan.spec.name}: Slurm would reject the job: {never.message}")
            return room_for(context, request, most - 1)
    # Beyond the size of one array, only the account's own limits can be known.
    known = charged_associations(context, account, plan.partition) if wanted > most else ()
    return min([wanted, *(max(most, each.submit_limit - each.submitted) for each in known if each.submit_limit)])
