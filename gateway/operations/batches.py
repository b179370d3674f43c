"""Which of a run's jobs may go to sbatch at the same time. Most of a call is spent starting it and waiting."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gateway.operations.parents import Parents
from gateway.store.tables import JobRow

CALLS_AT_ONCE = 4
SMALLEST_OVERLAPPED = 16
"""Fewer jobs go one by one, and so get their Slurm ids in the file's order."""


def batches(jobs: Sequence[JobRow], parents: Mapping[str, Parents]) -> Iterator[list[JobRow]]:
    """In order, and none with a job beside its parent. The first goes alone, which shows whether sbatch works."""
    batch: dict[str, JobRow] = {}
    for position, job in enumerate(jobs):
        if position == 1 or any(parent.id in batch for parent, _ in parents[job.id]):
            yield list(batch.values())
            batch = {}
        batch[job.id] = job
    yield list(batch.values())


def for_each(batch: Sequence[JobRow], act: Callable[[JobRow], None]) -> None:
    """After an error or Ctrl-C, the calls under way finish and no more begin."""
    if len(batch) < SMALLEST_OVERLAPPED:
        for job in batch:
            act(job)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(CALLS_AT_ONCE)
    try:
        list(pool.map(act, batch))
    finally:
        pool.shutdown(cancel_futures=True)
