"""A pull from a registry. The registry is first asked what Apptainer does not tell: the digest and the size."""

import base64
import json
import platform
import re
import tomllib
import urllib.request
from email.message import Message
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from gateway.errors import GatewayError, InputError
from gateway.images.apptainer import has_own_login
from gateway.images.work import Work, assignments, lack_of_room, library
from gateway.site.registries import DOCKER_HUB
from gateway.spec.image import RegistryName, Source, architecture_named, split_uri
from gateway.util.units import format_duration

_TIMEOUT = 10
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_NO_ANSWER = (OSError, ValueError, LookupError, TypeError, AttributeError, HTTPException)
_MIRROR_FILES = ("~/.config/containers/registries.conf", "/etc/containers/registries.conf")


class NoSuchImageError(InputError):
    """The registry has no such image for this user. The next one may."""


class UnreachableError(GatewayError):
    """The registry gave no answer."""


class _Repository:
    """It holds the image `source`, and is reached where Apptainer would go first, which may be a mirror."""

    def __init__(self, source: Source, name: RegistryName, login: str | None) -> None:
        host, path, insecure = name.host, name.repository, source.insecure
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        if mirror := _mirror(host):
            (host, _, prefix), insecure = mirror[0].partition("/"), mirror[1]
            path = f"{prefix}/{path}".lstrip("/")
        address = f"registry-1.{host}" if host == DOCKER_HUB else host
        self.scheme = "http://" if insecure else "https://"
        self.api = f"{self.scheme}{address}/v2/"
        self.path, self.source = path, source
        self.is_mirror = host != name.host
        self.login = None if self.is_mirror else login
        self._may_log_in_itself = not login and has_own_login(name.host)

    def open(self, method: str, path: str) -> HTTPResponse:
        try:
            return self._open_logged_in(method, f"{self.api}{self.path}/{path}")
        except HTTPError as error:
            # Apptainer would wait and try again without a word. With a login of its own, it has another limit.
            if error.code == HTTPStatus.TOO_MANY_REQUESTS and not (self.is_mirror or self._may_log_in_itself):
                error.close()
                raise _over_the_limit(self.source, error.headers) from None
            raise

    def _open_logged_in(self, method: str, url: str) -> HTTPResponse:
        try:
            return _open(method, url, None)
        except HTTPError as error:
            if error.code != HTTPStatus.UNAUTHORIZED:
                raise
            error.close()
            return _open(method, url, self._authorization(error.headers.get("WWW-Authenticate", "")))

    def read(self, path: str) -> Any:
        with self.open("GET", path) as response:
            return json.loads(response.read(4 << 20))

    def _authorization(self, challenge: str) -> str | None:
        login = self.login
        basic = f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}" if login else None
        try:
            if not challenge.lower().startswith("bearer"):
                _open("GET", self.api, basic).close()  # Tells a wrong password from a hidden image.
                return basic
            fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
            realm = fields.pop("realm")
            if not realm.startswith(("https://", self.scheme)):
                raise ValueError("The password would travel less safely than the registry promised.")
            with _open("GET", f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}", basic) as response:
                grant = json.load(response)
        except HTTPError as error:
            if login and error.code == HTTPStatus.UNAUTHORIZED:
                error.close()
                raise _wrong_password(self.source) from None
            raise
        return f"Bearer {grant.get('token') or grant['access_token']}"


def manifest_digest(source: Source, login: str | None) -> str | None:
    """Returns None if the registry does not say. Apptainer may still get through, with its own logins."""
    name = split_uri(source.uri)
    if name is None or not source.uri.startswith("docker://"):
        return None
    if name.version.startswith("@"):
        return name.version[1:]
    repository = _Repository(source, name, login)
    try:
        with repository.open("HEAD", f"manifests/{name.version[1:]}") as response:
            digest = response.headers.get("Docker-Content-Digest", "")
        return digest if re.fullmatch(r"sha256:[0-9a-f]{64}", digest) else None
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.NOT_FOUND and not repository.is_mirror:
            raise _missing(source) from None
        # A 403 may be a proxy's, and Apptainer's words will tell.
        if error.code == HTTPStatus.UNAUTHORIZED and repository.login:
            cause = f'does not exist, or the user in "{source.auth}" may not read it'
            raise NoSuchImageError(f"The image {source.uri} {cause}.") from None
    except _NO_ANSWER:
        pass
    return None


def packed_sizes(source: Source, login: str | None, architecture: str | None) -> dict[str, int]:
    """Returns the image's architectures, with the bytes to fetch for the wanted one, if the registry says."""
    name = split_uri(source.uri)
    assert name
    repository = _Repository(source, name, login)
    wanted = architecture or architecture_named(platform.machine())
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


def _open(method: str, url: str, authorization: str | None) -> HTTPResponse:
    request = urllib.request.Request(url, method=method, headers={"Accept": _MANIFEST_TYPES})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    response: HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT)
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


def pull_work(
    source: Source, digest: str | None, architecture: str | None, auth_file: Path | None, target: Path, size: int
) -> Work:
    """The script reads the password from `auth_file`."""
    options = ["--no-https"] * source.insecure + (["--arch", architecture] if architecture else [])
    uri = source.at(digest).uri if digest else source.uri
    code = library("images/pull.sh") + assignments(source=uri, auth_file=auth_file, options=options)
    return Work("pull", source.uri, target, size, code, partial(_failure, source, bool(auth_file)), digest)


def _failure(source: Source, has_login: bool, lines: list[str]) -> GatewayError:
    said = " ".join("\n".join(lines).rpartition("FATAL:")[2].split())
    has, words = partial(re.search, string=said, flags=re.IGNORECASE), f"(Apptainer: {said[-400:]})"
    if cure := lack_of_room(said, lines):
        return GatewayError(f"Space ran out while pulling {source.uri}. {cure} {words}")
    if has(r"too ?many ?requests|(status|code):? 429\b"):
        return _over_the_limit(source, Message())
    if has(r"forbidden|(status|code):? 40[37]\b|proxy authentication"):
        return UnreachableError(f"A proxy or the registry refused the pull of {source.uri}. Check both. {words}")
    if has(r"manifest.unknown|name.unknown|404 not found|status(?: code)?:? 404"):
        return _missing(source)
    if has(r"unauthorized|access.{,40}denied|denied:|authentication required"):
        if has_login:
            return _wrong_password(source)
        cure = f'store user:password with "gateway secret set {source.auth}"' if source.auth else "set registry_auth"
        return NoSuchImageError(f"The image {source.uri} does not exist, or is private. Check its name, or {cure}.")
    is_unreachable = has(r"dial tcp|no such host|timeout|connection re|status code 5\d\d")
    kind = UnreachableError if is_unreachable else GatewayError
    return kind(f"The image {source.uri} could not be pulled. Check its name and the network. {words}")


def _over_the_limit(source: Source, headers: Message) -> UnreachableError:
    limit = re.match(r"(\d{1,9});w=(\d{1,9})", headers.get("RateLimit-Limit", ""))
    wait = re.fullmatch(r"\d{1,9}", headers.get("Retry-After", ""))
    named = f" of {limit[1]} in {format_duration(int(limit[2]))}" if limit else ""
    when = f"in {format_duration(int(wait[0]))}" if wait else "later"
    return UnreachableError(
        f"The registry of {source.uri} says that its limit{named} on pulls is reached, which all who share this "
        f"address use up together. Try again {when}, or log in with registry_auth."
    )


def _missing(source: Source) -> NoSuchImageError:
    return NoSuchImageError(f"The image {source.uri} does not exist. Check its name and tag.")


def _wrong_password(source: Source) -> InputError:
    return InputError(
        f'The registry of {source.uri} refused the user name or password in the secret "{source.auth}". '
        f'Store the right user:password with "gateway secret set {source.auth}".'
    )
