"""Decides whether a job with `reuse` has to run. In doubt, it does."""

import filecmp
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.images.cache import Image
from gateway.plan.dependencies import Parent
from gateway.plan.plan import Plan
from gateway.plan.sweep import late_pattern
from gateway.reconcile.refresh import refresh
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.reuse_notes import FORCED, NOT_ASKED, Decision, DigestCache, Inventory, read_notes
from gateway.store.snapshots import Files
from gateway.store.tables import JobRow
from gateway.submission.changes import Comparison, PastJob
from gateway.submission.idempotency import json_digest
from gateway.submission.inventory import Readable, ignores_variable, inventory_of, late_matches, readable_by
from gateway.submission.snapshots import Snapshots, snapshot_files, why_changes_are_unclear

_MOST_CANDIDATES = 1000
_MOST_COMPARED = 10  # This counts only those whose fingerprint fits.
# These say when and whether a job runs, or are counted in another form.
_NO_PART_OF_THE_RESULT = {
    *("reuse", "start_at", "notify", "pack", "max_parallel", "stall_timeout", "max_failures"),
    *("depends_on", "inputs", "matrix", "params", "environment", "image", "build"),
}
_CHANGES = {
    "parents": "a parent has run since",
    "script": "its script has changed",
    "image": "its image has changed",
    "tasks": "its tasks have changed",
    "fields": "its fields have changed",
}


@dataclass
class Decider:
    context: Context
    plans: Sequence[Plan]
    """Parents come first."""
    images: Mapping[str, Image]
    ids: Mapping[str, str]
    """These are the ids that the jobs will have. Images, ids and tries are by job name."""
    snapshots: Snapshots
    tried_before: Mapping[str, Path]

    def __post_init__(self) -> None:
        self._digests = DigestCache(self.context.config.home / "digests")
        self._inventory = cache(self._take_inventory)
        self._pipeline = cache(self._load_pipeline)
        self._decisions: dict[str, Decision] = {}

    def decide(self, force: bool) -> dict[str, Decision]:
        refresh(self.context)
        must_run = dict.fromkeys(self.ids, FORCED) if force else {}
        while True:
            for plan in self.plans:
                name = plan.name
                self._decisions[name] = self._decide(plan, must_run.get(name)) if plan.spec.reuse else NOT_ASKED
            if not (spoiled := dict(self._spoiled())):
                self._digests.save()
                return self._decisions
            must_run |= spoiled

    def _spoiled(self) -> Iterator[tuple[str, str]]:
        """Yields the jobs that cannot be reused because others run, each with the reason."""
        sources = {name: each.source for name, each in self._decisions.items() if each.source}
        reused = {job.id for job in sources.values()}
        # A step that runs again needs the files of earlier steps as they wrote them.
        for name, each in self._decisions.items():
            yield from ((name, words) for writer, words in each.overwritten.items() if writer not in reused)
        # A step that runs on a snapshot gets the changes that the reused ones made there, so these must be known.
        plans = {plan.name: plan for plan in self.plans if plan.spec.base == "snapshot"}
        if any(plans[name].spec.has_parents for name in plans.keys() - sources.keys()):
            for name in plans.keys() & sources.keys():
                if why := why_changes_are_unclear(self.context, plans[name].base, sources[name], reused):
                    yield name, why

    def _decide(self, plan: Plan, why_it_must_run: str | None) -> Decision:
        image = self.images.get(plan.name)
        if plan.image and not (image and image.digest):
            return Decision(why_it_runs="its image has no digest, being a folder or not yet in the cache")
        try:
            readable = readable_by(plan, self.context.config, self.plans)
        except InputError as error:
            return Decision(why_it_runs=str(error).rstrip("."))
        if isinstance(inventory := self._inventory(readable), str):
            return Decision(why_it_runs=inventory)
        decision = Decision(None, why_it_must_run, self._fingerprint(plan, image), inventory)
        if first_try := self.tried_before.get(plan.name):
            # Without a fingerprint, a job whose tries ran on different files is never reused.
            found = self._compare(plan, self.context.load([first_try.name])[0], readable, inventory)
            if found.why_it_runs or found.overwritten:
                return Decision(why_it_runs=why_it_must_run)
            return replace(decision, continues=True)
        return decision if why_it_must_run else self._find_source(plan, readable, decision)

    def _take_inventory(self, readable: Readable) -> Inventory | str:
        """Returns why there can be none, if so."""
        try:
            return inventory_of(readable, self._snapshot_files(readable), self._digests)
        except InputError as error:
            return str(error).rstrip(".")
        except OSError as error:
            cure = "If it does not matter, list it under reuse.ignore"
            return f"{error.filename} cannot be read ({error.strerror}). {cure}"

    def _snapshot_files(self, readable: Readable) -> Files:
        """A retry runs on an old snapshot, and the base folder may have changed even since a new one was taken."""
        if not any(place.is_copied for place in readable.places):
            return {}
        if snapshot := self.snapshots.get(readable.base):
            return snapshot.files()
        fields = (plan.spec.model_dump() for plan in self.plans if plan.spec.base == "snapshot")
        return snapshot_files(self.context.config, readable.base, fields)

    def _fingerprint(self, plan: Plan, image: Image | None) -> dict[str, str]:
        spec = plan.spec
        related = spec.depends_on + spec.inputs
        fields = spec.model_dump(mode="json", exclude=_NO_PART_OF_THE_RESULT)
        parts = {
            "parents": [link.model_dump() | {"job": self._result_of(plan, link.job)} for link in related],
            "script": plan.script and plan.script.text,
            "image": image and image.digest,
            "tasks": [list(plan.matrix.items()), plan.matrix.zipped, late_pattern(spec)],
            "fields": [fields, str(plan.base), [each.model_dump() for each in plan.mounts], plan.setup],
            **{f"${name}": value for name, value in plan.environment.items() if not ignores_variable(plan, name)},
        }
        return {name: json_digest(part)[:32] for name, part in parts.items()}

    def _result_of(self, plan: Plan, parent: str) -> list[str]:
        if parent not in plan.earlier:
            source = self._decisions[parent].source
            return [source.id if source else self.ids[parent]]
        return [job.reused_from or job.id for job in self.context.load(plan.earlier[parent])]

    def _find_source(self, plan: Plan, readable: Readable, decision: Decision) -> Decision:
        candidates = self.context.read(queries.reusable_jobs, plan.name, _MOST_CANDIDATES)
        if not (earlier := [job for job in candidates if job.fingerprint]):
            return replace(decision, why_it_runs="no job like it has succeeded yet")
        doubt = None
        alike = [job for job in earlier if not _changed_parts(plan, job, decision.fingerprint)]
        for job in alike[:_MOST_COMPARED]:
            found = self._compare(plan, job, readable, decision.inventory)
            if not (problem := found.why_it_runs or _why_unfit(plan, job)):
                return replace(decision, source=job, overwritten=found.overwritten)
            doubt = doubt or problem
        return replace(decision, why_it_runs=doubt or _differences(plan, earlier[0], decision.fingerprint))

    def _compare(self, plan: Plan, job: JobRow, readable: Readable, now: Inventory) -> Decision:
        """It gives no reason to run if all is as the job saw it or left it."""
        if not job.files.manifest.exists():
            return Decision(why_it_runs=f"the folder of {job.id} is gone")
        if name := _changed_variable(plan, job.files):
            return Decision(why_it_runs=f"the variable {name} has changed")
        if not (notes := read_notes(job.files.path)):
            return Decision(why_it_runs=f"{job.id} left no list of the files that it could read")
        return Comparison(job.id, notes, now, readable, partial(self._pipeline, job.run_id)).decide()

    def _load_pipeline(self, run_id: str) -> list[PastJob]:
        rows = self.context.read(queries.times_in_runs_like, run_id, _MOST_CANDIDATES)
        # Slurm's times are cut to whole seconds.
        jobs = (
            PastJob(job.id, job.name, Path(job.folder), int(max(start, job.created_at) * 1e9), int((end + 1) * 1e9))
            for job, start, end in rows
        )
        return sorted(jobs, key=lambda job: (job.ended, job.started))


def _changed_parts(plan: Plan, job: JobRow, fingerprint: Mapping[str, str]) -> list[str]:
    before = job.fingerprint
    parts = (part for part in {**fingerprint, **before} if fingerprint.get(part) != before.get(part))
    return [part for part in parts if not (part.startswith("$") and ignores_variable(plan, part[1:]))]


def _differences(plan: Plan, job: JobRow, fingerprint: Mapping[str, str]) -> str:
    if not job.fingerprint.keys() >= _CHANGES.keys():
        return f"{job.id} dates from a release that did not note all that a job can read"
    parts = _changed_parts(plan, job, fingerprint)
    names = [part[1:] for part in parts if part not in _CHANGES][:1]
    variables = (f"the {'parameter' if name in plan.spec.params else 'variable'} {name} has changed" for name in names)
    return " and ".join([*(_CHANGES[part] for part in parts if part in _CHANGES), *variables])


def _changed_variable(plan: Plan, folder: JobFolder) -> str | None:
    """Finds one that a script inherits, and that the job in this folder did not get with the same value."""
    if not plan.script:
        return None
    pairs = (pair.partition("=") for pair in os.fsdecode(folder.read("given/environment") or b"").split("\0")[:-1])
    before = replace(plan.script, variables={name: value for name, _, value in pairs}).lasting_variables
    now = plan.script.lasting_variables
    replaced = {*plan.environment, *plan.secret_files, *plan.spec.unset}
    changed = (name for name in sorted({*before, *now} - replaced) if before.get(name) != now.get(name))
    return next((name for name in changed if not ignores_variable(plan, name)), None)


def _why_unfit(plan: Plan, job: JobRow) -> str | None:
    folder = job.files
    if (matches := late_matches(plan)) is not None and matches != set(folder.matches() or ()):
        return f"its glob matches other files than it did for {job.id}"
    if purged := _purged_folder(folder):
        return f"the files in {purged} are gone"
    parent = Parent(folder.path, plan.spec.outputs, plan.matrix)
    for output in plan.outputs:
        if parent.has_lost(output.name) or parent.was_purged(output.name):
            return f'the output "{output.name}" of {job.id} is gone'
        is_live = output.how == "mount" and plan.spec.base != "snapshot"
        if is_live and not _is_in_place(plan, parent.path_of(output.name), output.origin):
            return f"{output.origin} is no longer as {job.id} left it"
    return None


def _purged_folder(folder: JobFolder) -> Path | None:
    """A purge of old files leaves their folders, whereas a job removes those of them that it has left empty."""
    ran_in = [folder, *map(folder.task, sorted(folder.started_tasks())[:1])]
    kept = (each.path / name for each in ran_in for name in ("outputs", "checkpoint", "home"))
    return next((path for path in kept if path.is_dir() and not any(files for _, _, files in os.walk(path))), None)


def _is_in_place(plan: Plan, copy: Path, original: str) -> bool:
    """A child may read an output where the job wrote it. A sweep's tasks have written over each other."""
    if plan.matrix or not os.path.exists(original):
        return os.path.exists(original) or not copy.exists()
    files = [copy] if copy.is_file() else filter(Path.is_file, copy.rglob("*"))
    pairs = ((file, Path(original, file.relative_to(copy))) for file in files)
    return all(there.is_file() and filecmp.cmp(file, there) for file, there in pairs)
