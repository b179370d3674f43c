"""Which registries an image name may come from, and how each is opened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.errors import FieldError, suggest
from gateway.site.model import Registry
from gateway.spec.image import ImageReference, Source, split_uri

DOCKER_HUB = "docker.io"


@dataclass(frozen=True)
class Registries:
    site: Sequence[Registry] = ()
    own: Sequence[Registry] = ()
    own_allowed: bool = True

    @property
    def usable(self) -> list[Registry]:
        return [*self.site, *(self.own if self.own_allowed else ())]

    def locate(self, image: ImageReference, registry: str | None, auth: str | None) -> ImageReference:
        """Adds the sources to try, in order. Raises `FieldError`."""
        chosen = self._named(registry) if registry else None
        if image.uri is None:
            return image
        name = split_uri(image.uri)
        if name is None:
            return replace(image, sources=(Source(image.uri),))
        if name.host:
            sources = [self._at_host(image.uri)]
        else:
            listed = [chosen] if chosen else self.usable
            sources = [_source(f"docker://{each.host}/{name.repository}{name.version}", each) for each in listed]
            if not chosen and not self.site:
                sources.append(Source(f"docker://{DOCKER_HUB}/{name.repository}{name.version}"))
        if auth and len(sources) > 1:
            message = 'would send its password to several registries. Add "registry", to say which.'
            raise FieldError("registry_auth", message)
        return replace(image, sources=tuple(replace(each, auth=auth or each.auth) for each in sources))

    def _named(self, name: str) -> Registry:
        if found := next((each for each in self.usable if each.name == name), None):
            return found
        names = [each.name for each in self.usable]
        if any(each.name == name for each in self.own):
            raise FieldError("registry", f"this site does not allow registries of your own. {suggest('', names)}")
        raise FieldError("registry", f'"{name}" is not a registry. {suggest(name, names)}')

    def _at_host(self, uri: str) -> Source:
        location = uri.partition("://")[2]
        matching = [each for each in self.usable if location.startswith(f"{each.host}/")]
        allowed = [each.host for each in self.site] or [DOCKER_HUB]
        if not self.own_allowed and not any(location.startswith(f"{host}/") for host in allowed):
            raise FieldError("image", f"this site allows only its own registries. Use one of: {', '.join(allowed)}.")
        return _source(uri, max(matching, key=lambda each: len(each.host), default=None))


def _source(uri: str, registry: Registry | None) -> Source:
    loopback = bool(re.match(r"\w+://(localhost|127\.0\.0\.1)[:/]", uri))
    return Source(uri, loopback or registry.insecure, registry.auth) if registry else Source(uri, loopback)
