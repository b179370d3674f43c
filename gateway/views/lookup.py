"""Finds, shows and follows jobs: the user's own, and the public ones of others."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gateway.context import Context
from gateway.errors import InputError, UnknownJobError
from gateway.reconcile.refresh import Ask, read_fresh, refresh
from gateway.reconcile.wait import count_work, settle, watch
from gateway.reporting.details import StoredDetails, details
from gateway.reporting.outputs import JobOutputs, outputs_of
from gateway.results import JobDetail, JobRef, Jobs, LogChunk, Progress, references_of
from gateway.store import queries
from gateway.store.database import Session

if TYPE_CHECKING:
    from gateway.sharing.folder import PublicJob
    from gateway.views.colleagues import Colleagues


class Reader:
    def __init__(self, context: Context) -> None:
        self._context = context

    def own_ids(self, jobs: Jobs, *, one_active: bool = False) -> list[str]:
        """Refuses another user's job."""
        try:
            return _just_one_for_one(jobs, self._context.resolve(references_of(jobs), one_active=one_active))
        except UnknownJobError:
            _, public = self._find(jobs)
            for job in public.values():
                raise job.refusal() from None
            raise

    def ids(self, jobs: Jobs) -> list[str]:
        """Also finds the public jobs of other users."""
        return self._find(jobs)[0]

    def result_id(self, job: JobRef) -> str:
        """Returns the id of the job that it reuses, or else its own."""
        (job_id,) = self.own_ids(job)
        return self._context.read(queries.maker_of, job_id).id

    def outputs(self, job: JobRef, task: int | None = None) -> JobOutputs:
        refresh(self._context, [job_id := self.result_id(job)])
        return outputs_of(self._context, job_id, None if task is None else [task])

    def details(self, jobs: Jobs) -> list[JobDetail]:
        with suppress(UnknownJobError):
            return self._own_details(jobs)
        ids, public = self._find(jobs)
        own = [job_id for job_id in ids if job_id not in public]
        found = self.colleagues.details(list(public.values()))
        if own:
            found += self._own_details(own)
        return _in_order(found, ids)

    def _own_details(self, jobs: Jobs) -> list[JobDetail]:
        references = references_of(jobs)
        cluster = self._context.cluster_of_numbers(references)

        def read(session: Session) -> StoredDetails:
            return StoredDetails(session, _just_one_for_one(jobs, queries.resolve_all(session, references, cluster)))

        stored, trouble = read_fresh(self._context, read, lambda found: found.job_ids, Ask.IF_UNSETTLED)
        return stored.describe(self._context, trouble)

    def wait(self, jobs: Jobs, timeout: float | None, progress: Progress) -> list[JobDetail]:
        began = time.monotonic()
        ids, public = self._find(jobs)
        own = [job_id for job_id in ids if job_id not in public]
        found = self._wait_for_own(own, timeout, progress) if own or not public else []
        if public:
            left = timeout and (max(timeout - (time.monotonic() - began), 0) if own else timeout)
            found += self.colleagues.wait(list(public.values()), left, progress)
        return _in_order(found, ids)

    def logs(self, job: JobRef, *, follow: bool, for_terminal: bool = False, **selection: Any) -> Iterator[LogChunk]:
        """The user's own logs come byte for byte. `for_terminal` makes another's plain text."""
        from gateway.reporting.logs import Selection
        from gateway.views.logs import stream_own

        ids, public = self._find([job])
        if public:
            return self.colleagues.logs(public[ids[0]], Selection(**selection), follow=follow, plain=for_terminal)
        return stream_own(self._context, ids, Selection(**selection), follow=follow)

    @cached_property
    def colleagues(self) -> Colleagues:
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

    def _find(self, jobs: Jobs) -> tuple[list[str], dict[str, PublicJob]]:
        with suppress(UnknownJobError):
            return _just_one_for_one(jobs, self._context.resolve(references_of(jobs))), {}
        from gateway.sharing.folder import resolve

        return resolve(self._context, references_of(jobs))


def _just_one_for_one(asked: Jobs, ids: list[str]) -> list[str]:
    if isinstance(asked, JobRef) and len(ids) > 1:
        raise InputError(f'"{asked}" is a run of {len(ids)} jobs, and one job is needed here. Name one: {ids[0]}, ...')
    return ids


def _in_order(jobs: list[JobDetail], ids: list[str]) -> list[JobDetail]:
    by_id = {job.id: job for job in jobs}
    return [by_id[job_id] for job_id in ids if job_id in by_id]
