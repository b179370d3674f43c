"""`Gateway`: the front of every operation. The command line is a thin layer over it."""

from __future__ import annotations

import builtins
import codecs
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from gateway.errors import InputError, Problem
from gateway.lifecycle.states import states_named
from gateway.results import (
    CachedImage,
    DatasetInfo,
    Job,
    JobDetail,
    JobRef,
    Jobs,
    Output,
    Preview,
    Progress,
    Task,
    Volume,
    listed,
)
from gateway.site.config import Config
from gateway.spec.job import JobSpec
from gateway.spec.request import RunRequest, Source, read_request
from gateway.store.secrets import Secrets
from gateway.util.files import plain_storage_errors
from gateway.util.units import as_seconds, parse_since

if TYPE_CHECKING:
    from gateway.context import Context
    from gateway.reporting.lookup import Reader
    from gateway.results import Budget, Check, QueueInfo, UsageRow

P = ParamSpec("P")
T = TypeVar("T")
StrPath = os.PathLike[str] | str
Duration = float | timedelta | str
Since = datetime | Duration | None
Overrides = Mapping[str, Any] | None


class SubmitOptions(TypedDict, total=False):
    overrides: Overrides
    base: StrPath | None
    key: str | None
    no_overlap: bool
    pull: bool
    rebuild_image: bool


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
        from gateway.context import Context
        from gateway.maintenance.rebuild import restore_if_deleted

        context = Context(self._config)
        restore_if_deleted(context)
        return context

    @functools.cached_property
    def _reader(self) -> Reader:
        from gateway.reporting.lookup import Reader

        return Reader(self._context)

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of a job file or a pipeline file."""
        from gateway.spec.request import file_schema

        return file_schema()

    def validate(
        self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None
    ) -> builtins.list[JobSpec]:
        """The jobs with all defaults applied, or an `InputError` with every problem. Needs no Slurm."""
        from gateway.plan.planner import plan_run

        return [plan.spec for plan in plan_run(_request(source, overrides, base), self._config)]

    def render(self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None) -> str:
        """The script that `submit` would send. Needs no Slurm."""
        from gateway.plan.planner import plan_run
        from gateway.plan.script import preview_script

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
        rebuild_image: bool = False,
    ) -> Job | builtins.list[Job]:
        """Submits a spec and returns its job, or a file and returns its jobs.

        A job that Slurm has not confirmed comes back `created`, and any later call completes it. A repeat with the
        same `key` returns the same jobs. `pull` refreshes cached tags, and `rebuild_image` builds an unchanged recipe
        again. `no_overlap` submits nothing while a run of that name is active: a file then gives no jobs, and a spec
        the job that is active.
        """
        from gateway.reporting.details import summaries
        from gateway.submission.prepare import Options
        from gateway.submission.submit import submit

        request = _request(source, overrides, base)
        options = Options(key, pull=pull, rebuild=rebuild_image, no_overlap=no_overlap)
        jobs = summaries(self._context, submit(self._context, request, options))
        return (jobs or self._summaries(self._ids([request.name])))[0] if isinstance(source, JobSpec) else jobs

    @_plain_errors
    def dry_run(
        self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None
    ) -> builtins.list[Preview]:
        """Checks a request against the cluster, and says what `submit` would do."""
        from gateway.submission.budgets import charge_accounts
        from gateway.submission.planning import plan_on_cluster
        from gateway.submission.prepare import preview

        plans = plan_on_cluster(self._context, _request(source, overrides, base))
        charge_accounts(self._context, plans, {})
        return [preview(plan, self._config) for plan in plans]

    @overload
    def run(self, source: JobSpec, **options: Unpack[SubmitOptions]) -> JobDetail: ...
    @overload
    def run(self, source: Any, **options: Unpack[SubmitOptions]) -> builtins.list[JobDetail]: ...
    def run(self, source: Any, **options: Unpack[SubmitOptions]) -> JobDetail | builtins.list[JobDetail]:
        """Submits like `submit`, and waits for the end."""
        submitted: Job | builtins.list[Job] = self.submit(source, **options)
        with self._staying_with([submitted] if isinstance(submitted, Job) else submitted):
            return self.wait(submitted)

    @_plain_errors
    def clone(
        self,
        job: JobRef,
        *,
        overrides: Overrides = None,
        pull: bool = False,
        key: str | None = None,
        rebuild_image: bool = False,
    ) -> Job:
        """Submits a past job again, with the image that it ran, unless `pull` or `rebuild_image` asks for today's."""
        from gateway.reporting.details import summaries
        from gateway.submission.prepare import Options
        from gateway.submission.rerun import request_like
        from gateway.submission.snapshots import snapshots_of
        from gateway.submission.submit import submit

        ids = self._ids(job)
        request, pinned = request_like(self._context, ids[0], overrides or {})
        options = Options(key, pinned, pull=pull, rebuild=rebuild_image, snapshots=snapshots_of(self._context, ids))
        return summaries(self._context, submit(self._context, request, options))[0]

    @_plain_errors
    def retry(self, jobs: Jobs, *, overrides: Overrides = None) -> builtins.list[Job]:
        """Runs again what did not succeed in a job, sweep or run. Returns the new jobs, which join the same run."""
        from gateway.submission.rerun import retry

        return self._summaries(retry(self._context, self._ids(listed(jobs)), overrides or {}))

    @_plain_errors
    def tasks(self, job: JobRef) -> builtins.list[Task]:
        """A sweep's tasks, as of the last refresh."""
        from gateway.reporting.details import tasks_of

        return tasks_of(self._context, self._ids(job)[0])

    @_plain_errors
    def list(
        self,
        *,
        state: str | Collection[str] = (),
        project: str | None = None,
        name: str | None = None,
        since: Since = None,
        search: str | None = None,
        limit: int | None = 50,
        offset: int = 0,
        all_users: bool = False,
    ) -> builtins.list[Job]:
        """Running jobs, then waiting ones, then those that have ended; the newest first in each.

        `all_users` adds the public jobs of other users.
        """
        from gateway.store.queries import Filter

        if min(limit or 0, offset) < 0:
            raise InputError("limit and offset cannot be negative. Use limit=None for all jobs.")
        wanted = Filter(states_named(state), project, name, _epoch(since), search)
        return self._reader.page(wanted, limit, offset, all_users=all_users)

    @overload
    def status(self, jobs: JobRef) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def status(self, jobs: Iterable[JobRef]) -> builtins.list[JobDetail]: ...
    @_plain_errors
    def status(self, jobs: Jobs) -> JobDetail | builtins.list[JobDetail]:
        return _shaped_like(jobs, self._reader.details(jobs))

    @overload
    def wait(self, jobs: JobRef, *, timeout: Duration | None = ..., progress: Progress = ...) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def wait(
        self, jobs: Iterable[JobRef], *, timeout: Duration | None = ..., progress: Progress = ...
    ) -> builtins.list[JobDetail]: ...
    @_plain_errors
    def wait(
        self, jobs: Jobs, *, timeout: Duration | None = None, progress: Progress = None
    ) -> JobDetail | builtins.list[JobDetail]:
        """Returns once the jobs have ended, well or not. Raises `WaitTimeoutError` after `timeout` seconds.

        `progress` is called often, with the number of jobs and tasks in each state.
        """
        return _shaped_like(jobs, self._reader.wait(jobs, _limit(timeout), progress))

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
        pieces = self._reader.log_pieces(
            job, follow=follow, tail=tail, worker=worker, task=task, attempt=attempt, stderr_only=stderr
        )
        return codecs.iterdecode((chunk for _, chunk in pieces), "utf-8", errors="replace")

    @_plain_errors
    def outputs(self, job: JobRef, *, to: StrPath | None = None) -> builtins.list[Output]:
        """What a job has kept so far, with sizes. With `to`, copies it into that folder and returns the copies."""
        from gateway.reporting.outputs import copy_outputs, measured_outputs

        found = measured_outputs(self._context, self._ids(job)[0])
        return found if to is None else copy_outputs(found, Path(to))

    @overload
    def cancel(self, jobs: JobRef, *, tasks: Iterable[int] | None = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def cancel(self, jobs: Iterable[JobRef], *, tasks: Iterable[int] | None = ...) -> builtins.list[Job]: ...
    @_plain_errors
    def cancel(self, jobs: Jobs, *, tasks: Iterable[int] | None = None) -> Job | builtins.list[Job]:
        """A running program gets TERM and time to clean up. A job that has ended is left as it is.

        `tasks` cancels only those of a sweep, and lets the others go on.
        """
        from gateway.tracking.control import cancel, cancel_tasks

        ids = self._ids(jobs, one_active=True)
        cancel(self._context, ids) if tasks is None else cancel_tasks(self._context, ids, list(tasks))
        return _shaped_like(jobs, self._summaries(ids))

    @overload
    def hold(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def hold(self, jobs: Iterable[JobRef]) -> builtins.list[Job]: ...
    def hold(self, jobs: Jobs) -> Job | builtins.list[Job]:
        """Keeps waiting jobs from starting."""
        return self._set_hold(jobs, held=True)

    @overload
    def release(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def release(self, jobs: Iterable[JobRef]) -> builtins.list[Job]: ...
    def release(self, jobs: Jobs) -> Job | builtins.list[Job]:
        """Lets held jobs start."""
        return self._set_hold(jobs, held=False)

    @_plain_errors
    def exec(self, job: JobRef, command: str | Sequence[str] = (), *, worker: int = 0, task: int | None = None) -> int:
        """Runs a command, or else a shell, in a running container, on our standard streams. Returns its exit code."""
        from gateway.interactive.entrance import find_entrance
        from gateway.interactive.shell import execute

        return execute(find_entrance(self._context, self._ids(job, one_active=True)[0], worker, task), _words(command))

    @_plain_errors
    def shell(
        self,
        source: Source = None,
        command: str | Sequence[str] = (),
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
    ) -> int:
        """Queues an idle job, enters it like `exec`, and releases it afterwards."""
        from gateway.interactive.shell import run_shell

        return run_shell(self._context, _request(source, overrides, base), _words(command))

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
        from gateway.interactive.forward import forward_port

        forward_port(self._context, self._ids(job, one_active=True)[0], worker, task, port, local_port, ready)

    @_plain_errors
    def sync(self) -> builtins.list[Job]:
        """Refreshes every job, submits what was cut short or held back, and sends alerts. Returns the active jobs."""
        from gateway.alerts.delivery import Courier
        from gateway.maintenance.sync import sync

        return sync(self._context, Courier(self._context).deliver)

    def queues(self, *, all: bool = False) -> builtins.list[QueueInfo]:
        """The queues that this user may use, or `all`, with what is free in them now."""
        from gateway.reporting.queues import describe_queues

        return [queue for queue in describe_queues(self._context) if queue.allowed or all]

    def balance(self) -> builtins.list[Budget]:
        """This user's accounts, and the budgets that their jobs count against."""
        from gateway.submission.budgets import own_budgets

        return own_budgets(self._context)

    @_plain_errors
    def usage(self, *, by: str = "project", since: Since = None) -> builtins.list[UsageRow]:
        """What this user's jobs held and cost, by `project`, `queue`, `name` or `day`."""
        from gateway.reporting.usage import usage

        return usage(self._context, by, _epoch(since) or 0)

    def install_sync(self) -> str:
        """Has cron run `sync` every five minutes. Returns the line in the crontab."""
        from gateway.maintenance.sync import install_sync

        return install_sync(self._config)

    @_plain_errors
    def prune(self, *, older_than: Duration, dry_run: bool = False) -> builtins.list[Job]:
        """Removes the jobs that ended that long ago, with their folders, and returns them."""
        from gateway.maintenance.prune import prune

        return prune(self._context, _seconds("older_than", older_than), dry_run=dry_run)

    def doctor(
        self, *, run: bool = False, queue: str | None = None, image: str | None = None, timeout: Duration | None = None
    ) -> builtins.list[Check]:
        """Checks the set-up. `run` also tries a tiny job, and cancels it after `timeout` seconds (default: 300)."""
        from gateway.maintenance.doctor.examine import examine
        from gateway.maintenance.doctor.trial import Trial

        return examine(self._config, Trial(queue, image, _limit(timeout)) if run else None)

    @_plain_errors
    def rebuild(self) -> int:
        """Restores a deleted or damaged database from the job folders. Returns how many jobs came back."""
        from gateway.context import Context
        from gateway.maintenance.rebuild import rebuild

        return rebuild(Context(self._config))

    @_plain_errors
    def pull_image(
        self, name: str, *, registry: str | None = None, registry_auth: str | None = None, queue: str | None = None
    ) -> CachedImage:
        """Pulls an image for the nodes of `queue`, or refreshes its tag. Where pulls run as jobs, waits for the job."""
        from gateway.maintenance.images import pull_image

        return pull_image(self._context, name, registry, registry_auth, queue)

    @_plain_errors
    def build_image(
        self,
        source: Source,
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
        pull: bool = False,
        rebuild_image: bool = False,
    ) -> builtins.list[CachedImage]:
        """Builds the images of a job or pipeline file, as `submit` would, and returns them."""
        from gateway.maintenance.images import build_images

        return build_images(self._context, _request(source, overrides, base), pull=pull, rebuild=rebuild_image)

    @_plain_errors
    def list_images(self) -> builtins.list[CachedImage]:
        from gateway.maintenance.images import list_images

        return list_images(self._context)

    @_plain_errors
    def prune_images(self, *, older_than: Duration = 0, dry_run: bool = False) -> builtins.list[CachedImage]:
        """Removes the user's images that no active job uses, and returns them."""
        from gateway.maintenance.images import prune_images

        return prune_images(self._context, _seconds("older_than", older_than), dry_run=dry_run)

    @_plain_errors
    def list_volumes(self) -> builtins.list[Volume]:
        from gateway.maintenance.volumes import list_volumes

        return list_volumes(self._context)

    @_plain_errors
    def remove_volume(self, name: str) -> None:
        """Deletes a volume and all that it holds. Refuses one that an active job uses."""
        from gateway.maintenance.volumes import remove_volume

        remove_volume(self._context, name)

    def datasets(self) -> builtins.list[DatasetInfo]:
        """The site's catalogue and the user's own."""
        return [
            DatasetInfo(name, entry.path, entry.mode or "rw", entry.description, os.path.exists(entry.path))
            for name, entry in sorted(self._config.datasets.items())
        ]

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
    def _set_hold(self, jobs: Jobs, *, held: bool) -> Job | builtins.list[Job]:
        from gateway.tracking.control import set_hold

        set_hold(self._context, ids := self._ids(jobs), held=held)
        return _shaped_like(jobs, self._summaries(ids))

    def _staying_with(self, submitted: Sequence[Job]) -> AbstractContextManager[None]:
        from gateway.submission.idempotency import as_author

        return as_author(self._context, submitted)

    def _ids(self, jobs: Jobs, *, one_active: bool = False) -> builtins.list[str]:
        return self._reader.own_ids(jobs, one_active=one_active)

    def _summaries(self, job_ids: Iterable[str]) -> builtins.list[Job]:
        from gateway.reporting.details import summaries

        return summaries(self._context, self._context.load(job_ids))


def _request(source: Source, overrides: Overrides, base: StrPath | None) -> RunRequest:
    return read_request(source, overrides, Path(base) if base else None)


def _shaped_like(asked: object, results: list[T]) -> T | list[T]:
    return results[0] if isinstance(asked, JobRef) else results


def _seconds(name: str, duration: Duration) -> float:
    try:
        return as_seconds(duration)
    except ValueError as error:
        raise InputError(Problem("", name, str(error))) from None


def _limit(timeout: Duration | None) -> float | None:
    return None if timeout is None else _seconds("timeout", timeout)


def _epoch(since: Since) -> float | None:
    try:
        since = parse_since(since) if isinstance(since, str) else since
    except ValueError as error:
        raise InputError(Problem("", "since", str(error))) from None
    if isinstance(since, datetime):
        return since.timestamp()
    return None if since is None else time.time() - as_seconds(since)


def _words(command: str | Sequence[str]) -> Sequence[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) and command else command
