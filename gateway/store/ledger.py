"""What is known of published results. It lies beside the job folders, and outlives them.

`templates/runtime/data/publish.sh` writes an entry for each path, named by the SHA-256 of that path, with the line
`ORDER JOB[/TASK] OUTPUT SHA256 PATH`. ORDER is when the run was submitted, in milliseconds, and the highest one wins.
A file `reused.*` has an ORDER and then the paths at which a run has found its results in place. `jobs/ID` describes
a job that has been pruned.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gateway.store.folders import json_if_any, text_if_any
from gateway.store.origins import Origin
from gateway.util.files import write_whole


class Entry(NamedTuple):
    origin: Origin
    output: str
    checksum: str
    path: str


@dataclass(frozen=True)
class ResultLedger:
    folder: Path

    def entry_for(self, path: str) -> Entry | None:
        """The folders of `path` must be no links."""
        return _read_entry(f"{self.folder}/{_digest(path)}")

    def entries(self) -> Iterator[Entry]:
        return filter(None, map(_read_entry, self.folder.glob("[0-9a-f]" * 64)))

    def note_reused(self, destinations: str, order: int, paths: Iterable[str]) -> None:
        """An older run that ends late then leaves these paths alone."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(self.folder / f"reused.{_digest(destinations)}", os.fsencode("\n".join([str(order), *paths, ""])))

    def keep_job(self, job_id: str, description: dict[str, Any]) -> None:
        (self.folder / "jobs").mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(self.folder / "jobs" / job_id, json.dumps(description))

    def kept_job(self, job_id: str) -> dict[str, Any]:
        return json_if_any(self.folder / "jobs" / job_id)

    def keep_only(self, job_ids: Collection[str]) -> None:
        for file in self.folder.glob("jobs/*"):
            if file.name not in job_ids:
                file.unlink(missing_ok=True)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _read_entry(file: Path | str) -> Entry | None:
    words = text_if_any(file, "surrogateescape").removesuffix("\n").split(" ", 4)
    return Entry(Origin.named(words[1]), *words[2:]) if len(words) == 5 else None
