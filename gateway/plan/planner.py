"""Turns a request into plans, or into an error that lists everything wrong with it."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from gateway.errors import InputError
from gateway.plan.allocation import candidate_nodes, check_fit
from gateway.plan.batch_script import adopt_script
from gateway.plan.clusters import config_for, route_of
from gateway.plan.container import Recipes, check_command, check_passed_size, check_variables, plan_image, plan_path
from gateway.plan.defaults import draft_job
from gateway.plan.dependencies import check_clusters, check_conditions, parents_first
from gateway.plan.directives import (
    check_notify,
    directives,
    mail_directives,
    needs_driver,
    step_options,
    time_directive,
)
from gateway.plan.draft import ClusterView, Draft, Lookup
from gateway.plan.globs import check_late_glob
from gateway.plan.inputs import all_mounts, check_inputs
from gateway.plan.mounts import (
    dangling_warnings,
    links_in,
    plan_log_root,
    plan_workdir,
    refuse_writing_by_path,
)
from gateway.plan.outputs import plan_outputs
from gateway.plan.packing import check_packing, most_packers, packer_seconds
from gateway.plan.plan import Plan
from gateway.plan.prices import prices, usage_factor
from gateway.plan.queues import ceilings, check_limits, fitting_elsewhere, spell_out_allocation
from gateway.plan.recovery import recovery_settings
from gateway.plan.resources import check_launcher, processes_per_node
from gateway.plan.sweep import follow_sweeps, plan_matrix
from gateway.plan.visibility import plan_public_root
from gateway.site.config import Config
from gateway.spec.layers import blame
from gateway.spec.request import JobRequest, RunRequest
from gateway.spec.sections import MAX_TASKS
from gateway.store.secrets import Secrets

log = logging.getLogger("gateway")


def plan_run(
    request: RunRequest,
    config: Config,
    cluster: ClusterView | None = None,
    lookup: Lookup | None = None,
    *,
    quiet: bool = False,
) -> list[Plan]:
    """`quiet` leaves the warnings on the plans, and logs none."""
    drafts, tasks = [], 0
    clusters: dict[str | None, tuple[Config, ClusterView]] = {}
    for job in request.jobs:
        if (route := route_of(job, config)) not in clusters:
            view = _view_of(route, lookup, job, config) if route else cluster
            clusters[route] = config_for(route, config), view or ClusterView()
        drafts.append(draft_job(job, route, *clusters[route], lookup))
        check_conditions(drafts[-1])
        if (tasks := plan_matrix(drafts[-1], clusters[route][0], tasks)) > MAX_TASKS:
            _raise_problems(request, drafts)
    drafts = parents_first(drafts, pipeline=request.pipeline)
    check_clusters(drafts)
    follow_sweeps(drafts)
    check_inputs(drafts)
    if request.notify and lookup and (missing := lookup.missing_secret(request.notify.webhook_secret)):
        drafts[0].problems.append(request.jobs[0].own.document.problem(("notify", "webhook_secret"), missing))
    recipes: Recipes = {}
    links = cache(links_in)
    plans = [_plan(draft, *clusters[draft.route], recipes, links) for draft in drafts]
    _raise_problems(request, drafts)
    if not quiet:
        log_warnings(plans)
    return plans


def _view_of(route: str, lookup: Lookup | None, job: JobRequest, config: Config) -> ClusterView | None:
    try:
        return lookup.cluster(route) if lookup else None
    except InputError as error:
        raise InputError(blame([config.personal, *job.layers], ("cluster",), str(error), job.own)) from None


def log_warnings(plans: Sequence[Plan]) -> None:
    """Jobs that share their defaults share their warnings."""
    for warning, name in {each: plan.spec.name for plan in reversed(plans) for each in plan.warnings}.items():
        log.warning("%s: %s", name, warning)


def _raise_problems(request: RunRequest, drafts: Sequence[Draft]) -> None:
    if problems := [*request.problems, *(problem for draft in drafts for problem in draft.problems)]:
        raise InputError(*sorted(problems, key=lambda problem: (len(problem.place), problem.place)))


def _plan(
    draft: Draft, config: Config, cluster: ClusterView, recipes: Recipes, links: Callable[[Path], list[str]]
) -> Plan:
    if script := draft.request.script:
        scripts_options = adopt_script(draft, script, config, cluster)
    else:
        spell_out_allocation(draft, config, cluster)
    spec, site = draft.spec, config.site
    check_limits(draft, config, cluster)
    nodes = candidate_nodes(draft, cluster)
    if not script:  # Slurm is asked about that.
        check_fit(draft, nodes, cluster, lambda: fitting_elsewhere(draft, config, cluster))
    check_variables(draft)
    check_command(draft)
    check_launcher(draft)
    check_packing(draft)
    if spec.keep_alive and not spec.resources.timeout:
        draft.refuse(("keep_alive",), 'would hold its nodes for ever. Add a time limit, like "timeout: 2h".')
    check_notify(draft)
    if "gpu_type" in draft.request.data.get("resources", {}) and spec.resources.gpu is None:
        draft.warnings.append("gpu_type has no effect without gpu, the number of GPUs.")
    gpu_flag = {"nvidia": "--nv", "amd": "--rocm"}[draft.queue.gpu_vendor]
    refuse_writing_by_path(draft, config)
    planned = all_mounts(draft, config, must_exist=bool(draft.lookup))
    mounts = tuple(mount for mount in planned if mount.target.startswith("/"))
    image, recipe = plan_image(draft, config, recipes)
    if image and spec.base != "none":
        draft.warnings += dangling_warnings(links(draft.base), draft.base, mounts)
    options = scripts_options if script else directives(draft, site.projects, nodes, cluster)
    options |= {name: value for name, value in mail_directives(spec.notify).items() if name not in options}
    if draft.is_packed:
        longest, _ = ceilings(draft.queue, draft.partition, config.groups).get("timeout", (None, None))
        options |= time_directive(packer_seconds(draft, options, longest, cluster))
    partition = draft.partition.name if draft.partition else draft.named_partition
    factor = usage_factor(options.get("qos"), options.get("account"), cluster)
    price, billed = prices(spec, draft.queue, partition, factor, cluster)
    for_the_node = {
        "gpu_vendor": draft.queue.gpu_vendor if "gpu_vendor" in draft.queue.model_fields_set else None,
        "passed_on": [*site.container.pass_variables, *draft.queue.container.pass_variables],
        "step_options": step_options(draft),
        "own_record": None if image else config.as_variables(),
    }
    environment = {} if script else site.container.environment | draft.queue.container.environment
    environment |= spec.params | spec.environment
    check_passed_size(draft, environment, draft.matrix)
    check_late_glob(draft, mounts)
    return Plan(
        spec=spec,
        requested=draft.request.data,
        base=draft.base,
        queue=draft.shown_queue,
        partition=partition,
        image=image,
        recipe=recipe,
        mounts=mounts,
        home_mounts=tuple(sorted((each for each in planned if each not in mounts), key=lambda each: f"{each.target}/")),
        path=plan_path(draft),
        outputs=plan_outputs(draft, mounts),
        workdir=plan_workdir(draft),
        log_root=plan_log_root(draft),
        public_root=plan_public_root(draft, config),
        collect_logs=site.logs.collect if spec.logs.collect is None else spec.logs.collect,
        directives=options,
        # Where nodes declare no disk Slurm refuses --tmp outright, and the job's own check on the node stands alone.
        cluster_options=(f"--tmp={disk}M",)
        if (disk := spec.resources.disk) and any(node.disk_mb for node in nodes)
        else (),
        features=recovery_settings(draft, ceilings(draft.queue, None, config.groups))
        | {name: value for name, value in for_the_node.items() if value},
        price=price,
        billed=billed,
        environment=environment,
        processes=processes_per_node(spec),
        mpi=draft.queue.mpi,
        secret_files=_secret_files(draft, Secrets(config.home)),
        matrix=draft.matrix,
        packers=most_packers(draft, nodes, cluster),
        earlier=draft.earlier,
        gpu_flag=gpu_flag if spec.resources.gpu or needs_driver(options) else None,
        scratch_root=site.paths.scratch,
        apptainer=site.apptainer.path,
        setup=() if script else tuple(site.apptainer.setup),
        script=script,
        route=draft.route,
        files=draft.request.files,
        warnings=tuple(draft.warnings),
        doubts=tuple(draft.doubts),
    )


def _secret_files(draft: Draft, secrets: Secrets) -> dict[str, Path]:
    for variable, name in draft.spec.secrets.items():
        if variable in draft.spec.environment:
            draft.refuse(("secrets", variable), "is also set under environment. Keep one.")
        if variable == "HOME":
            draft.refuse(
                ("secrets", variable), "cannot hold a secret, since it becomes an argument. Choose another name."
            )
        draft.require_secret(("secrets", variable), name)
    return {variable: secrets.path(name) for variable, name in draft.spec.secrets.items()}
