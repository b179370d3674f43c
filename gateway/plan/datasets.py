"""Looks a job's datasets up in the catalogue."""

import os
from collections.abc import Iterator
from pathlib import Path

from gateway.errors import suggest
from gateway.plan.draft import Draft
from gateway.site.config import Config, expand_path
from gateway.spec.document import KeyPath
from gateway.spec.job import Mount


def dataset_mounts(draft: Draft, config: Config, must_exist: bool) -> Iterator[tuple[KeyPath, Mount]]:
    """Each with the place in the job file that asks for it."""
    for index, wanted in enumerate(draft.spec.datasets):
        place, entry = ("datasets", index), config.datasets.get(wanted.name)
        if entry is None:
            cure = (
                suggest(wanted.name, config.datasets) if config.datasets else "Add it to datasets in your config.yaml."
            )
            draft.refuse((*place, "name"), f'"{wanted.name}" is not a dataset. {cure}')
        elif wanted.mode == "rw" and entry.mode == "ro":
            draft.refuse((*place, "mode"), f'"{wanted.name}" is read-only in the catalogue. Use "mode: ro".')
        elif wanted.mount and not wanted.mount.startswith(("/", "~/")):
            draft.refuse((*place, "mount"), f'"{wanted.mount}" is not an absolute path. Write it like /data.')
        elif (missing := not os.path.exists(entry.path)) and must_exist:
            draft.refuse(place, f"{entry.path} does not exist, or you may not see it. Check the catalogue.")
        else:
            if missing:
                draft.warnings.append(f"{entry.path} does not exist here. It has to where the job is submitted.")
            target = wanted.mount or f"/datasets/{wanted.name}"
            yield place, Mount.model_construct(source=entry.path, target=target, mode=wanted.mode)


def refuse_writing_by_path(draft: Draft, config: Config) -> None:
    """A dataset that the catalogue keeps read-only stays so under `mounts`."""
    for index, mount in enumerate(draft.spec.mounts):
        if mount.mode == "ro":
            continue
        source = Path(os.path.realpath(expand_path(mount.source, draft.base)))
        holders = {
            name: folder
            for name, entry in config.datasets.items()
            if source.is_relative_to(folder := Path(os.path.realpath(entry.path)))
        }
        # The innermost entry decides, so that a site can open one folder of a dataset.
        name = max(holders, key=lambda name: len(holders[name].parts), default=None)
        if name and config.datasets[name].mode == "ro":
            message = f'{source} belongs to the dataset "{name}", which is read-only in the catalogue. Mount it "ro".'
            draft.refuse(("mounts", index), message)
