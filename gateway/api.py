"""`Gateway`: the front of every operation. The command line is a thin layer over it."""

from __future__ import annotations

import builtins
import codecs
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ParamSpec, TypedDict, TypeVar, Unpack, overload

from gateway.errors import InputError, SlurmUnavailableError, UnknownJobError, suggest
from gateway.files import plain_storage_errors
from gateway.jobs import CachedImage, Job, JobDetail, Output, Preview, Task
from gateway.lifecycle.states import ACTIVE, State
from gateway.site.config import Config
from gateway.spec.job import JobSpec
from gateway.spec.request import RunRequest, Source, read_request
from gateway.store.secrets import Secrets

if TYPE_CHECKING:
    from gateway.checks import Check
    from gateway.offers import Budget, QueueInfo, UsageRow
    from gateway.operations.context import Context
    from gateway.public.catalogue import PublicJob
    from gateway.public.colleagues import Colleagues
    from gateway.store.folders import LogFile

P = ParamSpec("P")
T = TypeVar("T")
StrPath = os.PathLike[str] | str
JobRef = Job | str
"""A job, its id, the id's suffix, its Slurm job id, or its name. In a list, also a run id.

`status`, `logs` and `wait` also take the id or suffix of another user's public job.
"""
Progress = Callable[[Mapping[str, int]], None] | None
Overrides = Mapping[str, Any] | None


class SubmitOptions(TypedDict, total=False):
    overrides: Overrides
    base: StrPath | None
    key: str | None
    no_overlap: bool
    pull: bool


def _plain_errors(method: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with plain_storage_errors():
            return method(*args, **kwargs)

    return wrapper


class Gateway:
    """Submits and follows jobs as the current user.

    Methods that take jobs return one for one and a list for a list. Progress goes to the logger "gateway". Each
    operation is imported when first used, since login nodes import from slow disks.
    """

    def __init__(self, *, home: StrPath | None = None, site_file: StrPath | None = None) -> None:
        self._config = Config.load(home, site_file)

    def _polling_every(self, seconds: int) -> Gateway:
        """A gateway whose callers, however many, share one look at Slurm in that time."""
        site, slower = self._config.site, Gateway.__new__(Gateway)
        slurm = site.slurm.model_copy(update={"min_poll_interval": max(seconds, site.slurm.min_poll_interval)})
        slower._config = dataclasses.replace(self._config, site=site.model_copy(update={"slurm": slurm}))
        return slower

    @functools.cached_property
    def _context(self) -> Context:
        from gateway.operations.context import Context
        from gateway.operations.rebuild import restore_if_deleted

        context = Context(self._config)
        restore_if_deleted(context)
        return context

    @functools.cached_property
    def _colleagues(self) -> Colleagues:
        from gateway.public.colleagues import Colleagues

        return Colleagues(self._context)

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of a job file or a pipeline file."""
        from gateway.spec.pipeline import file_schema

        return file_schema()

    def validate(
        self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None
    ) -> builtins.list[JobSpec]:
        """The jobs with all defaults applied, or an `InputError` with every problem. Needs no Slurm."""
        from gateway.plan.planner import plan_run

        return [plan.spec for plan in plan_run(_request(source, overrides, base), self._config)]

    def render(self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None) -> str:
        """The script that `submit` would send. Needs no Slurm."""
        from gateway.operations.preview import preview_script
        from gateway.plan.planner import plan_run

        plans = plan_run(_request(source, overrides, base), self._config)
        return "\n".join(preview_script(plan, self._config) for plan in plans)

    @overload
    def submit(self, source: JobSpec, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    def submit(self, source: Any, **options: Unpack[SubmitOptions]) -> builtins.list[Job]: ...
    @_plain_errors
    def submit(
        self,
        source: Source,
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
        key: str | None = None,
        pull: bool = False,
        no_overlap: bool = False,
    ) -> Job | builtins.list[Job]:
        """Submits a spec and returns its job, or a file and returns its jobs.

        A job that Slurm has not confirmed comes back `created`, and any later call completes it. A repeat with the
        same `key` returns the same jobs. `pull` refreshes cached tags. `no_overlap` submits nothing while a run of that
        name is active: a file then gives no jobs, and a spec the job that is active.
        """
        from gateway.operations.rows import Options
        from gateway.operations.submit import submit

        request = _request(source, overrides, base)
        ids = submit(self._context, request, Options(key, pull=pull, no_overlap=no_overlap))
        return (
            self._summaries(ids or self._ids([request.name]))[0]
            if isinstance(source, JobSpec)
            else self._summaries(ids)
        )

    @_plain_errors
    def dry_run(
        self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None
    ) -> builtins.list[Preview]:
        """Checks a request against the cluster, and says what `submit` would do."""
        from gateway.operations.budgets import charge_accounts
        from gateway.operations.cluster import plan_on_cluster
        from gateway.operations.preview import preview

        plans = plan_on_cluster(self._context, _request(source, overrides, base))
        charge_accounts(self._context, plans, {})
        return [preview(plan, self._config) for plan in plans]

    def run(self, source: JobSpec, **options: Unpack[SubmitOptions]) -> JobDetail:
        """Submits a job and waits for its end."""
        return self.wait(self.submit(source, **options))

    @_plain_errors
    def clone(self, job: JobRef, *, overrides: Overrides = None, pull: bool = False, key: str | None = None) -> Job:
        """Submits a past job again, with the image that it ran, unless `pull` asks for today's."""
        from gateway.operations.clone import request_like
        from gateway.operations.rows import Options
        from gateway.operations.snapshots import snapshots_of
        from gateway.operations.submit import submit

        ids = self._ids(job)
        request, pinned = request_like(self._context, ids[0], overrides or {})
        options = Options(key, pinned, pull=pull, snapshots=snapshots_of(self._context, ids))
        return self._summaries(submit(self._context, request, options))[0]

    @_plain_errors
    def retry(self, jobs: JobRef | Iterable[JobRef], *, overrides: Overrides = None) -> builtins.list[Job]:
        """Runs again what did not succeed in a job, sweep or run. Returns the new jobs, which join the same run."""
        from gateway.operations.retry import retry

        return self._summaries(retry(self._context, self._ids(_listed(jobs)), overrides or {}))

    @_plain_errors
    def tasks(self, job: JobRef) -> builtins.list[Task]:
        """A sweep's tasks, as of the last refresh."""
        from gateway.operations.report import tasks_of

        return tasks_of(self._context, self._ids(job)[0])

    @_plain_errors
    def cancel_tasks(self, job: JobRef, tasks: Iterable[int]) -> Job:
        """Cancels some of a sweep's tasks, and lets the others go on."""
        from gateway.operations.control import cancel_tasks

        cancel_tasks(self._context, ids := self._ids(job, one_active=True), list(tasks))
        return self._summaries(ids)[0]

    @_plain_errors
    def list(
        self,
        *,
        state: str | Collection[str] = (),
        project: str | None = None,
        name: str | None = None,
        since: datetime | timedelta | None = None,
        search: str | None = None,
        limit: int | None = 50,
        offset: int = 0,
        all_users: bool = False,
    ) -> builtins.list[Job]:
        """Running jobs, then waiting ones, then those that have ended; the newest first in each.

        `all_users` adds the public jobs of other users.
        """
        from gateway.operations.refresh import refresh
        from gateway.operations.report import summaries
        from gateway.store.queries import Filter, most_relevant

        wanted = Filter(_states(state), project, name, _epoch(since), search)
        trouble = refresh(self._context)
        with self._context.database.transaction() as session:
            # Others' jobs may come between any two of ours, so a page of everyone's starts from our first.
            page = (limit and offset + limit, 0) if all_users else (limit, offset)
            jobs = most_relevant(session, wanted, *page)
        own = summaries(self._context, jobs, trouble)
        return self._colleagues.merge(own, wanted, limit, offset) if all_users else own

    @overload
    def status(self, jobs: JobRef) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def status(self, jobs: Iterable[JobRef]) -> builtins.list[JobDetail]: ...
    @_plain_errors
    def status(self, jobs: JobRef | Iterable[JobRef]) -> JobDetail | builtins.list[JobDetail]:
        from gateway.operations.refresh import Ask, refresh
        from gateway.operations.report import details

        order, ids, public = self._readable(jobs)
        found = self._colleagues.details(public) if public else []
        if ids or not public:
            found += details(self._context, ids, refresh(self._context, ids, Ask.IF_UNSETTLED))
        return _shaped_like(jobs, _in_order(found, order))

    @overload
    def wait(self, jobs: JobRef, *, timeout: float | None = ..., progress: Progress = ...) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def wait(
        self, jobs: Iterable[JobRef], *, timeout: float | None = ..., progress: Progress = ...
    ) -> builtins.list[JobDetail]: ...
    @_plain_errors
    def wait(
        self, jobs: JobRef | Iterable[JobRef], *, timeout: float | None = None, progress: Progress = None
    ) -> JobDetail | builtins.list[JobDetail]:
        """Returns once the jobs have ended, well or not. Raises `WaitTimeoutError` after `timeout` seconds.

        `progress` is called often, with the number of jobs and tasks in each state.
        """
        began = time.monotonic()
        order, ids, public = self._readable(jobs)
        found = self._wait_for_own(ids, timeout, progress) if ids or not public else []
        if public:
            left = timeout and (max(timeout - (time.monotonic() - began), 0) if ids else timeout)
            found += self._colleagues.wait(public, left, progress)
        return _shaped_like(jobs, _in_order(found, order))

    def _wait_for_own(
        self, ids: builtins.list[str], timeout: float | None, progress: Progress
    ) -> builtins.list[JobDetail]:
        from gateway.alerts.delivery import Courier
        from gateway.operations.report import details
        from gateway.operations.wait import count_work, settle, watch

        courier = Courier(self._context, ids)
        for rows in watch(self._context, ids, timeout):
            if progress:
                progress(count_work(rows))
            courier.deliver_now_and_then()
        settle(self._context, ids)
        courier.deliver()
        return details(self._context, ids, None)

    def logs(
        self,
        job: JobRef,
        *,
        follow: bool = False,
        tail: int | None = None,
        worker: int | None = None,
        task: int | None = None,
        attempt: int | None = None,
        stderr: bool = False,
    ) -> Iterator[str]:
        """The log's text, piece by piece: `"".join(...)` gives it whole."""
        pieces = self._log_pieces(
            job, follow=follow, tail=tail, worker=worker, task=task, attempt=attempt, stderr_only=stderr
        )
        return codecs.iterdecode((chunk for _, chunk in pieces), "utf-8", errors="replace")

    @_plain_errors
    def outputs(self, job: JobRef, *, to: StrPath | None = None) -> builtins.list[Output]:
        """What a job has kept so far, with sizes. With `to`, copies it into that folder and returns the copies."""
        from gateway.operations.outputs import copy_outputs, measured_outputs

        found = measured_outputs(self._context, self._ids(job)[0])
        return found if to is None else copy_outputs(found, Path(to))

    def _log_pieces(
        self, job: JobRef, *, follow: bool, for_terminal: bool = False, **selection: Any
    ) -> Iterator[tuple[LogFile, bytes]]:
        from gateway.operations.logs import Selection
        from gateway.operations.stream import stream_logs

        _, ids, public = self._readable([job])
        if not public:
            return stream_logs(self._context, ids, Selection(**selection), follow=follow)
        from gateway.public.logs import as_text

        pieces = self._colleagues.logs(public[0], Selection(**selection), follow=follow)
        return as_text(pieces) if for_terminal else pieces

    def _copy_logs(self, job: JobRef, out: BinaryIO, err: BinaryIO, *, follow: bool, **selection: Any) -> None:
        """For the command line: the user's own logs byte for byte, and another's as plain text."""
        for file, chunk in self._log_pieces(job, follow=follow, for_terminal=True, **selection):
            target = err if file.is_stderr else out
            target.write(chunk)
            target.flush()

    @overload
    def cancel(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def cancel(self, jobs: Iterable[JobRef]) -> builtins.list[Job]: ...
    @_plain_errors
    def cancel(self, jobs: JobRef | Iterable[JobRef]) -> Job | builtins.list[Job]:
        """A running program gets TERM and time to clean up. A job that has ended is left as it is."""
        from gateway.operations.control import cancel

        cancel(self._context, ids := self._ids(jobs, one_active=True))
        return _shaped_like(jobs, self._summaries(ids))

    @overload
    def hold(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def hold(self, jobs: Iterable[JobRef]) -> builtins.list[Job]: ...
    def hold(self, jobs: JobRef | Iterable[JobRef]) -> Job | builtins.list[Job]:
        """Keeps waiting jobs from starting."""
        return self._set_hold(jobs, held=True)

    @overload
    def release(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def release(self, jobs: Iterable[JobRef]) -> builtins.list[Job]: ...
    def release(self, jobs: JobRef | Iterable[JobRef]) -> Job | builtins.list[Job]:
        """Lets held jobs start."""
        return self._set_hold(jobs, held=False)

    @_plain_errors
    def exec(self, job: JobRef, command: Sequence[str] = (), *, worker: int = 0, task: int | None = None) -> int:
        """Runs a command, or else a shell, in a running container, on our standard streams. Returns its exit code."""
        from gateway.interactive.entrance import find_entrance
        from gateway.interactive.execute import execute

        return execute(find_entrance(self._context, self._ids(job, one_active=True)[0], worker, task), command)

    @_plain_errors
    def shell(
        self,
        source: Source = None,
        command: Sequence[str] = (),
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
    ) -> int:
        """Queues an idle job, enters it like `exec`, and releases it afterwards."""
        from gateway.interactive.shell import run_shell

        return run_shell(self._context, _request(source, overrides, base), command)

    @_plain_errors
    def port_forward(
        self,
        job: JobRef,
        port: int,
        *,
        local_port: int | None = None,
        worker: int = 0,
        task: int | None = None,
        ready: Callable[[int], None] | None = None,
    ) -> None:
        """Leads a loopback port to one of the job's, until the job ends. `ready` is told the local port."""
        from gateway.interactive.entrance import find_entrance
        from gateway.interactive.forward import forward, listen_on_loopback
        from gateway.operations.refresh import refresh

        (job_id,) = self._ids(job, one_active=True)
        find = functools.partial(find_entrance, self._context, job_id, worker, task)
        find().to_port(port)

        def has_ended() -> bool:
            refresh(self._context, [job_id], max_age=60)
            return self._summaries([job_id])[0].state.ended

        with listen_on_loopback(port if local_port is None else local_port, or_any=local_port is None) as listener:
            if ready:
                ready(listener.getsockname()[1])
            forward(listener, find, port, has_ended)

    @_plain_errors
    def sync(self) -> builtins.list[Job]:
        """Refreshes every job, submits what was cut short or held back, and sends alerts. Returns the active jobs."""
        from gateway.alerts.delivery import Courier
        from gateway.operations.refresh import Ask, refresh
        from gateway.operations.report import summaries
        from gateway.operations.retention import expire_logs
        from gateway.store.queries import Filter, most_relevant

        trouble = refresh(self._context, ask=Ask.IF_UNSETTLED, held_back=True)
        Courier(self._context).deliver()
        expire_logs(self._context)
        if trouble:
            raise SlurmUnavailableError(trouble)
        with self._context.database.transaction() as session:
            jobs = most_relevant(session, Filter(ACTIVE), None)
        return summaries(self._context, jobs, None)

    def queues(self, *, all: bool = False) -> builtins.list[QueueInfo]:
        """The queues that this user may use, or `all`, with what is free in them now."""
        from gateway.operations.queues import describe_queues

        return [queue for queue in describe_queues(self._context) if queue.allowed or all]

    def balance(self) -> builtins.list[Budget]:
        """This user's accounts, and the budgets that their jobs count against."""
        from gateway.operations.budgets import own_budgets

        return own_budgets(self._context)

    @_plain_errors
    def usage(self, *, by: str = "project", since: datetime | timedelta | None = None) -> builtins.list[UsageRow]:
        """What this user's jobs held and cost, by `project`, `queue`, `name` or `day`."""
        from gateway.operations.usage import usage

        return usage(self._context, by, _epoch(since) or 0)

    def install_sync(self) -> str:
        """Has cron run `sync` every five minutes. Returns the line in the crontab."""
        from gateway.operations.crontab import install_sync

        return install_sync(self._config)

    @_plain_errors
    def prune(self, *, older_than: timedelta, dry_run: bool = False) -> builtins.list[Job]:
        """Removes the jobs that ended that long ago, with their folders, and returns them."""
        from gateway.operations.prune import prunable, remove
        from gateway.operations.report import summaries
        from gateway.operations.retention import expire_logs

        jobs = prunable(self._context, older_than.total_seconds())
        removed = summaries(self._context, jobs, None)
        if not dry_run:
            remove(self._context, jobs)
            expire_logs(self._context)
        return removed

    def doctor(
        self, *, run: bool = False, queue: str | None = None, image: str | None = None, timeout: float | None = None
    ) -> builtins.list[Check]:
        """Checks the set-up. `run` also tries a tiny job, and cancels it after `timeout` seconds (default: 300)."""
        from gateway.operations.doctor.examine import examine
        from gateway.operations.doctor.trial import Trial

        return examine(self._config, Trial(queue, image, timeout) if run else None)

    @_plain_errors
    def rebuild(self) -> int:
        """Restores a deleted or damaged database from the job folders. Returns how many jobs came back."""
        from gateway.operations.context import Context
        from gateway.operations.rebuild import rebuild

        return rebuild(Context(self._config))

    @_plain_errors
    def pull_image(self, name: str, *, registry: str | None = None, registry_auth: str | None = None) -> CachedImage:
        """Pulls an image, or refreshes its tag. Where pulls run as jobs, waits for the job."""
        from gateway.operations.images import pull_image

        return pull_image(self._context, name, registry, registry_auth)

    @_plain_errors
    def list_images(self) -> builtins.list[CachedImage]:
        from gateway.operations.images import list_images

        return list_images(self._context)

    @_plain_errors
    def prune_images(self, *, older_than: timedelta = timedelta(), dry_run: bool = False) -> builtins.list[CachedImage]:
        """Removes the user's images that no active job uses, and returns them."""
        from gateway.operations.images import prune_images

        return prune_images(self._context, older_than.total_seconds(), dry_run=dry_run)

    @_plain_errors
    def set_secret(self, name: str, value: str) -> None:
        Secrets(self._config.home).write(name, value)

    @_plain_errors
    def list_secrets(self) -> builtins.list[str]:
        return Secrets(self._config.home).names()

    @_plain_errors
    def remove_secret(self, name: str) -> None:
        Secrets(self._config.home).remove(name)

    @_plain_errors
    def _set_hold(self, jobs: JobRef | Iterable[JobRef], *, held: bool) -> Job | builtins.list[Job]:
        from gateway.operations.control import set_hold

        set_hold(self._context, ids := self._ids(jobs), held=held)
        return _shaped_like(jobs, self._summaries(ids))

    def _readable(
        self, jobs: JobRef | Iterable[JobRef]
    ) -> tuple[builtins.list[str], builtins.list[str], builtins.list[PublicJob]]:
        """The ids of all the jobs meant, the ids of the user's own, and the public jobs of others."""
        references = _references(jobs)
        try:
            ids = self._own_ids(jobs if isinstance(jobs, JobRef) else references)
        except UnknownJobError:
            from gateway.public.catalogue import resolve

            found = resolve(self._context, references)
            order = [job if isinstance(job, str) else job.status.id for job in found]
            return (
                order,
                [job for job in found if isinstance(job, str)],
                [job for job in found if not isinstance(job, str)],
            )
        return ids, ids, []

    def _ids(self, jobs: JobRef | Iterable[JobRef], *, one_active: bool = False) -> builtins.list[str]:
        """Refuses another user's job."""
        references = _references(jobs)
        try:
            return self._own_ids(jobs if isinstance(jobs, JobRef) else references, one_active=one_active)
        except UnknownJobError:
            from gateway.public.catalogue import refuse_others

            refuse_others(self._context, references)
            raise

    def _own_ids(self, jobs: JobRef | Iterable[JobRef], *, one_active: bool = False) -> builtins.list[str]:
        ids = self._context.resolve(_references(jobs), one_active=one_active)
        if isinstance(jobs, JobRef) and len(ids) > 1:
            raise InputError(
                f'"{jobs}" is a run of {len(ids)} jobs, and one job is needed here. Name one: {ids[0]}, ...'
            )
        return ids

    def _summaries(self, job_ids: Iterable[str]) -> builtins.list[Job]:
        from gateway.operations.report import summaries

        return summaries(self._context, self._context.load(job_ids), None)


def _request(source: Source, overrides: Overrides, base: StrPath | None) -> RunRequest:
    return read_request(source, overrides, Path(base) if base else None)


def _listed(jobs: JobRef | Iterable[JobRef]) -> Iterable[JobRef]:
    return [jobs] if isinstance(jobs, JobRef) else jobs


def _references(jobs: JobRef | Iterable[JobRef]) -> list[str]:
    return [job.id if isinstance(job, Job) else job for job in _listed(jobs)]


def _in_order(jobs: list[JobDetail], ids: list[str]) -> list[JobDetail]:
    by_id = {job.id: job for job in jobs}
    return [by_id[job_id] for job_id in ids if job_id in by_id]


def _shaped_like(asked: object, results: list[T]) -> T | list[T]:
    return results[0] if isinstance(asked, JobRef) else results


def _states(given: str | Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in tuple(State):
            raise InputError(f'"{name}" is not a state. {suggest(name, State)}')
    return names


def _epoch(since: datetime | timedelta | None) -> float | None:
    if isinstance(since, timedelta):
        return time.time() - since.total_seconds()
    return since.timestamp() if since else None
