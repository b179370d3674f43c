"""Decides whether a job with `reuse` has to run. In doubt, it does."""

import filecmp
import glob
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.images.cache import Image
from gateway.plan.inputs import Parent, source_of
from gateway.plan.mounts import normal_path
from gateway.plan.packing import late_glob, late_pattern
from gateway.plan.plan import Plan
from gateway.site.config import expand_path
from gateway.spec.sections import Dependency, Input
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.snapshots import choose_files, digest_of
from gateway.store.tables import JobRow
from gateway.tracking.refresh import refresh

_MOST_CANDIDATES = 1000
# These say when and whether a job runs, or are counted in another form.
_NO_PART_OF_THE_RESULT = {
    *("reuse", "start_at", "notify", "pack", "max_parallel"),
    *("depends_on", "inputs", "matrix", "params", "image", "build"),
}
_CHANGES = {
    "parents": "a parent has run since",
    "files": "a watched file has changed",
    "image": "its image has changed",
    "parameters": "a parameter has changed",
    "tasks": "its tasks have changed",
    "fields": "its fields have changed",
}


@dataclass(frozen=True)
class Decision:
    source: JobRow | None = None
    why_it_runs: str | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    watched: Sequence[str] = ()
    """The files that must not change before the job starts."""


NOT_ASKED = Decision()


def decide_reuse(
    context: Context, plans: Sequence[Plan], images: Mapping[str, Image], ids: Mapping[str, str], *, force: bool
) -> dict[str, Decision]:
    """By name, like the `images` and the `ids` that the jobs will have. Parents come first."""
    if any(plan.spec.reuse for plan in plans):
        refresh(context)
    decider, decisions = _Decider(context, dict(ids), force), {}
    for plan in plans:
        name = plan.spec.name
        decisions[name] = decider.decide(plan, images.get(name)) if plan.spec.reuse else NOT_ASKED
    return decisions


class _Decider:
    def __init__(self, context: Context, results: dict[str, str], force: bool) -> None:
        """`results` has by name the job that will hold the result."""
        self._context, self._results, self._force = context, results, force
        self._read = cache(self._read_files)

    def decide(self, plan: Plan, image: Image | None) -> Decision:
        if plan.image and not (image and image.digest):
            return Decision(why_it_runs="its image has no digest, being a folder or not yet in the cache")
        watch = plan.spec.reuse.watch if plan.spec.reuse else None
        try:
            content, files = self._read(plan.base, None if watch is None else tuple(watch))
        except (InputError, OSError) as error:
            return Decision(why_it_runs=f"what it watches cannot be read whole. {str(error).rstrip('.')}")
        fingerprint = self._fingerprint(plan, image, content)
        source, why = (None, "it is forced to") if self._force else self._find(plan, fingerprint)
        if source:
            self._results[plan.spec.name] = source.id
        return Decision(source, why, fingerprint, files)

    def _fingerprint(self, plan: Plan, image: Image | None, content: str) -> dict[str, str]:
        spec = plan.spec
        related: list[Dependency | Input] = [*spec.depends_on, *spec.inputs]
        links = [link.model_dump() | {"job": self._result_of(plan, link.job)} for link in related]
        variables = {name: value for name, value in plan.environment.items() if name not in spec.params}
        fields = spec.model_dump(mode="json", exclude=_NO_PART_OF_THE_RESULT)
        parts = {
            "parents": links,
            "files": [content, plan.script.text] if plan.script else content,
            "image": image and image.digest,
            "parameters": spec.params,
            "tasks": [list(plan.matrix.items()), plan.matrix.zipped, late_pattern(spec)],
            "fields": [fields, str(plan.base), variables, [each.model_dump() for each in plan.mounts], plan.setup],
        }
        return {name: _digest(part) for name, part in parts.items()}

    def _result_of(self, plan: Plan, parent: str) -> list[str]:
        if parent not in plan.earlier:
            return [self._results[parent]]
        return [job.reused_from or job.id for job in self._context.load(plan.earlier[parent])]

    def _find(self, plan: Plan, fingerprint: Mapping[str, str]) -> tuple[JobRow | None, str | None]:
        with self._context.database.transaction() as session:
            earlier = [
                job for job in queries.reusable_jobs(session, plan.spec.name, _MOST_CANDIDATES) if job.fingerprint
            ]
        doubt = None
        for job in (job for job in earlier if job.fingerprint == fingerprint):
            if not (problem := _why_unfit(plan, job)):
                return job, None
            doubt = doubt or problem
        if doubt or not earlier:
            return None, doubt or "no job like it has succeeded yet"
        changes = [words for part, words in _CHANGES.items() if earlier[0].fingerprint.get(part) != fingerprint[part]]
        return None, " and ".join(changes)

    def _read_files(self, base: Path, watch: tuple[str, ...] | None) -> tuple[str, list[str]]:
        """The digest of their names and contents, and their paths."""
        config = self._context.config
        if watch is None:
            chosen = [Path(each) for each in choose_files(base, config.site.snapshot_limit, config.own_folders)]
        else:
            chosen = sorted({path for pattern in watch for path in _matches(pattern, base)})
        # A link counts with what it leads to.
        chosen += [path.resolve() for path in chosen if path.is_symlink() and path.is_file()]
        return digest_of(chosen), [str(path) for path in chosen if path.is_file()]


def _matches(pattern: str, base: Path) -> Iterator[Path]:
    literal = expand_path(pattern, base)
    matches = glob.glob(os.path.expanduser(pattern), root_dir=base, recursive=True)
    if not (found := [literal] if literal.exists() else [base / match for match in matches]):
        raise InputError(f"{literal} does not exist. Check reuse.watch.")

    def fail(error: OSError) -> None:
        raise error

    for path in found:
        yield path
        for folder, folders, files in os.walk(path, onerror=fail, followlinks=True) if path.is_dir() else ():
            folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
            yield from (Path(folder, name) for name in files)


def _why_unfit(plan: Plan, job: JobRow) -> str | None:
    folder = JobFolder(Path(job.folder))
    if not folder.manifest.exists():
        return f"the folder of {job.id} is gone"
    if folder.ran_on_changed_files:
        return f"a watched file changed while {job.id} was waiting or running"
    if (matches := _late_matches(plan)) is not None and matches != set(folder.matches() or ()):
        return f"its glob matches other files than it did for {job.id}"
    parent = Parent(folder.path, plan.spec.outputs, plan.matrix)
    for output in plan.outputs:
        source = source_of(parent, output.name)
        if source.is_gone() or source.was_purged():
            return f'the output "{output.name}" of {job.id} is gone'
        if (
            output.how == "mount"
            and plan.spec.base != "snapshot"
            and not _is_in_place(plan, source.path, output.origin)
        ):
            return f"{output.origin} is no longer as {job.id} left it"
    return None


def _late_matches(plan: Plan) -> set[str] | None:
    """What a glob with `when: start` would find now. None if it has none, or looks into a parent's output."""
    folder, pattern, prefix = late_glob(plan) or ("", "", "")
    inputs = {normal_path(each.mount) for each in plan.spec.inputs}
    if not folder or any(mount.source == folder and mount.target in inputs for mount in plan.mounts):
        return None
    return {prefix + match for match in glob.iglob(pattern, root_dir=folder, recursive=True)}


def _is_in_place(plan: Plan, copy: Path, original: str) -> bool:
    """A child may read an output where the job wrote it. A sweep's tasks have written over each other."""
    if plan.matrix or not os.path.exists(original):
        return os.path.exists(original) or not copy.exists()
    files = [copy] if copy.is_file() else filter(Path.is_file, copy.rglob("*"))
    pairs = ((file, Path(original, file.relative_to(copy))) for file in files)
    return all(there.is_file() and filecmp.cmp(file, there) for file, there in pairs)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
