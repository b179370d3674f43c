"""Fits a request that has come over ssh to the cluster's copy of its base folder."""

from dataclasses import replace

from gateway.errors import InputError, log
from gateway.spec.layers import Layer, blame, merge
from gateway.spec.request import JobRequest, RunRequest


def as_received(request: RunRequest, personal: Layer) -> RunRequest:
    """The caller has seen to `cluster`. The next submit changes the copy, so each job gets a snapshot."""
    for layer in (layer for job in request.jobs for layer in job.layers):
        layer.data.pop("cluster", None)
    return replace(request, jobs=[_on_a_snapshot(job, personal) for job in request.jobs])


def _on_a_snapshot(job: JobRequest, personal: Layer) -> JobRequest:
    layers = [personal, *job.layers]
    data = merge(*(layer.data for layer in layers))
    if _is_relative(data.get("logs", {}).get("dir")):
        raise InputError(blame(layers, ("logs", "dir"), "is relative. Over ssh, give a path of the cluster.", job.own))
    if data.get("base") == "live":
        log.warning('"base: live" cannot work over ssh, so the job gets a snapshot.')
    if data.get("base") == "none" and not any(_is_relative(each["source"]) for each in data.get("mounts", ())):
        return job
    return replace(job, layers=(*job.layers, Layer({"base": "snapshot"})))


def _is_relative(path: str | None) -> bool:
    return path is not None and not path.startswith(("/", "~", "$HOME", "${HOME}"))
