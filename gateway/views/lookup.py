"""Finds, shows and follows jobs: the user's own, and the public ones of others."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.context import Context
from gateway.errors import InputError, UnknownJobError
from gateway.lifecycle.states import State
from gateway.reconcile.refresh import Ask, read_fresh, refresh
from gateway.reconcile.wait import count_work, settle, watch
from gateway.reporting.details import (
    StoredDetails,
    StoredSummaries,
    details,
    first_to_fail,
    tail_of_first_failure,
    tasks_of,
)
from gateway.reporting.log_files import BLOCK, Folder, folders_of
from gateway.reporting.log_reader import Piece, Selection
from gateway.reporting.log_windows import Position, ProcessLog
from gateway.reporting.outputs import JobOutputs, outputs_of
from gateway.results import (
    Job,
    JobDetail,
    JobExtras,
    JobRef,
    Jobs,
    LogMatch,
    LogPiece,
    LogWindow,
    Progress,
    RunInfo,
    listed,
)
from gateway.store import queries
from gateway.store.database import Session
from gateway.store.folders import JobFolder, LogFile
from gateway.store.queries import Filter, most_relevant
from gateway.store.tables import JobRow

if TYPE_CHECKING:
    from gateway.sharing.folder import PublicJob
    from gateway.views.colleagues import Colleagues

_WINDOW_BYTES = 4 * BLOCK


class Reader:
    def __init__(self, context: Context) -> None:
        self._context = context

    def own_ids(self, jobs: Jobs, *, one_active: bool = False) -> list[str]:
        """Refuses another user's job."""
        references = _references(jobs)
        try:
            return _just_one_for_one(jobs, self._context.resolve(references, one_active=one_active))
        except UnknownJobError:
            from gateway.sharing.folder import refuse_others

            refuse_others(self._context, references)
            raise

    def ids(self, jobs: Jobs) -> list[str]:
        """Also of other users' public jobs."""
        return self._find(jobs)[0]

    def known(self, references: Collection[str]) -> list[str]:
        """The ids of the user's jobs and runs that have these ids or suffixes."""
        with self._context.database.transaction() as session:
            return queries.ids_among(session, references)

    def result_id(self, job: JobRef) -> str:
        """Of the job itself, or of the one that it reuses."""
        (job_id,) = self.own_ids(job)
        with self._context.database.transaction() as session:
            return queries.result_of(session, job_id)[0].id

    def outputs(self, job: JobRef) -> JobOutputs:
        refresh(self._context, [job_id := self.result_id(job)])
        return outputs_of(self._context, job_id)

    def search(self, text: str, states: Collection[str], limit: int, offset: int) -> list[str]:
        with self._context.database.transaction() as session:
            return [job.id for job in most_relevant(session, Filter(states, search=text), limit, offset)]

    def count_by_state(self, search: str) -> dict[str, int]:
        with self._context.database.transaction() as session:
            return queries.count_by_state(session, Filter(search=search))

    def recent_images(self) -> list[str]:
        with self._context.database.transaction() as session:
            return queries.recent_images(session)

    def run_info(self, run: str) -> RunInfo:
        """Parents come first, since a retry takes the place of its first try."""
        asked = self._context.load(self.own_ids([run]))
        with self._context.database.transaction() as session:
            row, everyone = queries.run_of(session, asked[0]), queries.jobs_of_run(session, asked[0].run_id)
        latest = {job.name: job for job in everyone}
        counts = Counter(count_work(list(latest.values())))
        counts[State.SUCCEEDED.value] += sum(self.tasks_taken_over([job.id for job in latest.values()]).values())
        successors = {job.id: latest[job.name].id for job in everyone if latest[job.name] is not job}
        return RunInfo(row.id, row.name, [job.id for job in latest.values()], dict(+counts), successors)

    def tasks_taken_over(self, job_ids: Collection[str]) -> dict[str, int]:
        """For each retry of a sweep: how many tasks had succeeded before it."""
        sweeps = [job for job in self._context.load(job_ids) if job.tasks and job.layout.is_sweep]
        with self._context.database.transaction() as session:
            whole = queries.submissions_of(session, (job.id for job in sweeps))
        return {job.id: rest for job in sweeps if (rest := whole[job.id].sweep.count - len(job.layout.tasks())) > 0}

    def extras(self, job: JobDetail, task: int | None) -> JobExtras:
        """Without `task`, the logs of a sweep are those of its first task that has failed, or else has started."""
        with self._context.database.transaction() as session:
            in_run = queries.count_jobs(session, Filter(), JobRow.run_id == job.run_id) > 1
            row, _ = queries.result_of(session, job.id)
        tasks = (
            {each.index: each for each in tasks_of(self._context, row.id)} if row.tasks and row.layout.is_sweep else {}
        )
        shown = task
        if tasks and task is None:
            failed = [index for index, each in tasks.items() if each.state is State.FAILED]
            shown = min(failed or JobFolder(Path(row.folder)).started_tasks() or tasks)
        logs, records = folders_of(row, shown), Folder(Path(row.folder)).task(shown)
        last = (tasks[shown].attempts if shown in tasks else job.attempts)[-1:]
        has_failed = bool(last) and last[0].state is State.FAILED
        return JobExtras(
            in_run=in_run,
            logs_kept=row.log_dir is not None and not row.logs_expired,
            log_task=shown,
            log_files=[(file.attempt, file.worker, file.process) for file in logs.files()],
            culprit=first_to_fail(last[0], records) if has_failed else (0, 0),
            log_tail=tail_of_first_failure(last[0], records, logs) if has_failed and shown is not None else [],
        )

    def log_piece(self, job: JobRef, is_stderr: bool, start: int | None, end: int | None, **which: Any) -> LogPiece:
        log, attempt, ended = self._process_log(job, (is_stderr,), **which)
        (first,), (last,), text = log.window(None if start is None else [start], None if end is None else [end], BLOCK)
        return LogPiece(first, last, log.sizes()[0], text, attempt, ended)

    def log_window(
        self, job: JobRef, start: Position | None, end: Position | None, timestamps: bool, **which: Any
    ) -> LogWindow:
        log, attempt, ended = self._process_log(job, (False, True), **which)
        first, last, text = log.window(start, end, _WINDOW_BYTES, timestamps=timestamps)
        return LogWindow(list(first), list(last), log.sizes(), text, attempt, ended)

    def log_matches(self, job: JobRef, text: str, **which: Any) -> list[LogMatch]:
        return self._process_log(job, (False, True), **which)[0].matches(text)

    def _process_log(
        self, job: JobRef, streams: tuple[bool, ...], worker: int, process: int, task: int | None, attempt: int | None
    ) -> tuple[ProcessLog, int, bool]:
        """Also its attempt, and whether the job has ended."""
        (row,) = self._context.load([self.result_id(job)])
        logs = folders_of(row, task)
        files = {(each.attempt, each.worker, each.process, each.is_stderr): each for each in logs.files()}
        attempt = attempt or max((key[0] for key in files), default=1)
        keys = ((attempt, worker, process, is_stderr) for is_stderr in streams)
        chosen = [files.get(key) or LogFile(*key, Path(f"/none/{key[-1]}.log")) for key in keys]
        return ProcessLog(logs, chosen), attempt, State(row.state).ended

    def page(self, wanted: Filter, limit: int | None, offset: int, *, all_users: bool) -> list[Job]:
        # Others' jobs may come between any two of ours, so a page of everyone's starts from our first.
        page = (limit and offset + limit, 0) if all_users else (limit, offset)

        def read(session: Session) -> StoredSummaries:
            return StoredSummaries(session, most_relevant(session, wanted, *page))

        stored, trouble = read_fresh(self._context, read, lambda _: (), Ask.IF_OPEN)
        own = stored.describe(self._context, trouble)
        return self._colleagues.merge(own, wanted, limit, offset) if all_users else own

    def details(self, jobs: Jobs) -> list[JobDetail]:
        jobs = jobs if isinstance(jobs, JobRef) else list(jobs)
        with suppress(UnknownJobError):
            return self._own_details(jobs)
        order, ids, public = self._find(jobs)
        found = self._colleagues.details(public) if public else []
        if ids or not public:
            found += details(self._context, ids, refresh(self._context, ids, Ask.IF_UNSETTLED))
        return _in_order(found, order)

    def _own_details(self, jobs: Jobs) -> list[JobDetail]:
        context, references = self._context, _references(jobs)
        cluster = context.cluster_of_numbers(references)

        def read(session: Session) -> StoredDetails:
            return StoredDetails(session, _just_one_for_one(jobs, queries.resolve_all(session, references, cluster)))

        stored, trouble = read_fresh(context, read, lambda found: found.job_ids, Ask.IF_UNSETTLED)
        return stored.describe(context, trouble)

    def wait(self, jobs: Jobs, timeout: float | None, progress: Progress) -> list[JobDetail]:
        began = time.monotonic()
        order, ids, public = self._find(jobs)
        found = self._wait_for_own(ids, timeout, progress) if ids or not public else []
        if public:
            left = timeout and (max(timeout - (time.monotonic() - began), 0) if ids else timeout)
            found += self._colleagues.wait(public, left, progress)
        return _in_order(found, order)

    def log_pieces(self, job: JobRef, *, follow: bool, for_terminal: bool = False, **selection: Any) -> Iterator[Piece]:
        """The user's own logs come byte for byte. `for_terminal` makes another's plain text."""
        from gateway.views.logs import stream_logs

        _, ids, public = self._find([job])
        if not public:
            return stream_logs(self._context, ids, Selection(**selection), follow=follow)
        from gateway.sharing.folder import as_text

        pieces = self._colleagues.logs(public[0], Selection(**selection), follow=follow)
        return as_text(pieces) if for_terminal else pieces

    @cached_property
    def _colleagues(self) -> Colleagues:
        from gateway.views.colleagues import Colleagues

        return Colleagues(self._context)

    def _wait_for_own(self, ids: list[str], timeout: float | None, progress: Progress) -> list[JobDetail]:
        from gateway.alerts.delivery import AlertSender

        alerts = AlertSender(self._context, ids)
        for rows in watch(self._context, ids, timeout):
            if progress:
                progress(count_work(rows))
            alerts.deliver_now_and_then()
        settle(self._context, ids)
        alerts.deliver()
        return details(self._context, ids, None)

    def _find(self, jobs: Jobs) -> tuple[list[str], list[str], list[PublicJob]]:
        """The ids of all the jobs meant, the ids of the user's own, and the public jobs of others."""
        references = _references(jobs)
        try:
            ids = _just_one_for_one(jobs, self._context.resolve(references))
        except UnknownJobError:
            from gateway.sharing.folder import resolve

            found = resolve(self._context, references)
            return (
                [job if isinstance(job, str) else job.status.id for job in found],
                [job for job in found if isinstance(job, str)],
                [job for job in found if not isinstance(job, str)],
            )
        return ids, ids, []


def _references(jobs: Jobs) -> list[str]:
    return [job.id if isinstance(job, Job) else str(job) for job in listed(jobs)]


def _just_one_for_one(asked: Jobs, ids: list[str]) -> list[str]:
    if isinstance(asked, JobRef) and len(ids) > 1:
        raise InputError(f'"{asked}" is a run of {len(ids)} jobs, and one job is needed here. Name one: {ids[0]}, ...')
    return ids


def _in_order(jobs: list[JobDetail], ids: list[str]) -> list[JobDetail]:
    by_id = {job.id: job for job in jobs}
    return [by_id[job_id] for job_id in ids if job_id in by_id]
