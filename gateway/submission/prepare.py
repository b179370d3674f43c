"""Prepares each planned job for Slurm: its budget, snapshot, image, inputs and script."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError, about, log
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Image
from gateway.lifecycle.states import State
from gateway.plan.allocation import describe_request
from gateway.plan.dependencies import Parent, undeclared
from gateway.plan.plan import Plan
from gateway.plan.script import Places, preview_script, render_script, table_writers
from gateway.plan.sweep import with_tasks_fixed
from gateway.reconcile.refresh import refresh
from gateway.results import Cost, Preview
from gateway.site.config import Config
from gateway.site.model import ApptainerSettings
from gateway.spec.sections import DeclaredOutput
from gateway.store import queries
from gateway.store.folders import make_volume
from gateway.store.reuse_notes import NOT_ASKED, Decision
from gateway.submission.budgets import charge_accounts
from gateway.submission.images import images_for, supply_for
from gateway.submission.planning import held_back
from gateway.submission.record import PreparedJob
from gateway.submission.snapshots import Snapshots, hand_down_changes, refuse_unseen_matches, snapshots_for
from gateway.util.ids import new_id


@dataclass(frozen=True)
class Options:
    """Images, tasks and tries are by job name."""

    key: str | None = None
    pinned: Mapping[str, Image | None] = field(default_factory=dict)
    """These images are used as they are, whatever their tag means by now."""
    pull: bool = False
    """The registries are asked again what each tag means."""
    rebuild: bool = False
    no_overlap: bool = False
    force: bool = False
    """It runs what `reuse` would skip."""
    snapshots: Snapshots = field(default_factory=dict)
    """A retry goes on working in these."""
    cloned: Snapshots = field(default_factory=dict)
    """A clone gets their files in place of the base folder's."""
    exact: bool = False
    """A clone runs the code that its job ran, also where that had a live base folder."""
    with_changes: bool = False
    """A shell also gets what has been done in the snapshot that is `cloned`."""
    only_tasks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """A retry runs only these tasks of a sweep."""
    tried_before: Mapping[str, Path] = field(default_factory=dict)
    """A retry takes over the checkpoint or tasks in this folder."""
    after: float = 0
    """A retry comes after the run's last job, which was made then."""


def prepare(context: Context, run_id: str, plans: Sequence[Plan], options: Options) -> list[PreparedJob]:
    config = context.config
    if earlier := [job_id for plan in plans for job_ids in plan.earlier.values() for job_id in job_ids]:
        refresh(context, earlier)
    certain = [plan for plan in plans if not plan.spec.reuse]
    accounts = charge_accounts(context, certain, options.only_tasks)
    with about("base"):
        snapshots = snapshots_for(context, run_id, plans, options.snapshots, options.cloned)
    with about("build" if any(plan.recipe for plan in plans) else "image"):
        images = images_for(context, plans, options.pinned, pull=options.pull, rebuild=options.rebuild)
    _refuse_hiding(plans, images, config.site.apptainer)
    ids, decisions = _ids_and_decisions(context, plans, images, snapshots, options)
    plans, to_run, only_tasks = _what_runs(plans, decisions)
    only_tasks |= options.only_tasks
    if len(to_run) > len(certain):
        accounts = charge_accounts(context, to_run, only_tasks)
    for base in snapshots.keys() - options.snapshots.keys():
        if options.with_changes and (past := options.cloned.get(base)):
            snapshots[base].repeat(past, past.changes_until(time.time_ns()))
        elif any(plan.spec.base == "snapshot" and plan.spec.has_parents for plan in to_run):
            sources = [each.source.id for each in decisions.values() if each.source]
            hand_down_changes(context, snapshots[base], base, [*earlier, *sources])
    for name in {name for plan in plans if plan.image for name in plan.spec.volumes}:
        make_volume(config.volumes_dir, name)
    prepared, siblings = [], dict[str, Parent]()
    for plan in plans:
        name = plan.name
        snapshot = snapshots[plan.base].base if plan.spec.base == "snapshot" else None
        if snapshot:
            refuse_unseen_matches(plan, snapshot)
        read = {*plan.spec.follows, *(each.job for each in plan.spec.inputs)}
        parents = {each: _earlier(context, plan, each) if each in plan.earlier else siblings[each] for each in read}
        places = Places(config.jobs_dir / ids[name], parents, snapshot, table_writers(plan, plans, ids))
        script = render_script(plan, places, config)
        source, matrix = decisions[name].source, decisions[name].matrix or plan.matrix
        siblings[name] = Parent(Path(source.folder) if source else places.folder, plan.spec.outputs, matrix)
        needs = [parents[each].folder for each in read if each in plan.earlier]
        needs += filter(None, [options.tried_before.get(name), siblings[name].folder if source else None])
        needs += [config.jobs_dir / each for each in {origin.job for origin in decisions[name].reused_tasks.values()}]
        image = images.get(name)
        tasks = only_tasks.get(name, ())
        job = PreparedJob(ids[name], plan, script, accounts.get(name), image, snapshot, tasks, needs, decisions[name])
        prepared.append(job)
    return prepared


def _ids_and_decisions(
    context: Context, plans: Sequence[Plan], images: Mapping[str, Image], snapshots: Snapshots, options: Options
) -> tuple[dict[str, str], dict[str, Decision]]:
    ids = {plan.name: new_id(plan.name) for plan in plans}
    if not any(plan.spec.reuse for plan in plans):
        return ids, dict.fromkeys(ids, NOT_ASKED)
    from gateway.submission.reuse import Decider

    return ids, Decider(context, plans, images, ids, snapshots, options.tried_before, options.only_tasks).decide(
        options.force
    )


def _what_runs(
    plans: Sequence[Plan], decisions: Mapping[str, Decision]
) -> tuple[list[Plan], list[Plan], dict[str, Sequence[int]]]:
    """Returns all plans as they now stand, those that have work left, and the tasks of sweeps that have only some."""
    fixed = {
        name: each.matrix for name, each in decisions.items() if each.reused_tasks and each.matrix and each.matrix.late
    }
    plans = [with_tasks_fixed(plan, fixed[plan.name]) if plan.name in fixed else plan for plan in plans]
    tasks: dict[str, Sequence[int]] = {name: each.tasks_to_run for name, each in decisions.items() if each.reused_tasks}
    return plans, [plan for plan in plans if decisions[plan.name].runs], tasks


def _earlier(context: Context, plan: Plan, reference: str) -> Parent:
    job, submission = context.read(queries.result_of, plan.earlier[reference][0])
    outputs = [DeclaredOutput.model_construct(**each) for each in submission.spec.get("outputs", ())]
    parent = Parent(Path(job.folder), outputs, submission.sweep)
    for wanted in (each for each in plan.spec.inputs if each.job == reference):
        if problem := undeclared(wanted, [output.name for output in outputs]):
            raise InputError(f"{plan.name}: inputs: {problem}")
        if job.state == State.SUCCEEDED and parent.has_lost(wanted.output):
            path = parent.path_of(wanted.output)
            raise InputError(
                f'{plan.name}: inputs: the output "{wanted.output}" of {job.id} is gone from {path}, '
                f'or part of it. Run that job again with "gateway clone {job.id}", and name the new one.'
            )
    return parent


def _refuse_hiding(plans: Sequence[Plan], images: Mapping[str, Image], settings: ApptainerSettings) -> None:
    wanted: dict[Path, set[str]] = {}
    for plan in plans:
        if plan.image:
            wanted.setdefault(images[plan.name].path, set()).update(plan.output_folders)

    @cache
    def occupied(image: Path, name: str) -> list[str]:
        folders = sorted(wanted[image])
        found = Apptainer(settings).occupied(image, folders) if image.exists() else None
        if found is None:
            log.warning("%s cannot be read yet or here, so outputs may hide its %s.", name, ", ".join(folders))
        return found or []

    problems = [
        f'{plan.name}: the output "{output.name}" needs {output.bound_at} to be writable, which would hide '
        "the image's files there. Use a folder like /output, or end a folder's path with /."
        for plan in plans
        for output in plan.outputs
        if plan.image and output.bound_at and output.bound_at in occupied(images[plan.name].path, plan.image.text)
    ]
    if problems:
        raise InputError(*problems)


def previews(context: Context, plans: Sequence[Plan], *, force: bool) -> list[Preview]:
    """Shows what `prepare` would make of them. It pulls and builds nothing."""
    images = {}
    for plan in (plan for plan in plans if plan.spec.reuse):
        if plan.image and (image := supply_for(context, plan, plan.image).at_hand(plan.image, plan.recipe)):
            images[plan.name] = image
    _, decisions = _ids_and_decisions(context, plans, images, {}, Options(force=force))
    plans, to_run, only_tasks = _what_runs(plans, decisions)
    waiting = held_back(context, to_run, charge_accounts(context, to_run, only_tasks), only_tasks)
    builders = {plan.recipe: supply_for(context, plan, plan.image) for plan in plans if plan.recipe and plan.image}
    builds = {recipe: supply.why_it_builds(recipe) for recipe, supply in builders.items()}
    shown = (preview(plan, context.config, plans, waiting.get(plan.name, 0), decisions[plan.name]) for plan in plans)
    return [
        replace(each, why_it_builds=builds[plan.recipe] if plan.recipe else None)
        for plan, each in zip(plans, shown, strict=True)
    ]


def preview(
    plan: Plan, config: Config, run: Sequence[Plan] = (), held_back: int = 0, decision: Decision = NOT_ASKED
) -> Preview:
    some = len(decision.tasks_to_run)
    estimate = 0 if not decision.runs else plan.price.at_most(some) if some else plan.most_cost
    tasks = None if plan.matrix.is_open or not plan.matrix else plan.matrix.count
    return Preview(
        name=plan.name,
        queue=plan.queue,
        summary=describe_request(plan, some),
        spec=plan.spec.model_dump(mode="json"),
        script=preview_script(plan, config, run),
        cost=Cost(spent=0, estimated_total=None if estimate is None else round(estimate, 6)),
        held_back=held_back,
        reused_from=decision.source.id if decision.source else None,
        why_it_runs=decision.why_it_runs,
        tasks_to_run=tasks and (some or tasks * decision.runs),
        tasks_reused=(tasks or 0) if decision.source else len(decision.origins),
        why_cold=plan.why_cold,
    )
