"""Turns a request into plans, or into an error that lists everything wrong with it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from gateway.errors import InputError, log
from gateway.plan import container, directives, mounts, packing, queues, sweep
from gateway.plan.allocation import candidate_nodes
from gateway.plan.clusters import config_for, route_of
from gateway.plan.defaults import apply_defaults
from gateway.plan.dependencies import check_clusters, check_conditions, parents_first
from gateway.plan.draft import ClusterView, Draft, Lookup
from gateway.plan.forecast import place
from gateway.plan.inputs import check_inputs
from gateway.plan.outputs import plan_outputs
from gateway.plan.plan import Plan
from gateway.plan.recovery import recovery_settings
from gateway.plan.resources import check_launcher, processes_per_node
from gateway.site.config import Config
from gateway.spec.layers import blame
from gateway.spec.request import JobRequest, RunRequest
from gateway.spec.sections import MAX_TASKS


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
        draft = Draft(job, route, *clusters[route], lookup)
        drafts.append(draft)
        apply_defaults(draft)
        check_conditions(draft)
        if (tasks := sweep.plan_matrix(draft, tasks)) > MAX_TASKS:
            _raise_problems(request, drafts)
    drafts = parents_first(drafts, pipeline=request.pipeline)
    check_clusters(drafts)
    sweep.follow_sweeps(drafts)
    check_inputs(drafts)
    if request.notify and lookup and (missing := lookup.missing_secret(request.notify.webhook_secret)):
        drafts[0].problems.append(request.jobs[0].own.document.problem(("notify", "webhook_secret"), missing))
    recipes: container.Recipes = {}
    links = cache(mounts.links_in)
    unplaced = [_work_out(draft, recipes, links) for draft in drafts]
    _raise_problems(request, drafts)
    plans = list(map(place, drafts, unplaced))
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


def _work_out(draft: Draft, recipes: container.Recipes, links: Callable[[Path], list[str]]) -> partial[Plan]:
    """Checks the job, and works out all of its plan but its place, which `place` adds once the run is sound."""
    if script := draft.request.script:
        from gateway.plan.batch_script import adopt_script

        scripts_options = adopt_script(draft, script)
    else:
        queues.spell_out_allocation(draft)
    spec, site, queue = draft.spec, draft.config.site, draft.queue
    queues.check_limits(draft)
    nodes = candidate_nodes(draft)
    if not script:  # Slurm is asked about that.
        queues.check_fit(draft, nodes)
    container.check_variables(draft)
    container.check_command(draft)
    check_launcher(draft)
    packing.check_packing(draft)
    directives.check_notify(draft)
    if "gpu_type" in draft.request.data.get("resources", {}) and spec.resources.gpu is None:
        draft.warnings.append("gpu_type has no effect without gpu, the number of GPUs.")
    mounts.refuse_writing_by_path(draft)
    all_mounts = mounts.plan_mounts(draft)
    absolute = tuple(mount for mount in all_mounts if mount.target.startswith("/"))
    in_home = sorted((mount for mount in all_mounts if mount not in absolute), key=lambda mount: f"{mount.target}/")
    image, recipe = container.plan_image(draft, recipes)
    if image and spec.base != "none":
        draft.warnings += mounts.dangling_warnings(links(draft.base), draft.base, absolute)
    options = scripts_options if script else directives.directives(draft, nodes)
    options |= {name: value for name, value in directives.mail_directives(spec.notify).items() if name not in options}
    if draft.is_packed:
        options |= directives.time_directive(packing.packer_seconds(draft, options))
    features = recovery_settings(draft) | {
        "gpu_vendor": queue.gpu_vendor if "gpu_vendor" in queue.model_fields_set else None,
        "passed_on": [*site.container.pass_variables, *queue.container.pass_variables],
        "step_options": directives.step_options(draft),
        "own_record": None if image else draft.config.as_variables(),
    }
    environment = {} if script else site.container.environment | queue.container.environment
    environment |= spec.params | spec.environment
    container.check_passed_size(draft, environment)
    sweep.check_late_glob(draft, absolute)
    # Where nodes declare no disk Slurm refuses --tmp outright, and the job's own check on the node stands alone.
    asks_for_disk = spec.resources.disk and any(node.disk_mb for node in nodes)
    uses_gpus = spec.resources.gpu or directives.needs_driver(options)
    return partial(
        Plan,
        spec=spec,
        requested=draft.request.data,
        base=draft.base,
        image=image,
        recipe=recipe,
        mounts=absolute,
        home_mounts=tuple(in_home),
        path=container.plan_path(draft),
        outputs=plan_outputs(draft, absolute),
        workdir=mounts.plan_workdir(draft),
        log_root=mounts.plan_log_root(draft),
        public_root=mounts.plan_public_root(draft),
        collect_logs=site.logs.collect if spec.logs.collect is None else spec.logs.collect,
        directives=options,
        cluster_options=(f"--tmp={spec.resources.disk}M",) if asks_for_disk else (),
        features={name: value for name, value in features.items() if value},
        environment=environment,
        processes=processes_per_node(spec),
        mpi=queue.mpi,
        secret_files=container.plan_secret_files(draft),
        matrix=draft.matrix,
        packers=packing.most_packers(draft, nodes),
        earlier=draft.earlier,
        gpu_flag={"nvidia": "--nv", "amd": "--rocm"}[queue.gpu_vendor] if uses_gpus else None,
        scratch_root=site.paths.scratch,
        apptainer=site.apptainer.path,
        setup=() if script else tuple(site.apptainer.setup),
        script=script,
        route=draft.route,
        files=draft.request.files,
        doubts=tuple(draft.doubts),
    )
