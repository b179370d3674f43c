"""Finds a built image in the caches, or builds it once."""

import logging
import os
import shutil
import time
from pathlib import Path

from gateway.errors import InputError
from gateway.images.cache import Entry, Image, origin_of
from gateway.images.recipe import Recipe
from gateway.images.supply import ImageSupply
from gateway.images.work import Construction
from gateway.util.locks import Lock

log = logging.getLogger("gateway")


def obtain_built(supply: ImageSupply, recipe: Recipe, *, pull: bool = False, rebuild: bool = False) -> Image:
    for base in recipe.bases if pull else ():
        supply.obtain(base, refresh=True)
    key = recipe.key()
    if not rebuild and (image := cached_build(supply, recipe, key)):
        return image
    with Lock(supply.own.folder / f"{key}.lock", patience=86400):
        if not rebuild and (image := cached_build(supply, recipe, key)):
            return image
        bases = [supply.obtain(base) for base in recipe.bases]
        image = _build(supply, recipe, bases, key)
        versions = [
            base.path.name if wanted.sources else base.digest for wanted, base in zip(recipe.bases, bases, strict=True)
        ]
        supply.own.write(
            key, Entry(recipe.name, image.path.name, image.digest, time.time(), rebuild, image.pull_job, versions)
        )
        return image


def obtain_built_again(supply: ImageSupply, recipe: Recipe, earlier: Image) -> Image:
    """Returns the very image that an earlier job had, unless its build never finished."""
    if earlier.path.exists():
        return earlier
    if earlier.digest:
        raise InputError(
            f"The image that the job ran ({earlier.digest[:19]}) has left the cache, and a new build may differ. "
            'To build it from today\'s files, use "gateway clone --rebuild-image".'
        )
    return obtain_built(supply, recipe)


def cached_build(supply: ImageSupply, recipe: Recipe, key: str) -> Image | None:
    """A base that has left the cache is taken to be what it was, so that no registry is asked."""

    def is_current(entry: Entry) -> bool:
        now = (supply.version_of(base) for base in recipe.bases)
        return all(version in (None, then) for version, then in zip(now, entry.bases, strict=False))

    own, shared = (
        entry if cache and (entry := cache.read(key)) and is_current(entry) else None
        for cache in (supply.own, supply.shared)
    )
    return supply.best_of(own, shared) or supply.on_its_way(own)


def _build(supply: ImageSupply, recipe: Recipe, bases: list[Image], key: str) -> Image:
    from gateway.images.mirrors import write_host_files

    target = supply.own.folder / f"built-{os.urandom(12).hex()}.sif"
    folder = target.with_suffix(".recipe")
    folder.mkdir(mode=0o700)
    try:
        work = Construction(recipe, bases, target, folder)
        write_host_files(folder, recipe.as_script())
        _write_recipe(recipe, folder, key)
        if supply.jobs:
            return Image(target, None, supply.jobs.start(work))
        log.info("Building %s", recipe.name)
        supply.apptainer.carry_out(work, key)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    image = Image(target, origin_of(target)[0])
    log.info("Built %s", str(image.digest)[:19])
    return image


def _write_recipe(recipe: Recipe, folder: Path, key: str) -> None:
    recipe.copy_context(folder / "context")
    if recipe.key(folder / "context") != key:
        raise InputError(f"Files in {recipe.context} changed while they were copied for the build. Try again.")
    (folder / "steps.sh").write_text(recipe.as_script(), "utf-8", "surrogateescape")
