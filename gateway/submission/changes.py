"""Finds the files that are no longer as an earlier job saw them or left them.

Nothing records who wrote a file. A change while a job ran is taken for its own only where nothing speaks against that.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from gateway.store.reuse_notes import FOLDER, Access, Decision, FileState, Inventory, Notes, Sighting, read_notes
from gateway.submission.readable import Readable, access_at, upwards

# People edit these while their jobs run, and jobs seldom rewrite them.
SOURCE_CODE = (
    *(".py", ".ipynb", ".r", ".rmd", ".jl", ".m", ".pl", ".lua", ".js", ".sql", ".sh", ".bash", ".sbatch", ".slurm"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f", ".f90", ".rs", ".go", ".java", ".smk", ".nf"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg"),
)
_PRESENT = Sighting(0, 0)


@dataclass(frozen=True)
class PastJob:
    id: str
    name: str
    folder: Path
    started: int
    ended: int
    """Both are in nanoseconds."""

    @cached_property
    def notes(self) -> Notes | None:
        """They keep only the files that changed while it ran, since a pipeline may have many jobs."""
        if not (notes := read_notes(self.folder)):
            return None
        began = notes.began.items()
        ended = notes.ended.items()
        return replace(notes, files={}, copied={}, began=dict(began - ended), ended=dict(ended - began))

    def ran_at(self, seen: Sighting | None) -> bool:
        return seen is not None and self.started <= seen.ctime <= self.ended


class Comparison:
    def __init__(
        self, job_id: str, notes: Notes, now: Inventory, readable: Readable, pipeline: Callable[[], Sequence[PastJob]]
    ) -> None:
        """`pipeline` gives the jobs of all runs with the name of this job's run, in the order of their ends."""
        self._id = job_id
        self._then = notes
        self._now = now
        self._readable = readable
        self._pipeline = pipeline
        self._tops = set(now.tops)
        self._base = readable.base.resolve()
        self.overwritten: dict[str, str] = {}

    def decide(self) -> Decision:
        """Names a file that has changed, if any has."""
        # A file says more than the folder that came or went with it.
        folders = {os.path.dirname(path) for path in self.changes}
        if not (files := sorted(self.changes.keys() - folders) or sorted(self.changes)):
            return Decision(overwritten=self.overwritten)
        more = f" (and {len(files) - 1:,} more)" * (len(files) > 1)
        return Decision(why_it_runs=self.describe(files[0], more))

    def describe(self, path: str, more: str = "") -> str:
        return f"{self._shown(path)}{more} {self.changes[path]}"

    @cached_property
    def changes(self) -> dict[str, str]:
        """It says of each file that has changed how it has, and fills `overwritten`."""
        then, now = self._then, self._now
        found = {
            path: _verb(then.copied.get(path), now.copied.get(path))
            for path in {*then.copied, *now.copied}
            if then.copied.get(path) != now.copied.get(path) and not self._readable.ignores(path)
        }
        for path in {*now.files, *then.files, *then.began, *then.ended}:
            if (path in now.files or self._is_missing(path)) and (words := self._change_of(path)):
                found[path] = words
        published = self._readable.published
        made_for_results = {each for folder in set(map(os.path.dirname, published)) for each in upwards(folder)}
        named = {place.path for place in self._readable.places} if published else set()
        # A snapshot may hold the results of an earlier run.
        return {
            path: words
            for path, words in found.items()
            if not (path in made_for_results and not os.path.islink(path))
            and (path in now.files or path in named or published.isdisjoint(upwards(path)))
        }

    def _is_missing(self, path: str) -> bool:
        """The other reason for its absence from the inventory is that it does not count."""
        way = takewhile(lambda each: each not in self._tops, upwards(path))
        return not (any(map(self._readable.stops_at, way)) or os.path.lexists(path))

    def _change_of(self, path: str) -> str | None:
        then = self._then.files.get(path)
        now = self._now.files.get(path)
        before, after = self._listed(self._then, path)
        if before == after == _sighting(then):
            is_same = _have_same_content(then, now)
        elif self._is_only_the_nodes(path):
            return None
        elif self._then.continues and before != _sighting(then):
            return f"changed before {self._id} ran the rest of its sweep"
        elif before != after and not self._wrote(self._id, self._then, path):
            cure = ". If the job writes it, declare it as an output or list it under reuse.ignore"
            is_input = access_at(path, self._then.places) == Access.INPUT
            return f"changed while {self._id} was running{'' if is_input else cure}"
        else:
            is_same = after == _sighting(now)
        return None if is_same or self._other_steps_made(path) else _verb(after, now)

    def _listed(self, notes: Notes, path: str) -> tuple[Sighting | None, Sighting | None]:
        """Returns how a job saw the file at its start and at its end."""
        before = notes.began.get(path)
        after = notes.ended.get(path)
        known = self._then.files.get(path) or self._now.files.get(path)
        return (before and _PRESENT, after and _PRESENT) if known and known.content == FOLDER else (before, after)

    def _is_only_the_nodes(self, path: str) -> bool:
        """Each host has its own /usr/bin/python3. Where nothing has touched the way to a file here, ours counts."""
        pairs = [(self._then.files.get(each), self._now.files.get(each)) for each in upwards(path)]
        untouched = all((then and then.stamp) == (now and now.stamp) for then, now in pairs)
        return untouched and any(then for then, _ in pairs) and _have_same_content(*pairs[0])

    def _wrote(self, job_id: str, notes: Notes, path: str) -> bool:
        """Says whether the change to a file while a job ran can be taken for that job's."""
        access = access_at(path, notes.places)
        (before, _) = self._listed(notes, path)
        if access in (Access.INPUT, Access.OUTPUT):
            return access == Access.OUTPUT
        if before is None:
            return job_id == self._id or _kind(path) not in self._users_kinds
        if path.lower().endswith(SOURCE_CODE):
            return False
        return (access == Access.WRITABLE and job_id == self._id) or self._dates_from_a_job(before, but=job_id)

    def _dates_from_a_job(self, seen: Sighting, but: str) -> bool:
        return any(job.ran_at(seen) for job in reversed(self._pipeline()) if job.id != but)

    @cached_property
    def _users_kinds(self) -> set[tuple[str, str]]:
        """A file that appears among the user's files of its kind, like one more sample, is no other step's."""
        kinds = set()
        for path, seen in self._then.began.items():
            if _kind(path) not in kinds and not self._dates_from_a_job(seen, but=self._id):
                kinds.add(_kind(path))
        return {(folder, suffix) for folder, suffix in kinds if folder != str(self._base)}

    def _other_steps_made(self, path: str) -> bool:
        """Says whether the writes of the pipeline's other steps lead from the file as it was left to today's."""
        if access_at(path, self._then.places) == Access.INPUT:
            return False
        before, after = self._listed(self._then, path)
        # For each version that they can account for, the jobs that made it.
        makers: dict[Sighting | None, list[str]] = {after: []}
        for job in self._other_steps:
            if job.notes and (pair := self._listed(job.notes, path))[0] != pair[1]:
                earlier = [ids for seen, ids in makers.items() if seen == pair[0] or job.ran_at(seen)]
                if earlier and self._wrote(job.id, job.notes, path):
                    makers[pair[1]] = [*earlier[-1], job.id]
        made_by = makers.get(_sighting(self._now.files.get(path)))
        if made_by and before != after:
            self.overwritten |= {each: f"{each} has changed {self._shown(path)}, which it wrote" for each in made_by}
        return bool(made_by)

    @cached_property
    def _other_steps(self) -> list[PastJob]:
        own = next((job for job in self._pipeline() if job.id == self._id), None)
        return [job for job in self._pipeline() if own and job.name != own.name and job.ended >= own.started]

    def _shown(self, path: str) -> str:
        if path in self._readable.secrets:
            return f'the secret "{os.path.basename(path)}"'
        shown = path.removeprefix(f"{self._base}/")
        return shown if shown.isprintable() else ascii(shown)


def _sighting(state: FileState | None) -> Sighting | None:
    return state and (_PRESENT if state.content == FOLDER else Sighting(state.stamp.size, state.stamp.ctime))


def _have_same_content(one: FileState | None, other: FileState | None) -> bool:
    if not (one and other):
        return one == other
    return one.content == other.content if one.content and other.content else one.stamp == other.stamp


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _verb(before: object, now: object) -> str:
    return "is new" if not before else "has changed" if now else "is gone"
