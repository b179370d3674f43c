"""Pulls into the image cache, lists it and prunes it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from time import time

from sqlmodel import select

from gateway.errors import GatewayError, InputError, Problem, StorageError
from gateway.images.apptainer import remove_leftovers
from gateway.images.cache import origin_of
from gateway.jobs import CachedImage
from gateway.lifecycle.states import ACTIVE, State
from gateway.locks import Lock
from gateway.operations.context import Context
from gateway.operations.images import image_caches, image_locks, image_supply, keeping_images
from gateway.operations.refresh import refresh
from gateway.operations.submit import submit
from gateway.operations.wait import watch
from gateway.site.registries import SourceError
from gateway.store.secrets import Secrets
from gateway.store.tables import JobRow, SubmissionRow


def pull_image(context: Context, name: str, registry: str | None, auth: str | None) -> CachedImage:
    config = context.config
    try:
        reference = config.locate_image(name, Path.cwd(), registry, auth)
    except ValueError as error:
        raise InputError(Problem("", error.field if isinstance(error, SourceError) else "", str(error))) from None
    if reference.uri is None:
        raise InputError(f"{reference.path} runs where it lies, so there is nothing to pull.")
    if auth and (missing := Secrets(config.home).missing(auth)):
        raise InputError(Problem("", "registry_auth", missing))
    with keeping_images(context):
        image = image_supply(context, config.personal.data.get("slurm", {}), submit).obtain(reference, refresh=True)
        if image.pull_job:
            _await(context, image.pull_job)
        return next(each for each in list_images(context) if each.path == str(image.path))


def list_images(context: Context) -> list[CachedImage]:
    refresh(context)
    with context.database.transaction() as session:
        uses = session.exec(
            select(SubmissionRow.image_path, JobRow).where(SubmissionRow.job_id == JobRow.id).order_by(JobRow.id)
        )
        jobs: dict[str | None, list[JobRow]] = defaultdict(list)
        for path, job in uses:
            jobs[path].append(job)
    own, shared = image_caches(context)
    caches = [own, shared] if shared else [own]
    names: dict[Path, set[str]] = defaultdict(set)
    for cache in caches:
        for _, entry in cache.entries():
            names[cache.folder / entry.file].add(entry.name)
    images = [
        _describe(file, sorted(names[file]), jobs[str(file)], shared=cache is shared)
        for cache in caches
        for file in cache.files()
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
    return unused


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


def _await(context: Context, job_id: str) -> None:
    for _ in watch(context, [job_id], None):
        pass
    (job,) = context.load([job_id])
    if job.state != State.SUCCEEDED:
        raise GatewayError(f'The pull did not succeed. {job.message} "gateway logs {job_id}" says more.')
