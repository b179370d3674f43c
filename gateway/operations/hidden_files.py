"""Refuses outputs whose folder would hide files of the image."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from gateway.errors import InputError
from gateway.images.apptainer import Apptainer
from gateway.images.cache import Image
from gateway.plan.outputs import output_folders
from gateway.plan.plan import Plan
from gateway.site.model import ApptainerSettings

log = logging.getLogger("gateway")


def refuse_hiding(plans: Sequence[Plan], images: Mapping[str, Image], settings: ApptainerSettings) -> None:
    """`images` is by job name."""
    wanted: dict[Path, set[str]] = {}
    for plan in plans:
        if plan.image:
            wanted.setdefault(images[plan.spec.name].path, set()).update(output_folders(plan.outputs))

    @cache
    def occupied(image: Path, name: str) -> list[str]:
        folders = sorted(wanted[image])
        found = Apptainer(settings).occupied(image, folders) if image.exists() else None
        if found is None:
            log.warning("%s cannot be read yet or here, so outputs may hide its %s.", name, ", ".join(folders))
        return found or []

    problems = [
        f'{plan.spec.name}: the output "{output.name}" needs {output.bound_at} to be writable, which would hide '
        "the image's files there. Use a folder like /output, or end a folder's path with /."
        for plan in plans
        for output in plan.outputs
        if plan.image and output.bound_at and output.bound_at in occupied(images[plan.spec.name].path, plan.image.text)
    ]
    if problems:
        raise InputError(*problems)
