"""What an `image` field names."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

HOST = r"(?:localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?|[\w-]+:\d+"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_DOCKER_NAME = re.compile(
    rf"(?:(?P<host>{HOST})/)?(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_REMOTE = re.compile(r"(oras|library|shub|https?|ipfs)://\S+|docker-daemon:\S+")
_ARCHIVE = re.compile(r"(docker-archive|oci-archive|oci):(?://)?([^:]+)(:.*)?")


class RegistryName(NamedTuple):
    host: str  # A bare name has none.
    repository: str
    version: str  # It is `:TAG` or `@DIGEST`.


def split_uri(uri: str) -> RegistryName | None:
    """Returns None for what does not come from a registry."""
    scheme, _, location = uri.partition("://")
    name = _DOCKER_NAME.fullmatch(location) if scheme in ("docker", "oras") else None
    if not name or (scheme == "oras" and not name["host"]):
        return None
    version = f"@{name['digest']}" if name["digest"] else f":{name['tag'] or 'latest'}"
    return RegistryName(name["host"] or "", name["repository"], version)


@dataclass(frozen=True)
class Source:
    """A source is one place to pull from. `auth` names a secret."""

    uri: str
    insecure: bool = False
    auth: str | None = None

    def at(self, digest: str) -> Self:
        name = split_uri(self.uri)
        return replace(self, uri=f"{self.uri.removesuffix(name.version)}@{digest}") if name else self


@dataclass(frozen=True)
class ImageReference:
    """Apptainer pulls the `uri`. Without one, the file or sandbox at `path` runs where it lies. An archive has both."""

    text: str
    uri: str | None = None
    path: Path | None = None
    sources: tuple[Source, ...] = ()
    """`uri` is looked for in these, in order, once the site's registries are known."""
    architecture: str | None = None
    """It is the queue's. None stands for that of the host which pulls."""


def parse_image(text: str, base: Path) -> ImageReference:
    """Raises ValueError with the cause and the cure."""
    if _REMOTE.fullmatch(text):
        return ImageReference(text, uri=text)
    if archive := _ARCHIVE.fullmatch(text):
        path = _existing(archive[2], base)
        return ImageReference(text, uri=f"{archive[1]}:{path}{archive[3] or ''}", path=path)
    looks_local = text.startswith(("/", "./", "../", "~")) or text.endswith((".sif", ".simg", ".sqsh", "/"))
    if not text.startswith("docker://") and (looks_local or os.path.isdir(base / text / ".singularity.d")):
        return ImageReference(text, path=_existing(text, base))
    name = split_uri("docker://" + text.removeprefix("docker://")[:1000])
    if not name:
        cure = "Write a Docker name in lower case (python:3.12), an Apptainer URI, or the path of a .sif file."
        raise ValueError(f'"{text[:80]}" is not an image. {cure}')
    return ImageReference(text, uri=f"docker://{name.host and name.host + '/'}{name.repository}{name.version}")


def short_name(image: str) -> str:
    """Returns "python" for docker://library/python:3.12, and "app" for ./app.sif."""
    last = re.sub(r"^(docker-\w+|oci-archive|oci):", "", image).rstrip("/").rpartition("/")[2]
    return re.sub(r"[:@].*|\.(sif|simg|sqsh|tar)$", "", last) or "job"


def architecture_named(name: str) -> str:
    """Returns Docker's name for what the kernel and Slurm call otherwise."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(name, name)


def _existing(text: str, base: Path) -> Path:
    path = Path(os.path.abspath(base / os.path.expanduser(text)))
    if not os.access(path, os.R_OK):
        raise ValueError(f"{path} does not exist, or you may not read it. Check the path.")
    return path
