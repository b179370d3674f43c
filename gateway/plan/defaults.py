"""Lays a job's own settings over what the site and the user's defaults give it."""

from typing import Any

from gateway.errors import suggest
from gateway.plan.batch_script import choose_partition, script_layers
from gateway.plan.draft import ClusterView, Draft, Lookup
from gateway.plan.queues import ceilings, choose_queue
from gateway.site.config import Config
from gateway.site.queues import Defaults
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, merge
from gateway.spec.request import JobRequest


def draft_job(
    request: JobRequest, route: str | None, config: Config, cluster: ClusterView, lookup: Lookup | None
) -> Draft:
    """Each overrides those before it: the queue, groups, personal defaults, the image, the shape, the request."""
    draft = Draft(request, [Layer({}) if request.script else config.personal, *request.layers], route, lookup)
    draft.problems += [problem for layer in request.layers for problem in layer.problems]
    draft.layers[1:1] = _shape_layers(draft, config)
    if request.script:
        draft.layers[:1] = script_layers(request.script, config)
        choose_partition(draft, request.script, _merged(draft).get("queue"), config, cluster)
    else:
        choose_queue(draft, _merged(draft).get("queue"), config, cluster)
        weaker = [_queue_layer(draft, config), *_group_layers(config)]
        draft.layers[:0] = weaker
        draft.layers[len(weaker) + 1 : len(weaker) + 1] = _catalogue_layers(draft, config)
    data = _merged(draft)
    draft.spec = spec = JobSpec.model_validate({"name": "unnamed", **data})
    if "name" not in data:
        draft.refuse(("name",), 'is required. Add "name: my-job", or pass --name.')
    if spec.script and not request.script:
        draft.refuse(("script",), "belongs to one job, and cannot be a default. Remove it.")
    if not (spec.image or (spec.build and spec.build.file) or draft.is_broken("build")):
        draft.refuse(("image",), 'is required. Add "image: python:3.12", or pass --image.')
    return draft


def _merged(draft: Draft) -> dict[str, Any]:
    return merge(*(layer.data for layer in draft.layers))


def _shape_layers(draft: Draft, config: Config) -> list[Layer]:
    name, shapes = _merged(draft).get("resources", {}).get("shape"), config.site.shapes
    if name in shapes:
        queue = {"queue": shapes[name].queue} if shapes[name].queue else {}
        return [Layer({**queue, "resources": shapes[name].resources()}, config.site_document, ("shapes", name))]
    if name:
        cure = suggest(name, shapes) if shapes else "This site has none, so give cpu, memory and gpu."
        draft.refuse(("resources", "shape"), f'"{name}" is not a shape. {cure}')
    return []


def _catalogue_layers(draft: Draft, config: Config) -> list[Layer]:
    name = _merged(draft).get("image")
    if name not in config.site.images:
        return []
    data = config.site.images[name].model_dump(exclude_defaults=True, exclude={"image", "description"})
    return [Layer(data, config.site_document, ("images", name))]


def _queue_layer(draft: Draft, config: Config) -> Layer:
    # A job that names no time would get the partition's, which may be above the limit.
    longest, _ = ceilings(draft.queue, None, config.groups).get("timeout", (None, None))
    implied = {name: value for name, value in (("gpu_type", draft.queue.gpu_type), ("timeout", longest)) if value}
    data = merge({"resources": implied}, _as_fields(draft.queue.defaults))
    return Layer(data, config.site_document, ("queues", draft.queue_name or "", "defaults"))


def _group_layers(config: Config) -> list[Layer]:
    return [
        Layer(_as_fields(group.defaults), config.site_document, ("groups", name, "defaults"))
        for name, group in reversed(config.groups.items())
    ]


def _as_fields(defaults: Defaults) -> dict[str, Any]:
    resources = defaults.model_dump(exclude_none=True, exclude={"image"})
    return {"resources": resources} | ({"image": defaults.image} if defaults.image else {})
