"""Limits on how many jobs a user may queue. Any QOS or filter may hold one, so Slurm is asked what it takes."""

from bisect import bisect_left
from dataclasses import replace

from gateway.context import Context
from gateway.facts import Facts, or_else
from gateway.lifecycle.states import has_ended
from gateway.slurm.accounts import Association, charged
from gateway.slurm.sbatch import Doubtful, Limited, Rejected, Request
from gateway.util.programs import user_name


def room_for(context: Context, request: Request, most: int) -> int:
    """Returns how many tasks like this Slurm would take now, up to `most`."""

    def too_many(count: int) -> bool:
        return isinstance(context.slurm().test_only(of_size(request, count)), Limited | Doubtful)

    if not most or too_many(1):
        return 0
    return 1 + bisect_left(range(2, most + 1), True, key=too_many) if too_many(most) else most


def never_accepted(
    context: Context, request: Request, limit: Limited, account: str | None, partition: str | None
) -> Rejected | None:
    """The limit is 0 if the account says so, or if Slurm refuses one job of a user who has none."""
    slurm = context.slurm()

    def has_no_jobs() -> bool:
        return or_else(lambda: all(has_ended(row.state) for row in slurm.jobs()), False)

    # A wrapper may send jobs to a cluster whose queue we do not see.
    if any(each.submit_limit == 0 for each in charged_associations(context, account, partition)) or (
        limit.is_per_user
        and not slurm.is_wrapped()
        and has_no_jobs()
        and isinstance(slurm.test_only(of_size(request, 1)), Limited)
        and has_no_jobs()
    ):
        cure = "Choose another project or queue, or ask an administrator"
        return Rejected(f"your limit on queued jobs is 0 here. {cure}. (sbatch: {limit.message})")
    return None


def of_size(request: Request, tasks: int) -> Request:
    return replace(request, options=(*request.options, f"--array=0-{tasks - 1}"))


def charged_associations(context: Context, account: str | None, partition: str | None) -> list[Association]:
    return list(charged(Facts(context, fresh=True).associations, user_name(), account or "", partition))
