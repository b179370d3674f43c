"""Finds an image in the caches, or makes it once. The code that pulls and builds is loaded only for that."""

import os
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from gateway.errors import GatewayError, InputError, log
from gateway.formatting import abridged
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Entry, Image, ImageCache, architecture_of, key_of, origin_of
from gateway.images.recipe import Recipe
from gateway.spec.image import ImageReference, Source
from gateway.store.secrets import Secrets
from gateway.util.files import sha256_of
from gateway.util.locks import Lock

if TYPE_CHECKING:
    from gateway.images.work import Work


class PullJobs(Protocol):
    def start(self, work: "Work") -> str: ...
    def is_active(self, job_id: str) -> bool: ...


@dataclass(frozen=True)
class ImageSupply:
    own: ImageCache
    shared: ImageCache | None
    apptainer: Apptainer
    secrets: Secrets
    require_architecture: Callable[[str, Collection[str]], None]
    """It is told an image's name and architectures, and raises unless the job's nodes can run one of them."""
    jobs: PullJobs | None = None
    """Without them, images are made on the login node."""

    def obtain(self, reference: ImageReference, *, refresh: bool = False) -> Image:
        if reference.uri is None and reference.path:
            if reference.path.is_dir():
                return Image(reference.path, None)
            self._checked(reference.text, Image(reference.path, None))
        if not refresh and (image := self._cached(reference)):
            return self._checked(reference.text, image)
        key = key_of(reference, reference.sources)
        with Lock(self.own.folder / f"{key}.lock", patience=86400):
            image = None if refresh else self._cached(reference) or self._on_its_way(self.own.look_up(reference))
            if not image:
                source, image = self._fetch(reference, key)
                self.own.remember(reference, source, image, refreshed=refresh)
            return self._checked(reference.text, image)

    def obtain_built(self, recipe: Recipe, *, pull: bool = False, rebuild: bool = False) -> Image:
        for base in recipe.bases if pull else ():
            self.obtain(base, refresh=True)
        key = recipe.key()
        if not rebuild and (image := self._cached_build(recipe, key)):
            return image
        with Lock(self.own.folder / f"{key}.lock", patience=86400):
            if not rebuild and (image := self._cached_build(recipe, key)):
                return image
            bases = [self.obtain(base) for base in recipe.bases]
            parts = recipe.parts()
            image = self._build(recipe, bases, key)
            pairs = zip(recipe.bases, bases, strict=True)
            versions = [base.path.name if wanted.sources else base.digest for wanted, base in pairs]
            made = image.path.name, image.digest, time.time(), rebuild, image.pull_job
            self.own.write(key, Entry(recipe.name, *made, versions, parts))
            return image

    def obtain_again(self, reference: ImageReference, recipe: Recipe | None, earlier: Image) -> Image:
        """Returns the very image that an earlier job had, unless that was never finished."""
        if earlier.path.exists():
            return self._checked(reference.text, earlier)
        if earlier.digest is None:
            return self._checked(reference.text, self.obtain_built(recipe)) if recipe else self.obtain(reference)
        gone = f"The image that the job ran ({earlier.digest[:19]}) has left the cache"
        if recipe:
            cure = 'To build it from today\'s files, use "gateway clone --rebuild-image".'
            raise InputError(f"{gone}, and a new build may differ. {cure}")
        architecture = earlier.path.stem.partition(".")[2] or None
        if earlier.path.name != self.own.file_for(earlier.digest, architecture).name:
            cure = f"Add --pull to use what {reference.text} is now."
            raise InputError(f"{gone}, and no registry knows it by that digest. {cure}")
        sources = tuple(source.at(earlier.digest) for source in reference.sources)
        return self.obtain(replace(reference, sources=sources, architecture=reference.architecture or architecture))

    def at_hand(self, reference: ImageReference, recipe: Recipe | None) -> Image | None:
        """Returns the image if it needs no pull and no build."""
        if recipe:
            return self._cached_build(recipe, recipe.key())
        return self._cached(reference) if reference.sources else self.obtain(reference)

    def why_it_builds(self, recipe: Recipe) -> str | None:
        """Compares it with the last image that was built under its name."""
        if self._cached_build(recipe, recipe.key()):
            return None
        earlier = (entry for _, entry in self.own.entries() if entry.name == recipe.name and entry.parts)
        if not (last := max(earlier, key=lambda entry: entry.time, default=None)):
            return "the cache has no image of it"
        parts = recipe.parts()
        changed = [name for name in sorted(parts | last.parts) if parts.get(name) != last.parts.get(name)]
        if files := list(filter(None, changed)):
            return f"{abridged(files, 3)} {'have' if files[1:] else 'has'} changed"
        if changed:
            return "its steps have changed"
        return "its base image has changed" if self.own.image_of(last) else "its last build has left no image"

    def _checked(self, name: str, image: Image) -> Image:
        if image.path.is_file() and (architecture := architecture_of(image.path)):
            self.require_architecture(name, [architecture])
        return image

    def _version_of(self, reference: ImageReference) -> str | None:
        """Returns what the name stands for, as far as that can be said without a network."""
        if not reference.sources:
            return self.obtain(reference).digest
        if image := self._cached(reference):
            return image.path.name
        entry = self.own.look_up(reference)
        return entry.file if entry else None

    def _cached(self, reference: ImageReference) -> Image | None:
        return self._best_of(self.own.look_up(reference), self.shared.look_up(reference) if self.shared else None)

    def _cached_build(self, recipe: Recipe, key: str) -> Image | None:
        """A base that has left the cache is taken to be what it was, so that no registry is asked."""

        def current_entry(cache: ImageCache | None) -> Entry | None:
            if not (cache and (entry := cache.read(key))):
                return None
            versions = zip(map(self._version_of, recipe.bases), entry.bases, strict=False)
            return entry if all(now in (None, then) for now, then in versions) else None

        own = current_entry(self.own)
        return self._best_of(own, current_entry(self.shared)) or self._on_its_way(own)

    def _best_of(self, own: Entry | None, shared: Entry | None) -> Image | None:
        overridden = own and shared and own.refreshed and own.time > shared.time
        if self.shared and shared and not overridden and (image := self.shared.image_of(shared)):
            return image
        return self.own.image_of(own) if own else None

    def _on_its_way(self, entry: Entry | None) -> Image | None:
        if not (entry and entry.pull_job and self.jobs):
            return None
        if self.jobs.is_active(entry.pull_job):
            return Image(self.own.folder / entry.file, entry.digest, entry.pull_job)
        return self.own.image_of(entry)

    def _fetch(self, reference: ImageReference, key: str) -> tuple[Source | None, Image]:
        if reference.path and not reference.sources:
            return None, Image(reference.path, f"sha256:{sha256_of(reference.path)}")
        from gateway.images.pulls import NoSuchImageError, UnreachableError, manifest_digest

        failures: list[GatewayError] = []
        unanswered = []
        for source in reference.sources:
            try:
                digest = manifest_digest(source, self._login(source))
                if self.jobs and not digest:
                    unanswered.append(source)
                    continue
                image = self._pull(reference, source, digest, key)
            except (NoSuchImageError, UnreachableError) as error:
                failures.append(error)
                continue
            for failure in failures:
                if isinstance(failure, UnreachableError):
                    log.warning("%s Using %s instead.", failure, source.uri)
            return source, image
        if unanswered:
            return unanswered[0], self._pull(reference, unanswered[0], None, key)
        kind = InputError if all(isinstance(failure, InputError) for failure in failures) else GatewayError
        raise kind("\n".join(map(str, failures)))

    def _pull(self, reference: ImageReference, source: Source, digest: str | None, key: str) -> Image:
        from gateway.images.pulls import packed_sizes, pull_work

        architecture = reference.architecture
        login = self._login(source)
        for cache in filter(None, (self.shared, self.own)) if digest else ():
            if os.access(file := cache.file_for(digest, architecture), os.R_OK):
                return Image(file, digest)
        sizes = packed_sizes(source.at(digest), login, architecture) if digest else {}
        if sizes:
            self.require_architecture(reference.text, sizes)
        target = self.own.file_for(digest, architecture)
        if (coming := self._on_its_way(self.own.look_up(reference))) and coming.path == target:
            return coming
        auth_file = self.secrets.path(source.auth) if source.auth and login else None
        work = pull_work(source, digest, architecture, auth_file, target, max(sizes.values(), default=0))
        return self._make(work, key)

    def _build(self, recipe: Recipe, bases: list[Image], key: str) -> Image:
        from gateway.images.builds import build_work

        target = self.own.folder / f"built-{os.urandom(12).hex()}.sif"
        folder = target.with_suffix(".recipe")
        folder.mkdir(mode=0o700)
        try:
            return self._make(build_work(recipe, key, bases, target, folder, self.own.downloads), key)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _make(self, work: "Work", key: str) -> Image:
        doing = "Pulling" if work.kind == "pull" else "Building"
        log.info("%s %s%s", doing, work.subject, " in a job" if self.jobs else "")
        if self.jobs:
            return Image(work.target, work.digest, self.jobs.start(work))
        work.run_here(self.apptainer, key)
        digest = work.digest or origin_of(work.target)[0]
        if work.kind == "pull":
            log.info("Pulled %s (%.19s)", work.subject, digest)
        else:
            log.info("Built %.19s", digest)
        return Image(work.target, digest)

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
