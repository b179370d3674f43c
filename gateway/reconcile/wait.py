"""Waits for jobs. It watches their own records closely, and asks Slurm less and less often."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from gateway.context import Context
from gateway.errors import GatewayError, SlurmUnavailableError, StorageError, UnwritableError, WaitTimeoutError
from gateway.lifecycle.states import Reason, State
from gateway.reconcile.refresh import Ask, refresh
from gateway.store.folders import size_now
from gateway.store.tables import JobRow
from gateway.util.files import plain_storage_errors
from gateway.util.units import count_of, format_duration

_SHORTEST_POLL, _LONGEST_POLL = 1.0, 70.0
_SHORTEST_GLANCE, _LONGEST_GLANCE = 0.03, 1.5
_EARLY_POLLS = 6
_REFILL_POLL = 5.0
_CHEAP_LOOK, _REST_PER_LOOK = 0.03, 20
_TIME_ON_A_COPY = 30
_SETTLING_PAUSES = (0, 0.1, 0.15, 0.25, 0.4, 0.6)


class Pace:
    """It decides for one wait how long to sleep, how often to ask Slurm, and when to give up."""

    def __init__(self, context: Context, timeout: float | None) -> None:
        self._timeout = timeout
        self._patience = context.config.site.slurm.patience
        self._began = self._last_hope = time.monotonic()
        self.poll_interval = _SHORTEST_POLL

    def sleep(self, active: int, obstacle: GatewayError | None) -> None:
        """`obstacle` says why the jobs cannot end as things are. It is raised once it outlasts the site's patience."""
        now = time.monotonic()
        waited, timeout = now - self._began, self._timeout
        if timeout is not None and waited >= timeout:
            raise WaitTimeoutError(f"{count_of(active, 'job')} still active after {format_duration(timeout)}.")
        if obstacle is None:
            self._last_hope = now
        elif now - self._last_hope > self._patience:
            gave_up = f"Gave up waiting after {format_duration(self._patience)}; the jobs are unchanged."
            raise type(obstacle)(f"{obstacle}\n{gave_up}")
        pause = min(max(waited / 50, _SHORTEST_GLANCE, active / 1000), _LONGEST_GLANCE)
        time.sleep(pause if timeout is None else min(pause, timeout - waited))
        self.poll_interval = min(max(waited / 3, _SHORTEST_POLL), _LONGEST_POLL)


def first_stuck(active: Sequence[JobRow], stale: Collection[str] = ()) -> JobRow | None:
    """Returns a job that only a person can get going, if all the others are like it or wait for a parent."""
    stuck = {job.id: job for job in active if job.reason in (Reason.BLOCKED, Reason.UNCONFIRMED) or job.id in stale}
    moving = any(job.id not in stuck and job.reason != Reason.DEPENDENCY for job in active)
    return None if moving else next(iter(stuck.values()), None)


def watch(context: Context, job_ids: Sequence[str], timeout: float | None = None) -> Iterator[list[JobRow]]:
    """Yields the user's own jobs at short intervals, until they have all ended."""
    pace = Pace(context, timeout)
    while True:
        with suppress(*([] if context.database.is_copy else [UnwritableError])), plain_storage_errors():
            yield from _watch(context, job_ids, pace)
            return
        back_at = time.monotonic() + _TIME_ON_A_COPY
        for jobs in _watch(Context(context.config, on_a_copy=True), job_ids, pace):
            yield jobs
            if time.monotonic() > back_at:
                break
        else:
            return


def _watch(context: Context, job_ids: Sequence[str], pace: Pace) -> Iterator[list[JobRow]]:
    last_poll, made_room = time.monotonic(), False
    trouble = refresh(context, job_ids, held_back=True)
    early_polls = _EARLY_POLLS
    failures_polled = 0
    stamp = 0
    rested_at = 0.0
    sizes: dict[str, int] = {}
    jobs = context.load(job_ids)
    while True:
        yield jobs
        if not (active := [job for job in jobs if not job.has_ended]):
            return
        if trouble:
            pace.sleep(len(active), SlurmUnavailableError(trouble))
        elif context.database.is_copy and all(job.state == State.CREATED for job in active):
            pace.sleep(len(active), StorageError(f"{active[0].id} waits until {context.config.home} can be written."))
        else:
            stuck = first_stuck(active)
            pace.sleep(len(active), GatewayError(f"{stuck.id}: {stuck.message}") if stuck else None)
        context.require_here(active, "Wait on its login node.")

        previous = sizes
        if time.monotonic() >= rested_at or any(job.layout.is_packed and job.files.is_closed for job in active):
            sizes = {job.id: size_now(job.files.record_file) for job in active}
        changed = [job_id for job_id, size in sizes.items() if size != previous.get(job_id, -1)]
        since_poll = time.monotonic() - last_poll
        made_room = made_room or (bool(changed) and any(job.reason == Reason.SUBMIT_LIMIT for job in active))
        interval = min(pace.poll_interval, _REFILL_POLL) if made_room else pace.poll_interval
        # Only Slurm can say what becomes of a job that it is stopping, or of the children of one that failed.
        failures = sum(job.state in (State.FAILED, State.CANCELLED) for job in jobs)
        news = failures > failures_polled or any(job.state == State.TERMINATING for job in active)
        eager = early_polls > 0 and since_poll > 2 and news
        if since_poll >= interval or eager:
            early_polls -= since_poll < interval
            trouble = refresh(context, max_age=min(interval, since_poll) * 0.9, held_back=True)
            last_poll = time.monotonic()
            failures_polled = failures
            made_room = False
        elif changed:
            began = time.thread_time()
            refresh(context, changed, Ask.NEVER)
            # A large sweep changes all the time. To rest never delays the end of a packed one, which is seen to close.
            cost = time.thread_time() - began
            if cost > _CHEAP_LOOK or all(job.layout.is_packed for job in active):
                rested_at = time.monotonic() + _REST_PER_LOOK * cost
        # Another command may have changed the record, too.
        before, stamp = stamp, context.database.path.stat().st_mtime_ns
        if changed or stamp != before or since_poll >= interval:
            jobs = context.load(job_ids)


def count_work(jobs: Sequence[JobRow]) -> dict[str, int]:
    """Counts jobs and tasks, by state."""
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
