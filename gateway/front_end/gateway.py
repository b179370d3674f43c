"""The operations that only the command line has."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gateway.api import Gateway
from gateway.errors import InputError
from gateway.lifecycle.states import State
from gateway.operations import operation
from gateway.results import Check, JobDetail, JobRef, Jobs, Measurements, listed
from gateway.site.clusters import LOCAL
from gateway.spec.document import Document
from gateway.store.secrets import Secrets

if TYPE_CHECKING:
    from gateway.remote.client import Remote as Remote


class FrontEndGateway(Gateway):
    """It is a subclass so that `help(Gateway)` shows only what the manual offers."""

    as_author = Gateway._as_author
    log_chunks = Gateway._log_chunks
    remote = Gateway._remote

    def __init__(self, *, cluster: str | None = None, over_ssh: bool = True) -> None:
        super().__init__(cluster=cluster)
        self._router = self._router if over_ssh else None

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
        from gateway.store.measurements import read_metrics, read_samples

        found, secrets = [], Secrets(self._config.home)
        details = [job for job in listed(jobs) if isinstance(job, JobDetail)]  # Over ssh, only their ids travel.
        for job in details or self._context.load(self._ids(jobs)):
            folder = Path(str(job.folder)).with_name(job.reused_from or job.id)
            found.append(Measurements(job.id, read_metrics(folder, secrets), read_samples(folder)))
        return found

    @operation("reads", by="job")
    def failed_task_tail(self, job: JobRef) -> list[str]:
        from gateway.reporting.log_excerpts import tail_of_job
        from gateway.reporting.tasks import first_task

        (row,) = self._context.load([self._reader.result_id(job)])
        first = first_task(self._context, row.id, State.FAILED)
        return tail_of_job(row, first.attempts[-1], first.index) if first else []

    def chosen(self, jobs: Sequence[str], project: str | None) -> list[JobRef]:
        """Returns those jobs, and the active jobs of a project."""
        return list(listed(self._chosen(jobs, project)))

    @operation("reads", by="job")
    def only_port(self, job: JobRef) -> int:
        from gateway.reporting.details import details

        (found,) = details(self._context, self._ids(job, one_active=True), None)
        if len(ports := found.spec["ports"]) != 1:
            cure = f"Name one of {', '.join(map(str, ports))}." if ports else "Name the one that it listens on."
            raise InputError(f"{found.id} declares {len(ports) or 'no'} ports. {cure}")
        return int(ports[0])
