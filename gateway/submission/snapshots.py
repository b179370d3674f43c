"""Takes snapshots for runs, finds them again, and removes those that no job has."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError
from gateway.plan.plan import Plan
from gateway.site.config import Config
from gateway.store import queries
from gateway.store.folders import remove_tree
from gateway.store.snapshots import Files, Snapshot, digest_of
from gateway.store.source import Code
from gateway.store.tables import JobRow, SubmissionRow

Snapshots = Mapping[Path, Snapshot]
"""The keys are base folders."""


def snapshot_files(config: Config, base: Path, jobs: Iterable[Mapping[str, Any]]) -> Files:
    """Returns what a snapshot for the jobs with these fields takes. A laptop has chosen what it has sent."""
    from gateway.spec.named_paths import read_by_job
    from gateway.store.project_files import choose_files

    if base.parent == config.projects_dir:
        named = set(os.listdir(base))
    else:
        named = {path for fields in jobs for path in read_by_job(fields, base)}
    chosen = choose_files(base, config.site.snapshot_limit, config.own_folders, named=named)
    start = os.path.join(base.resolve(), "")
    return {file.path.removeprefix(start): file.path for file in chosen}


def snapshots_for(context: Context, run_id: str, plans: Sequence[Plan], own: Snapshots, cloned: Snapshots) -> Snapshots:
    """The run goes on in those that are its `own`, and gets new ones with the same files as the `cloned`."""
    config, snapshots = context.config, dict(own)
    wanting = [plan for plan in plans if plan.spec.base == "snapshot"]
    for base in {plan.base for plan in wanting}:
        if base in own:
            own[base].files()  # It refuses one that has been purged.
        elif past := cloned.get(base):
            snapshots[base] = Snapshot.take(config.snapshots_dir, run_id, past.digest, past.files())
            _keep_code(Code.noted_in(past.folder), snapshots[base])
        else:
            files = snapshot_files(config, base, (plan.spec.model_dump() for plan in wanting))
            snapshots[base] = Snapshot.take(config.snapshots_dir, run_id, digest_of(files), files)
            _keep_code(Code.in_base(base), snapshots[base])
    return snapshots


def _keep_code(code: Code | None, snapshot: Snapshot) -> None:
    if code:
        code.write_to(snapshot.folder)


def hand_down_changes(context: Context, snapshot: Snapshot, base: Path, parent_ids: Iterable[str]) -> None:
    """A job may read what its parents of earlier runs wrote in the base folder, as it could under `base: live`."""
    for theirs, end in _last_ends(context, base, parent_ids).items():
        if (changes := theirs.changes_until(end)).lost:
            raise InputError(
                f"base: a parent wrote {changes.lost[0]} in its snapshot, and a later job has changed it there. "
                "Run the parents again too, by submitting or cloning the whole run."
            )
        snapshot.repeat(theirs, changes)


def why_changes_are_unclear(context: Context, base: Path, job: JobRow, job_ids: Collection[str]) -> str | None:
    """Says why what the job did in its snapshot cannot be handed down, if only the jobs with these ids are reused."""
    run = queries.without_replaced(context.read(queries.jobs_of_run, job.run_id))
    before = (each for each in run if each.is_reused or (each.started_at or math.inf) < (job.ended_at or 0))
    other = next((each for each in before if (each.reused_from or each.id) not in job_ids), None)
    for theirs, end in _last_ends(context, base, [job.id]).items():
        changes = theirs.changes_until(end)
        if changes.lost:
            return f"a later step has changed {changes.lost[0]} in the snapshot of {job.id}"
        if other and (changes.made or changes.removed):
            return f"what {job.id} did in its snapshot cannot be told from what {other.id} did"
    return None


def _last_ends(context: Context, base: Path, job_ids: Iterable[str]) -> dict[Snapshot, int]:
    """Returns for each snapshot when the last of these jobs ended in it, by the file system's clock, earliest first."""
    with context.database.transaction() as session:
        results = [queries.result_of(session, job_id) for job_id in set(job_ids)]
    ends = sorted(
        (record.stat().st_mtime_ns, submission.snapshot)
        for job, submission in results
        if submission.snapshot and Path(submission.base) == base and job.ended_at
        if (record := job.files.record_file).exists()
    )
    return {Snapshot(Path(snapshot)): end for end, snapshot in ends}


def base_has_changed(config: Config, rows: Collection[SubmissionRow], cloned: Snapshots) -> bool:
    """Says whether a snapshot that is taken now would differ from that of these jobs."""
    fields = [row.spec for row in rows if row.snapshot]
    return any(
        snapshot.digest != digest_of(snapshot_files(config, base, fields))
        for base, snapshot in snapshots_of(rows).items()
        if snapshot.digest and base not in cloned
    )


def refuse_unseen_matches(plan: Plan, snapshot: Path) -> None:
    """A clone matches its glob in the base folder as it is now, which may hold more than the snapshot."""
    mounted = [mount.target for mount in plan.mounts if mount.target != str(plan.base)]
    for name in (name for name, axis in plan.spec.axes.items() if axis.glob):
        for path in (Path(os.path.normpath(plan.base / value)) for value in plan.matrix[name]):
            seen = not path.is_relative_to(plan.base) or os.path.lexists(snapshot / path.relative_to(plan.base))
            if not (seen or any(path.is_relative_to(target) for target in mounted)):
                cure = 'Submit the job file to take a new one, or use "base: live".'
                raise InputError(f"{plan.name}: matrix.{name}: {path} is not in the snapshot. {cure}")


def snapshots_of(rows: Iterable[SubmissionRow]) -> Snapshots:
    return {Path(row.base): Snapshot(Path(row.snapshot)) for row in rows if row.snapshot}


def remove_unused(context: Context, working_copies: Iterable[Path]) -> None:
    for snapshot in map(Snapshot, working_copies):
        # In a copy of a home, the rows still point into the original.
        is_ours = snapshot.folder.parent == context.config.snapshots_dir
        if is_ours and not context.read(queries.is_snapshot_used, str(snapshot.base)):
            remove_tree(snapshot.folder)
