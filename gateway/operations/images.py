"""Gets images for jobs."""

import os
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gateway.errors import InputError
from gateway.images.apptainer import Apptainer
from gateway.images.builds import obtain_built, obtain_built_again
from gateway.images.cache import Image, ImageCache
from gateway.images.recipe import Recipe
from gateway.images.supply import ImageSupply
from gateway.locks import Lock
from gateway.operations.cluster import or_else
from gateway.operations.context import Context
from gateway.operations.privacy import close_own_folders
from gateway.operations.pull_job import SlurmPulls, Submit
from gateway.plan.plan import Plan
from gateway.slurm.rows import Node
from gateway.spec.image import ImageReference, architecture_named
from gateway.store.secrets import Secrets


def images_for(
    context: Context, plans: Sequence[Plan], pinned: Mapping[str, Image], submit: Submit, *, pull: bool, rebuild: bool
) -> dict[str, Image]:
    """By job name, like `pinned`."""
    obtained: dict[tuple[Recipe | ImageReference, Image | None], Image] = {}
    images = {}
    for plan in plans:
        if not plan.image:
            continue
        earlier = None if pull or (rebuild and plan.recipe) else pinned.get(plan.spec.name)
        wanted = plan.recipe or plan.image, earlier
        if wanted not in obtained:
            supply = image_supply(context, plan.directives, submit, plan.image.architecture, plan.partition)
            if plan.recipe and earlier:
                obtained[wanted] = supply.checked(plan.image.text, obtain_built_again(supply, plan.recipe, earlier))
            elif plan.recipe:
                obtained[wanted] = obtain_built(supply, plan.recipe, pull=pull, rebuild=rebuild)
            elif earlier:
                obtained[wanted] = supply.obtain_again(plan.image, earlier)
            else:
                obtained[wanted] = supply.obtain(plan.image, refresh=pull)
        images[plan.spec.name] = obtained[wanted]
    return images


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
    context: Context,
    slurm_options: Mapping[str, object],
    submit: Submit,
    architecture: str | None,
    partition: str | None,
) -> ImageSupply:
    config = context.config
    jobs = SlurmPulls(context, slurm_options.get("account"), submit) if config.site.pulls.as_job else None
    apptainer = Apptainer(config.site.apptainer, config.unpack_dir)
    apptainer.require(config.home / "hosts", only_if_here=jobs is not None)
    require = partial(_require_architecture, context, architecture, partition)
    return ImageSupply(*image_caches(context), apptainer, Secrets(config.home), require, jobs)


def _require_architecture(
    context: Context, stated: str | None, partition: str | None, name: str, offered: Collection[str]
) -> None:
    """Where the site states none, only Slurm can say that the nodes are unlike this host."""
    wanted = {stated or architecture_named(platform.machine())}
    if not stated and wanted.isdisjoint(offered):
        nodes = or_else(context.slurm().nodes, list[Node]())
        usable = (node for node in nodes if not partition or set(partition.split(",")) & set(node.partitions))
        wanted = {architecture_named(node.architecture) for node in usable if node.architecture} or wanted
    if wanted.isdisjoint(offered):
        raise InputError(
            f"The image {name} is for {', '.join(sorted(offered))}, and the queue's nodes are "
            f"{', '.join(sorted(wanted))}. Use an image that was built for them, or another queue."
        )


def image_caches(context: Context) -> tuple[ImageCache, ImageCache | None]:
    own, shared = context.config.images_dir, context.config.shared_images_dir
    return ImageCache(own), ImageCache(shared) if shared and shared != own else None


def image_locks(context: Context) -> Path:
    return context.config.home / "locks" / "images"
