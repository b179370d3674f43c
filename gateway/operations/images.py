"""Gets images for jobs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gateway.images.apptainer import Apptainer
from gateway.images.cache import Image, ImageCache
from gateway.images.supply import ImageSupply
from gateway.locks import Lock
from gateway.operations.context import Context
from gateway.operations.privacy import close_own_folders
from gateway.operations.pull_job import SlurmPulls, Submit
from gateway.plan.plan import Plan
from gateway.spec.image import ImageReference
from gateway.store.secrets import Secrets


def images_for(
    context: Context, plans: Sequence[Plan], pinned: Mapping[str, Image], submit: Submit, *, pull: bool
) -> dict[str, Image]:
    """By job name, like `pinned`."""
    obtained: dict[tuple[ImageReference, Image | None], Image] = {}
    images = {}
    for plan in plans:
        if reference := plan.image:
            earlier = None if pull else pinned.get(plan.spec.name)
            if (reference, earlier) not in obtained:
                supply = image_supply(context, plan.directives, submit)
                obtained[reference, earlier] = (
                    supply.obtain_again(reference, earlier) if earlier else supply.obtain(reference, refresh=pull)
                )
            images[plan.spec.name] = obtained[reference, earlier]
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


def image_supply(context: Context, slurm_options: Mapping[str, object], submit: Submit) -> ImageSupply:
    config = context.config
    jobs = SlurmPulls(context, slurm_options.get("account"), submit) if config.site.pulls.as_job else None
    return ImageSupply(*image_caches(context), Apptainer(config.site.apptainer), Secrets(config.home), jobs)


def image_caches(context: Context) -> tuple[ImageCache, ImageCache | None]:
    own, shared = context.config.images_dir, context.config.shared_images_dir
    return ImageCache(own), ImageCache(shared) if shared and shared != own else None


def image_locks(context: Context) -> Path:
    return context.config.home / "locks" / "images"
