"""Images are pulled once, on the login node, and kept under their digest."""

import hashlib
import json
import logging
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gateway.files import write_whole
from gateway.images.apptainer import Apptainer
from gateway.images.reference import ImageReference
from gateway.locks import Lock

log = logging.getLogger("gateway")


@dataclass(frozen=True)
class Image:
    path: Path
    digest: str | None
    """Of the SIF file. None for a sandbox."""


class ImageCache:
    def __init__(self, folder: Path, apptainer: Apptainer) -> None:
        self._folder = folder
        self._apptainer = apptainer

    def obtain(self, reference: ImageReference) -> Image:
        self._apptainer.require()
        if reference.uri is None and reference.path and reference.path.is_dir():
            return Image(reference.path, None)
        key = _key(reference)
        if image := self._look_up(key):
            return image
        with Lock(self._folder / f"{key}.lock", patience=86400):
            if image := self._look_up(key):
                return image
            if reference.uri:
                image = self._pull(reference.uri)
            else:
                assert reference.path
                image = Image(reference.path, _file_digest(reference.path))
            entry = {"image": reference.uri or str(reference.path), "digest": image.digest}
            write_whole(self._folder / f"{key}.json", json.dumps({**entry, "path": str(image.path)}), 0o666)
            return image

    def _look_up(self, key: str) -> Image | None:
        try:
            entry = json.loads((self._folder / f"{key}.json").read_text())
            image = Image(Path(entry["path"]), entry["digest"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return image if image.path.exists() else None

    def _pull(self, uri: str) -> Image:
        log.info("Pulling %s", uri)
        # Apptainer's build splits and evaluates the path of its temporary folder.
        plain = re.fullmatch(r"[\w@+./-]+", str(self._folder))
        workspace = Path(tempfile.mkdtemp(prefix="pull-", dir=self._folder if plain else "/var/tmp"))
        try:
            pulled = workspace / "image.sif"
            self._apptainer.pull(uri, pulled)
            digest = _file_digest(pulled)
            path = self._folder / f"{digest.replace(':', '-')}.sif"
            if not path.exists():
                Path(shutil.move(pulled, self._folder / f"{workspace.name}.partial")).replace(path)
        finally:
            shutil.rmtree(workspace, ignore_errors=True)
        log.info("Pulled %s (%s)", uri, digest[:19])
        return Image(path, digest)


def _key(reference: ImageReference) -> str:
    """A local file that changes gets a new key."""
    status = reference.path.stat() if reference.path else None
    version = f"{reference.path} {status.st_size} {status.st_mtime_ns}" if status else ""
    return hashlib.sha256(f"{reference.uri} {version}".encode(errors="surrogateescape")).hexdigest()[:24]


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
