"""Reads a job's `build` as a recipe."""

import os
from collections.abc import Collection
from pathlib import Path

from gateway.images.recipe import Locate, Recipe
from gateway.spec.image import ImageReference
from gateway.spec.sections import Build


class FieldError(ValueError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def read_recipe(
    build: Build,
    image: ImageReference | None,
    base: Path,
    locate: Locate,
    left_out: Collection[Path],
    architecture: str | None,
) -> Recipe:
    """Raises `FieldError` for a fault in the job file, and `InputError` for one in a file that it names."""
    paths = {}
    for field in ("context", "dockerfile", "definition", "requirements", "conda"):
        if text := getattr(build, field):
            paths[field] = path = Path(os.path.abspath(base / os.path.expanduser(text)))
            if not (os.path.isdir if field == "context" else os.path.isfile)(path):
                kind = "folder" if field == "context" else "file"
                raise FieldError(field, f"{path} is not a {kind}. Check the path, which starts at the base folder.")
    context = paths.get("context", base)
    if build.dockerfile:
        from gateway.images.dockerfile import read_dockerfile

        return read_dockerfile(paths["dockerfile"], context, build.args, locate, left_out, architecture)
    if build.definition:
        from gateway.images.definition import read_definition

        return read_definition(paths["definition"], context, build.args, locate)
    from gateway.images.packages import read_packages

    assert image
    return read_packages(build, image, base, paths, left_out)
