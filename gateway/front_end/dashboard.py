"""The operations that only the dashboard has. It runs beside the record, so none of them goes over ssh."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gateway.api import Gateway
from gateway.errors import InputError, Problem, UnknownJobError, UnwritableError
from gateway.facts import Facts
from gateway.interactive.entrance import Entrance, find_entrance, interactive_timeout
from gateway.interactive.streams import Terminal, Tunnel, open_terminal
from gateway.lifecycle.states import State
from gateway.operations import operation
from gateway.plan.mounts import SYSTEM_FOLDERS
from gateway.reconcile.refresh import Ask, refresh
from gateway.reporting.details import details
from gateway.reporting.log_excerpts import ProcessLog, first_to_fail, tail_of_job
from gateway.reporting.logs import Folder, LogFile, logs_of
from gateway.reporting.outputs import outputs_of
from gateway.reporting.runs import describe_runs
from gateway.reporting.tasks import indexes_of, message_of_sweep, page_of_tasks, tasks_of, telling_task
from gateway.results import Budget, Job, JobDetail, JobRef, Jobs, Metrics, Output, Preview, Result, Run, Sample, Task
from gateway.site.config import expand_path
from gateway.spec.request import Source
from gateway.store import queries
from gateway.store.ledger import Entry, ResultLedger
from gateway.store.measurements import read_metrics, read_samples
from gateway.store.queries import Filter
from gateway.store.run_search import search_runs
from gateway.store.secrets import Secrets
from gateway.store.tables import JobRow
from gateway.submission import rerun
from gateway.submission.budgets import tightest_budget
from gateway.submission.planning import plan_on_cluster
from gateway.submission.prepare import Options, preview
from gateway.util.files import plain_storage_errors
from gateway.views.results import in_order, recorded_results

__all__ = ["DashboardGateway", "Terminal", "Tunnel", "in_order", "open_terminal"]


@dataclass(frozen=True)
class RunInfo:
    run: Run
    job_ids: list[str]
    successors: dict[str, str]
    """It maps each job that a retry has replaced to the one that stands for it now."""


@dataclass(frozen=True)
class JobExtras:
    in_run: bool
    replaces: str | None
    replaced_by: str | None
    """These two are the tries before and after it."""
    is_packed: bool
    logs_kept: bool
    log_task: Task | None
    log_files: list[tuple[int, int, int]]
    """Each is an attempt, a worker and a process."""
    culprit: tuple[int, int]
    """These are the worker and process that failed first, or else the first."""
    log_tail: list[str]
    """It is empty unless the task that is shown has failed."""


@dataclass(frozen=True)
class Choices:
    catalogue: dict[str, str]
    """These are the site's images, each with its description."""
    images: list[str]
    projects: list[str]


@dataclass(frozen=True)
class Estimate:
    preview: Preview
    warnings: list[str]
    budget: Budget | None
    over_budget: bool


@dataclass(frozen=True)
class Requested:
    id: str
    base: str
    fields: dict[str, Any]


class DashboardGateway(Gateway):
    def __init__(self, min_poll_interval: int) -> None:
        """Callers, however many, share one look at Slurm in `min_poll_interval` seconds."""
        super().__init__()
        self._router, site = None, self._config.site
        if min_poll_interval > site.slurm.min_poll_interval:
            slurm = site.slurm.model_copy(update={"min_poll_interval": min_poll_interval})
            self._config = replace(self._config, site=site.model_copy(update={"slurm": slurm}))

    @operation("none")
    def cluster(self) -> str | None:
        return self._context.cluster_if_known

    @operation("writes")
    def refresh(self) -> str | None:
        """Brings the record up to date, or says why it is stale. `recorded` and `search` then ask Slurm nothing."""
        try:
            with plain_storage_errors():
                return refresh(self._context, ask=Ask.IF_UNSETTLED)
        except UnwritableError as error:
            return str(error)

    @operation("reads")
    def recorded(self, jobs: Jobs, trouble: str | None) -> list[JobDetail]:
        """Gives the user's jobs in full. `trouble` is what `refresh` said."""
        return [self._with_all_tasks(job) for job in details(self._context, self._ids(jobs), trouble)]

    def _with_all_tasks(self, job: JobDetail) -> JobDetail:
        """A sweep also counts the tasks that had succeeded in an earlier try, or in the job that it reuses."""
        if not (job.tasks or (job.reused_from and job.spec.get("matrix"))):
            return job
        if not job.reused_from and self._context.read(queries.tries_of, job)[0].id == job.id:
            return job
        count = len(indexes_of(self._context, job.id))
        if job.reused_from:
            return replace(job, tasks={State.SUCCEEDED.value: count}, tasks_reused=count)
        counts = Counter(job.tasks)
        whole = replace(job, tasks=dict(counts + Counter({State.SUCCEEDED.value: count - counts.total()})))
        return replace(whole, message=message_of_sweep(self._context, whole, own=True))

    @operation("reads")
    def search(self, text: str, states: Collection[str], limit: int, offset: int) -> list[str]:
        found = self._context.read(queries.most_relevant, Filter(states, search=text), limit, offset)
        return [job.id for job in found]

    @operation("reads")
    def count_by_state(self, search: str) -> dict[str, int]:
        return self._context.read(queries.count_by_state, Filter(search=search))

    @operation("reads")
    def search_runs(self, text: str, states: Collection[State], limit: int, offset: int) -> tuple[list[Run], int]:
        """Returns one page, and how many there are in all."""
        rows, total = self._context.read(search_runs, text, states, limit, offset)
        return describe_runs(self._context, rows), total

    @operation("reads")
    def run_info(self, run: str) -> RunInfo:
        """Parents come first, since a retry takes the place of its first try."""
        asked = self._context.load(self._ids([run]))
        with self._context.database.transaction() as session:
            row = queries.run_of(session, asked[0])
            everyone = queries.jobs_of_run(session, row.id)
        latest = {job.name: job for job in everyone}
        successors = {job.id: latest[job.name].id for job in everyone if latest[job.name] is not job}
        return RunInfo(describe_runs(self._context, [row])[0], [job.id for job in latest.values()], successors)

    @operation("reads")
    def some_tasks(self, job: JobDetail, state: State | None, rows: slice) -> list[Task]:
        return page_of_tasks(self._context, job.id, state, rows) if rows.stop else []

    @operation("reads")
    def task(self, job: JobDetail, index: int) -> Task:
        for task in tasks_of(self._context, job.id, [index]) if job.tasks else ():
            return task
        raise UnknownJobError(f"{job.id} has no task {index}.")

    @operation("reads")
    def indexes(self, job: JobDetail) -> Sequence[int]:
        return indexes_of(self._context, job.id) if job.tasks else ()

    @operation("reads")
    def some_results(self, job: JobDetail, among: Collection[int] | None) -> list[Result]:
        return recorded_results(self._context, [job.id], among=among)

    @operation("reads")
    def some_outputs(self, job: JobDetail, tasks: Collection[int]) -> list[Output]:
        """No tasks at all leave those of the job as a whole."""
        return outputs_of(self._context, job.reused_from or job.id, tasks).measured()

    @operation("reads")
    def extras(self, job: JobDetail, task: Task | None) -> JobExtras:
        """Without `task`, the logs of a sweep are those of the task that tells most."""
        with self._context.database.transaction() as session:
            in_run = queries.count_jobs(session, Filter(), JobRow.run_id == job.run_id) > 1
            tries, row = [each.id for each in queries.tries_of(session, job)], queries.maker_of(session, job.id)
        task = task or (telling_task(self._context, job) if job.tasks else None)
        index, attempts = (task.index, task.attempts) if task else (None, job.attempts)
        failure = attempts[-1] if attempts and attempts[-1].state is State.FAILED else None
        return JobExtras(
            in_run=in_run,
            replaces=dict(zip(tries[1:], tries, strict=False)).get(job.id),
            replaced_by=None if tries[-1] == job.id else tries[-1],
            is_packed=row.layout.is_packed,
            logs_kept=row.log_dir is not None and not row.logs_expired,
            log_task=task,
            log_files=[(file.attempt, file.worker, file.process) for file in logs_of(row, index)],
            culprit=first_to_fail(failure, Folder(Path(row.folder)).task(index)) if failure else (0, 0),
            log_tail=tail_of_job(row, failure, index) if failure and task else [],
        )

    @operation("none")
    def samples(self, job: JobDetail, worker: int = 0, task: int | None = None) -> list[Sample]:
        assert job.folder  # Only the user's own jobs have samples and metrics.
        return read_samples(Folder(Path(job.folder)).task(task).path).get(worker, [])

    @operation("none")
    def metrics(self, job: JobDetail, task: int | None = None, worker: int | None = None) -> Metrics:
        assert job.folder
        folder = Folder(Path(job.folder).with_name(job.reused_from or job.id))
        return read_metrics(folder.task(task).path, Secrets(self._config.home), worker=worker)

    @operation("reads")
    def process_log(
        self, job: JobRef, streams: Sequence[str], worker: int, process: int, task: int | None, attempt: int | None
    ) -> ProcessLog:
        (row,) = self._context.load([self._reader.result_id(job)])
        files = {(each.attempt, each.worker, each.process, each.is_stderr): each for each in logs_of(row, task)}
        attempt = attempt or max((key[0] for key in files), default=1)
        keys = {name: (attempt, worker, process, name == "stderr") for name in streams}
        return ProcessLog([files.get(key) or LogFile(*key, Path(name)) for name, key in keys.items()], row.has_ended)

    @operation("reads")
    def entrance(self, job: JobRef, worker: int, task: int | None) -> Entrance:
        return find_entrance(self._context, self._ids(job)[0], worker, task)

    @operation("none")
    def folder_of(self, kind: str, name: str) -> Path:
        if kind == "datasets" and name in self._config.datasets:
            return Path(self._config.datasets[name].path)
        if kind == "volumes" and name in self.volume_names():
            return self._config.volumes_dir / name
        raise UnknownJobError(f'There is no "{name}" among your {kind}.')

    @operation("none")
    def volume_names(self) -> list[str]:
        """Leaves out their sizes, which take long to add up."""
        return sorted(each.name for each in self._config.volumes_dir.glob("[!.]*") if each.is_dir())

    @operation("reads")
    def locate_output(self, job: JobRef, name: str, task: int | None) -> tuple[Path, list[Path]]:
        """Returns its path, and the folders that a link in it must not leave."""
        found = outputs_of(self._context, job_id := self._reader.result_id(job), [] if task is None else [task])
        for output in found.outputs:
            if (output.name, output.task) == (name, task):
                return Path(output.path), found.roots
        raise UnknownJobError(f'{job_id} has no output "{name}".')

    @operation("none")
    def published(self, search: str) -> list[Entry]:
        entries = ResultLedger(self._config.ledger_dir).entries()
        fitting = (each for each in entries if search.casefold() in f"{each.path} {each.origin}".casefold())
        return sorted(fitting, key=lambda each: each.path)

    @operation("none")
    def base_folder(self, given: str, start: Path) -> Path:
        """A job without a file needs one. `given` counts from `start`, or from home if that is a system folder."""
        start = Path.home() if str(start) in SYSTEM_FOLDERS else start
        folder = expand_path(given.strip().replace("\0", "?"), start)
        if not os.path.isdir(folder):
            raise InputError(Problem("", "folder", f"{folder} is not a folder that you can open. Check the path."))
        return folder

    @operation("reads")
    def choices(self) -> Choices:
        site = self._config.site
        catalogue = {name: entry.description or entry.image for name, entry in site.images.items()}
        images = dict.fromkeys([*catalogue, *self._context.read(queries.recent_images)])
        return Choices(catalogue, list(images), list(site.projects))

    @operation("none")
    def usual_queue(self, shape: str) -> str | None:
        """Returns the queue of a job that names none. None means the site's default."""
        known = self._config.site.shapes.get(shape)
        return (known and known.queue) or self._config.personal.data.get("queue")

    @operation("reads")
    def estimate(self, source: Source, base: Path, clone_of: str = "") -> Estimate:
        """Previews a job that is being typed. It warns where `dry_run` would refuse for lack of budget."""
        request = self._request(source, None, base)
        if clone_of:
            rerun.refuse_other_params(
                self._context.read(queries.job_and_submission, *self._ids(clone_of))[1], request.jobs[0]
            )
        (plan,) = plan_on_cluster(self._context, request, quiet=True)
        budget = tightest_budget(Facts(self._context.on(plan.route)).associations, plan, self._config.site)
        most = plan.billed.at_most(plan.matrix.count or 1) or 0
        too_much = budget is not None and most > (budget.balance or 0)
        return Estimate(preview(plan, self._config), list(plan.warnings), budget, too_much)

    @operation("reads")
    def interactive_fields(self, image: str, base: Path) -> dict[str, Any]:
        """Returns what a job of a catalogue's image needs, so that it waits for its user, but not for ever."""
        seconds = interactive_timeout(self._context, self._request({"name": image, "image": image}, None, base))
        return {"resources": {"timeout": seconds}, "keep_alive": self._config.site.images[image].command is None}

    @operation("reads")
    def requested(self, job: JobRef) -> Requested:
        """Returns what `clone` starts from."""
        row, submission = self._context.read(queries.job_and_submission, self._ids(job)[0])
        return Requested(row.id, submission.base, rerun.as_requested(submission))

    @operation("writes")
    def clone_as(self, job: JobRef, source: Source, base: Path, key: str | None) -> Job:
        """Works like `clone`, with a whole job file in place of overrides."""
        request = self._request(source, None, base)
        return rerun.clone(self._context, self._ids(job)[0], request, Options(key))[0]
