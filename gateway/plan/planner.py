"""Turns a request into plans, or into an error that lists everything wrong with it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from gateway.errors import InputError, log, suggest
from gateway.images.recipe import Recipe
from gateway.plan import container, directives, mounts, packing, publishing, queues, sweep
from gateway.plan.allocation import candidate_nodes, processes_per_node
from gateway.plan.clusters import config_for, route_of
from gateway.plan.dependencies import check_conditions, check_parents, parents_first
from gateway.plan.draft import ClusterView, Draft, Lookup
from gateway.plan.forecast import place
from gateway.plan.plan import Plan
from gateway.plan.recovery import recovery_settings
from gateway.site.config import Config
from gateway.site.model import Defaults
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, blame, merge
from gateway.spec.request import RunRequest
from gateway.spec.sections import MAX_TASKS
from gateway.store.secrets import Secrets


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
            try:
                view = (lookup and lookup.cluster(route)) if route else cluster
            except InputError as error:
                problem = blame([config.personal, *job.layers], ("cluster",), str(error), job.own)
                raise InputError(problem) from None
            clusters[route] = config_for(route, config), view or ClusterView()
        draft = Draft(job, route, *clusters[route], lookup)
        drafts.append(draft)
        _apply_defaults(draft)
        check_conditions(draft)
        if (tasks := sweep.plan_matrix(draft, tasks)) > MAX_TASKS:
            _raise_problems(request, drafts)
    drafts = parents_first(drafts, pipeline=request.pipeline)
    check_parents(drafts)
    traces = publishing.check_publishing(drafts)
    secret = request.notify and request.notify.webhook_secret
    if secret and lookup and (missing := Secrets(config.home).missing(secret)):
        drafts[0].problems.append(request.jobs[0].own.document.problem(("notify", "webhook_secret"), missing))
    recipes: dict[str, Recipe] = {}
    links = cache(mounts.links_in)
    mail = directives.mail_of_run(request.notify, drafts)
    unplaced = [_work_out(draft, recipes, links, mail.get(draft.spec.name, {}), traces=traces) for draft in drafts]
    _raise_problems(request, drafts)
    plans = list(map(place, drafts, unplaced))
    if not quiet:
        log_warnings(plans)
    return plans


def log_warnings(plans: Sequence[Plan]) -> None:
    """Jobs that share their defaults share their warnings."""
    for warning, name in {each: plan.name for plan in reversed(plans) for each in plan.warnings}.items():
        log.warning("%s: %s", name, warning)


def _raise_problems(request: RunRequest, drafts: Sequence[Draft]) -> None:
    if problems := [*request.problems, *(problem for draft in drafts for problem in draft.problems)]:
        raise InputError(*sorted(problems, key=lambda problem: (len(problem.place), problem.place)))


def _work_out(
    draft: Draft,
    recipes: dict[str, Recipe],
    links: Callable[[Path], list[str]],
    mail_of_run: dict[str, str],
    *,
    traces: bool,
) -> partial[Plan]:
    """Checks the job, and works out all of its plan but its place, which `place` adds once the run is sound."""
    packing.check_packing(draft)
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
    container.check_launcher(draft)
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
    mail = directives.mail_directives(spec.notify) or mail_of_run
    options |= {name: value for name, value in mail.items() if name not in options}
    features = recovery_settings(draft) | {
        "gpu_vendor": queue.gpu_vendor if "gpu_vendor" in queue.model_fields_set else None,
        "passed_on": [*site.container.pass_variables, *queue.container.pass_variables],
        "without_rocm": "" if site.container.rocm and queue.container.rocm else "yes",
        "step_options": directives.step_options(draft),
        "own_record": None if image else draft.config.as_variables(),
    }
    features |= publishing.publishing_settings(draft) if traces else {}
    environment = {} if script else site.container.environment | queue.container.environment
    environment |= spec.params | spec.environment
    container.check_passed_size(draft, environment)
    sweep.check_late_glob(draft, absolute)
    # --gres too may ask for a GPU, or a part.
    uses_gpus = spec.resources.gpu or directives.gres_names(options.get("gres")) & {"gpu", "shard", "mps"}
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
        outputs=mounts.plan_outputs(draft, absolute),
        workdir=mounts.plan_workdir(draft),
        log_root=mounts.plan_log_root(draft),
        public_root=mounts.plan_public_root(draft),
        collect_logs=site.logs.collect if spec.logs.collect is None else spec.logs.collect,
        directives=options,
        cluster_options=directives.disk_options(spec.resources, nodes),
        features={name: value for name, value in features.items() if value},
        environment=environment,
        processes=processes_per_node(spec),
        mpi=queue.mpi,
        secret_files=container.plan_secret_files(draft),
        matrix=draft.matrix,
        earlier=draft.earlier,
        gpu_flag={"nvidia": "--nv", "amd": "--rocm"}[queue.gpu_vendor] if uses_gpus else None,
        setup=() if script else tuple(site.apptainer.setup),
        script=script,
        route=draft.route,
        files=draft.request.files,
        doubts=tuple(draft.doubts),
    )


def _apply_defaults(draft: Draft) -> None:
    """Each overrides those before it: the queue, groups, personal defaults, the image, the shape, the request."""
    request, config = draft.request, draft.config
    draft.layers = [Layer({}) if request.script else config.personal, *request.layers]
    draft.problems += [problem for layer in request.layers for problem in layer.problems]
    draft.layers[1:1] = _shape_layers(draft)
    if request.script:
        from gateway.plan.batch_script import apply_script_defaults

        apply_script_defaults(draft, request.script)
    else:
        queues.choose_queue(draft)
        weaker = _site_layers(draft)
        draft.layers[:0] = weaker
        draft.layers[len(weaker) + 1 : len(weaker) + 1] = _catalogue_layers(draft)
    if draft.fields.get("build", {}).get("dockerfile"):  # As under "docker run".
        draft.layers.insert(0, Layer({"writable": True}))
    data = draft.fields
    draft.spec = spec = JobSpec.model_validate({"name": "unnamed", **data})
    if "name" not in data:
        draft.refuse(("name",), 'is required. Add "name: my-job", or pass --name.')
    if spec.script and not request.script:
        draft.refuse(("script",), "belongs to one job, and cannot be a default. Remove it.")
    if not (spec.image or (spec.build and spec.build.file) or draft.is_broken("build")):
        draft.refuse(("image",), 'is required. Add "image: python:3.12", or pass --image.')


def _shape_layers(draft: Draft) -> list[Layer]:
    name, shapes = draft.fields.get("resources", {}).get("shape"), draft.config.site.shapes
    if name in shapes:
        queue = {"queue": shapes[name].queue} if shapes[name].queue else {}
        return [Layer({**queue, "resources": shapes[name].resources()}, draft.config.site_document, ("shapes", name))]
    if name:
        cure = suggest(name, shapes) if shapes else "This site has none, so give cpu, memory and gpu."
        draft.refuse(("resources", "shape"), f'"{name}" is not a shape. {cure}')
    return []


def _catalogue_layers(draft: Draft) -> list[Layer]:
    name, config = draft.fields.get("image"), draft.config
    if name not in config.site.images:
        return []
    data = config.site.images[name].model_dump(exclude_defaults=True, exclude={"image", "description"})
    return [Layer(data, config.site_document, ("images", name))]


def _site_layers(draft: Draft) -> list[Layer]:
    # A job that names no time would get the partition's, which may be above the limit.
    longest = queues.site_limits(draft).get("timeout")
    implied = {name: value for name, value in (("gpu_type", draft.queue.gpu_type), ("timeout", longest)) if value}
    data = merge({"resources": implied}, _as_fields(draft.queue.defaults))
    layers = [Layer(data, draft.config.site_document, ("queues", draft.queue_name or "", "defaults"))]
    for name, group in reversed(draft.config.groups.items()):
        layers.append(Layer(_as_fields(group.defaults), draft.config.site_document, ("groups", name, "defaults")))
    return layers


def _as_fields(defaults: Defaults) -> dict[str, Any]:
    resources = defaults.model_dump(exclude_none=True)
    return {name: resources.pop(name) for name in ("image", "stall_timeout") if name in resources} | {
        "resources": resources
    }
