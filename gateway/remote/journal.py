"""What the laptop remembers: which cluster has each job, and the submissions whose answer has not arrived."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gateway.util.ids import suffix_of

# After this long, the same request is taken for a new one.
_REPEAT_WINDOW = 3600


class Whereabouts:
    """This is only a short cut: a job that it lacks is looked for on every cluster."""

    def __init__(self, home: Path) -> None:
        self._file = home / "whereabouts"

    @cached_property
    def _known(self) -> dict[str, tuple[str, str]]:
        with suppress(OSError):
            lines = map(str.split, self._file.read_text(errors="replace").splitlines())
            return {suffix_of(words[0]): (words[0], words[1]) for words in lines if len(words) == 2}
        return {}

    def cluster_of(self, reference: str) -> str | None:
        """Takes the id of a job or a run, or its suffix."""
        found, cluster = self._known.get(suffix_of(reference), ("", None))
        return cluster if reference in (found, suffix_of(found)) else None

    def note(self, ids: Iterable[str], cluster: str) -> None:
        if new := {each for each in ids if self.cluster_of(each) != cluster}:
            self._known.update({suffix_of(each): (each, cluster) for each in new})
            with suppress(OSError):
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.write("".join(f"{each} {cluster}\n" for each in new))


@dataclass(frozen=True)
class Pending:
    guard: dict[str, Any]
    """The far end knows a repeat by these arguments."""
    file: Path

    def answered(self) -> None:
        self.file.unlink(missing_ok=True)


@contextmanager
def pending(home: Path, digest: str, new_guard: Callable[[], dict[str, Any]]) -> Iterator[Pending]:
    """Takes over the same request from a command that has ended with no answer. One that still runs keeps its own."""
    (folder := home / "unanswered").mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in sorted(folder.iterdir()):
        try:
            if time.time() - path.stat().st_mtime > _REPEAT_WINDOW:
                path.unlink()
            if not path.name.startswith(digest):
                continue
            file = path.open()
        except FileNotFoundError:
            continue
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.utime(path)  # Fails if it was answered meanwhile.
                guard = json.load(file)
            except (OSError, ValueError):
                continue
            yield Pending(guard, path)
            return
    guard, path = new_guard(), folder / f"{digest}.{os.urandom(4).hex()}"
    with path.open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(guard, file)
        file.flush()
        yield Pending(guard, path)
