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
from gateway.lifecycle.states import State
from gateway.plan.dependencies import Parent
from gateway.plan.mounts import normal_path
from gateway.plan.plan import Plan
from gateway.plan.sweep import late_pattern
from gateway.reconcile.refresh import refresh
from gateway.spec.matrix import Matrix
from gateway.spec.sections import MAX_TASKS
from gateway.store import queries
from gateway.store.folders import JobFolder
from gateway.store.origins import Origin, origins_of
from gateway.store.reuse_notes import FORCED, NOT_ASKED, Decision, DigestCache, Inventory
from gateway.store.snapshots import Files
from gateway.store.tables import JobRow
from gateway.submission.changes import PastJob
from gateway.submission.fingerprints import changed_parts, describe_differences, fingerprint_of, may_share_tasks
from gateway.submission.inventory import inventory_of
from gateway.submission.read_files import ReadFiles
from gateway.submission.readable import Naming, Readable, late_matches, readable_by
from gateway.submission.snapshots import Snapshots, snapshot_files, why_changes_are_unclear
from gateway.submission.task_reuse import Sweep, TaskFinder, can_reuse_by_task, why_outputs_are_unfit

_MOST_CANDIDATES = 1000
_MOST_COMPARED = 10  # This counts only those whose fingerprint fits.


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
    only_tasks: Mapping[str, Sequence[int]]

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
            naming = Naming(plan, self.context.config)
            matrix = self._matrix_by_now(plan)
            readable = readable_by(plan, self.context.config, self.plans, naming)
        except InputError as error:
            return Decision(why_it_runs=str(error).rstrip("."))
        if isinstance(inventory := self._inventory(readable), str):
            return Decision(why_it_runs=inventory)
        files = ReadFiles(plan, naming, readable, inventory, self._pipeline)
        decision = Decision(
            None, why_it_must_run, fingerprint_of(plan, image, partial(self._result_of, plan)), inventory
        )
        if first_try := self.tried_before.get(plan.name):
            # Without a fingerprint, a job whose tries ran on different files is never reused.
            is_alike = self._continues_on_same_files(plan, self.context.load([first_try.name])[0], files)
            return replace(decision, continues=True) if is_alike else Decision(why_it_runs=why_it_must_run)
        if why_it_must_run:
            return decision
        decision = self._find_source(plan, files, decision)
        if decision.source or matrix.is_open or not can_reuse_by_task(plan):
            return decision
        return self._find_tasks(plan, matrix, files, decision)

    def _continues_on_same_files(self, plan: Plan, job: JobRow, files: ReadFiles) -> bool:
        """The files of the tasks that a retry runs from the start may have been mended."""
        if plan.spec.checkpoint or not can_reuse_by_task(plan) or plan.matrix.is_open:
            found = files.decide(job)
            return not (found.why_it_runs or found.overwritten)
        touched = files.touched(job, {index: plan.matrix.values_of(index) for index in plan.matrix.indexes})
        return not isinstance(touched, str) and touched.keys() <= set(self.only_tasks.get(plan.name, ()))

    def _matrix_by_now(self, plan: Plan) -> Matrix:
        """Matches a late glob at once, if no parent is left to change what it finds."""
        matrix, spec = plan.matrix, plan.spec
        if not matrix.is_open:
            return matrix
        if not late_pattern(spec):
            return followed.matrix if (followed := self._sweep(plan, next(iter(spec.follows)))) else matrix
        makers = {link.job: self._ended_makers(plan, link.job) for link in spec.depends_on + spec.inputs}
        if spec.start_at or not all(makers.values()):
            return matrix
        inputs = {
            normal_path(each.mount): f"{makers[each.job][0].folder}/collected/{each.output}" for each in spec.inputs
        }
        # A snapshot may lack some of what the base folder has.
        may_differ = spec.base == "snapshot" and late_matches(plan) is not None
        matches = None if may_differ else late_matches(plan, inputs)
        return known if matches and (known := matrix.with_matches(matches)).count <= MAX_TASKS else matrix

    def _ended_makers(self, plan: Plan, parent: str) -> list[JobRow]:
        """Returns the jobs that make a parent's result, if all have succeeded."""
        makers = self.context.load(self._result_of(plan, parent))
        return makers if all(job.state == State.SUCCEEDED for job in makers) else []

    def _sweep(self, plan: Plan, parent: str) -> Sweep | None:
        """Returns one that the job follows, unless its tasks are not known yet."""
        (job_id,) = self._result_of(plan, parent)
        if parent in plan.earlier or self._decisions[parent].source:
            sweep = Sweep.recorded(*self.context.read(queries.job_and_submission, job_id))
        else:
            decision = self._decisions[parent]
            matrix = decision.matrix or next(each.matrix for each in self.plans if each.name == parent)
            sweep = Sweep(matrix, {index: Origin(job_id, index) for index in matrix.indexes} | dict(decision.origins))
        return None if sweep.matrix.is_open else sweep

    def _find_tasks(self, plan: Plan, matrix: Matrix, files: ReadFiles, decision: Decision) -> Decision:
        ended = self.context.read(queries.ended_sweeps, plan.name, _MOST_CANDIDATES)
        alike = [job for job in ended if job.fingerprint and may_share_tasks(plan, job, decision.fingerprint)]
        parents = [sweep for name in plan.spec.follows if alike and (sweep := self._sweep(plan, name))]
        if not alike or len(parents) < len(plan.spec.follows):
            return decision
        finder = TaskFinder(self.context, plan, matrix, parents, files)
        finder.look_in(alike[:_MOST_COMPARED])
        decision = replace(decision, why_it_runs=finder.why_the_rest_runs)
        if not finder.origins:
            return decision
        inventory = files.with_inputs_of(matrix, finder.origins)
        return replace(decision, origins=finder.origins, matrix=matrix, continues=True, inventory=inventory)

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

    def _result_of(self, plan: Plan, parent: str) -> list[str]:
        if parent not in plan.earlier:
            source = self._decisions[parent].source
            return [source.id if source else self.ids[parent]]
        return [job.reused_from or job.id for job in self.context.load(plan.earlier[parent])]

    def _find_source(self, plan: Plan, files: ReadFiles, decision: Decision) -> Decision:
        candidates = self.context.read(queries.reusable_jobs, plan.name, _MOST_CANDIDATES)
        if not (earlier := [job for job in candidates if job.fingerprint]):
            return replace(decision, why_it_runs="no job like it has succeeded yet")
        doubt = None
        alike = [job for job in earlier if not changed_parts(plan, job, decision.fingerprint)]
        for job in alike[:_MOST_COMPARED]:
            found = files.decide(job)
            if not (problem := found.why_it_runs or _why_unfit(plan, job)):
                matrix, origins = self._published_by(plan, job)
                edited = (why_outputs_are_unfit(plan, each, job.files.path.parent) for each in origins.values())
                if not (problem := next(filter(None, edited), None)):
                    return replace(decision, source=job, overwritten=found.overwritten, origins=origins, matrix=matrix)
            doubt = doubt or problem
        return replace(decision, why_it_runs=doubt or describe_differences(plan, earlier[0], decision.fingerprint))

    def _published_by(self, plan: Plan, job: JobRow) -> tuple[Matrix, Mapping[int, Origin]]:
        """Returns its tasks, and their origins if an output of its may be published."""
        matrix = plan.matrix
        if matrix.is_open:
            matrix = self.context.read(queries.job_and_submission, job.id)[1].sweep
        if not ("traced" in plan.features or job.files.order.exists()):
            return matrix, {}
        return matrix, origins_of(job.files.path, matrix.indexes) if matrix else {0: Origin(job.id)}

    def _load_pipeline(self, run_id: str) -> list[PastJob]:
        rows = self.context.read(queries.times_in_runs_like, run_id, _MOST_CANDIDATES)
        # Slurm's times are cut to whole seconds.
        jobs = (
            PastJob(job.id, job.name, Path(job.folder), int(max(start, job.created_at) * 1e9), int((end + 1) * 1e9))
            for job, start, end in rows
        )
        return sorted(jobs, key=lambda job: (job.ended, job.started))


def _why_unfit(plan: Plan, job: JobRow) -> str | None:
    folder = job.files
    if (matches := late_matches(plan)) is not None and set(matches) != set(folder.matches() or ()):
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
