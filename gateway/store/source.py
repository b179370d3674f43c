"""The git commit of a job's base folder, and the change that was not committed, as `runtime/data/source.sh` notes them.

They are the files `source` and `source.diff`, in the folder of a job or of a snapshot.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

from gateway.results import GitSource
from gateway.store.folders import text_if_any
from gateway.store.runtime import call_runtime
from gateway.util.files import write_whole


class Code(NamedTuple):
    commit: str
    diff: bytes

    @classmethod
    def in_base(cls, base: Path) -> Self | None:
        """The copy of a laptop's folder has the laptop's note in place of a repository."""
        if sent := cls.noted_in(base / ".git"):
            return sent
        if not any(os.path.lexists(folder / ".git") for folder in (base, *base.parents)):
            return None
        with tempfile.TemporaryDirectory() as folder:
            call_runtime("gw_note_source", str(base), f"{folder}/source")
            return cls.noted_in(Path(folder))

    @classmethod
    def noted_in(cls, folder: Path) -> Self | None:
        if not (noted := source_in(folder)):
            return None
        return cls(noted.commit, Path(f"{_note_in(folder)}.diff").read_bytes() if noted.dirty else b"")

    def write_to(self, folder: Path) -> None:
        if self.diff:
            write_whole(folder / "source.diff", self.diff, 0o600)
        write_whole(folder / "source", f"{self.commit} {'dirty' if self.diff else 'clean'}\n")


def describe(base: Path) -> str:
    """Returns what "git describe" says, from which a package may take its version."""
    return call_runtime("gw_describe_source", str(base)).stdout.decode(errors="replace").strip()


def source_in(folder: Path) -> GitSource | None:
    commit, _, state = text_if_any(_note_in(folder)).strip().partition(" ")
    return GitSource(commit, state == "dirty") if state else None


def _note_in(folder: Path) -> Path:
    """A job with a live base folder notes it again when it starts."""
    started = folder / "source.started"
    return started if os.path.exists(started) else folder / "source"
