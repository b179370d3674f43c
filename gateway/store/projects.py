"""The folders that hold what has come over ssh."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gateway.util.files import write_whole
from gateway.util.locks import Lock


@dataclass(frozen=True)
class ProjectCopy:
    path: Path

    @property
    def files(self) -> Path:
        """The base folder of its jobs."""
        return self.path / "files"

    def lock(self) -> Lock:
        return Lock(self.path.with_name(f".{self.path.name}.lock"), patience=86400)

    def sent(self) -> set[str]:
        """The names of the files that came from the laptop."""
        try:
            return set(json.loads((self.path / "sent").read_text()))
        except (FileNotFoundError, ValueError):
            return set()

    def note_sent(self, names: Iterable[str]) -> None:
        write_whole(self.path / "sent", json.dumps(list(names)))
