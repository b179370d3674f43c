"""Reads a job's `build` as a recipe: from a Dockerfile, a definition file, or the packages that it lists."""

import os
from collections.abc import Collection
from pathlib import Path

from gateway.errors import FieldError
from gateway.images.recipe import Locate, Recipe
from gateway.spec.image import ImageReference
from gateway.spec.sections import Build

_FOLDERS, _FILES = ("context", "uv", "pixi"), ("dockerfile", "definition", "requirements", "conda")


def read_recipe(
    build: Build,
    image: ImageReference | None,
    base: Path,
    seen_at: Path,
    locate: Locate,
    left_out: Collection[Path],
    architecture: str | None,
) -> Recipe:
    """Raises `FieldError` for a fault in the job file, and `InputError` for one in a file that it names.

    `base` may be a snapshot, which the job sees under the path `seen_at`.
    """
    paths = {}
    for field in (*_FOLDERS, *_FILES):
        if text := getattr(build, field):
            paths[field] = path = Path(os.path.abspath(base / os.path.expanduser(text)))
            kind, exists = ("folder", os.path.isdir) if field in _FOLDERS else ("file", os.path.isfile)
            if not exists(path):
                raise FieldError(field, f"{path} is not a {kind}. Check the path, which starts at the base folder.")
    context = paths.get("context", base)
    if build.dockerfile:
        from gateway.images.build_context import BuildContext
        from gateway.images.dockerfile import Dockerfile

        file = paths["dockerfile"]
        dockerfile = Dockerfile(file, BuildContext(context, file, left_out), build.args, locate, architecture)
        return dockerfile.recipe(build.target)
    if build.definition:
        from gateway.images.definition import read_definition

        return read_definition(paths["definition"], context, build.args, locate)
    from gateway.images.packages import read_packages

    assert image
    return read_packages(build, image, base, seen_at, paths, left_out)
