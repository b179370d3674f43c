"""Limits on how many jobs a user may queue. Any QOS or filter may hold one, so Slurm is asked what it takes."""

import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.lifecycle.states import has_ended
from gateway.plan.plan import Plan
from gateway.plan.script import preview_script
from gateway.plan.sweep import largest_array
from gateway.site.config import Config
from gateway.slurm.accounts import Association, charged
from gateway.slurm.sbatch import Doubtful, Limited, Rejected, Request
from gateway.submission.budgets import account_variable
from gateway.submission.facts import Facts, or_else
from gateway.util.programs import user_name


@contextmanager
def trial_request(plan: Plan, config: Config) -> Iterator[Request]:
    """For `sbatch --test-only`. Of a sweep it has one task."""
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as script:
        script.write(preview_script(plan, config))
        script.flush()
        options = (*plan.cluster_options, *(["--array=0-0"] if plan.matrix else ()))
        yield Request(plan.spec.name, Path(script.name), options, account=account_variable(plan))


def room_for(context: Context, request: Request, most: int) -> int:
    """How many tasks like this Slurm would take now, up to `most`."""

    def too_many(count: int) -> bool:
        return isinstance(context.slurm().test_only(_of_size(request, count)), Limited | Doubtful)

    if not most or too_many(1):
        return 0
    return 1 + bisect_left(range(2, most + 1), True, key=too_many) if too_many(most) else most


def never_accepted(
    context: Context, request: Request, limit: Limited, account: str | None, partition: str | None
) -> Rejected | None:
    """Whether the limit is 0: the account says so, or it refuses one job of a user who has none."""
    slurm = context.slurm()

    def has_no_jobs() -> bool:
        return or_else(lambda: all(has_ended(row.state) for row in slurm.jobs()), False)

    # A wrapper may send jobs to a cluster whose queue we do not see.
    if any(each.submit_limit == 0 for each in _charged(context, account, partition)) or (
        limit.is_per_user
        and not slurm.is_wrapped()
        and has_no_jobs()
        and isinstance(slurm.test_only(_of_size(request, 1)), Limited)
        and has_no_jobs()
    ):
        cure = "Choose another project or queue, or ask an administrator"
        return Rejected(f"your limit on queued jobs is 0 here. {cure}. (sbatch: {limit.message})")
    return None


def held_back(context: Context, plans: Sequence[Plan], accounts: Mapping[str, str | None]) -> dict[str, int]:
    """For a dry run: how many of each job's tasks would have to wait for room, by its name."""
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
        if isinstance(limit := context.slurm().test_only(_of_size(request, most)), Limited):
            if never := never_accepted(context, request, limit, account, plan.partition):
                raise InputError(f"{plan.spec.name}: Slurm would reject the job: {never.message}")
            return room_for(context, request, most - 1)
    # Beyond the size of one array, only the account's own limits can be known.
    known = _charged(context, account, plan.partition) if wanted > most else ()
    return min([wanted, *(max(most, each.submit_limit - each.submitted) for each in known if each.submit_limit)])


def _of_size(request: Request, tasks: int) -> Request:
    return replace(request, options=(*request.options, f"--array=0-{tasks - 1}"))


def _charged(context: Context, account: str | None, partition: str | None) -> list[Association]:
    return list(charged(Facts(context, fresh=True).associations(), user_name(), account or "", partition))
