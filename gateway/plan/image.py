"""Which image a job runs, or how it is built."""

from dataclasses import replace

from gateway.errors import InputError
from gateway.images.recipe import Recipe
from gateway.plan.draft import Draft
from gateway.site.config import Config
from gateway.site.registries import SourceError
from gateway.spec.build import ADDITIONS, Build
from gateway.spec.image import ImageReference
from gateway.spec.job import NO_IMAGE
from gateway.store.secrets import Secrets

Recipes = dict[str, Recipe]
"""Those read so far, since the jobs of a run mostly share one."""


def plan_image(
    draft: Draft, config: Config, for_real: bool, recipes: Recipes
) -> tuple[ImageReference | None, Recipe | None]:
    spec = draft.spec
    if spec.image == NO_IMAGE:
        for name in {"build", "writable", "user"} & draft.request.own.data.keys():
            if getattr(spec, name) not in (False, "self"):
                draft.refuse((name,), 'needs a container, and "image: none" has none. Remove it, or name an image.')
        return None, None
    if spec.registry_auth and for_real and (missing := Secrets(config.home).missing(spec.registry_auth)):
        draft.refuse(("registry_auth",), missing)

    def locate(name: str) -> ImageReference:
        reference = config.locate_image(name, draft.base, spec.registry, spec.registry_auth)
        return replace(reference, architecture=draft.queue.architecture)

    try:
        image = locate(spec.image) if spec.image else None
    except ValueError as error:
        draft.refuse((error.field if isinstance(error, SourceError) else "image",), str(error))
        return None, None
    if not (spec.build and _is_one_kind(draft, spec.build) and (image or spec.build.file)):
        return image, None
    from gateway.images.reading import FieldError, read_recipe

    key = repr((spec.build, draft.base, image, spec.registry, spec.registry_auth, draft.queue.architecture))
    try:
        if key not in recipes:
            recipe = read_recipe(spec.build, image, draft.base, locate, config.own_folders, draft.queue.architecture)
            recipes[key] = replace(recipe, architecture=draft.queue.architecture)
    except FieldError as error:
        draft.refuse(("build", error.field), str(error))
    except InputError as error:
        draft.problems += error.problems
    return image or ImageReference(str(spec.build.file)), recipes.get(key)


def _is_one_kind(draft: Draft, build: Build) -> bool:
    """False also for a build that asks for nothing."""
    before = len(draft.problems)
    additions = [name for name in ADDITIONS if getattr(build, name)]
    if build.dockerfile and build.definition:
        draft.refuse(("build", "definition"), "and dockerfile each describe the whole image. Keep one.")
    if build.file:
        if draft.spec.image:
            draft.refuse(("image",), f"has no use beside {build.file}, which names its own base. Remove one.")
        for name in additions:
            draft.refuse(("build", name), f"adds to an image, and cannot add to {build.file}. Put it in that file.")
    else:
        for name in (name for name in ("args", "context") if getattr(build, name)):
            draft.refuse(("build", name), 'is for a dockerfile or a definition. Add "dockerfile: Dockerfile".')
    return len(draft.problems) == before and bool(build.file or additions)
