"""Turns a request into plans, or into an error that lists everything wrong with it."""

import logging
import re
from pathlib import Path

from gateway.errors import InputError
from gateway.plan import filesystem
from gateway.plan.cluster import ClusterView
from gateway.plan.datasets import dataset_mounts, refuse_writing_by_path
from gateway.plan.defaults import draft_job
from gateway.plan.directives import directives
from gateway.plan.draft import Draft
from gateway.plan.fit import check_fit
from gateway.plan.graph import parents_first
from gateway.plan.inputs import check_inputs, input_mounts
from gateway.plan.launcher import check_launcher, processes_per_node
from gateway.plan.limits import ceilings, check_limits, fitting_elsewhere
from gateway.plan.notify import check_notify, mail_directives
from gateway.plan.outputs import plan_outputs
from gateway.plan.plan import Plan
from gateway.plan.pricing import plan_prices
from gateway.plan.recovery import recovery_settings
from gateway.plan.sweep import check_total, plan_matrix
from gateway.plan.visibility import plan_public_root
from gateway.site.config import Config
from gateway.site.registries import SourceError
from gateway.spec.image import ImageReference
from gateway.spec.job import NO_IMAGE
from gateway.spec.request import RunRequest
from gateway.store.secrets import Secrets

log = logging.getLogger("gateway")


def plan_run(
    request: RunRequest, config: Config, cluster: ClusterView | None = None, *, quiet: bool = False
) -> list[Plan]:
    """`quiet` leaves the warnings on the plans, and logs none."""
    cluster = cluster or ClusterView()
    drafts = [draft_job(job, config, cluster) for job in request.jobs]
    drafts = parents_first(drafts, cluster, pipeline=request.pipeline)
    check_inputs(drafts)
    plans = [_plan(draft, config, cluster) for draft in drafts]
    check_total(drafts, [plan.matrix for plan in plans])
    if problems := [*request.problems, *(problem for draft in drafts for problem in draft.problems)]:
        raise InputError(*sorted(problems, key=lambda problem: (len(problem.place), problem.place)))
    if quiet:
        return plans
    # Jobs that share their defaults share their warnings.
    for warning, name in {each: plan.spec.name for plan in reversed(plans) for each in plan.warnings}.items():
        log.warning("%s: %s", name, warning)
    return plans


def _plan(draft: Draft, config: Config, cluster: ClusterView) -> Plan:
    spec, site = draft.spec, config.site
    check_limits(draft, config, cluster)
    nodes = check_fit(draft, cluster, lambda: fitting_elsewhere(draft, config, cluster))
    _check_variables(draft)
    check_launcher(draft)
    if spec.keep_alive and not spec.resources.timeout:
        draft.refuse(("keep_alive",), 'would hold its nodes for ever. Add a time limit, like "timeout: 2h".')
    check_notify(draft, Secrets(config.home), cluster.for_real)
    if "gpu_type" in draft.request.data.get("resources", {}) and spec.resources.gpu is None:
        draft.warnings.append("gpu_type has no effect without gpu, the number of GPUs.")
    gpu_flag = {"nvidia": "--nv", "amd": "--rocm"}[draft.queue.gpu_vendor]
    refuse_writing_by_path(draft, config)
    mounts = filesystem.plan_mounts(
        draft,
        [*dataset_mounts(draft, config, cluster.for_real), *input_mounts(draft)],
        [*site.container.mounts, *draft.queue.container.mounts],
    )
    price, billed = plan_prices(draft, cluster, nodes)
    return Plan(
        spec=spec,
        requested=draft.request.data,
        base=draft.base,
        queue=draft.shown_queue,
        partition=draft.partition.name if draft.partition else draft.queue.partition or draft.queue_name,
        image=_image(draft, config, cluster.for_real),
        mounts=mounts,
        outputs=plan_outputs(draft, mounts),
        workdir=filesystem.plan_workdir(draft),
        log_root=filesystem.plan_log_root(draft),
        public_root=plan_public_root(draft, config),
        collect_logs=site.logs.collect if spec.logs.collect is None else spec.logs.collect,
        directives=directives(draft, site.projects) | mail_directives(spec.notify),
        # Where nodes declare no disk Slurm refuses --tmp outright, and the job's own check on the node stands alone.
        cluster_options=(f"--tmp={disk}M",)
        if (disk := spec.resources.disk) and any(node.disk_mb for node in nodes)
        else (),
        features=recovery_settings(draft, ceilings(draft.queue, None, config.groups)),
        price=price,
        billed=billed,
        environment=site.container.environment | draft.queue.container.environment | spec.environment,
        processes=processes_per_node(spec),
        mpi=draft.queue.mpi,
        secret_files=_secret_files(draft, Secrets(config.home), cluster.for_real),
        matrix=plan_matrix(draft),
        earlier=draft.earlier,
        gpu_flag=gpu_flag if spec.resources.gpu else None,
        scratch_root=site.paths.scratch,
        apptainer=site.apptainer.path,
        setup=tuple(site.apptainer.setup),
        warnings=tuple(draft.warnings),
    )


def _check_variables(draft: Draft) -> None:
    for name, value in draft.spec.environment.items():
        if name in ("UID", "EUID", "GID"):
            draft.refuse(("environment", name), "is set by the shell and cannot be changed. Choose another name.")
        if name == "HOME" and draft.spec.image != NO_IMAGE and not re.fullmatch(r"/[^:,]+", value):
            draft.refuse(("environment", name), "must be an absolute path below /, with no colon or comma. Change it.")


def _secret_files(draft: Draft, secrets: Secrets, must_exist: bool) -> dict[str, Path]:
    for variable, name in draft.spec.secrets.items():
        if variable in draft.spec.environment:
            draft.refuse(("secrets", variable), "is also set under environment. Keep one.")
        if variable == "HOME":
            draft.refuse(
                ("secrets", variable), "cannot hold a secret, since it becomes an argument. Choose another name."
            )
        if must_exist and (missing := secrets.missing(name)):
            draft.refuse(("secrets", variable), missing)
    return {variable: secrets.path(name) for variable, name in draft.spec.secrets.items()}


def _image(draft: Draft, config: Config, for_real: bool) -> ImageReference | None:
    image = draft.spec.image
    if image == NO_IMAGE and draft.spec.command is None and not draft.spec.keep_alive:
        draft.refuse(("command",), 'is required with "image: none", which has no entrypoint. Add one.')
    if image is None or image == NO_IMAGE:
        return None
    auth = draft.spec.registry_auth
    if auth and for_real and (missing := Secrets(config.home).missing(auth)):
        draft.refuse(("registry_auth",), missing)
    try:
        return config.locate_image(image, draft.base, draft.spec.registry, auth)
    except ValueError as error:
        draft.refuse((error.field if isinstance(error, SourceError) else "image",), str(error))
        return None
