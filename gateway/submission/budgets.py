"""Budgets are Slurm's GrpTRESMins on billing. Slurm enforces them; this explains them before a job waits in vain."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized

from gateway.context import Context
from gateway.errors import InputError, about
from gateway.facts import Facts
from gateway.plan.plan import Plan
from gateway.results import Budget
from gateway.site.model import Site
from gateway.slurm.accounts import Association, charged, default_account
from gateway.util.programs import user_name
from gateway.util.units import format_amount


def budget_of(association: Association, site: Site) -> Budget:
    limit, used = association.limit, association.used
    charging = {name: (each.account or "").lower() for name, each in site.projects.items()}
    return Budget(
        account=association.account,
        user=association.user,
        projects=[name for name, account in charging.items() if account == association.account],
        limit=None if limit is None else round(limit / 60, 4),
        used=round(used / 60, 4),
        reserved=round(association.reserved / 60, 4),
        balance=None if limit is None else round(max(0, limit - used) / 60, 4),
    )


def own_budgets(context: Context) -> list[Budget]:
    """Returns each of the user's accounts, and any other budget that their jobs count against."""
    user = user_name()
    known = context.slurm().associations(user)
    mine = {each.account for each in known if each.user == user}
    chains = (charged(known, user, each.account, each.partition) for each in known if each.user == user)
    found = dict.fromkeys(each for chain in chains for each in chain)
    # Where the site hides the account itself, the user's share stands for it.
    own_rows = {each.account: each for each in reversed(found) if each.account in mine}
    own_rows |= {each.account: each for each in found if each.user is None and each.account in mine}
    shown = (each for each in found if each.limit is not None or each in own_rows.values())
    return [budget_of(each, context.config.site) for each in shown]


def tightest_budget(known: Sequence[Association], plan: Plan, site: Site) -> Budget | None:
    budgets = [budget_of(each, site) for each in _limits(known, plan)]
    return min(budgets, key=lambda each: each.balance or 0, default=None)


def charge_accounts(context: Context, plans: Sequence[Plan], only_tasks: Mapping[str, Sized]) -> dict[str, str | None]:
    """Returns each job's account, by name. Refuses a run that a budget cannot cover to its time limits."""
    # Where no plan has Slurm's rates, it has just failed to answer.
    answering = {plan.route for plan in plans if plan.billed.tariff.weights}
    known = {route: Facts(context.on(route)).associations for route in answering}
    needs: dict[tuple[str | None, Association], float] = defaultdict(float)
    for plan in plans:
        tasks = len(only_tasks.get(plan.name, ())) or plan.matrix.count or 1
        for association in _limits(known.get(plan.route, ()), plan):
            needs[plan.route, association] += plan.billed.at_most(tasks) or 0
    for (route, association), need in needs.items():
        budget = budget_of(association, context.config.site)
        if need > (budget.balance or 0) + 1e-4 or not budget.balance:
            with about("resources.timeout" if budget.balance else "project"):
                raise InputError(_refusal(budget, need, [plan for plan in plans if plan.route == route]))
    return {plan.name: _account(known.get(plan.route, ()), plan) for plan in plans}


def account_variable(plan: Plan) -> str | None:
    """Some sites rely on this variable, but it would beat the script's own directive."""
    return None if plan.directives.get("account") else os.environ.get("SBATCH_ACCOUNT") or None


def _account(known: Sequence[Association], plan: Plan) -> str | None:
    named = plan.directives.get("account") or account_variable(plan)
    return named.lower() if named else default_account(known, user_name())


def _limits(known: Sequence[Association], plan: Plan) -> list[Association]:
    account = _account(known, plan)
    if not any(each.user and each.account == account for each in known):
        return []  # Slurm will refuse the account, and say so.
    return [each for each in charged(known, user_name(), account or "", plan.partition) if each.limit is not None]


def _refusal(budget: Budget, need: float, plans: Sequence[Plan]) -> str:
    what = plans[0].name if len(plans) == 1 else "This run"
    cost = f"may cost {format_amount(need)} tokens" if need else "has no time limit"
    whose = f'your share of account "{budget.account}"' if budget.user else f'account "{budget.account}"'
    cure = "Lower resources.timeout or the resources, or ask" if budget.balance else "Choose another project, or ask"
    left = f"{format_amount(budget.balance or 0)} left of {format_amount(budget.limit or 0)}"
    return f"{what} {cost}, but {whose} has {left}. {cure} the site's admin for more."
