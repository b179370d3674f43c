"""Secrets are files that only their owner can read. A job reads them on its node, and nothing else ever holds one."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.errors import InputError, suggest
from gateway.util.files import write_whole
from gateway.util.ids import SECRET_NAME

MAX_BYTES = 64 * 1024
SHORTEST_MASKED = 6
"""`templates/runtime/worker/mask.sh` hides a value in logs from this length up."""


@dataclass(frozen=True)
class Secrets:
    home: Path

    @property
    def folder(self) -> Path:
        return self.home / "secrets"

    def path(self, name: str) -> Path:
        if not re.fullmatch(SECRET_NAME, name):
            raise InputError("That is not a usable name for a secret. Use letters, digits, and . _ - only.")
        return self.folder / name

    def names(self) -> list[str]:
        found = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(name for name in found if not name.startswith("."))

    def write(self, name: str, value: str) -> None:
        path = self.path(name)
        if not value or "\0" in value or len(value.encode(errors="surrogateescape")) > MAX_BYTES:
            raise InputError("A secret must be text of 1 byte to 64 kB. Encode a binary one, for instance with base64.")
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.folder.chmod(0o700)
        write_whole(path, value, 0o600)

    def read(self, name: str) -> str:
        return self._existing(name).read_bytes().decode(errors="surrogateescape")

    def mask(self, text: str) -> str:
        for value in self._masked_values:
            text = text.replace(value, "***")
        return text

    @cached_property
    def _masked_values(self) -> list[str]:
        values = (self.read(name).strip() for name in self.names())
        return sorted((value for value in values if len(value) >= SHORTEST_MASKED), key=len, reverse=True)

    def remove(self, name: str) -> None:
        self._existing(name).unlink()

    def missing(self, name: str) -> str | None:
        """Returns the cause and the cure, if there is no such secret."""
        if self.path(name).is_file():
            return None
        similar = advice if (advice := suggest(name, self.names())).startswith("Did") else ""
        return f'there is no secret "{name}". Store it with "gateway secret set {name}". {similar}'.strip()

    def _existing(self, name: str) -> Path:
        if message := self.missing(name):
            raise InputError(message[0].upper() + message[1:])
        return self.path(name)
