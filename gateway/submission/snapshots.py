"""Takes snapshots for runs, finds them again, and removes those that no job has."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from gateway.context import Context
from gateway.errors import InputError
from gateway.plan.plan import Plan
from gateway.store import queries
from gateway.store.folders import remove_tree
from gateway.store.tables import SubmissionRow

Snapshots = Mapping[Path, Path]
"""The copy of each base folder."""


def snapshots_for(context: Context, run_id: str, plans: Sequence[Plan], earlier: Snapshots) -> Snapshots:
    """A new copy is named RUN.RANDOM.DIGEST."""
    config = context.config
    snapshots = dict(earlier)
    for base in {plan.base for plan in plans if plan.spec.base == "snapshot"}:
        if base not in earlier:
            from gateway.store.snapshots import choose_files, digest_of, take_snapshot

            files = choose_files(base, config.site.snapshot_limit, config.own_folders)
            snapshots[base] = config.snapshots_dir / f"{run_id}.{os.urandom(4).hex()}.{digest_of(files)}"
            take_snapshot(base, files, snapshots[base])
        elif not earlier[base].is_dir():
            raise InputError(f"The snapshot {earlier[base]} is gone. Submit the job file again, to take a new one.")
    return snapshots


def base_has_changed(context: Context, run_id: str, reused: Snapshots) -> bool:
    """Whether a snapshot that is taken now would differ from the run's."""
    from gateway.store.snapshots import choose_files, digest_of

    with context.database.transaction() as session:
        job_ids = [job.id for job in queries.jobs_of_run(session, run_id)]
    config = context.config
    return any(
        digest != digest_of(choose_files(base, config.site.snapshot_limit, config.own_folders))
        for base, copy in snapshots_of(context, job_ids).items()
        for digest in copy.name.split(".")[2:]
        if base not in reused
    )


def refuse_unseen_matches(plan: Plan, snapshot: Path) -> None:
    """A glob is matched in the base folder itself, which may hold more than its copy."""
    mounted = [mount.target for mount in plan.mounts if mount.target != str(plan.base)]
    for name in (name for name, axis in plan.spec.axes.items() if axis.glob):
        for path in (Path(os.path.normpath(plan.base / value)) for value in plan.matrix[name]):
            seen = not path.is_relative_to(plan.base) or os.path.lexists(snapshot / path.relative_to(plan.base))
            if not (seen or any(path.is_relative_to(target) for target in mounted)):
                raise InputError(
                    f"{plan.spec.name}: matrix.{name}: {path} is left out of the snapshot by .gitignore. "
                    'Mount its folder, or use "base: live".'
                )


def snapshots_of(context: Context, job_ids: Iterable[str]) -> Snapshots:
    return {Path(row.base): Path(row.snapshot) for row in _submissions(context, job_ids) if row.snapshot}


def copies_used_by(context: Context, job_ids: Iterable[str]) -> set[Path]:
    return {Path(row.snapshot) for row in _submissions(context, job_ids) if row.snapshot}


def _submissions(context: Context, job_ids: Iterable[str]) -> Iterable[SubmissionRow]:
    with context.database.transaction() as session:
        return queries.submissions_of(session, list(job_ids)).values()


def remove_unused(context: Context, copies: Collection[Path]) -> None:
    # In a copy of a home, the rows still point into the original.
    for copy in (each for each in copies if each.parent == context.config.snapshots_dir):
        with context.database.transaction() as session:
            used = queries.is_snapshot_used(session, str(copy))
        if not used:
            remove_tree(copy)


def discard_if_unrecorded(context: Context, run_id: str) -> None:
    remove_unused(context, list(context.config.snapshots_dir.glob(f"{run_id}.*")))
