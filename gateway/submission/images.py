"""Gets images for jobs: on the login node, or in jobs of their own where the site wants that."""

import os
import platform
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.context import Context
from gateway.errors import InputError
from gateway.facts import Facts, or_else
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Image, ImageCache
from gateway.images.supply import ImageSupply
from gateway.lifecycle.states import ACTIVE
from gateway.plan.draft import ClusterView
from gateway.plan.plan import Plan
from gateway.plan.script import Places, render_script
from gateway.reconcile.refresh import refresh
from gateway.site.clusters import LOCAL
from gateway.site.config import Config
from gateway.spec.image import ImageReference, architecture_named
from gateway.spec.job import NO_IMAGE
from gateway.spec.layers import merge
from gateway.spec.request import read_request
from gateway.store.secrets import Secrets
from gateway.submission.budgets import charge_accounts
from gateway.submission.planning import plan_on_cluster
from gateway.submission.record import PreparedJob, as_rows, new_run, raise_if_rejected, record_and_drive
from gateway.util.ids import new_id
from gateway.util.locks import Lock
from gateway.util.programs import user_name

if TYPE_CHECKING:
    from gateway.images.work import Work

_PULL_SIZE = {"cpu": 2, "memory": "2G"}


def images_for(
    context: Context, plans: Sequence[Plan], pinned: Mapping[str, Image | None], *, pull: bool, rebuild: bool
) -> dict[str, Image]:
    """The keys are job names, as in `pinned`."""
    obtained: dict[object, Image] = {}
    images = {}
    for plan in plans:
        if not plan.image:
            continue
        earlier = None if pull or (rebuild and plan.recipe) else pinned.get(plan.name)
        wanted = plan.recipe or plan.image, earlier
        if wanted not in obtained:
            supply = supply_for(context, plan, plan.image)
            if earlier:
                obtained[wanted] = supply.obtain_again(plan.image, plan.recipe, earlier)
            elif plan.recipe:
                obtained[wanted] = supply.obtain_built(plan.recipe, pull=pull, rebuild=rebuild)
            else:
                obtained[wanted] = supply.obtain(plan.image, refresh=pull)
        images[plan.name] = obtained[wanted]
    return images


def supply_for(context: Context, plan: Plan, image: ImageReference) -> ImageSupply:
    return image_supply(context.on(plan.route), plan.directives, image.architecture, plan.partition, plan.queue)


@contextmanager
def keeping_images(context: Context) -> Iterator[None]:
    """Holds off `prune` between the choice of an image and the record of the job that uses it."""
    context.config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    close_own_folders(context.config)
    marker = Lock(image_locks(context) / f"user.{os.urandom(8).hex()}")
    with Lock(image_locks(context) / "prune"):
        marker.try_acquire()
    try:
        yield
    finally:
        marker.release()


def image_supply(
    context: Context, options: Mapping[str, object], architecture: str | None, partition: str | None, queue: str | None
) -> ImageSupply:
    config = context.config
    apptainer = Apptainer(config.site.apptainer, config.unpack_dir)
    runs_here = apptainer.runs_here(config.home / "hosts")
    jobs = _PullsAsJobs(context, apptainer, options, queue) if config.site.pulls.as_job or not runs_here else None
    require = partial(_require_architecture, context, architecture, partition)
    return ImageSupply(*image_caches(context), apptainer, Secrets(config.home), require, jobs)


def _require_architecture(
    context: Context, stated: str | None, partition: str | None, name: str, offered: Collection[str]
) -> None:
    """Where the site states none, only Slurm can say that the nodes are unlike this host."""
    wanted = {stated or architecture_named(platform.machine())}
    if not stated and wanted.isdisjoint(offered):
        usable = ClusterView(nodes=or_else(context.slurm().nodes, [])).nodes_of(partition)
        wanted = {architecture_named(node.architecture) for node in usable if node.architecture} or wanted
    if wanted.isdisjoint(offered):
        raise InputError(
            f"The image {name} is for {', '.join(sorted(offered))}, and the queue's nodes are "
            f"{', '.join(sorted(wanted))}. Use an image that was built for them, or another queue."
        )


def image_caches(context: Context) -> tuple[ImageCache, ImageCache | None]:
    own = context.config.images_dir
    shared = context.config.shared_images_dir
    return ImageCache(own), ImageCache(shared) if shared and shared != own else None


def image_locks(context: Context) -> Path:
    return context.config.home / "locks" / "images"


@dataclass(frozen=True)
class _PullsAsJobs:
    """The options and the queue are those of the job that needs the image."""

    context: Context
    apptainer: Apptainer
    options: Mapping[str, object]
    queue: str | None

    def start(self, work: "Work") -> str:
        config = self.context.config
        subject = work.subject.rpartition("/")[2][:200] if work.kind == "pull" else work.subject[-200:]
        name = f"{work.kind} {subject}"
        fields = {
            "name": name,
            "image": NO_IMAGE,
            "command": ["bash", "-c", work.script(self.apptainer)],
            "depends_on": list(work.after_jobs),
            "cluster": self.context.route or LOCAL,
            **self._place(),
            "visibility": "private",
            "logs": {"collect": True},
        }
        # Personal defaults, such as mounts and GPUs, are meant for the user's own programs.
        context = Context(replace(self.context.whole_config, personal_file=None))
        try:
            request = read_request(None, merge(self._usual_size(), fields), work.target.parent)
            (plan,) = plan_on_cluster(context, request)
        except InputError:  # The queue allows less, or no memory to be named.
            request = read_request(None, fields, work.target.parent)
            (plan,) = plan_on_cluster(context, request)
        run = new_run(context, request)
        job_id = new_id(name)
        account = charge_accounts(context, [plan], {})[plan.name]
        prepared = PreparedJob(job_id, plan, render_script(plan, Places(config.jobs_dir / job_id, {}), config), account)
        raise_if_rejected(context, record_and_drive(context, run, as_rows(context, run, [prepared]), [prepared]).jobs)
        return job_id

    def _usual_size(self) -> dict[str, Any]:
        """Slurm's default may be too little to unpack an image. A filter may forbid what the real job does not ask."""
        names_memory = any(name.startswith("mem") for name in self.options)
        return {"resources": _PULL_SIZE} if names_memory or not Facts(self.context).view().has_filter else {}

    def _place(self) -> dict[str, object]:
        """What the site leaves open, and may insist on, is as for the job that needs the image."""
        config = self.context.config
        cluster = Facts(self.context).view()
        settings = config.site.pulls
        is_here = settings.queue in config.site.queues or (config.partitions_are_queues and not self.context.route)
        queue = settings.queue if is_here else None
        if not (queue or has_default_queue(config, cluster)):
            queue = self.queue
        resources = settings.resources.model_dump(mode="json", exclude_none=True)
        names = ["account"]
        if cluster.has_filter and config.partitions_are_queues:
            names += ["qos", "constraint"]
            resources = {"timeout": self.options.get("time")} | resources
        options = {name: self.options[name] for name in names if self.options.get(name)}
        return {"queue": queue, "resources": resources, "slurm": options}

    def is_active(self, job_id: str) -> bool:
        refresh(self.context, [job_id])
        return any(job.state in ACTIVE and not job.cancel_requested for job in self.context.load([job_id]))


def has_default_queue(config: Config, cluster: ClusterView) -> bool:
    slurm_chooses = config.partitions_are_queues and (cluster.default_partition or cluster.has_filter)
    return bool(config.default_queue or slurm_chooses)


def close_own_folders(config: Config) -> None:
    """A folder that a site gives to everyone is left as it is, since closing it would lock the others out."""
    for folder in (config.jobs_dir, config.images_dir):
        is_personal = user_name() in folder.parts or config.home in folder.parents or Path.home() in folder.parents
        if is_personal and folder != config.shared_images_dir:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = folder.stat()
            if found.st_uid == os.getuid() and found.st_mode & 0o077:
                folder.chmod(stat.S_IMODE(found.st_mode) & ~0o077)
