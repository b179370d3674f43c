"""Asks a registry what Apptainer does not tell: which digest a tag stands for, and what the image is like."""

import base64
import http.client
import json
import platform
import re
import tomllib
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.errors import InputError
from gateway.site.registries import DOCKER_HUB
from gateway.spec.image import RegistryName, Source, architecture_named, split_uri

_TIMEOUT = 10
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_NO_ANSWER = (OSError, ValueError, LookupError, TypeError, AttributeError, http.client.HTTPException)
_MIRROR_FILES = ("~/.config/containers/registries.conf", "/etc/containers/registries.conf")


class NoSuchImageError(InputError):
    """The registry has no such image for this user. The next one may."""

    @classmethod
    def missing(cls, source: Source) -> "NoSuchImageError":
        return cls(f"The image {source.uri} does not exist. Check its name and tag.")

    @classmethod
    def private(cls, source: Source, login: str | None) -> "NoSuchImageError":
        if login:
            return cls(f'The image {source.uri} does not exist, or the user in "{source.auth}" may not read it.')
        cure = f'store user:password with "gateway secret set {source.auth}"' if source.auth else "set registry_auth"
        return cls(f"The image {source.uri} does not exist, or is private. Check its name, or {cure}.")


def wrong_password(source: Source) -> InputError:
    return InputError(
        f'The registry of {source.uri} refused the user name or password in the secret "{source.auth}". '
        f'Store the right user:password with "gateway secret set {source.auth}".'
    )


@dataclass(frozen=True)
class _Repository:
    url: str
    source: Source
    login: str | None
    is_mirror: bool

    def open(self, method: str, path: str) -> http.client.HTTPResponse:
        try:
            return _open(method, f"{self.url}/{path}", None)
        except urllib.error.HTTPError as error:
            if error.code != http.HTTPStatus.UNAUTHORIZED:
                raise
            error.close()
            challenge = error.headers.get("WWW-Authenticate", "")
            return _open(method, f"{self.url}/{path}", _authorization(self.url, challenge, self.source, self.login))

    def read(self, path: str) -> Any:
        with self.open("GET", path) as response:
            return json.loads(response.read(4 << 20))


def manifest_digest(source: Source, login: str | None) -> str | None:
    """Returns None if the registry does not say. Apptainer may still get through, with its own logins."""
    name = split_uri(source.uri)
    if name is None or not source.uri.startswith("docker://"):
        return None
    if name.version.startswith("@"):
        return name.version[1:]
    repository = _repository(source, name, login)
    try:
        with repository.open("HEAD", f"manifests/{name.version[1:]}") as response:
            digest = response.headers.get("Docker-Content-Digest", "")
        return digest if re.fullmatch(r"sha256:[0-9a-f]{64}", digest) else None
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == http.HTTPStatus.NOT_FOUND and not repository.is_mirror:
            raise NoSuchImageError.missing(source) from None
        # A 403 may be a proxy's, and Apptainer's words will tell.
        if error.code == http.HTTPStatus.UNAUTHORIZED and repository.login:
            raise NoSuchImageError.private(source, login) from None
    except _NO_ANSWER:
        pass
    return None


def packed_sizes(source: Source, login: str | None, architecture: str | None) -> dict[str, int]:
    """Returns the image's architectures, with the bytes to fetch for the wanted one, if the registry says."""
    name = split_uri(source.uri)
    assert name
    repository, wanted = _repository(source, name, login), architecture or architecture_named(platform.machine())
    try:
        manifest = repository.read(f"manifests/{name.version[1:]}")
        if "manifests" in manifest:
            listed = [each for each in manifest["manifests"] if each["platform"]["os"] == "linux"]
            digests = {each["platform"]["architecture"]: each["digest"] for each in listed}
            manifest = repository.read(f"manifests/{digests[wanted]}") if wanted in digests else {"layers": []}
            sizes = dict.fromkeys(digests, 0)
        else:
            wanted, sizes = repository.read(f"blobs/{manifest['config']['digest']}")["architecture"], {}
        size = sum(int(layer["size"]) for layer in manifest["layers"])
        return sizes | ({wanted: size} if size else {})
    except _NO_ANSWER:
        return {}


def _repository(source: Source, name: RegistryName, login: str | None) -> _Repository:
    host, repository, insecure = name.host, name.repository, source.insecure
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    if mirror := _mirror(host):
        (host, _, prefix), insecure = mirror[0].partition("/"), mirror[1]
        repository = f"{prefix}/{repository}".lstrip("/")
    is_mirror = host != name.host
    address = f"registry-1.{host}" if host == DOCKER_HUB else host
    url = f"{'http' if insecure else 'https'}://{address}/v2/{repository}"
    return _Repository(url, source, None if is_mirror else login, is_mirror)


def _authorization(url: str, challenge: str, source: Source, login: str | None) -> str | None:
    basic = f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}" if login else None
    try:
        if not challenge.lower().startswith("bearer"):
            _open("GET", url[: url.index("/v2/") + 4], basic).close()  # Tells a wrong password from a hidden image.
            return basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.pop("realm")
        if not realm.startswith(("https://", url.partition("//")[0] + "//")):
            raise ValueError("The password would travel less safely than the registry promised.")
        with _open("GET", f"{realm}{'&' if '?' in realm else '?'}{urllib.parse.urlencode(fields)}", basic) as response:
            grant = json.load(response)
    except urllib.error.HTTPError as error:
        if login and error.code == http.HTTPStatus.UNAUTHORIZED:
            error.close()
            raise wrong_password(source) from None
        raise
    return f"Bearer {grant.get('token') or grant['access_token']}"


def _open(method: str, url: str, authorization: str | None) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, method=method, headers={"Accept": _MANIFEST_TYPES})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT)
    return response


def _mirror(host: str) -> tuple[str, bool] | None:
    """Returns where Apptainer goes first for this host, and whether over plain HTTP."""
    for file in _MIRROR_FILES:
        try:
            for entry in tomllib.loads(Path(file).expanduser().read_text()).get("registry", ()):
                if entry.get("prefix", entry.get("location")) == host:
                    first = (entry.get("mirror") or [entry])[0]
                    return first["location"], bool(first.get("insecure"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue
        break
    return None
