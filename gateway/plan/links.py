"""Finds symbolic links in the base folder that will lead nowhere in the container."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gateway.plan.filesystem import SYSTEM_FOLDERS
from gateway.plan.outputs import is_within
from gateway.spec.job import Mount

# The base folder may be a whole home, and the links that matter lie near its top.
_MOST_ENTRIES = 2000
_MOST_NAMED = 3


def links_in(base: Path) -> list[str]:
    return [entry.path for entry in islice(_breadth_first(base), _MOST_ENTRIES) if entry.is_symlink()]


def dangling_warnings(links: Sequence[str], base: Path, mounts: Sequence[Mount]) -> list[str]:
    dangling = [(link, target) for link in links if (target := _unseen_target(link, mounts))]
    warnings = [
        f"the link {os.path.relpath(link, base)} leads to {target}, which the container will not see. "
        f'Add "{os.path.realpath(target)}:{target}" to mounts.'
        for link, target in dangling[:_MOST_NAMED]
    ]
    if rest := dangling[_MOST_NAMED:]:
        shared = os.path.commonpath([target for _, target in dangling])
        cure = "" if shared == "/" else f' Mounting "{shared}:{shared}" mends all of them.'
        warnings.append(f"the same goes for {len(rest)} more.{cure}")
    return warnings


def _unseen_target(link: str, mounts: Sequence[Mount]) -> str | None:
    if not os.path.exists(link):
        return None
    target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    # The image has system folders of its own.
    seen = [*(mount.target for mount in mounts), *(SYSTEM_FOLDERS - {"/", "/tmp", "/var"})]
    return None if any(is_within(target, folder) for folder in seen) else target


def _breadth_first(base: Path) -> Iterator[os.DirEntry[str]]:
    folders = deque([str(base)])
    while folders:
        try:
            with os.scandir(folders.popleft()) as entries:
                for entry in (each for each in entries if not each.name.startswith(".")):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
                        folders.append(entry.path)
        except OSError:
            continue
