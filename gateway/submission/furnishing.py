"""Puts into the folders of new jobs what their record does not hold. It comes first, so that no job ever lacks it."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gateway.context import Context
from gateway.spec.network import network_variables
from gateway.store import queries
from gateway.store.archive import Rows
from gateway.store.reused_tasks import link_tasks
from gateway.store.secrets import Secrets
from gateway.store.snapshots import Snapshot
from gateway.store.source import Code
from gateway.store.tables import JobRow, RunRow
from gateway.submission.record import PreparedJob
from gateway.util.files import write_whole


def furnish(context: Context, run: RunRow, rows: Rows, prepared: Sequence[PreparedJob]) -> None:
    order, in_base, network = int(run.created_at * 1000), cache(Code.in_base), cache(network_variables)
    if run.notify or any(each.plan.spec.notify for each in prepared):
        _note_alerts(context, run, rows)
    for (job, _), each in zip(rows, prepared, strict=True):
        plan, reuse = each.plan, each.reuse
        job.files.write_given(plan.files)
        if not plan.script and (variables := network(tuple(plan.features.get("passed_on", ())))):
            job.files.make()
            pairs = "".join(f"{name}={value}\0" for name, value in variables.items())
            write_whole(job.files.path / "network", os.fsencode(pairs), 0o600)
        if each.snapshot:
            _note_code(job, Code.noted_in(Snapshot(each.snapshot).folder), None)
        elif plan.spec.base != "none":
            _note_code(job, in_base(plan.base), plan.base)
        if "traced" in plan.features:
            job.files.make()
            write_whole(job.files.order, f"{order}\n")
        if job.task_sources:
            _take_tasks(context, job, each)
        if reuse.origins and "destinations" in plan.features:
            from gateway.submission.republishing import publish_again

            publish_again(context.config, plan, reuse.matrix or plan.matrix, reuse.origins, order)


def _note_alerts(context: Context, run: RunRow, rows: Rows) -> None:
    from gateway.alerts.for_nodes import note_wanted

    everyone = [*context.read(queries.jobs_of_run, run.id), *(job for job, _ in rows)]
    for job, submission in rows:
        note_wanted(Secrets(context.config.home), run, everyone, job, submission)


def _note_code(job: JobRow, code: Code | None, live_base: Path | None) -> None:
    if code:
        job.files.make()
        code.write_to(job.files.path)
        if live_base:
            write_whole(job.files.path / "live-base", os.fsencode(live_base))


def _take_tasks(context: Context, job: JobRow, prepared: PreparedJob) -> None:
    plan, reuse = prepared.plan, prepared.reuse
    link_tasks(job, reuse.origins, context.load(job.task_sources), (output.name for output in plan.outputs))
    if reuse.matrix and reuse.matrix.late:  # For the sweeps that follow it.
        write_whole(
            job.files.path / "matches", os.fsencode("".join(f"{each}\0" for each in reuse.matrix[reuse.matrix.late]))
        )
