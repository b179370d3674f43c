"""Holds an executor's jobs to `max_workers`. Slurm enforces it, so it lasts when the caller has gone."""

from collections.abc import Callable, Sequence

# A job that is cancelled while it waits lets its followers go, so each waits for those before that one as well.
_MOST_AWAITED = 20


class Lanes:
    """There is a lane for each worker, whose jobs run one after another. A sweep takes several lanes."""

    def __init__(self, count: int, is_open: Callable[[str], bool]) -> None:
        self._count, self._is_open = count, is_open
        self._busy: list[list[str]] = []

    def choose(self, wanted: int) -> list[list[str]]:
        """Returns the shortest lanes. A sweep starts at once on fewer than it wants, if those are at least half."""
        self._busy = [rest for lane in self._busy if (rest := list(filter(self._is_open, lane)))]
        wanted, free = min(wanted, self._count), self._count - len(self._busy)
        waiting = 0 if 2 * free >= wanted else wanted - free
        return [*([] for _ in range(min(wanted, free))), *sorted(self._busy, key=len)[:waiting]]

    def add(self, job_id: str, lanes: Sequence[list[str]]) -> None:
        for lane in lanes:
            if not lane:
                self._busy.append(lane)
            lane.append(job_id)


def jobs_ahead(lanes: Sequence[list[str]]) -> list[str]:
    return list(dict.fromkeys(job_id for lane in lanes for job_id in lane[-_MOST_AWAITED:]))
