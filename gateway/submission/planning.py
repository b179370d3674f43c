"""Gathers the facts that a plan needs from the record and from Slurm, and asks Slurm what it would do with a plan."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, Problem, log
from gateway.facts import Facts, or_else, require_cluster
from gateway.lifecycle.states import ACTIVE
from gateway.plan.draft import ClusterView
from gateway.plan.forecast import fits_no_node, is_final, needs_forecast, refusal_of, waits_for_repairs
from gateway.plan.plan import Plan
from gateway.plan.planner import log_warnings, plan_run
from gateway.plan.script import preview_script
from gateway.plan.sweep import largest_array
from gateway.reconcile.limits import charged_associations, never_accepted, of_size, room_for
from gateway.reconcile.refresh import refresh
from gateway.site.config import Config
from gateway.slurm.sbatch import Forecast, Limited, Request, WouldStart
from gateway.spec.matrix import Matrix
from gateway.spec.request import RunRequest
from gateway.store import queries
from gateway.store.archive import adopt_matches
from gateway.submission.budgets import account_variable

_IGNORED_VARIABLES = {"partition": "queue", "qos": "slurm.qos", "reservation": "slurm.reservation"}


def plan_on_cluster(context: Context, request: RunRequest, *, quiet: bool = False, dry: bool = False) -> list[Plan]:
    """With the controller down the queue is taken on trust, so that the job can still be recorded.

    `dry` also refuses what sbatch itself would, since nothing will be submitted.
    """
    lookup = _Lookup(context, dry=dry, fresh=dry)
    try:
        plans = lookup.plan(request)
    except InputError:
        if not any(each.any_kept for each in lookup.facts.values()):
            raise
        plans = _Lookup(context, dry=dry, fresh=True).plan(request)  # What was kept never causes a refusal.
    if not quiet:
        log_warnings(plans)
        _warn_of_ignored_variables(plans)
    return plans


class _Lookup:
    """Implements the planner's `Lookup`. A fact is fetched when it is needed, since most jobs need few."""

    def __init__(self, context: Context, *, dry: bool, fresh: bool) -> None:
        self._context = context
        self._dry = dry
        self._fresh = fresh
        self.facts: dict[str | None, Facts] = {}
        self._jobs: dict[str, list[str]] = {}
        self._forecasts: dict[object, Forecast] = {}
        self._refusals: list[Problem | str] = []

    def plan(self, request: RunRequest) -> list[Plan]:
        plans = plan_run(request, self._context.whole_config, self.cluster(None), self, quiet=True)
        if self._refusals:
            raise InputError(*self._refusals)
        return plans

    def cluster(self, route: str | None) -> ClusterView:
        if route not in self.facts:
            self.facts[route] = Facts(self._context.on(route), fresh=self._fresh)
            if route and not self.facts[route].partitions:
                require_cluster(self._context.on(route))
        return self.facts[route].view()

    def jobs(self, reference: str) -> list[str]:
        if reference not in self._jobs:
            job_ids = self._context.resolve([reference])
            for job in self._context.load(job_ids):
                if job.state in ACTIVE and job.cluster != self._context.cluster:
                    raise InputError(f'{job.id} is active on another cluster, "{job.cluster}". Wait for it first.')
            self._jobs[reference] = job_ids
        return self._jobs[reference]

    def matrix(self, job_id: str) -> Matrix:
        with self._context.database.transaction() as session:
            job, submission = queries.result_of(session, job_id)
            if job.layout.awaits_matches:
                adopt_matches(job, submission)
            return submission.sweep

    def active_routes(self, job_ids: Sequence[str]) -> set[str | None]:
        context = self._context
        uses_other_clusters = len(self.facts) > 1
        jobs = context.load(job_ids)
        if uses_other_clusters or any(job.routed_to for job in jobs):
            refresh(context, job_ids)
            jobs = context.load(job_ids)
        if not uses_other_clusters and context.slurm().is_wrapped():
            return set()  # A site's sbatch may send the new job where it has sent these.
        return {job.routed_to for job in jobs if job.state in ACTIVE}

    def forecast(self, trial: Plan) -> Forecast | None:
        """Slurm is asked where a filter or a QOS has a say. Jobs that are alike share its answer."""
        cluster = self.cluster(trial.route)
        if not (cluster.partitions and (self._dry or needs_forecast(trial, cluster))):
            return None
        forecast = self._ask(trial)
        self._refusals += refusal_of(trial, forecast, dry=self._dry)
        return forecast

    def would_reject(self, trial: Plan) -> bool:
        return bool(self.cluster(trial.route).partitions) and is_final(self._ask(trial))

    def _ask(self, trial: Plan) -> Forecast:
        if (key := (*trial.directives.items(), trial.cluster_options, trial.route)) not in self._forecasts:
            self._forecasts[key] = _forecast(self._context.on(trial.route), trial)
        return self._forecasts[key]


def _forecast(context: Context, plan: Plan) -> Forecast:
    with trial_request(plan, context.config) as request:
        forecast = context.slurm().test_only(request)
        if plan.doubts or not fits_no_node(forecast):
            return forecast
        if waits_for_repairs(plan, context.config, or_else(context.slurm().nodes, [])):
            return WouldStart()
        # Nodes may have come back between the two looks, as all do soon after the controller starts.
        return context.slurm().test_only(request)


def _warn_of_ignored_variables(plans: Sequence[Plan]) -> None:
    for option, field in _IGNORED_VARIABLES.items():
        value = os.environ.get(variable := f"SBATCH_{option.upper()}")
        if value and any(plan.directives.get(option) != value for plan in plans):
            log.warning("%s=%s is ignored. Set %s in the job, or in your personal defaults.", variable, value, field)


@contextmanager
def trial_request(plan: Plan, config: Config) -> Iterator[Request]:
    """Makes a request for `sbatch --test-only`, with one task of a sweep."""
    with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as script:
        script.write(preview_script(plan, config))
        script.flush()
        options = (*plan.cluster_options, *(["--array=0-0"] if plan.matrix else ()))
        yield Request(plan.name, Path(script.name), options, account=account_variable(plan))


def held_back(
    context: Context, plans: Sequence[Plan], accounts: Mapping[str, str | None], only_tasks: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """Tells a dry run how many of each job's tasks would have to wait for room, by its name."""
    alike: dict[tuple[str | None, ...], list[Plan]] = defaultdict(list)
    for plan in plans:
        alike[plan.route, plan.queue, accounts[plan.name]].append(plan)
    found = {}
    least = {plan.name: 1 if plan.packers else len(only_tasks.get(plan.name, plan.matrix.indexes)) for plan in plans}
    for (route, _, account), group in alike.items():
        room = _room_now(context.on(route), group[0], account, sum(least[plan.name] for plan in group))
        for plan in group:
            found[plan.name] = max(least[plan.name] - room, 0)
            room = max(room - least[plan.name], 0)
    return found


def _room_now(context: Context, plan: Plan, account: str | None, wanted: int) -> int:
    try:
        most = min(wanted, largest_array(or_else(context.slurm().settings, {}))) if wanted > 1 else 1
    except InputError:  # There are no arrays to ask with.
        most = 1
    with trial_request(plan, context.config) as request:
        if isinstance(limit := context.slurm().test_only(of_size(request, most)), Limited):
            if never := never_accepted(context, request, limit, account, plan.partition):
                raise InputError(f"{plan.name}: Slurm would reject the job: {never.message}")
            return room_for(context, request, most - 1)
    # Beyond the size of one array, only the account's own limits can be known.
    known = charged_associations(context, account, plan.partition) if wanted > most else ()
    return min([wanted, *(max(most, each.submit_limit - each.submitted) for each in known if each.submit_limit)])
