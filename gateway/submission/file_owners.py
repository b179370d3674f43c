"""Says for which of a sweep's tasks a file counts. One that no task names counts for all."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache, cached_property
from typing import Generic, TypeVar

from gateway.store.reuse_notes import Access, Inventory
from gateway.submission.inventory import way_to
from gateway.submission.readable import LOOKS_LIKE_A_PATH, Naming, upwards

Task = TypeVar("Task", bound=Hashable)


class FileOwners(Generic[Task]):
    def __init__(self, naming: Naming, tasks: Mapping[Task, Mapping[str, str]], now: Inventory) -> None:
        """`tasks` has the values of each, also of those that an earlier sweep had."""
        self._naming, self._tasks, self._now = naming, tasks, now
        # A glob under `watch` is like a folder: a file in it may still be one task's.
        places = {os.path.realpath(place.path): place.access for place in naming.common}
        self._matched = {path for path, access in places.items() if access is Access.SHARED and os.path.isfile(path)}
        self._common = places.keys() - self._matched
        self._owners: dict[str, set[Task]] = defaultdict(set)
        self._links = {path for path, state in now.files.items() if (state.content or "").startswith("@")}
        self._links |= {path for path, content in now.copied.items() if content.startswith("@")}
        self._way_to_folder = cache(lambda folder: list(way_to(folder)))
        self._passed: set[str] = set()
        for task, values in tasks.items():
            for place in naming.watched_by(values):
                self._give(place.path, task)
            for value in values.values():
                for place in naming.named_by(value):
                    # A word like "lib" may be a folder's name by chance, and the other tasks still read that folder.
                    if LOOKS_LIKE_A_PATH.search(value) or self._common.isdisjoint(
                        upwards(os.path.realpath(place.path))
                    ):
                        self._give(place.path, task)
        for link in sorted(self._links - self._passed):
            owners = self.of(link)
            for step in set(way_to(link)) - self._passed - {link}:
                self._common.add(step) if owners is None else self._owners[step].update(owners)
        self._above_owned = {
            folder for path in {os.path.dirname(each) for each in self._owners} for folder in upwards(path)
        }

    def _give(self, path: str, task: Task) -> None:
        folder, name = os.path.split(path)
        *links, real_folder = self._way_to_folder(folder)
        self._passed.update(links)
        self._owners[os.path.join(real_folder, name)].add(task)

    def of(self, path: str) -> set[Task] | None:
        """Returns None if it counts for all. The innermost place that holds it decides."""
        found: set[Task] = set()
        for each in upwards(path):
            if each in self._common and not found:
                return None
            found.update(self._owners.get(each, ()))
        return found or None

    def touched_by(self, changed: Iterable[str], dropped: set[Task]) -> dict[Task, str] | str:
        """Returns the first changed file of each task, or else one that counts for all."""
        touched: dict[Task, str] = {}
        for path in sorted(changed):
            owners = self.of(path)
            if not (path in self._now.files or path in self._now.copied):
                owners = owners and owners | self._globbing(path)
            elif owners and owners <= dropped and (path in self._matched or not self._common.isdisjoint(upwards(path))):
                owners = None  # No task names it any more.
            for task in owners or ():
                touched.setdefault(task, path)
            # A folder comes or goes with its files.
            if owners is None and (path not in self._above_owned or path in self._links):
                return path
        return touched

    def _globbing(self, path: str) -> set[Task]:
        return {task for start, task in self._glob_starts if path.startswith(start)}

    @cached_property
    def _glob_starts(self) -> list[tuple[str, Task]]:
        return [(start, task) for task, values in self._tasks.items() for start in self._naming.glob_starts(values)]
