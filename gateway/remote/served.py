"""The gateway as a caller over ssh sees it: `Gateway`, and the steps into which `client.py` splits some methods."""

import logging
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from gateway.api import Overrides, StrPath
from gateway.errors import InputError
from gateway.front_end import FrontEndGateway
from gateway.remote.files import Piece, pieces_of
from gateway.results import Job, JobRef, Jobs, LogChunk, Output
from gateway.spec.document import Document
from gateway.spec.layers import Layer, blame, merge
from gateway.spec.request import JobRequest, RunRequest, Source

log = logging.getLogger("gateway")


class ServedGateway(FrontEndGateway):
    @classmethod
    def for_call(cls, known_as: str, defaults: Document | None, last: Self | None) -> Self:
        """The last one serves again while the settings are the same."""
        gateway = cls(over_ssh=False)
        gateway._config = replace(gateway._config, known_as=known_as, callers_defaults=defaults)
        return last if last and last._config == gateway._config else gateway

    @property
    def projects_dir(self) -> Path:
        for folder in (self._config.home, self._config.jobs_dir, self._config.projects_dir):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._config.projects_dir

    def _request(self, source: Source, overrides: Overrides, base: StrPath | None) -> RunRequest:
        """The caller has seen to `cluster`. The next submit changes the base folder, so each job gets a snapshot."""
        request = super()._request(source, overrides, base)
        for layer in (layer for job in request.jobs for layer in job.layers):
            layer.data.pop("cluster", None)
        return replace(request, jobs=list(map(self._on_a_snapshot, request.jobs)))

    def _on_a_snapshot(self, job: JobRequest) -> JobRequest:
        layers = [self._config.personal, *job.layers]
        data = merge(*(layer.data for layer in layers))
        if _is_relative(data.get("logs", {}).get("dir")):
            raise InputError(
                blame(layers, ("logs", "dir"), "is relative. Over ssh, give a path of the cluster.", job.own)
            )
        if data.get("base") == "live":
            log.warning('"base: live" cannot work over ssh, so the job gets a snapshot.')
        if data.get("base") == "none" and not any(_is_relative(each["source"]) for each in data.get("mounts", ())):
            return job
        return replace(job, layers=(*job.layers, Layer({"base": "snapshot"})))

    def _snapshot_limit(self) -> int:
        return self._config.site.snapshot_limit

    def _pin(self, jobs: Jobs | None, project: str | None) -> list[str]:
        return self._reader.ids(self._chosen(jobs, project))

    def _pin_one(self, job: JobRef) -> str:
        """The id of a job, or of a run of several."""
        first, *others = self._reader.ids([job])
        return self._context.load([first])[0].run_id if others else first

    def _one_active(self, job: JobRef) -> str:
        return self._ids(job, one_active=True)[0]

    def _tries(self, jobs: Jobs) -> list[str]:
        from gateway.submission.retry import tries_in_runs_of

        return tries_in_runs_of(self._context, self._ids([jobs] if isinstance(jobs, JobRef) else jobs))

    def _start_shell(self, key: str, **asked: Any) -> Job:
        from gateway.interactive.shell import start_shell

        request, options = self._shell_request(**asked)
        return self._as_results(start_shell(self._context, request, replace(options, key=key)))[0]

    def _until_running(self, job: str) -> None:
        from gateway.interactive.shell import until_running

        until_running(self._context, job)

    def _marked_log_chunks(
        self, job: JobRef, marks: dict[str, Any], **selection: Any
    ) -> Iterator[tuple[LogChunk, Any]]:
        """Each with the marks that it has moved. Given them all, a later call goes on from there."""
        moved: dict[str, Any] = {}
        for chunk in self._log_chunks(job, marks=ChainMap(moved, marks), **selection):
            yield chunk, moved
            marks |= moved
            moved.clear()

    def _output_names(self, job: JobRef) -> list[Output]:
        return self._reader.outputs(job).as_copies()

    def _output_pieces(self, job: JobRef, name: str = "", offset: int = 0) -> Iterator[Piece]:
        """From that place in that file on."""
        files = self._reader.outputs(job).files()
        for each in sorted(each for each in files if each >= name):
            yield from pieces_of(each, files[each], offset if each == name else 0)


def _is_relative(path: str | None) -> bool:
    return path is not None and not path.startswith(("/", "~", "$HOME", "${HOME}"))
