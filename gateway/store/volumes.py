"""Folders that outlive jobs."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Volumes:
    folder: Path

    def make(self, name: str) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / name).mkdir(mode=0o700, exist_ok=True)

    def names(self) -> list[str]:
        """A site may give everyone one folder, in which other users' volumes are none of ours."""
        found = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(path.name for path in found if path.is_dir() and path.stat().st_uid == os.getuid())
