"""What only our own command line and dashboard need of `Gateway`. It is not exported, and may change at any time."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.api import Gateway, operations
from gateway.errors import InputError, Problem, UnknownJobError, UnwritableError
from gateway.lifecycle.states import State
from gateway.results import (
    Check,
    Choices,
    Estimate,
    Job,
    JobDetail,
    JobExtras,
    JobRef,
    Jobs,
    LogChunk,
    LogMatch,
    LogPiece,
    LogWindow,
    Measurements,
    Requested,
    Run,
    RunInfo,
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
    from gateway.store.metrics import Metrics
    from gateway.store.samples import Sample


@operations
class FrontEndGateway(Gateway):
    def __init__(self, *, cluster: str | None = None, min_poll_interval: int = 0, over_ssh: bool = True) -> None:
        """Callers, however many, share one look at Slurm in `min_poll_interval` seconds."""
        super().__init__(cluster=cluster)
        self._router = self._router if over_ssh else None
        site = self._config.site
        if min_poll_interval > site.slurm.min_poll_interval:
            slurm = site.slurm.model_copy(update={"min_poll_interval": min_poll_interval})
            self._config = dataclasses.replace(self._config, site=site.model_copy(update={"slurm": slurm}))

    @staticmethod
    def doctor_without_site(error: InputError, *, run: bool) -> list[Check]:
        """`doctor` for when the site file does not load, so that there is no gateway to ask."""
        from gateway.maintenance.doctor.examine import examine_without_site

        return examine_without_site(error, run=run)

    def remote(self) -> Remote | None:
        """The chosen cluster, or else the default, if that is behind ssh."""
        return self._router.remote(place) if self._router and (place := self._router.usual_place) != LOCAL else None

    def is_here(self, job: str) -> bool:
        return self._router is None or self._router.place_of_job(job) == LOCAL

    def measurements(self, jobs: Jobs) -> list[Measurements]:
        """Of the user's own jobs. The samples are by worker."""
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

    def chosen(self, jobs: Sequence[str], project: str | None) -> list[JobRef]:
        """Those jobs, and the active jobs of a project."""
        return list(listed(self._chosen(jobs, project)))

    def as_author(self, submitted: Sequence[Job]) -> AbstractContextManager[None]:
        """For a command that waits for what it has submitted. Meanwhile the same request means new jobs."""
        return self._as_author(submitted)

    def log_chunks(self, job: JobRef, **selection: Any) -> Iterator[LogChunk]:
        """`logs` byte for byte, and with the source of each chunk."""
        return self._log_chunks(job, **selection)

    def entrance(self, job: JobRef, worker: int, task: int | None) -> Entrance:
        """The srun commands that lead into a running job."""
        from gateway.interactive.entrance import find_entrance

        return find_entrance(self._context, self._ids(job)[0], worker, task)

    def cluster(self) -> str | None:
        return self._context.cluster_if_known

    def refresh(self) -> str | None:
        """Brings the record up to date, or says why it is stale. `recorded` and `search` then ask Slurm nothing."""
        from gateway.reconcile.refresh import Ask, refresh

        try:
            with plain_storage_errors():
                return refresh(self._context, ask=Ask.IF_UNSETTLED)
        except UnwritableError as error:
            return str(error)

    def recorded(self, jobs: Jobs, trouble: str | None) -> list[JobDetail]:
        """The user's own jobs in full. `trouble` is what `refresh` said. A retried sweep counts all its tasks."""
        from gateway.reporting.details import details

        found = details(self._context, self._ids(jobs), trouble)
        earlier = self._reader.tasks_taken_over([job.id for job in found])
        return [_with_earlier_tasks(job, earlier[job.id]) if job.id in earlier else job for job in found]

    def search_runs(self, text: str, limit: int, offset: int) -> tuple[list[Run], int]:
        """One page, and how many there are in all."""
        from gateway.views.runs import search_runs

        return search_runs(self._context, text, limit, offset)

    def search(self, text: str, states: Collection[str], limit: int, offset: int) -> list[str]:
        """The ids of what `list` would give."""
        return self._reader.search(text, states, limit, offset)

    def count_by_state(self, search: str) -> dict[str, int]:
        return self._reader.count_by_state(search)

    def run_info(self, run: str) -> RunInfo:
        return self._reader.run_info(run)

    def extras(self, job: JobDetail, task: int | None) -> JobExtras:
        return self._reader.extras(job, task)

    def samples(self, job: JobDetail, worker: int = 0, task: int | None = None) -> list[Sample]:
        from gateway.store.folders import JobFolder
        from gateway.store.samples import read_samples

        assert job.folder  # Only the user's own jobs have samples.
        folder = JobFolder(Path(job.folder))
        return read_samples((folder if task is None else folder.task(task)).path).get(worker, [])

    def metrics(self, job: JobDetail, task: int | None = None) -> Metrics:
        from gateway.store.folders import JobFolder
        from gateway.store.metrics import read_metrics

        assert job.folder
        folder = JobFolder(Path(job.folder).with_name(job.reused_from or job.id))
        return read_metrics((folder if task is None else folder.task(task)).path, Secrets(self._config.home))

    def log_piece(self, job: JobRef, **selection: Any) -> LogPiece:
        return self._reader.log_piece(job, **selection)

    def log_window(self, job: JobRef, **selection: Any) -> LogWindow:
        return self._reader.log_window(job, **selection)

    def log_matches(self, job: JobRef, **selection: Any) -> list[LogMatch]:
        return self._reader.log_matches(job, **selection)

    def only_port(self, job: JobRef) -> int:
        (found,) = self.recorded(self._ids(job, one_active=True), None)
        if len(ports := found.spec["ports"]) != 1:
            cure = f"Name one of {', '.join(map(str, ports))}." if ports else 'Submit it with "ports: [PORT]".'
            raise InputError(f"{found.id} declares {len(ports) or 'no'} ports. {cure}")
        return int(ports[0])

    def folder_of(self, kind: str, name: str) -> Path:
        """Of a volume or a dataset."""
        if kind == "datasets" and name in self._config.datasets:
            return Path(self._config.datasets[name].path)
        if kind == "volumes" and name in self.volume_names():
            return self._config.volumes_dir / name
        raise UnknownJobError(f'There is no "{name}" among your {kind}.')

    def volume_names(self) -> list[str]:
        """Without their sizes, which take long to add up."""
        return sorted(each.name for each in self._config.volumes_dir.glob("[!.]*") if each.is_dir())

    def locate_output(self, job: JobRef, name: str, task: int | None) -> tuple[Path, list[Path]]:
        """Its path, and the folders that a link in it must not leave."""
        from gateway.reporting.outputs import locate_output

        return locate_output(self._context, self._reader.result_id(job), name, task)

    def base_folder(self, given: str, start: Path) -> Path:
        """For a job without a file. `given` counts from `start`, or from home if that is a system folder."""
        from gateway.plan.mounts import SYSTEM_FOLDERS

        folder = expand_path(given.strip().replace("\0", "?"), Path.home() if str(start) in SYSTEM_FOLDERS else start)
        if not os.path.isdir(folder):
            raise InputError(Problem("", "folder", f"{folder} is not a folder that you can open. Check the path."))
        return folder

    def choices(self) -> Choices:
        site = self._config.site
        catalogue = {name: entry.description or entry.image for name, entry in site.images.items()}
        return Choices(catalogue, list(dict.fromkeys([*catalogue, *self._reader.recent_images()])), list(site.projects))

    def usual_queue(self, shape: str) -> str | None:
        """For a job that names none. None is the site's default."""
        known = self._config.site.shapes.get(shape)
        return (known and known.queue) or self._config.personal.data.get("queue")

    def estimate(self, source: Source, base: Path) -> Estimate:
        """`dry_run` for a job that is being typed: it warns where that would refuse for lack of budget."""
        from gateway.facts import Facts
        from gateway.submission.budgets import tightest_budget
        from gateway.submission.planning import plan_on_cluster
        from gateway.submission.prepare import preview

        (plan,) = plan_on_cluster(self._context, self._request(source, None, base), quiet=True)
        budget = tightest_budget(Facts(self._context.on(plan.route)).associations(), plan, self._config.site)
        too_much = budget is not None and (plan.billed.at_most(plan.matrix.count or 1) or 0) > (budget.balance or 0)
        return Estimate(preview(plan, self._config), list(plan.warnings), budget, too_much)

    def interactive_fields(self, image: str, base: Path) -> dict[str, Any]:
        """What a job of a catalogue's image needs, so that it waits for its user, but not for ever."""
        from gateway.interactive.shell import interactive_timeout

        seconds = interactive_timeout(self._context, self._request({"name": image, "image": image}, None, base))
        return {"resources": {"timeout": seconds}, "keep_alive": self._config.site.images[image].command is None}

    def requested(self, job: JobRef) -> Requested:
        """What `clone` starts from."""
        from gateway.submission.rerun import as_requested, recorded

        row, submission = recorded(self._context, self._ids(job)[0])
        return Requested(row.id, submission.base, as_requested(submission))

    def clone_as(self, job: JobRef, source: Source, base: Path, key: str | None) -> Job:
        """`clone`, with a whole job file in place of overrides."""
        return self._clone(job, self._request(source, None, base), key=key)


def _with_earlier_tasks(job: JobDetail, count: int) -> JobDetail:
    tasks = Counter(job.tasks)
    message = job.message and job.message.replace(
        f" of {tasks.total():,} tasks", f" of {tasks.total() + count:,} tasks", 1
    )
    return dataclasses.replace(job, tasks=dict(tasks + Counter({State.SUCCEEDED.value: count})), message=message)
