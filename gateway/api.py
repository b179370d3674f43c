"""`Gateway` declares every operation, as `operations.py` explains.

What an operation needs is imported when it is first used, since login nodes import from slow disks.
"""

from __future__ import annotations

import codecs
import copy
import dataclasses
import functools
import inspect
import math
import os
import time
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from gateway.errors import InputError, Problem, UnwritableError, log
from gateway.formatting import Interleaver
from gateway.lifecycle.states import ACTIVE, states_named
from gateway.operations import Operation, operation, with_plain_errors
from gateway.results import (
    Budget,
    CachedImage,
    Check,
    DatasetInfo,
    Job,
    JobDetail,
    JobRef,
    Jobs,
    LogChunk,
    Output,
    Preview,
    Progress,
    Provenance,
    QueueInfo,
    Result,
    Run,
    ScheduleInfo,
    Slot,
    Task,
    UsageRow,
    Volume,
    listed,
)
from gateway.site.clusters import LOCAL, read_clusters
from gateway.site.config import Config
from gateway.spec.document import read_bytes
from gateway.spec.job import JobSpec
from gateway.spec.request import Flags, RunRequest, Source, file_schema, read_request
from gateway.spec.schedule import as_date
from gateway.store.secrets import Secrets
from gateway.util.files import personal_file, plain_storage_errors
from gateway.util.units import as_seconds, parse_since

if TYPE_CHECKING:
    from gateway.context import Context
    from gateway.remote.client import Remote
    from gateway.remote.routing import Router
    from gateway.remote.wire import Piece
    from gateway.reporting.calls import CallReport
    from gateway.views.lookup import Reader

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
    only: str | Collection[str]
    start_from: str | Collection[str]
    force: bool


class Gateway:
    """Submits and follows jobs as the current user.

    Methods that take jobs return one for one and a list for a list. `project` adds its active jobs.
    Progress goes to the logger "gateway".
    """

    def __init__(
        self, *, home: StrPath | None = None, site_file: StrPath | None = None, cluster: str | None = None
    ) -> None:
        """`cluster` beats the one that a job or a default names."""
        clusters = read_clusters(personal_file())
        under_slurm = None if cluster in clusters.over_ssh else cluster
        self._config = dataclasses.replace(Config.load(home, site_file), cluster=under_slurm)
        self._last_copy: Gateway | None = None
        self._next_look_at_sync = -math.inf
        self._router: Router | None = None
        if clusters.over_ssh:
            from gateway.remote.routing import Router

            self._router = Router(clusters, cluster, self._config, here=copy.copy(self))

    def _perform(
        self, declared: Operation, method: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        """Every call of an operation comes through here."""
        if self._router:
            given = inspect.signature(method).bind(self, *arguments, **options).arguments
            del given["self"]
            given |= given.pop("selection", {})
            return self._router.call(declared, given)
        if declared.database == "rereads" and self._last_copy:
            return method(self._last_copy, *arguments, **options)
        if declared.database in ("reads", "rereads"):
            return self._or_on_a_copy(lambda gateway: method(gateway, *arguments, **options))
        return method(self, *arguments, **options)

    def _or_on_a_copy(self, call: Callable[[Self], T]) -> T:
        """Where the database cannot be written, makes the call on a copy of it."""
        from gateway.store.database import Database

        self._last_copy = None
        why = "A suspended gateway command holds the database. Resume or end it."
        if not Database(self._config.home).is_stalled():
            try:
                with plain_storage_errors():
                    return call(self)
            except UnwritableError as error:
                why = str(error)
        on_a_copy = copy.copy(self)
        vars(on_a_copy).pop("_reader", None)
        on_a_copy._context = self._open(on_a_copy=True)
        result = call(on_a_copy)
        self._last_copy = on_a_copy
        log.warning(why)
        return result

    @functools.cached_property
    def _context(self) -> Context:
        return self._open()

    def _open(self, *, on_a_copy: bool = False) -> Context:
        from gateway.context import Context
        from gateway.maintenance.rebuild import warn_of_jobs_left_behind
        from gateway.maintenance.sync_script import follow_upgrade

        context = Context(self._config, on_a_copy=on_a_copy)
        warn_of_jobs_left_behind(context)
        follow_upgrade(self._config)
        return context

    @functools.cached_property
    def _reader(self) -> Reader:
        from gateway.views.lookup import Reader

        return Reader(self._context)

    @staticmethod
    def schema() -> dict[str, Any]:
        """Returns the JSON Schema of a job file or a pipeline file."""
        return file_schema()

    @operation("none", sends=("source", "defaults"))
    def validate(self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None) -> list[JobSpec]:
        """Returns the jobs with all defaults applied, or an `InputError` with every problem. Needs no Slurm."""
        from gateway.plan.planner import plan_run

        return [plan.spec for plan in plan_run(self._request(source, overrides, base), self._config)]

    @operation("none", sends=("source", "defaults"))
    def render(self, source: Source, *, overrides: Overrides = None, base: StrPath | None = None) -> str:
        """Returns the script that `submit` would send. Needs no Slurm."""
        from gateway.plan.planner import plan_run
        from gateway.plan.script import preview_script

        plans = plan_run(self._request(source, overrides, base), self._config)
        return "\n".join(preview_script(plan, self._config, plans) for plan in plans)

    @overload
    def submit(self, source: JobSpec, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    def submit(self, source: Any, **options: Unpack[SubmitOptions]) -> list[Job]: ...
    @operation("writes", sends=("source", "defaults", "key"))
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
        only: str | Collection[str] = (),
        start_from: str | Collection[str] = (),
        force: bool = False,
    ) -> Job | list[Job]:
        """Submits a spec and returns its job, or a file or a list of specs and returns its jobs.

        A job that Slurm has not confirmed comes back `created`, and any later call completes it. A repeat with the
        same `key` returns the same jobs. `pull` refreshes cached tags, and `rebuild_image` builds an unchanged recipe
        again. `no_overlap` submits nothing while a run of that name is active: a file then gives no jobs, and a spec
        the job that is active. `only` and `start_from` name a part of a pipeline, and `force` runs what `reuse` would
        skip. Parameters go in `overrides`, under "params".

        >>> jobs = gateway.submit("train.yaml", overrides={"resources": {"gpu": 4}}, key="nightly-2030-01-31")
        """
        from gateway.submission.prepare import Options
        from gateway.submission.submit import StillActive, submit

        if isinstance(source, list | tuple) and not source:
            return []
        request = _part(self._request(source, overrides, base), only, start_from)
        options = Options(key, pull=pull, rebuild=rebuild_image, no_overlap=no_overlap, force=force)
        try:
            jobs = submit(self._context, request, options)
        except StillActive as overlap:
            jobs = self._summaries([overlap.job.id]) if isinstance(source, JobSpec) else []
        if isinstance(source, list | tuple):
            places = {job.data["name"]: place for place, job in enumerate(request.jobs)}
            jobs.sort(key=lambda job: places[job.name])
        return jobs[0] if isinstance(source, JobSpec) else jobs

    @operation("reads", sends=("source", "defaults"))
    def dry_run(
        self,
        source: Source,
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
        only: str | Collection[str] = (),
        start_from: str | Collection[str] = (),
        force: bool = False,
    ) -> list[Preview]:
        """Checks a request against the cluster, and says what `submit` would do."""
        from gateway.submission.parts import chosen_part
        from gateway.submission.planning import plan_on_cluster
        from gateway.submission.prepare import previews

        request = chosen_part(self._context, _part(self._request(source, overrides, base), only, start_from))
        return previews(self._context, plan_on_cluster(self._context, request, dry=True), force=force)

    @overload
    def run(self, source: JobSpec, **options: Unpack[SubmitOptions]) -> JobDetail: ...
    @overload
    def run(self, source: Any, **options: Unpack[SubmitOptions]) -> list[JobDetail]: ...
    @with_plain_errors
    def run(self, source: Any, **options: Unpack[SubmitOptions]) -> JobDetail | list[JobDetail]:
        """Submits like `submit`, and waits for the end.

        >>> job = gateway.run(JobSpec(name="hello", image="busybox", command="echo hello"))
        """
        submitted: Job | list[Job] = self.submit(source, **options)
        with self._as_author([submitted] if isinstance(submitted, Job) else submitted):
            return self.wait(submitted)

    @operation("writes", by="job", sends=("defaults", "key"))
    def clone(
        self,
        job: JobRef,
        *,
        overrides: Overrides = None,
        pull: bool = False,
        key: str | None = None,
        rebuild_image: bool = False,
        force: bool = False,
        exact: bool = False,
    ) -> Job:
        """Submits a past job again, with the image that it ran, unless `pull` or `rebuild_image` asks for today's.

        `exact` takes the code that it ran from git, where it had a live base folder.
        """
        return self._clone(
            self._ids(job)[:1], overrides, key=key, pull=pull, rebuild=rebuild_image, force=force, exact=exact
        )[0]

    @operation("writes", by="run", sends=("defaults", "key"))
    def clone_run(
        self,
        run: JobRef,
        *,
        overrides: Overrides = None,
        pull: bool = False,
        key: str | None = None,
        rebuild_image: bool = False,
        force: bool = False,
        exact: bool = False,
    ) -> list[Job]:
        """Clones all the jobs of a run, which make a new one."""
        return self._clone(
            self._ids([run]), overrides, key=key, pull=pull, rebuild=rebuild_image, force=force, exact=exact
        )

    @operation("writes", by="jobs", in_steps=True, check="_tries")
    def retry(self, jobs: Jobs, *, overrides: Overrides = None, fresh: bool = False) -> list[Job]:
        """Runs again what did not succeed in a job, sweep or run, and the jobs that ran without its results.

        Each resumes from its checkpoint, unless `fresh`. Returns the new jobs, which join the same run.
        """
        return self._retry(jobs, overrides, fresh=fresh)

    @operation("rereads", by="job")
    def tasks(self, job: JobRef) -> list[Task]:
        """Returns a sweep's tasks, as of the last refresh."""
        from gateway.reporting.tasks import tasks_of

        return tasks_of(self._context, self._ids(job)[0])

    @operation("reads", by="job")
    def results(
        self, job: Jobs, *, sort: str | None = None, descending: bool = False, best: bool = False
    ) -> list[Result]:
        """Returns each task's values and last metrics, for jobs or a run. `sort` names a metric or a variable.

        With `best`, the metrics are those of the moment at which `sort` was lowest, or with `descending` highest.

        >>> best = gateway.results("train", sort="loss")[0].values
        """
        from gateway.views.results import results_of

        return results_of(self._context, self._ids(listed(job)), sort, descending=descending, best=best)

    @operation("reads")
    def why(self, subject: JobRef | StrPath) -> Provenance:
        """Tells how a published file, or the result of a job or a run, was made. It works after `prune`.

        >>> print(gateway.why("results/S1.bam").steps[0].values)
        """
        from gateway.reporting.provenance import Tracer

        return Tracer(self._context).why(subject.id if isinstance(subject, Job) else str(subject))

    @operation("reads", by="job")
    def report(self, job: JobRef) -> str:
        """Returns one text about a job, for a support ticket. It holds no secret and no variable's value."""
        from gateway.views.ticket import report_of

        (detail,) = self._reader.details(self._ids(job)[:1])
        return report_of(self._context, detail)

    @operation("reads")
    def runs(
        self, *, name: str | None = None, since: Since = None, until: Since = None, limit: int | None = 50
    ) -> list[Run]:
        """Returns the runs that were submitted in that time, the newest first."""
        from gateway.views.listing import list_runs

        return list_runs(self._context, name, *_period(since, until), limit)

    @overload
    def status(self, jobs: JobRef) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def status(self, jobs: Iterable[JobRef]) -> list[JobDetail]: ...
    @operation("reads", by="jobs")
    def status(self, jobs: Jobs) -> JobDetail | list[JobDetail]:
        """Returns jobs in full, as they stand now, with why they wait or failed.

        >>> print(gateway.status("train").message)
        """
        self._warn_of_neglect(found := self._reader.details(jobs))
        return _shaped_like(jobs, found)

    @overload
    def wait(self, jobs: JobRef, *, timeout: Duration | None = ..., progress: Progress = ...) -> JobDetail: ...  # type: ignore[overload-overlap]
    @overload
    def wait(
        self,
        jobs: Iterable[JobRef] | None = ...,
        *,
        timeout: Duration | None = ...,
        progress: Progress = ...,
        project: str | None = ...,
    ) -> list[JobDetail]: ...
    @operation("reads", by="jobs", in_steps=True)
    def wait(
        self,
        jobs: Jobs | None = None,
        *,
        timeout: Duration | None = None,
        progress: Progress = None,
        project: str | None = None,
    ) -> JobDetail | list[JobDetail]:
        """Returns once the jobs have ended, well or not. Raises `WaitTimeoutError` after `timeout` seconds.

        `progress` is called often, with the number of jobs and tasks in each state.

        >>> all(job.state == "succeeded" for job in gateway.wait(jobs, timeout="2h"))
        """
        jobs = self._chosen(jobs, project)
        return _shaped_like(jobs, self._reader.wait(jobs, _limit(timeout), progress))

    @with_plain_errors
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
        timestamps: bool = False,
    ) -> Iterator[str]:
        """Yields the log's text, piece by piece, as in `"".join(gateway.logs("train", tail=20))`."""
        chunks = self._log_chunks(
            job,
            follow=follow,
            tail=tail,
            worker=worker,
            task=task,
            attempt=attempt,
            stderr_only=stderr,
            timestamps=timestamps,
        )
        interleave = Interleaver()
        data = (interleave(each.stream, each.text).encode(errors="surrogateescape") for each in chunks)
        return codecs.iterdecode(data, "utf-8", "replace")

    @operation("reads", by="job", in_steps=True)
    def outputs(self, job: JobRef, *, to: StrPath | None = None, task: int | None = None) -> list[Output]:
        """Lists what a job has kept so far, each with its size and the state of the job or task that wrote it.

        With `to`, each replaces its namesake in that folder, whole or not at all, and the copies are returned.
        """
        found = self._reader.outputs(job, task)
        return found.measured() if to is None else found.copy_to(Path(to), self._config.home)

    @overload
    def cancel(self, jobs: JobRef, *, tasks: Iterable[int] | None = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def cancel(
        self, jobs: Iterable[JobRef] | None = ..., *, tasks: Iterable[int] | None = ..., project: str | None = ...
    ) -> list[Job]: ...
    @operation("reads", by="jobs")  # On a copy, a cancel lasts through the job's folder.
    def cancel(
        self, jobs: Jobs | None = None, *, tasks: Iterable[int] | None = None, project: str | None = None
    ) -> Job | list[Job]:
        """A running program gets TERM and time to clean up. A job that has ended is left as it is.

        `tasks` cancels only those of a sweep, and lets the others go on.
        """
        from gateway.reconcile.control import cancel, cancel_tasks

        ids = self._ids(jobs := self._chosen(jobs, project), one_active=True)
        if tasks is None:
            cancel(self._context, ids)
        else:
            cancel_tasks(self._context, ids, list(tasks))
        return _shaped_like(jobs, self._summaries(ids))

    @overload
    def hold(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def hold(self, jobs: Iterable[JobRef] | None = ..., *, project: str | None = ...) -> list[Job]: ...
    @operation("writes", by="jobs")
    def hold(self, jobs: Jobs | None = None, *, project: str | None = None) -> Job | list[Job]:
        """Keeps waiting jobs from starting."""
        return self._set_hold(self._chosen(jobs, project), held=True)

    @overload
    def release(self, jobs: JobRef) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def release(self, jobs: Iterable[JobRef] | None = ..., *, project: str | None = ...) -> list[Job]: ...
    @operation("writes", by="jobs")
    def release(self, jobs: Jobs | None = None, *, project: str | None = None) -> Job | list[Job]:
        """Lets held jobs start."""
        return self._set_hold(self._chosen(jobs, project), held=False)

    @operation("reads", by="job", in_steps=True)
    def exec(self, job: JobRef, command: str | Sequence[str] = (), *, worker: int = 0, task: int | None = None) -> int:
        """Runs a command, or else a shell, in a running container, on our standard streams. Returns its exit code."""
        from gateway.interactive.entrance import execute

        return execute(self._context, self._ids(job, one_active=True)[0], worker, task, command)

    @operation("writes", by="job", sends=("source",), in_steps=True)
    def shell(
        self,
        source: Source = None,
        command: str | Sequence[str] = (),
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
        job: JobRef | None = None,
        task: int | None = None,
    ) -> int:
        """Queues an idle job, enters it like `exec`, and releases it afterwards.

        With `job` in place of `source`, it is set up as that past job, or its `task`, was.
        """
        from gateway.interactive.entrance import run_shell

        return run_shell(self._context, self._start_shell(source, overrides, base, job, task), task, command)

    @operation("reads", by="job", in_steps=True)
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
        """Leads a loopback port to one that the job listens on, until it ends. `ready` is told the local port."""
        from gateway.interactive.entrance import find_entrance
        from gateway.interactive.streams import forward_port

        find = functools.partial(find_entrance, self._context, self._ids(job, one_active=True)[0], worker, task)
        forward_port(self._context, find, port, local_port, ready)

    @operation("writes")
    def sync(self, *, stay: Duration = 0) -> list[Job]:
        """Refreshes every job, submits what is due, cut short or held back, and sends alerts. Returns the active jobs.

        Where a schedule has slots to make up, it stays for up to `stay` to submit one after another.
        """
        from gateway.maintenance.sync import sync

        return sync(self._context, _parsed("stay", as_seconds, stay))

    @with_plain_errors
    def add_schedule(self, file: StrPath, *, install: bool = True) -> ScheduleInfo:
        """Has a file run at each slot of its `schedule`, and installs `sync` unless told not to."""
        path = os.path.abspath(file)
        text = read_bytes(Path(file))
        if not os.path.isfile(path) or path.startswith("/dev/"):
            raise InputError.at(file, "is not a file that can be read again at each slot. Save it as one.")
        return self._add_schedule(path, path, text, install=install)

    @operation("reads")
    def list_schedules(self, name: str | None = None) -> list[ScheduleInfo]:
        """Lists all schedules with their recent slots, or the one of that name with all of its slots."""
        from gateway.schedules.report import list_schedules

        found = list_schedules(self._context, name)
        self._warn_of_neglect([])
        return found

    @operation("writes")
    def pause_schedule(self, name: str) -> ScheduleInfo:
        """Submits none of its slots until it is resumed. A run that is active goes on."""
        from gateway.schedules.control import set_paused

        return set_paused(self._context, name, paused=True)

    @operation("writes")
    def resume_schedule(self, name: str) -> ScheduleInfo:
        """Goes on with a schedule. The slots of its pause count as missed."""
        from gateway.schedules.control import set_paused

        return set_paused(self._context, name, paused=False)

    @operation("writes")
    def skip_slots(self, name: str, *, all: bool = False) -> list[Slot]:
        """Skips a schedule's oldest slot that is due, or `all` of them, and returns those."""
        from gateway.schedules.control import skip_due

        return skip_due(self._context, name, everything=all)

    @operation("none")
    def remove_schedule(self, name: str) -> None:
        """Forgets a schedule, with the slots that are due. Its runs stay."""
        from gateway.store.schedules import Schedules

        Schedules(self._config.home).remove(name)

    @operation("writes")
    def backfill(self, name: str, first: date | str, last: date | str, *, wait: bool = False) -> list[Slot]:
        """Makes a schedule's slots from one day to another due, unless they have run. Both days are included.

        >>> slots = gateway.backfill("nightly", "2030-01-01", "2030-01-31", wait=True)
        """
        from gateway.schedules.control import backfill

        days = _parsed("from", as_date, first), _parsed("to", as_date, last)
        return backfill(self._context, name, *days, wait=wait)

    @operation("reads")
    def queues(self, *, all: bool = False, all_clusters: bool = False) -> list[QueueInfo]:
        """Lists the queues that this user may use, or `all`, with what is free in them now."""
        from gateway.views.queues import describe_queues

        return [queue for queue in describe_queues(self._context, all_clusters=all_clusters) if queue.allowed or all]

    @operation("reads")
    def balance(self) -> list[Budget]:
        """Lists this user's accounts, and the budgets that their jobs count against."""
        from gateway.submission.budgets import own_budgets

        return own_budgets(self._context.on_chosen_cluster())

    @operation("reads")
    def usage(
        self, *, by: str = "project", since: Since = None, until: Since = None, project: str | None = None
    ) -> list[UsageRow]:
        """Adds up what this user's jobs held and cost, by `project`, `queue`, `name` or `day`."""
        from gateway.views.usage import usage

        return usage(self._context, by, *_period(since, until), project)

    @operation("writes")
    def install_sync(self) -> str:
        """Has cron run `sync` every five minutes, or scrontab where cron is forbidden. Returns the line."""
        from gateway.maintenance.cron import install_sync

        return install_sync(self._context)

    @operation("writes")
    def prune(self, *, older_than: Duration, dry_run: bool = False) -> list[Job]:
        """Removes the jobs that ended that long ago, with their folders, and returns them."""
        from gateway.maintenance.prune import prune

        return prune(self._context, _parsed("older_than", as_seconds, older_than), dry_run=dry_run)

    @operation("writes", by="jobs", check="_check_removal")
    def remove(self, jobs: Jobs) -> list[Job]:
        """Deletes jobs that have ended, with their other tries, logs and outputs. Returns them."""
        from gateway.maintenance.prune import remove

        return remove(self._context, self._ids(listed(jobs)))

    @operation("writes", sends=("defaults",))
    def doctor(
        self, *, run: bool = False, queue: str | None = None, image: str | None = None, timeout: Duration | None = None
    ) -> list[Check]:
        """Checks the set-up. `run` also tries a tiny job, and cancels it after `timeout` seconds (default: 300)."""
        from gateway.maintenance.doctor.examine import examine
        from gateway.maintenance.doctor.trial import Trial

        return examine(self._config, Trial(queue, image, _limit(timeout)) if run else None)

    @operation("writes")
    def rebuild(self) -> int:
        """Restores a deleted or damaged database from the job folders. Returns how many jobs came back."""
        from gateway.context import Context
        from gateway.maintenance.rebuild import rebuild

        return rebuild(Context(self._config))

    @operation("writes", sends=("defaults",))
    def pull_image(
        self, name: str, *, registry: str | None = None, registry_auth: str | None = None, queue: str | None = None
    ) -> CachedImage:
        """Pulls an image for the nodes of `queue`, or refreshes its tag. Where pulls run as jobs, waits for the job."""
        from gateway.maintenance.images import pull_image

        return pull_image(self._context, name, registry, registry_auth, queue)

    @operation("writes", sends=("source", "defaults"))
    def build_image(
        self,
        source: Source,
        *,
        overrides: Overrides = None,
        base: StrPath | None = None,
        pull: bool = False,
        rebuild_image: bool = False,
    ) -> list[CachedImage]:
        """Builds the images of a job or pipeline file, as `submit` would, and returns them."""
        from gateway.maintenance.images import build_images

        return build_images(self._context, self._request(source, overrides, base), pull=pull, rebuild=rebuild_image)

    @operation("reads")
    def list_images(self) -> list[CachedImage]:
        """Lists the user's cached images and the site's."""
        from gateway.maintenance.images import list_images

        return list_images(self._context)

    @operation("writes")
    def prune_images(self, *, older_than: Duration = 0, dry_run: bool = False) -> list[CachedImage]:
        """Removes the user's images that no active job uses, and returns them."""
        from gateway.maintenance.images import prune_images

        return prune_images(self._context, _parsed("older_than", as_seconds, older_than), dry_run=dry_run)

    @operation("reads")
    def list_volumes(self) -> list[Volume]:
        """Lists the user's volumes, with their sizes and the active jobs that use them."""
        from gateway.maintenance.volumes import list_volumes

        return list_volumes(self._context)

    @operation("writes")
    def remove_volume(self, name: str) -> None:
        """Deletes a volume and all that it holds. Refuses one that an active job uses."""
        from gateway.maintenance.volumes import remove_volume

        remove_volume(self._context, name)

    @operation("none")
    def datasets(self) -> list[DatasetInfo]:
        """Lists the site's datasets and the user's own."""
        return [
            DatasetInfo(name, entry.path, entry.mode or "rw", entry.description, os.path.exists(entry.path))
            for name, entry in sorted(self._config.datasets.items())
        ]

    @operation("none")
    def set_secret(self, name: str, value: str) -> None:
        """Stores or replaces a value that jobs name under `secrets`."""
        Secrets(self._config.home).write(name, value)

    @operation("none")
    def list_secrets(self) -> list[str]:
        """Lists the names of the user's secrets."""
        return Secrets(self._config.home).names()

    @operation("none")
    def remove_secret(self, name: str) -> None:
        """Removes a secret. A queued job that needs it will fail to launch."""
        Secrets(self._config.home).remove(name)

    # These operations serve the methods above, and `Executor`.

    @operation("writes", by="jobs", in_steps=True)
    def _as_author(self, jobs: Sequence[Job]) -> AbstractContextManager[None]:
        """A caller that waits for what it has submitted holds this. Meanwhile the same request means new jobs."""
        from gateway.submission.idempotency import as_author

        return as_author(self._context, jobs)

    @operation("reads", by="job", in_steps=True)
    def _log_chunks(self, job: JobRef, **selection: Any) -> Iterator[LogChunk]:
        """Gives what `logs` does, but byte for byte, and with the source of each chunk."""
        return self._reader.logs(job, **selection)

    @operation("writes", by="jobs", in_steps=True)
    def _watch(self, jobs: Sequence[str]) -> Iterator[list[Job]]:
        """Yields the jobs at short intervals until they have ended, or an empty list if nothing has changed."""
        from gateway.reconcile.wait import watch
        from gateway.reporting.summaries import summaries

        seen = None
        for rows in watch(self._context, jobs):
            yield [] if rows is seen else summaries(self._context, seen := rows)

    @operation("rereads", by="job", in_steps=True)
    def _call_reports(self, job: str, tasks: Sequence[int], *, with_results: bool = True) -> Iterator[list[CallReport]]:
        """Yields, many at a time, how these tasks of an executor's job stood at the last refresh."""
        from gateway.reporting.calls import call_reports

        return call_reports(self._context, job, tasks, with_results)

    @operation("reads", by="job")
    def _read(self, job: JobRef, name: str) -> bytes | None:
        """Reads a file in the folder of a job, or of the one that it reuses."""
        (row,) = self._context.load([self._reader.result_id(job)])
        return row.files.read(name)

    # These are the steps into which `remote/` splits an operation.

    @operation("writes", sends=("source", "defaults"), in_steps=True)
    def _add_schedule(
        self, source: Source, path: str, text: bytes, *, install: bool, base: StrPath | None = None
    ) -> ScheduleInfo:
        from gateway.maintenance.cron import install_sync
        from gateway.schedules.control import add

        installing = functools.partial(install_sync, self._context) if install else None
        return add(self._context, self._request(source, None, base), path, text, installing)

    @operation("reads")
    def _known(self, references: Collection[str]) -> list[str]:
        from gateway.store.queries import ids_among

        return self._context.read(ids_among, references)

    @operation("writes", by="jobs", sends=("defaults",))
    def _retry(
        self, jobs: Jobs, overrides: Overrides = None, known: Collection[str] | None = None, *, fresh: bool = False
    ) -> list[Job]:
        from gateway.submission.retry import retry

        ids = self._ids(listed(jobs))
        return self._summaries(retry(self._context, ids, self._with_cluster(overrides), known, fresh=fresh))

    @operation("writes", by="jobs")
    def _check_removal(self, jobs: Jobs) -> None:
        from gateway.maintenance.prune import remove

        remove(self._context, self._ids(listed(jobs)), dry_run=True)

    @operation("none")
    def _snapshot_limit(self) -> int:
        return self._config.site.snapshot_limit

    @operation("reads", by="jobs")
    def _ids_to_wait_for(self, jobs: Jobs | None, project: str | None) -> list[str]:
        return self._reader.ids(self._chosen(jobs, project))

    @operation("reads", by="job")
    def _job_or_run_id(self, job: JobRef) -> str:
        """Returns the id of a job, or of a run of several."""
        first, *others = self._reader.ids([job])
        return self._context.load([first])[0].run_id if others else first

    @operation("reads", by="job")
    def _active_id(self, job: JobRef) -> str:
        return self._ids(job, one_active=True)[0]

    @operation("reads", by="jobs")
    def _tries(self, jobs: Jobs) -> list[str]:
        from gateway.submission.retry import tries_in_runs_of

        return tries_in_runs_of(self._context, self._ids(listed(jobs)))

    @operation("writes", by="job", sends=("source", "defaults", "key"))
    def _start_shell(
        self,
        source: Source = None,
        overrides: Overrides = None,
        base: StrPath | None = None,
        job: JobRef | None = None,
        task: int | None = None,
        key: str | None = None,
    ) -> Job:
        from gateway.interactive.entrance import start_shell
        from gateway.submission.prepare import Options
        from gateway.submission.rerun import as_it_ran

        if job is not None:
            past = self._reader.result_id(job)
            request, options = as_it_ran(self._context, past, task, self._with_cluster(overrides))
        elif task is not None:
            raise InputError("A task belongs to a past sweep. Name that job.")
        else:
            request, options = self._request(source, overrides, base), Options()
        return start_shell(self._context, request, dataclasses.replace(options, key=key))

    @operation("writes", by="job")
    def _until_running(self, job: str) -> None:
        from gateway.interactive.entrance import until_running

        until_running(self._context, job)

    @operation("none", by="job")
    def _marked_log_chunks(
        self, job: JobRef, marks: dict[str, Any], **selection: Any
    ) -> Iterator[tuple[LogChunk, Any]]:
        """Each chunk comes with the marks that it has moved. Given them all, a later call goes on from there."""
        moved: dict[str, Any] = {}
        for chunk in self._log_chunks(job, marks=ChainMap(moved, marks), **selection):
            yield chunk, moved
            marks |= moved
            moved.clear()

    @operation("reads", by="job")
    def _output_names(self, job: JobRef, task: int | None) -> list[Output]:
        return self._reader.outputs(job, task).as_copies()

    @operation("reads", by="job")
    def _output_pieces(self, job: JobRef, task: int | None, name: str = "", offset: int = 0) -> Iterator[Piece]:
        """Starts at that offset in that file."""
        from gateway.remote.wire import pieces_of

        files = self._reader.outputs(job, task).files()
        rest = sorted(each for each in files if each >= name)
        return (piece for each in rest for piece in pieces_of(each, files[each], offset if each == name else 0))

    # The rest are helpers, and run on this host.

    def _request(self, source: Source, overrides: Overrides, base: StrPath | None) -> RunRequest:
        request = read_request(source, self._with_cluster(overrides), Path(base) if base else None)
        if self._config.known_as is None:
            return request
        from gateway.submission.received import as_received

        return as_received(request, self._config.personal)

    def _warn_of_neglect(self, jobs: Sequence[Job]) -> None:
        """A program that polls is not told again and again."""
        from gateway.maintenance.sync import INSTALL_SYNC, neglect

        if time.monotonic() >= self._next_look_at_sync:
            said = neglect(self._context, jobs)
            self._next_look_at_sync = time.monotonic() + (3600 if said else 60)
            if said:
                log.warning("%s %s", said, INSTALL_SYNC)

    def _with_cluster(self, overrides: Overrides) -> Mapping[str, Any]:
        if not (cluster := self._config.cluster):
            return overrides or {}
        return (Flags if isinstance(overrides, Flags) else dict)({**(overrides or {}), "cluster": cluster})

    def _remote(self, cluster: str | None = None) -> Remote | None:
        """Returns the far end that gets a job which names this cluster, or None if the job stays on this host."""
        if self._router and (place := self._router.place_for(cluster)) != LOCAL:
            return self._router.remote(place)
        return None

    def _clone(self, ids: Sequence[str], overrides: Overrides, **options: Any) -> list[Job]:
        from gateway.submission.prepare import Options
        from gateway.submission.rerun import clone, clone_run

        changes = self._with_cluster(overrides)
        if len(ids) == 1:
            return clone(self._context, ids[0], changes, Options(**options))
        return clone_run(self._context, ids, changes, Options(**options))

    def _chosen(self, jobs: Jobs | None, project: str | None) -> Jobs:
        if project is not None:
            return [*listed(jobs or ()), *self.list(project=project, state=ACTIVE, limit=None)]
        if jobs is None:
            raise InputError("No job is named. Name one, or give project.")
        return jobs

    def _set_hold(self, jobs: Jobs, *, held: bool) -> Job | list[Job]:
        from gateway.reconcile.control import set_hold

        set_hold(self._context, ids := self._ids(jobs), held=held)
        return _shaped_like(jobs, self._summaries(ids))

    def _ids(self, jobs: Jobs, *, one_active: bool = False) -> list[str]:
        return self._reader.own_ids(jobs, one_active=one_active)

    def _summaries(self, job_ids: Iterable[str]) -> list[Job]:
        from gateway.reporting.summaries import summaries

        return summaries(self._context, self._context.load(job_ids))

    # This comes last, since below it mypy would take `list` in an annotation for the method.
    @operation("reads")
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
        all_clusters: bool = False,
    ) -> list[Job]:
        """Lists running jobs, then waiting ones, then those that have ended; the newest first in each.

        `all_users` adds the public jobs of other users. `all_clusters` logs a warning for each that is unreachable.

        >>> failed = gateway.list(state="failed", since="2d")
        """
        from gateway.store.queries import Filter
        from gateway.views.listing import list_jobs

        if min(limit or 0, offset) < 0:
            raise InputError("limit and offset cannot be negative. Use limit=None for all jobs.")
        chosen = None if all_clusters or self._config.cluster == LOCAL else self._config.cluster
        wanted = Filter(states_named(state), project, name, _epoch("since", since), search, chosen and chosen.lower())
        if all_users:
            return self._reader.colleagues.list_with_own(wanted, limit, offset)
        self._warn_of_neglect(found := list_jobs(self._context, wanted, limit, offset))
        return found


def _part(request: RunRequest, only: str | Collection[str], start_from: str | Collection[str]) -> RunRequest:
    only, start_from = ((names,) if isinstance(names, str) else tuple(names) for names in (only, start_from))
    return dataclasses.replace(request, only=only, start_from=start_from)


def _shaped_like(asked: object, results: list[T]) -> T | list[T]:
    return results[0] if isinstance(asked, JobRef) else results


def _parsed(name: str, parse: Callable[[Any], T], argument: Duration | date) -> T:
    try:
        return parse(argument)
    except ValueError as error:
        raise InputError(Problem("", name, str(error))) from None


def _limit(timeout: Duration | None) -> float | None:
    return None if timeout is None else _parsed("timeout", as_seconds, timeout)


def _period(since: Since, until: Since) -> tuple[float, float]:
    return _epoch("since", since) or 0, _epoch("until", until) or math.inf


def _epoch(name: str, moment: Since) -> float | None:
    if isinstance(moment, str):
        moment = _parsed(name, parse_since, moment)
    if isinstance(moment, datetime):
        return moment.timestamp()
    return None if moment is None else time.time() - as_seconds(moment)
