"""Lays a job's own settings over what the site and the user's defaults give it."""

from typing import Any

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.plan.queues import choose_queue, site_limits
from gateway.site.config import Config
from gateway.site.queues import Defaults
from gateway.spec.job import JobSpec
from gateway.spec.layers import Layer, merge


def apply_defaults(draft: Draft) -> None:
    """Each overrides those before it: the queue, groups, personal defaults, the image, the shape, the request."""
    request, config = draft.request, draft.config
    draft.layers = [Layer({}) if request.script else config.personal, *request.layers]
    draft.problems += [problem for layer in request.layers for problem in layer.problems]
    draft.layers[1:1] = _shape_layers(draft)
    if request.script:
        from gateway.plan.batch_script import choose_partition, script_layers

        draft.layers[:1] = script_layers(request.script, config)
        choose_partition(draft, request.script)
    else:
        choose_queue(draft)
        weaker = [_queue_layer(draft), *_group_layers(config)]
        draft.layers[:0] = weaker
        draft.layers[len(weaker) + 1 : len(weaker) + 1] = _catalogue_layers(draft)
    data = draft.fields
    draft.spec = spec = JobSpec.model_validate({"name": "unnamed", **data})
    if "name" not in data:
        draft.refuse(("name",), 'is required. Add "name: my-job", or pass --name.')
    if spec.script and not request.script:
        draft.refuse(("script",), "belongs to one job, and cannot be a default. Remove it.")
    if not (spec.image or (spec.build and spec.build.file) or draft.is_broken("build")):
        draft.refuse(("image",), 'is required. Add "image: python:3.12", or pass --image.')


def _shape_layers(draft: Draft) -> list[Layer]:
    name, shapes = draft.fields.get("resources", {}).get("shape"), draft.config.site.shapes
    if name in shapes:
        queue = {"queue": shapes[name].queue} if shapes[name].queue else {}
        return [Layer({**queue, "resources": shapes[name].resources()}, draft.config.site_document, ("shapes", name))]
    if name:
        cure = suggest(name, shapes) if shapes else "This site has none, so give cpu, memory and gpu."
        draft.refuse(("resources", "shape"), f'"{name}" is not a shape. {cure}')
    return []


def _catalogue_layers(draft: Draft) -> list[Layer]:
    name, config = draft.fields.get("image"), draft.config
    if name not in config.site.images:
        return []
    data = config.site.images[name].model_dump(exclude_defaults=True, exclude={"image", "description"})
    return [Layer(data, config.site_document, ("images", name))]


def _queue_layer(draft: Draft) -> Layer:
    # A job that names no time would get the partition's, which may be above the limit.
    longest = site_limits(draft).get("timeout")
    implied = {name: value for name, value in (("gpu_type", draft.queue.gpu_type), ("timeout", longest)) if value}
    data = merge({"resources": implied}, _as_fields(draft.queue.defaults))
    return Layer(data, draft.config.site_document, ("queues", draft.queue_name or "", "defaults"))


def _group_layers(config: Config) -> list[Layer]:
    return [
        Layer(_as_fields(group.defaults), config.site_document, ("groups", name, "defaults"))
        for name, group in reversed(config.groups.items())
    ]


def _as_fields(defaults: Defaults) -> dict[str, Any]:
    resources = defaults.model_dump(exclude_none=True, exclude={"image"})
    return {"resources": resources} | ({"image": defaults.image} if defaults.image else {})
