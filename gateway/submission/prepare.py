"""Prepares each planned job for Slurm: its budget, snapshot, image, inputs and script."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Image
from gateway.lifecycle.states import Reason, State
from gateway.plan.dependencies import undeclared, with_inputs
from gateway.plan.outputs import output_folders
from gateway.plan.plan import Plan, on_snapshot
from gateway.plan.resources import describe_request
from gateway.plan.script import preview_script, render_script
from gateway.plan.sweep import largest_array, split_into_arrays, task_count
from gateway.results import Cost, Preview
from gateway.site.config import Config
from gateway.site.model import ApptainerSettings
from gateway.spec.job import NO_IMAGE
from gateway.spec.sections import Dependency, Input
from gateway.store import queries
from gateway.store.tables import JobRow, RunRow, SubmissionRow
from gateway.store.volumes import Volumes
from gateway.submission.budgets import charge_accounts
from gateway.submission.images import Submit, images_for
from gateway.submission.planning import or_else
from gateway.submission.snapshots import Snapshots, refuse_unseen_matches, snapshots_for
from gateway.util.ids import new_id, suffix_of
from gateway.util.programs import user_name

Recorded = list[tuple[JobRow, SubmissionRow]]


@dataclass(frozen=True)
class Options:
    key: str | None = None
    pinned: Mapping[str, Image] = field(default_factory=dict)
    """Images to use as they are, by job name, whatever their tag means by now."""
    pull: bool = False
    """Ask the registries again what each tag means."""
    rebuild: bool = False
    no_overlap: bool = False
    snapshots: Snapshots = field(default_factory=dict)
    """Earlier copies of base folders, to use in place of new ones."""
    only_tasks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By job name, for a retry: the tasks of a sweep to run."""


def make_rows(context: Context, run: RunRow, plans: Sequence[Plan], options: Options, submit: Submit) -> Recorded:
    """`submit` is for an image that has to be pulled in a job."""
    config = context.config
    accounts = charge_accounts(context, plans, options.only_tasks)
    snapshots = snapshots_for(context, run.id, plans, options.snapshots)
    images = images_for(context, plans, options.pinned, submit, pull=options.pull, rebuild=options.rebuild)
    refuse_hiding(plans, images, config.site.apptainer)
    for name in {name for plan in plans if plan.image for name in plan.spec.volumes}:
        Volumes(config.volumes_dir).make(name)
    most_tasks = largest_array(or_else(context.slurm().settings, {})) if any(plan.matrix for plan in plans) else 0
    siblings = {plan.spec.name: new_id(plan.spec.name) for plan in plans}
    now = time.time()
    recorded = []
    for position, plan in enumerate(plans):
        spec, job_id = plan.spec, siblings[plan.spec.name]
        folder, image = config.jobs_dir / job_id, images.get(spec.name)
        log_dir, public_folder = plan.log_dir(folder), plan.public_folder(folder)
        related = _related_by_id(plan, siblings)
        parents = {(each["job"], each.get("when", "succeeded")) for group in related.values() for each in group}
        parents |= {(image.pull_job, "succeeded")} if image and image.pull_job else set()
        tasks = options.only_tasks.get(spec.name) or range(task_count(plan.matrix))
        snapshot = snapshots[plan.base] if spec.base == "snapshot" else None
        if snapshot:
            refuse_unseen_matches(plan, snapshot)
        placed = with_inputs(on_snapshot(plan, snapshot) if snapshot else plan, input_folders(context, plan, siblings))
        job = JobRow(
            id=job_id,
            suffix=suffix_of(job_id),
            run_id=run.id,
            position=position,
            name=spec.name,
            user=user_name(),
            cluster=run.cluster,
            project=spec.project,
            queue=plan.queue,
            partition=plan.partition,
            account=accounts[spec.name],
            price=asdict(plan.price),
            image=spec.image or (plan.image.text if plan.image else NO_IMAGE),
            image_digest=image.digest if image else None,
            folder=str(folder),
            log_dir=str(log_dir) if log_dir else None,
            public_folder=str(public_folder) if public_folder else None,
            arrays=split_into_arrays(tasks, most_tasks) if plan.matrix else [],
            tasks={State.QUEUED.value: len(tasks)} if plan.matrix else None,
            created_at=now,
            state_changed_at=now,
            reason=Reason.UNCONFIRMED,
            message="Being handed to Slurm.",
        )
        submission = SubmissionRow(
            job_id=job_id,
            spec=spec.model_dump(mode="json") | related,
            requested=plan.requested | related,
            base=str(plan.base),
            script=render_script(placed, folder, config.templates_dir),
            snapshot=str(snapshot) if snapshot else None,
            image_path=str(image.path) if image else None,
            matrix=plan.matrix,
            parents=[list(parent) for parent in sorted(parents)],
            sbatch_options=list(plan.cluster_options),
        )
        recorded.append((job, submission))
    return recorded


def _related_by_id(plan: Plan, siblings: Mapping[str, str]) -> dict[str, list[dict[str, Any]]]:
    """`depends_on` and `inputs`, with ids in place of names."""
    groups: dict[str, Sequence[Dependency | Input]] = {"depends_on": plan.spec.depends_on, "inputs": plan.spec.inputs}
    return {
        name: [
            each.model_dump() | {"job": job_id}
            for each in group
            for job_id in plan.earlier.get(each.job) or [siblings[each.job]]
        ]
        for name, group in groups.items()
        if group
    }


def input_folders(context: Context, plan: Plan, siblings: Mapping[str, str]) -> dict[str, Path]:
    """`siblings` has the id of each job that is being submitted, by name."""
    folders = {}
    for each in plan.spec.inputs:
        if each.job not in plan.earlier:
            folders[each.job] = context.config.jobs_dir / siblings[each.job]
            continue
        with context.database.transaction() as session:
            (job,) = queries.jobs_by_id(session, plan.earlier[each.job])
            outputs = queries.submissions_of(session, [job.id])[job.id].spec.get("outputs", ())
        if problem := undeclared(each, [output["name"] for output in outputs]):
            raise InputError(f"{plan.spec.name}: inputs: {problem}")
        folders[each.job] = Path(job.folder)
    return folders


log = logging.getLogger("gateway")


def refuse_hiding(plans: Sequence[Plan], images: Mapping[str, Image], settings: ApptainerSettings) -> None:
    """`images` is by job name."""
    wanted: dict[Path, set[str]] = {}
    for plan in plans:
        if plan.image:
            wanted.setdefault(images[plan.spec.name].path, set()).update(output_folders(plan.outputs))

    @cache
    def occupied(image: Path, name: str) -> list[str]:
        folders = sorted(wanted[image])
        found = Apptainer(settings).occupied(image, folders) if image.exists() else None
        if found is None:
            log.warning("%s cannot be read yet or here, so outputs may hide its %s.", name, ", ".join(folders))
        return found or []

    problems = [
        f'{plan.spec.name}: the output "{output.name}" needs {output.bound_at} to be writable, which would hide '
        "the image's files there. Use a folder like /output, or end a folder's path with /."
        for plan in plans
        for output in plan.outputs
        if plan.image and output.bound_at and output.bound_at in occupied(images[plan.spec.name].path, plan.image.text)
    ]
    if problems:
        raise InputError(*problems)


def preview(plan: Plan, config: Config) -> Preview:
    estimate = plan.price.at_most(task_count(plan.matrix))
    return Preview(
        name=plan.spec.name,
        queue=plan.queue,
        summary=describe_request(plan),
        spec=plan.spec.model_dump(mode="json"),
        script=preview_script(plan, config),
        cost=Cost(spent=0, estimated_total=None if estimate is None else round(estimate, 6)),
    )
