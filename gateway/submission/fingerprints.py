"""A fingerprint has a digest of each thing, other than files, on which a job's result depends."""

from collections.abc import Callable, Mapping
from typing import Any

from gateway.images.cache import Image
from gateway.plan.plan import Plan
from gateway.plan.sweep import late_pattern
from gateway.store.tables import JobRow
from gateway.submission.idempotency import json_digest
from gateway.submission.readable import ignores_variable

_HOW_IT_IS_RUN = (
    *("queue", "priority", "retries", "checkpoint", "stall_timeout", "max_failures", "pack", "max_parallel"),
    *("reuse", "start_at", "notify", "project", "visibility", "logs"),
)
_COUNTED_APART = ("depends_on", "inputs", "matrix", "params", "environment", "image", "build")
_LEFT_OUT: dict[str, Any] = dict.fromkeys((*_HOW_IT_IS_RUN, *_COUNTED_APART), True) | {
    "resources": {"cpu", "memory", "disk", "shm", "timeout", "shape", "exclusive", "gpu_type"},
    "outputs": {"__all__": {"publish"}},
}
_CHANGES = {
    "parents": "a parent has run since",
    "script": "its script has changed",
    "image": "its image has changed",
    "tasks": "its tasks have changed",
    "fields": "its fields have changed",
}
_OF_SINGLE_TASKS = {"tasks", "parents"}


def fingerprint_of(plan: Plan, image: Image | None, result_of: Callable[[str], list[str]]) -> dict[str, str]:
    """`result_of` gives the ids of the jobs that make a parent's result."""
    spec = plan.spec
    links = [(link.job in spec.follows, link.model_dump()) for link in spec.depends_on + spec.inputs]
    parts = {
        "parents": [link | {"job": result_of(link["job"])} for _, link in links],
        "whole parents": [link | {"job": is_followed or result_of(link["job"])} for is_followed, link in links],
        "script": plan.script and plan.script.text,
        "image": image and image.digest,
        "tasks": [list(plan.matrix.items()), plan.matrix.zipped, late_pattern(spec)],
        "fields": [
            spec.model_dump(mode="json", exclude=_LEFT_OUT),
            *(str(plan.base), [each.model_dump() for each in plan.mounts], plan.setup),
        ],
        **{f"${name}": value for name, value in plan.environment.items() if not ignores_variable(plan, name)},
    }
    return {name: json_digest(part)[:32] for name, part in parts.items()}


def changed_parts(plan: Plan, job: JobRow, fingerprint: Mapping[str, str]) -> list[str]:
    before = job.fingerprint
    parts = (part for part in {**fingerprint, **before} if fingerprint.get(part) != before.get(part))
    return [part for part in parts if not (part.startswith("$") and ignores_variable(plan, part[1:]))]


def may_share_tasks(plan: Plan, job: JobRow, fingerprint: Mapping[str, str]) -> bool:
    return _OF_SINGLE_TASKS.issuperset(changed_parts(plan, job, fingerprint))


def describe_differences(plan: Plan, job: JobRow, fingerprint: Mapping[str, str]) -> str:
    if not job.fingerprint.keys() >= _CHANGES.keys():
        return f"{job.id} dates from a release that did not note all that a job can read"
    parts = changed_parts(plan, job, fingerprint)
    names = [part[1:] for part in parts if part.startswith("$")][:1]
    variables = (f"the {'parameter' if name in plan.spec.params else 'variable'} {name} has changed" for name in names)
    return " and ".join([*(_CHANGES[part] for part in parts if part in _CHANGES), *variables])
