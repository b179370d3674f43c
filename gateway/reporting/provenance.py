"""Traces a result back through the jobs that made it, also after they have been pruned."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, UnknownJobError
from gateway.plan.pairing import PairingError, followed_tasks
from gateway.results import GitSource, Provenance, Step, StepInput
from gateway.store import queries
from gateway.store.ledger import Entry, ResultLedger
from gateway.store.origins import Origin, origins_of, read_checksums
from gateway.store.reuse_notes import FOLDER, Access, read_notes
from gateway.store.runtime import call_runtime
from gateway.store.source import source_in
from gateway.store.tables import JobRow, SubmissionRow

_TASK = re.compile(r"([\w.-]+)/([0-9]{1,9})")

Description = dict[str, Any]
"""It is all that `why` says of one job, as JSON. Its `tasks` are by index, which is "" if it is no sweep."""


class Tracer:
    def __init__(self, context: Context) -> None:
        self._context, self._ledger = context, ResultLedger(context.config.ledger_dir)
        self._description = cache(self._describe)

    def why(self, subject: str) -> Provenance:
        if entry := self._entry_holding(subject):
            changed = not os.path.exists(entry.path) or _checksum(entry.path) != entry.checksum
            steps = list(self._steps([entry.origin]))
            return Provenance(
                path=entry.path, output=entry.output, checksum=entry.checksum, changed=changed, steps=steps
            )
        if (named := _TASK.fullmatch(subject)) and (origins := self._origins(named[1], [int(named[2])])):
            return Provenance(steps=list(self._steps(origins)))
        try:
            job_ids = (
                [subject] if "/" not in subject and self._ledger.kept_job(subject) else self._context.resolve([subject])
            )
        except UnknownJobError:
            if os.path.lexists(subject) or "/" in subject:
                raise InputError(
                    f'No job of yours has published {subject}. Give an output "publish", or name a job.'
                ) from None
            raise
        return Provenance(steps=list(self._steps(origin for each in job_ids for origin in self._origins(each))))

    def keep_for_published(self, going: Sequence[JobRow]) -> None:
        """Before jobs are removed, keeps what the published results still need of them and of those removed before."""
        if not self._ledger.folder.is_dir():
            return
        needed, pending = (
            set[str](),
            {entry.origin.job for entry in self._ledger.entries() if os.path.lexists(entry.path)},
        )
        while pending:
            needed.add(job_id := pending.pop())
            pending |= set(self._description(job_id).get("related", ())) - needed
        for job in going:
            if job.id in needed:
                self._ledger.keep_job(job.id, self._description(job.id))
        self._ledger.keep_only(needed)

    def _entry_holding(self, subject: str) -> Entry | None:
        """A file in a published folder has that folder's."""
        path = Path(os.path.realpath(os.path.expanduser(subject)))
        holders = (path, *path.parents) if os.path.lexists(path) else (path,)
        return next(filter(None, (self._ledger.entry_for(str(each)) for each in holders)), None)

    def _steps(self, start: Iterable[Origin]) -> Iterator[Step]:
        pending = deque(dict.fromkeys(start))
        seen = set(pending)
        while pending:
            job = self._description((origin := pending.popleft()).job)
            if not (task := job.get("tasks", {}).get("" if origin.task is None else str(origin.task))):
                continue
            parents = {parent: self._origins(parent, task["follows"].get(parent)) for parent in job["parents"]}
            inputs = [StepInput(path, checksum) for path, checksum in (job["watched"] | task["read"]).items()]
            inputs += [
                StepInput(mount, self._made(each).get(output), str(each))
                for parent, output, mount in job["inputs"]
                for each in parents[parent]
            ]
            after = [each for group in parents.values() for each in group]
            pending += (each for each in dict.fromkeys(after) if each not in seen)
            seen.update(after)
            yield Step(
                job=origin.job,
                task=origin.task,
                values=task["values"],
                **{name: job[name] for name in ("name", "command", "params", "image", "image_digest")},
                source=job["source"] and GitSource(**job["source"]),
                inputs=inputs,
                outputs=task["made"],
                parents=list(map(str, after)),
            )

    def _origins(self, job_id: str, tasks: Sequence[int] | None = None) -> list[Origin]:
        job = self._description(job_id)
        if job.get("reused_from"):
            return self._origins(job["reused_from"], tasks)
        origins = job.get("origins", {})
        return [
            Origin.named(origins[each]) for each in (origins if tasks is None else map(str, tasks)) if each in origins
        ]

    def _made(self, origin: Origin) -> dict[str, str]:
        tasks = self._description(origin.job).get("tasks", {})
        return dict(tasks.get("" if origin.task is None else str(origin.task), {}).get("made", {}))

    def _describe(self, job_id: str) -> Description:
        if not self._context.load([job_id]):
            return self._ledger.kept_job(job_id)
        job, submission = self._context.read(queries.job_and_submission, job_id)
        if job.reused_from:
            return {"reused_from": job.reused_from, "related": [job.reused_from]}
        spec, matrix, source = submission.spec, submission.sweep, source_in(job.files.path)
        origins = origins_of(job.files.path, matrix.indexes) if matrix else {"": Origin(job.id)}
        parents = list(dict.fromkeys(link["job"] for link in (*spec.get("depends_on", ()), *spec.get("inputs", ()))))
        follows = dict(self._followed(submission))
        tasks = {
            str(index): {
                "values": {} if origin.task is None else matrix.values_of(origin.task),
                "follows": {parent: groups[origin.task or 0] for parent, groups in follows.items()},
                **read_checksums(origin.folder_in(job.files.path.parent)) | {"kept": None},
            }
            for index, origin in origins.items()
            if origin.job == job.id
        }
        return {
            **job.to_dict(only={"name", "image", "image_digest"}),
            "command": spec.get("command") or spec.get("script") or spec.get("args"),
            "params": spec.get("params", {}),
            "source": source and asdict(source),
            "watched": _watched_files(job, submission),
            "parents": parents,
            "inputs": [[each["job"], each["output"], each["mount"]] for each in spec.get("inputs", ())],
            "origins": {str(index): str(origin) for index, origin in origins.items()},
            "tasks": tasks,
            "related": list({*parents, *(origin.job for origin in origins.values())}),
        }

    def _followed(self, submission: SubmissionRow) -> Iterator[tuple[str, list[list[int]]]]:
        """Leaves out a parent that has been pruned, all of whose tasks then count."""
        for parent in self._context.load(submission.follows):
            theirs = self._context.read(queries.result_of, parent.id)[1].sweep
            with suppress(PairingError):
                yield parent.id, followed_tasks(submission.sweep, theirs, submission.follows[parent.id])


def _watched_files(job: JobRow, submission: SubmissionRow) -> dict[str, str | None]:
    """Returns those that `reuse.watch` names one by one, with the digests that `reuse` has taken."""
    watch = (submission.spec.get("reuse") or {}).get("watch") or ()
    if not (notes := read_notes(job.files.path) if watch else None):
        return {}
    contents = {
        # One that changed before the job started is no longer what was read.
        path: state.content if notes.began.get(path) == state.stamp[:2] else None
        for path, state in notes.files.items()
        if notes.places.get(path) is Access.INPUT
    } | dict(notes.copied)
    paths = {name: os.path.realpath(os.path.join(submission.base, os.path.expanduser(name))) for name in watch}
    files = {name: contents[path] for name, path in paths.items() if contents.get(path, FOLDER) != FOLDER}
    return {name: content[:32] if content and content[0] != "@" else None for name, content in files.items()}


def _checksum(path: str) -> str:
    return call_runtime("gw_checksum", path).stdout.decode()
