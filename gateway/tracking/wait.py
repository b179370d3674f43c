"""Waits for jobs. It watches their own records closely, and asks Slurm less and less often."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gateway.context import Context
from gateway.errors import GatewayError, InputError, SlurmUnavailableError, WaitTimeoutError
from gateway.lifecycle.states import Reason, State
from gateway.store.folders import JobFolder, size_now
from gateway.store.tables import JobRow
from gateway.tracking.refresh import Ask, refresh
from gateway.util.units import count_of, format_duration

_SHORTEST_POLL, _LONGEST_POLL = 1.0, 70.0
_SHORTEST_GLANCE, _LONGEST_GLANCE = 0.03, 1.5
_EARLY_POLLS = 6
_SETTLING_PAUSES = (0, 0.1, 0.4, 1.0)


def watch(context: Context, job_ids: Sequence[str], timeout: float | None = None) -> Iterator[list[JobRow]]:
    """Yields the jobs at short intervals, until they have all ended."""
    began = last_poll = time.monotonic()
    patience = _Patience(context)
    trouble = refresh(context, job_ids, held_back=True)
    early_polls, failures_polled, stamp = _EARLY_POLLS, 0, 0
    sizes: dict[str, int] = {}
    jobs = context.load(job_ids)
    while True:
        yield jobs
        active = [job for job in jobs if not State(job.state).ended]
        waited = time.monotonic() - began
        if not active:
            return
        if timeout is not None and waited >= timeout:
            raise WaitTimeoutError(f"{count_of(len(active), 'job')} still active after {format_duration(timeout)}.")
        patience.check(active, trouble)
        pause = min(max(waited / 20, _SHORTEST_GLANCE, len(active) / 1000), _LONGEST_GLANCE)
        time.sleep(pause if timeout is None else min(pause, timeout - waited))

        previous, sizes = sizes, {job.id: size_now(JobFolder(Path(job.folder)).record_file) for job in active}
        changed = [job_id for job_id, size in sizes.items() if size != previous.get(job_id, -1)]
        interval = min(max(waited / 3, _SHORTEST_POLL), _LONGEST_POLL)
        since_poll = time.monotonic() - last_poll
        # Only Slurm can say what becomes of a job that it is stopping, or of the children of one that failed.
        failures = sum(job.state in (State.FAILED, State.CANCELLED) for job in jobs)
        news = failures > failures_polled or any(job.state == State.TERMINATING for job in active)
        eager = early_polls > 0 and since_poll > 2 and news
        if since_poll >= interval or eager:
            early_polls -= since_poll < interval
            trouble = refresh(context, max_age=min(interval, since_poll) * 0.9, held_back=True)
            last_poll, failures_polled = time.monotonic(), failures
        elif changed:
            refresh(context, changed, Ask.NEVER)
        # Another command may have changed the record, too.
        before, stamp = stamp, context.database.path.stat().st_mtime_ns
        if changed or stamp != before or since_poll >= interval:
            jobs = context.load(job_ids)


def count_work(jobs: Sequence[JobRow]) -> dict[str, int]:
    """Jobs and tasks, by state."""
    counts: Counter[str] = Counter()
    for job in jobs:
        counts.update(job.tasks or [job.state])
    return {state.value: counts[state] for state in State if counts[state]}


def settle(context: Context, job_ids: Sequence[str]) -> None:
    """A job's own record is ahead of Slurm. This gives Slurm a moment to add its last word and the usage."""
    for pause in _SETTLING_PAUSES:
        jobs = [job for job in context.load(job_ids) if job.cluster == context.cluster_if_known]
        if all(job.settled or job.slurm_job_id is None or job.state == State.LOST for job in jobs):
            return
        time.sleep(pause)
        began = time.monotonic()
        if refresh(context, job_ids, Ask.IF_UNSETTLED) or time.monotonic() - began > sum(_SETTLING_PAUSES):
            return


class _Patience:
    """Ends a wait that nothing but a person could end."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._limit = context.config.site.slurm.patience
        self._last_hope = time.monotonic()

    def check(self, active: Sequence[JobRow], trouble: str | None) -> None:
        elsewhere = [job for job in active if self._context.cluster_if_known not in (None, job.cluster)]
        if elsewhere:
            raise InputError(f'{elsewhere[0].id} is on the cluster "{elsewhere[0].cluster}". Wait on its login node.')
        stuck = [job for job in active if job.reason in (Reason.BLOCKED, Reason.UNCONFIRMED)]
        moving = any(job.reason not in (Reason.BLOCKED, Reason.UNCONFIRMED, Reason.DEPENDENCY) for job in active)
        if not trouble and (moving or not stuck):
            self._last_hope = time.monotonic()
        elif time.monotonic() - self._last_hope > self._limit:
            gave_up = f"Gave up waiting after {format_duration(self._limit)}; the jobs are unchanged."
            if trouble:
                raise SlurmUnavailableError(f"{trouble}\n{gave_up}")
            raise GatewayError(f"{stuck[0].id}: {stuck[0].message}\n{gave_up}")
