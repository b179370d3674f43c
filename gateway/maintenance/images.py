"""Pulls and builds into the image cache, lists it and prunes it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from time import time

from gateway.context import Context
from gateway.errors import FieldError, GatewayError, InputError, Problem, StorageError, suggest
from gateway.images.cache import Image, ImageCache, origin_of
from gateway.images.work import remove_leftovers
from gateway.lifecycle.states import ACTIVE, State
from gateway.plan.clusters import route_to
from gateway.plan.planner import plan_run
from gateway.reconcile.refresh import refresh
from gateway.reconcile.wait import watch
from gateway.results import CachedImage
from gateway.site.model import Queue
from gateway.spec.request import RunRequest
from gateway.store import queries
from gateway.store.folders import remove_tree
from gateway.store.secrets import Secrets
from gateway.store.tables import JobRow
from gateway.submission.images import image_caches, image_locks, image_supply, images_for, keeping_images
from gateway.util.files import is_own_folder
from gateway.util.locks import Lock


def pull_image(context: Context, name: str, registry: str | None, auth: str | None, queue: str | None) -> CachedImage:
    config = context.config
    if queue and not config.partitions_are_queues and queue not in config.site.queues:
        raise InputError(Problem("", "queue", f'"{queue}" is not a queue. {suggest(queue, config.site.queues)}'))
    queue = queue or config.personal.data.get("queue") or config.default_queue
    chosen = config.site.queues.get(queue or "") or Queue.empty()
    try:
        reference = replace(config.locate_image(name, Path.cwd(), registry, auth), architecture=chosen.architecture)
    except ValueError as error:
        raise InputError(Problem("", error.field if isinstance(error, FieldError) else "", str(error))) from None
    if reference.uri is None:
        raise InputError(f"{reference.path} runs where it lies, so there is nothing to pull.")
    if auth and (missing := Secrets(config.home).missing(auth)):
        raise InputError(Problem("", "registry_auth", missing))
    cluster = chosen.cluster if queue in config.site.queues else config.default_cluster
    there = context.on(route_to(cluster, config))
    options = config.personal.data.get("slurm", {})
    with keeping_images(context):
        supply = image_supply(there, options, chosen.architecture, chosen.partition or queue, queue)
        return _when_made(context, [supply.obtain(reference, refresh=True)])[0]


def build_images(context: Context, request: RunRequest, *, pull: bool, rebuild: bool) -> list[CachedImage]:
    plans = [plan for plan in plan_run(request, context.config) if plan.recipe]
    if not plans:
        raise InputError('There is nothing to build. Add "build" to the job, like "build: {pip: [numpy]}".')
    with keeping_images(context):
        return _when_made(context, list(images_for(context, plans, {}, pull=pull, rebuild=rebuild).values()))


def _when_made(context: Context, images: Sequence[Image]) -> list[CachedImage]:
    for job_id in filter(None, (image.pull_job for image in images)):
        for _ in watch(context, [job_id]):
            pass
        (job,) = context.load([job_id])
        if job.state != State.SUCCEEDED:
            kind = job.name.partition(" ")[0]
            raise GatewayError(f'The {kind} did not succeed. {job.message} "gateway logs {job_id}" says more.')
    paths = {image.path for image in images}
    return [each for each in list_images(context) if Path(each.path) in paths]


def list_images(context: Context) -> list[CachedImage]:
    refresh(context)
    jobs = context.read(queries.jobs_by_image)
    own, shared = image_caches(context)
    caches = [own, shared] if shared else [own]
    names: dict[Path, set[str]] = defaultdict(set)
    for cache in caches:
        for _, entry in cache.entries():
            names[cache.folder / entry.file].add(entry.name)
    images = [
        _describe(file, sorted(names[file]), jobs[str(file)], shared=cache is shared)
        for cache in caches
        for file in cache.folder.glob("*.sif")
    ]
    return sorted(images, key=lambda image: (not image.names, image.names, image.path))


def prune_images(context: Context, older_than: float, *, dry_run: bool) -> list[CachedImage]:
    own, _ = image_caches(context)
    context.config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(image_locks(context) / "prune"):
        try:
            for marker in image_locks(context).glob("user.*"):
                with Lock(marker, patience=10):
                    pass
        except StorageError:
            raise GatewayError("A submission or a pull is under way. Prune when it has finished.") from None
        unused = [
            image
            for image in list_images(context)
            if not (image.shared or image.active_jobs) and image.last_used_at.timestamp() <= time() - older_than
        ]
        if not dry_run:
            for image in unused:
                own.remove(Path(image.path))
            remove_leftovers(own.folder)
            _remove_abandoned_recipes(context, own)
            is_building = any(own.folder.glob("*.recipe"))
            if own.downloads.is_dir() and not is_building and own.downloads.stat().st_mtime <= time() - older_than:
                remove_tree(own.downloads)
    return unused


def _remove_abandoned_recipes(context: Context, cache: ImageCache) -> None:
    """A build leaves one if it is cancelled, or its host goes down."""
    makers = {entry.file: entry.pull_job for _, entry in cache.entries() if entry.pull_job}
    for folder in cache.folder.glob("*.recipe"):
        maker = makers.get(folder.with_suffix(".sif").name)
        jobs = context.load([maker] if maker else [])
        if is_own_folder(folder) and not any(job.state in ACTIVE for job in jobs):
            remove_tree(folder)


def _describe(file: Path, names: list[str], jobs: Sequence[JobRow], *, shared: bool) -> CachedImage:
    status, (digest, source) = file.stat(), origin_of(file)
    return CachedImage(
        names=names,
        digest=digest,
        source=source,
        path=str(file),
        size_bytes=status.st_size,
        shared=shared,
        pulled_at=datetime.fromtimestamp(status.st_mtime, UTC),
        last_used_at=datetime.fromtimestamp(max([status.st_mtime, *(job.created_at for job in jobs)]), UTC),
        # Until Slurm confirms an end, the job may yet be requeued.
        active_jobs=[job.id for job in jobs if job.state in ACTIVE or not job.confirmed],
    )
