"""A folder of images, and what each name stood for when it was pulled. An image's file never changes."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gateway.errors import InputError
from gateway.spec.image import ImageReference, Source
from gateway.util.files import write_whole


@dataclass(frozen=True)
class Image:
    path: Path
    digest: str | None
    """It is the registry's, or else the file's. A sandbox has none, nor has a file that a job has yet to make."""
    pull_job: str | None = None
    """The file exists once this job has succeeded."""


@dataclass(frozen=True)
class Entry:
    name: str
    file: str
    """It is relative to the cache, so that the folder can be copied, and absolute for a user's own file."""
    digest: str | None
    time: float
    refreshed: bool = False
    pull_job: str | None = None
    bases: list[str | None] = field(default_factory=list)
    """A built image started from these versions."""
    parts: dict[str, str] = field(default_factory=dict)
    """These are its recipe's, by which the next build can say what has changed."""


@dataclass(frozen=True)
class ImageCache:
    folder: Path

    @property
    def downloads(self) -> Path:
        """Builds keep here what package managers have fetched."""
        return self.folder / "downloads"

    def file_for(self, digest: str | None, architecture: str | None) -> Path:
        """A digest may stand for one image of each architecture."""
        name = digest.replace(":", "-") if digest else f"pulled-{os.urandom(12).hex()}"
        return self.folder / (f"{name}.{architecture}.sif" if architecture else f"{name}.sif")

    def read(self, key: str) -> Entry | None:
        try:
            return Entry(**json.loads((self.folder / f"{key}.json").read_text()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, key: str, entry: Entry) -> None:
        write_whole(self.folder / f"{key}.json", json.dumps(asdict(entry)), 0o666)

    def look_up(self, reference: ImageReference) -> Entry | None:
        """An entry answers for its own registry and those that were tried before it. Its file may not exist."""
        keys = (key_of(reference, reference.sources[: count + 1]) for count in range(len(reference.sources) or 1))
        return next(filter(None, map(self.read, keys)), None)

    def image_of(self, entry: Entry) -> Image | None:
        path = self.folder / entry.file
        return Image(path, entry.digest or origin_of(path)[0]) if os.access(path, os.R_OK) else None

    def remember(self, reference: ImageReference, source: Source | None, image: Image, *, refreshed: bool) -> None:
        file = image.path.name if image.path.parent == self.folder else str(image.path)
        name, tried = file, reference.sources[:0]
        if source:
            name = f"{source.uri} ({reference.architecture})" if reference.architecture else source.uri
            tried = reference.sources[: reference.sources.index(source) + 1]
        entry = Entry(name, file, image.digest, time.time(), refreshed, image.pull_job)
        for key in {key_of(reference, tried), key_of(reference, tried[-1:])}:
            self.write(key, entry)
        for count in range(1, len(tried)):
            (self.folder / f"{key_of(reference, tried[:count])}.json").unlink(missing_ok=True)

    def entries(self) -> Iterator[tuple[Path, Entry]]:
        return ((path, entry) for path in self.folder.glob("*.json") if (entry := self.read(path.stem)))

    def remove(self, file: Path) -> None:
        for path, entry in self.entries():
            if entry.file == file.name:
                path.unlink(missing_ok=True)
        file.unlink(missing_ok=True)
        Path(f"{file}.origin").unlink(missing_ok=True)


def key_of(reference: ImageReference, sources: Sequence[Source]) -> str:
    """A local file that changes gets a new key."""
    status = reference.path.stat() if reference.path else None
    version = f"{reference.path} {status.st_size} {status.st_mtime_ns}" if status else ""
    uris = " ".join(source.uri for source in sources)
    if sources and reference.architecture:
        version += f" {reference.architecture}"
    return hashlib.sha256(f"{uris} {version}".encode(errors="surrogateescape")).hexdigest()[:24]


def origin_of(file: Path) -> tuple[str | None, str | None]:
    """Returns the digest and the URI that the pull noted beside the file."""
    try:
        digest, _, uri = Path(f"{file}.origin").read_text(errors="replace").strip().partition(" ")
    except OSError:
        return None, None
    return digest, uri


_SIF_ARCHITECTURES = {
    b"01": "386",
    b"02": "amd64",
    b"03": "arm",
    b"04": "arm64",
    b"05": "ppc64",
    b"06": "ppc64le",
    b"11": "s390x",
    b"12": "riscv64",
}
_EXT3_MAGIC_AT = 1080


def architecture_of(file: Path) -> str | None:
    """Returns None where the format does not say. Refuses a file that Apptainer cannot run."""
    with file.open("rb") as stream:
        head = stream.read(2048)
    if head[32:41] == b"SIF_MAGIC":
        start, size = (int.from_bytes(head[at : at + 8], "little") for at in (112, 120))
        if len(head) < 128 or file.stat().st_size < start + size:
            raise InputError(f"The image {file} is cut short. Copy or download it again.")
        return _SIF_ARCHITECTURES.get(head[45:47])
    # Older formats may start with a line that makes them executable.
    body = head.partition(b"\n")[2] if head.startswith(b"#!") else head
    if body.startswith(b"hsqs") or body[_EXT3_MAGIC_AT : _EXT3_MAGIC_AT + 2] == b"\x53\xef":
        return None
    if head[257:262] == b"ustar" or head.startswith(b"\x1f\x8b"):
        cure = f'For what "docker save" wrote, use "image: docker-archive:{file}".'
    elif file.suffix == ".def" or "dockerfile" in file.name.lower():
        field = "definition" if file.suffix == ".def" else "dockerfile"
        cure = f'To build it, use "build: {{{field}: {file.name}}}".'
    else:
        cure = "Name a SIF or SquashFS file, or a sandbox. If it was downloaded, check that it came whole."
    raise InputError(f"{file} is not a container image. {cure}")
