"""Pulls and builds as Slurm jobs, for sites whose login nodes kill big conversions."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from gateway.images.work import Pull, Work, whole_script
from gateway.lifecycle.states import ACTIVE
from gateway.operations.context import Context
from gateway.operations.refresh import refresh
from gateway.spec.job import NO_IMAGE
from gateway.spec.request import RunRequest, read_request
from gateway.store.tables import JobRow

log = logging.getLogger("gateway")

Submit = Callable[[Context, RunRequest], list[JobRow]]


@dataclass(frozen=True)
class SlurmPulls:
    context: Context
    account: object
    """That of the job that needs the image."""
    submit: Submit

    def start(self, work: Work) -> str:
        config = self.context.config
        settings = config.site.pulls
        fields = {
            "name": work.name,
            "image": NO_IMAGE,
            "command": ["bash", "-c", whole_script(work, config.site.apptainer.path, config.unpack_dir, marker=None)],
            "depends_on": work.after,
            "queue": settings.queue,
            "resources": settings.resources.model_dump(mode="json", exclude_none=True),
            "slurm": {"account": self.account} if self.account else {},
            "visibility": "private",
            "logs": {"collect": True},
        }
        log.info(
            "%s in a job", f"Pulling {work.source.uri}" if isinstance(work, Pull) else f"Building {work.recipe.name}"
        )
        # Personal defaults, such as mounts and GPUs, are meant for the user's own programs.
        impersonal = Context(replace(config, personal_file=None))
        (job,) = self.submit(impersonal, read_request(None, fields, work.target.parent))
        return job.id

    def is_active(self, job_id: str) -> bool:
        refresh(self.context, [job_id])
        return any(job.state in ACTIVE and not job.cancel_requested for job in self.context.load([job_id]))
