"""The operations that only the command line and the dashboard have."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gateway.api import Gateway
from gateway.errors import InputError, Problem, UnknownJobError, UnwritableError
from gateway.lifecycle.states import State
from gateway.operations import operation
from gateway.results import (
    Check,
    Choices,
    Estimate,
    Job,
    JobDetail,
    JobExtras,
    JobRef,
    Jobs,
    LogMatch,
    LogPiece,
    LogWindow,
    Measurements,
    Metrics,
    Requested,
    Run,
    RunInfo,
    Sample,
    listed,
)
from gateway.site.clusters import LOCAL
from gateway.site.config import expand_path
from gateway.spec.request import Source
from gateway.store.secrets import Secrets
from gateway.util.files import plain_storage_errors

if TYPE_CHECKING:
    from gateway.interactive.entrance import Entrance
    from gateway.remote.client import Remote
    from gateway.spec.document import Document


class FrontEndGateway(Gateway):
    as_author = Gateway._as_author
    log_chunks = Gateway._log_chunks

    def __init__(self, *, cluster: str | None = None, min_poll_interval: int = 0, over_ssh: bool = True) -> None:
        """Callers, however many, share one look at Slurm in `min_poll_interval` seconds."""
        super().__init__(cluster=cluster)
        self._router = self._router if over_ssh else None
        site = self._config.site
        if min_poll_interval > site.slurm.min_poll_interval:
            slurm = site.slurm.model_copy(update={"min_poll_interval": min_poll_interval})
            self._config = dataclasses.replace(self._config, site=site.model_copy(update={"slurm": slurm}))

    @classmethod
    def for_caller(cls, known_as: str, defaults: Document | None, last: Self | None) -> Self:
        """Returns the gateway that answers a call over ssh. The last one serves again while the settings are equal."""
        gateway = cls(over_ssh=False)
        gateway._config = dataclasses.replace(gateway._config, known_as=known_as, callers_defaults=defaults)
        return last if last and last._config == gateway._config else gateway

    @property
    def projects_dir(self) -> Path:
        for folder in (self._config.home, self._config.jobs_dir, self._config.projects_dir):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._config.projects_dir

    @staticmethod
    def doctor_without_site(error: InputError, *, run: bool) -> list[Check]:
        """Stands in for `doctor` when the site file does not load, so that there is no gateway to ask."""
        from gateway.maintenance.doctor.examine import examine_without_site

        return examine_without_site(error, run=run)

    def is_over_ssh(self) -> bool:
        """Tells whether the chosen cluster, or else the default, is behind ssh."""
        return self._goes_over_ssh(None)

    def run_command_there(self, words: Sequence[str]) -> int:
        return self._remote().run_command(words, terminal=False)

    def serve_dashboard_there(
        self, port: int | None, usual_port: int, token: str, ready: Callable[[int], None]
    ) -> None:
        self._remote().serve_dashboard(port, usual_port, token, ready)

    def _remote(self) -> Remote:
        assert self._router
        return self._router.remote(self._router.usual_place)

    def is_here(self, job: str) -> bool:
        return self._router is None or self._router.place_of_job(job) == LOCAL

    def status_by_run(self, references: Sequence[str]) -> list[list[JobDetail]]:
        """Returns what `status` does. The jobs of a run that is named share a list, and any other job has its own."""
        groups: dict[str, list[JobDetail]] = {}
        for job in self.status(references):
            run_is_named = job.run_id in references or job.run_name in references
            groups.setdefault(job.run_id if run_is_named else job.id, []).append(job)
        return list(groups.values())

    @operation("reads", by="jobs")
    def measurements(self, jobs: Jobs) -> list[Measurements]:
        """Only the user's own jobs have any. The samples are by worker."""
        from gateway.store.metrics import read_metrics
        from gateway.store.samples import read_samples

        folders = {
            row.id: Path(row.folder).with_name(row.reused_from or row.id) for row in self._context.load(self._ids(jobs))
        }
        secrets = Secrets(self._config.home)
        return [
            Measurements(job_id, read_metrics(folder, secrets), read_samples(folder))
            for job_id, folder in folders.items()
        ]

    @operation("reads", by="job")
    def failed_task_tail(self, job: JobRef) -> list[str]:
        """Returns the last lines of the log of a sweep's first failed task."""
        return self._reader.extras(self.recorded(job, None)[0], None).log_tail

    def chosen(self, jobs: Sequence[str], project: str | None) -> list[JobRef]:
        """Returns those jobs, and the active jobs of a project."""
        return list(listed(self._chosen(jobs, project)))

    @operation("reads", by="job")
    def entrance(self, job: JobRef, worker: int, task: int | None) -> Entrance:
        """Finds the srun commands that lead into a running job."""
        from gateway.interactive.entrance import find_entrance

        return find_entrance(self._context, self._ids(job)[0], worker, task)

    @operation("none")
    def cluster(self) -> str | None:
        return self._context.cluster_if_known

    @operation("writes")
    def refresh(self) -> str | None:
        """Brings the record up to date, or says why it is stale. `recorded` and `search` then ask Slurm nothing."""
        from gateway.reconcile.refresh import Ask, refresh

        try:
            with plain_storage_errors():
                return refresh(self._context, ask=Ask.IF_UNSETTLED)
        except UnwritableError as error:
            return str(error)

    @operation("reads", by="jobs")
    def recorded(self, jobs: Jobs, trouble: str | None) -> list[JobDetail]:
        """Gives the user's jobs in full. `trouble` is what `refresh` said. A retried sweep counts all its tasks."""
        from gateway.reporting.details import details

        found = details(self._context, self._ids(jobs), trouble)
        earlier = self._reader.tasks_taken_over([job.id for job in found])
        return [self._as_whole_sweep(job, earlier[job.id]) if job.id in earlier else job for job in found]

    def _as_whole_sweep(self, retry: JobDetail, succeeded_before: int) -> JobDetail:
        from gateway.lifecycle.sweep import describe_failure
        from gateway.reporting.details import tasks_of

        counts, message = Counter(retry.tasks) + Counter({State.SUCCEEDED.value: succeeded_before}), retry.message
        went_wrong = retry.state.ended and retry.state is not State.SUCCEEDED
        tasks = tasks_of(self._context, retry.id) if went_wrong else []
        if first := next((task for task in tasks if task.state is retry.state), None):
            unsuccessful = counts.total() - counts[State.SUCCEEDED]
            message = describe_failure(unsuccessful, counts.total(), first.index, first.message)
        return dataclasses.replace(retry, tasks=dict(counts), message=message)

    @operation("reads")
    def search_runs(self, text: str, limit: int, offset: int) -> tuple[list[Run], int]:
        """Returns one page, and how many there are in all."""
        from gateway.views.runs import search_runs

        return search_runs(self._context, text, limit, offset)

    @operation("reads")
    def search(self, text: str, states: Collection[str], limit: int, offset: int) -> list[str]:
        """Returns the ids of what `list` would give."""
        return self._reader.search(text, states, limit, offset)

    @operation("reads")
    def count_by_state(self, search: str) -> dict[str, int]:
        return self._reader.count_by_state(search)

    @operation("reads", by="run")
    def run_info(self, run: str) -> RunInfo:
        return self._reader.run_info(run)

    @operation("reads")
    def extras(self, job: JobDetail, task: int | None) -> JobExtras:
        return self._reader.extras(job, task)

    @operation("none")
    def samples(self, job: JobDetail, worker: int = 0, task: int | None = None) -> list[Sample]:
        from gateway.store.folders import JobFolder
        from gateway.store.samples import read_samples

        assert job.folder  # Only the user's own jobs have samples.
        folder = JobFolder(Path(job.folder))
        return read_samples((folder if task is None else folder.task(task)).path).get(worker, [])

    @operation("none")
    def metrics(self, job: JobDetail, task: int | None = None) -> Metrics:
        from gateway.store.folders import JobFolder
        from gateway.store.metrics import read_metrics

        assert job.folder
        folder = JobFolder(Path(job.folder).with_name(job.reused_from or job.id))
        return read_metrics((folder if task is None else folder.task(task)).path, Secrets(self._config.home))

    @operation("reads", by="job")
    def log_piece(self, job: JobRef, **selection: Any) -> LogPiece:
        return self._reader.log_piece(job, **selection)

    @operation("reads", by="job")
    def log_window(self, job: JobRef, **selection: Any) -> LogWindow:
        return self._reader.log_window(job, **selection)

    @operation("reads", by="job")
    def log_matches(self, job: JobRef, **selection: Any) -> list[LogMatch]:
        return self._reader.log_matches(job, **selection)

    @operation("reads", by="job")
    def only_port(self, job: JobRef) -> int:
        (found,) = self.recorded(self._ids(job, one_active=True), None)
        if len(ports := found.spec["ports"]) != 1:
            cure = f"Name one of {', '.join(map(str, ports))}." if ports else 'Submit it with "ports: [PORT]".'
            raise InputError(f"{found.id} declares {len(ports) or 'no'} ports. {cure}")
        return int(ports[0])

    @operation("none")
    def folder_of(self, kind: str, name: str) -> Path:
        """`kind` is either "volumes" or "datasets"."""
        if kind == "datasets" and name in self._config.datasets:
            return Path(self._config.datasets[name].path)
        if kind == "volumes" and name in self.volume_names():
            return self._config.volumes_dir / name
        raise UnknownJobError(f'There is no "{name}" among your {kind}.')

    @operation("none")
    def volume_names(self) -> list[str]:
        """Leaves out their sizes, which take long to add up."""
        return sorted(each.name for each in self._config.volumes_dir.glob("[!.]*") if each.is_dir())

    @operation("reads", by="job")
    def locate_output(self, job: JobRef, name: str, task: int | None) -> tuple[Path, list[Path]]:
        """Returns its path, and the folders that a link in it must not leave."""
        from gateway.reporting.outputs import locate_output

        return locate_output(self._context, self._reader.result_id(job), name, task)

    @operation("none")
    def base_folder(self, given: str, start: Path) -> Path:
        """A job without a file needs one. `given` counts from `start`, or from home if that is a system folder."""
        from gateway.plan.mounts import SYSTEM_FOLDERS

        folder = expand_path(given.strip().replace("\0", "?"), Path.home() if str(start) in SYSTEM_FOLDERS else start)
        if not os.path.isdir(folder):
            raise InputError(Problem("", "folder", f"{folder} is not a folder that you can open. Check the path."))
        return folder

    @operation("reads")
    def choices(self) -> Choices:
        site = self._config.site
        catalogue = {name: entry.description or entry.image for name, entry in site.images.items()}
        return Choices(catalogue, list(dict.fromkeys([*catalogue, *self._reader.recent_images()])), list(site.projects))

    @operation("none")
    def usual_queue(self, shape: str) -> str | None:
        """Returns the queue of a job that names none. None means the site's default."""
        known = self._config.site.shapes.get(shape)
        return (known and known.queue) or self._config.personal.data.get("queue")

    @operation("reads", sends=("source", "defaults"))
    def estimate(self, source: Source, base: Path) -> Estimate:
        """Previews a job that is being typed. It warns where `dry_run` would refuse for lack of budget."""
        from gateway.facts import Facts
        from gateway.submission.budgets import tightest_budget
        from gateway.submission.planning import plan_on_cluster
        from gateway.submission.prepare import preview

        (plan,) = plan_on_cluster(self._context, self._request(source, None, base), quiet=True)
        budget = tightest_budget(Facts(self._context.on(plan.route)).associations(), plan, self._config.site)
        too_much = budget is not None and (plan.billed.at_most(plan.matrix.count or 1) or 0) > (budget.balance or 0)
        return Estimate(preview(plan, self._config), list(plan.warnings), budget, too_much)

    @operation("reads")
    def interactive_fields(self, image: str, base: Path) -> dict[str, Any]:
        """Returns what a job of a catalogue's image needs, so that it waits for its user, but not for ever."""
        from gateway.interactive.shell import interactive_timeout

        seconds = interactive_timeout(self._context, self._request({"name": image, "image": image}, None, base))
        return {"resources": {"timeout": seconds}, "keep_alive": self._config.site.images[image].command is None}

    @operation("reads", by="job")
    def requested(self, job: JobRef) -> Requested:
        """Returns what `clone` starts from."""
        from gateway.submission.rerun import as_requested, recorded

        row, submission = recorded(self._context, self._ids(job)[0])
        return Requested(row.id, submission.base, as_requested(submission))

    @operation("writes", by="job")
    def clone_as(self, job: JobRef, source: Source, base: Path, key: str | None) -> Job:
        """Works like `clone`, with a whole job file in place of overrides."""
        return self._clone(job, self._request(source, None, base), key=key)
