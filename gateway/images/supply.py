"""Finds an image in the caches, or pulls it once."""

import hashlib
import logging
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Protocol

from gateway.errors import GatewayError, InputError
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Entry, Image, ImageCache, architecture_of, key_of, origin_of
from gateway.images.reports import UnreachableError
from gateway.images.work import Pull, Work
from gateway.spec.image import ImageReference, Source
from gateway.store.secrets import Secrets
from gateway.util.locks import Lock

log = logging.getLogger("gateway")


class PullJobs(Protocol):
    def start(self, work: Work) -> str: ...
    def is_active(self, job_id: str) -> bool: ...


@dataclass(frozen=True)
class ImageSupply:
    own: ImageCache
    shared: ImageCache | None
    apptainer: Apptainer
    secrets: Secrets
    require_architecture: Callable[[str, Collection[str]], None]
    """Is told an image's name and architectures, and raises unless the job's nodes can run one of them."""
    jobs: PullJobs | None = None
    """None pulls on the login node."""

    def obtain(self, reference: ImageReference, *, refresh: bool = False) -> Image:
        if reference.uri is None and reference.path:
            if reference.path.is_dir():
                return Image(reference.path, None)
            self.checked(reference.text, Image(reference.path, None))
        if not refresh and (image := self._cached(reference)):
            return self.checked(reference.text, image)
        key = key_of(reference, reference.sources)
        with Lock(self.own.folder / f"{key}.lock", patience=86400):
            if refresh or not (image := self._cached(reference) or self.on_its_way(self.own.look_up(reference))):
                source, image = self._fetch(reference, key) if reference.sources else (None, _local(reference))
                self.own.remember(reference, source, image, refreshed=refresh)
            return self.checked(reference.text, image)

    def at_hand(self, reference: ImageReference) -> Image | None:
        return self._cached(reference) if reference.sources else self.obtain(reference)

    def checked(self, name: str, image: Image) -> Image:
        if image.path.is_file() and (architecture := architecture_of(image.path)):
            self.require_architecture(name, [architecture])
        return image

    def version_of(self, reference: ImageReference) -> str | None:
        """Returns what the name stands for, as far as that can be said without a network."""
        if not reference.sources:
            return self.obtain(reference).digest
        image, entry = self._cached(reference), self.own.look_up(reference)
        return image.path.name if image else entry.file if entry else None

    def obtain_again(self, reference: ImageReference, earlier: Image) -> Image:
        """Returns the very image that an earlier job had."""
        if earlier.path.exists():
            return self.checked(reference.text, earlier)
        if earlier.digest is None:
            return self.obtain(reference)
        architecture = earlier.path.stem.partition(".")[2] or None
        if earlier.path.name != self.own.file_for(earlier.digest, architecture).name:
            raise InputError(
                f"The image that the job ran ({earlier.digest[:19]}) has left the cache, and no registry knows it by "
                f"that digest. Add --pull to use what {reference.text} is now."
            )
        sources = tuple(source.at(earlier.digest) for source in reference.sources)
        return self.obtain(replace(reference, sources=sources, architecture=reference.architecture or architecture))

    def _cached(self, reference: ImageReference) -> Image | None:
        return self.best_of(self.own.look_up(reference), self.shared.look_up(reference) if self.shared else None)

    def best_of(self, own: Entry | None, shared: Entry | None) -> Image | None:
        if self.shared and shared and not _overrides(own, shared) and (image := self.shared.image_of(shared)):
            return image
        return self.own.image_of(own) if own else None

    def on_its_way(self, entry: Entry | None) -> Image | None:
        if not (entry and entry.pull_job and self.jobs):
            return None
        if self.jobs.is_active(entry.pull_job):
            return Image(self.own.folder / entry.file, entry.digest, entry.pull_job)
        return self.own.image_of(entry)

    def _fetch(self, reference: ImageReference, key: str) -> tuple[Source, Image]:
        from gateway.images.registry import NoSuchImageError, manifest_digest

        failures: list[GatewayError] = []
        unanswered = []
        for source in reference.sources:
            try:
                login = self._login(source)
                digest = manifest_digest(source, login)
                auth_file = self.secrets.path(source.auth) if source.auth and login else None
                target = self.own.file_for(digest, reference.architecture)
                pull = Pull(source, digest, target, auth_file, login, reference.architecture)
                if self.jobs and not digest:
                    unanswered.append(pull)
                    continue
                image = self._carry_out(reference, pull, key)
            except (NoSuchImageError, UnreachableError) as error:
                failures.append(error)
                continue
            for failure in failures:
                if isinstance(failure, UnreachableError):
                    log.warning("%s Using %s instead.", failure, source.uri)
            return source, image
        if unanswered:
            return unanswered[0].source, self._carry_out(reference, unanswered[0], key)
        kind = InputError if all(isinstance(failure, InputError) for failure in failures) else GatewayError
        raise kind("\n".join(map(str, failures)))

    def _carry_out(self, reference: ImageReference, pull: Pull, key: str) -> Image:
        from gateway.images.registry import packed_sizes

        for cache in filter(None, (self.shared, self.own)) if pull.digest else ():
            if os.access(file := cache.file_for(pull.digest, pull.architecture), os.R_OK):
                return Image(file, pull.digest)
        if pull.digest and (sizes := packed_sizes(pull.source.at(pull.digest), pull.login, pull.architecture)):
            self.require_architecture(reference.text, sizes)
            pull = replace(pull, packed_bytes=max(sizes.values()))
        if self.jobs:
            coming = self.on_its_way(self.own.look_up(reference))
            if coming and coming.path == pull.target:
                return coming
            return Image(pull.target, pull.digest, self.jobs.start(pull))
        log.info("Pulling %s", pull.source.uri)
        self.apptainer.carry_out(pull, key)
        digest = pull.digest or origin_of(pull.target)[0]
        log.info("Pulled %s (%s)", pull.source.uri, str(digest)[:19])
        return Image(pull.target, digest)

    def _login(self, source: Source) -> str | None:
        """A user who lacks a registry's secret can still pull its public images."""
        if source.auth is None or self.secrets.missing(source.auth):
            return None
        login = self.secrets.read(source.auth).rstrip("\n")
        if not all(login.partition(":")):
            raise InputError(
                f'The secret "{source.auth}" must hold user:password. Store it with "gateway secret set {source.auth}".'
            )
        return login


def _overrides(own: Entry | None, shared: Entry) -> bool:
    return own is not None and own.refreshed and own.time > shared.time


def _local(reference: ImageReference) -> Image:
    assert reference.path
    with reference.path.open("rb") as stream:
        return Image(reference.path, f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}")
