"""Lists, shows and waits for other users' jobs."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from gateway.context import Context
from gateway.errors import GatewayError, WaitTimeoutError
from gateway.lifecycle.states import ON_NODES, Reason, State
from gateway.lifecycle.sweep import RETRY_ADVICE
from gateway.reporting.details import COPIED, TIMES, moment
from gateway.reporting.log_files import Selection
from gateway.results import Attempt, Cost, Event, Job, JobDetail, Usage
from gateway.sharing.folder import PublicJob, published_jobs, read_job
from gateway.sharing.logs import Pieces, log_tail, stream_logs
from gateway.sharing.status import AttemptStatus, Status
from gateway.sharing.verdicts import Answer, as_it_stands, ask_slurm
from gateway.store.queries import Filter
from gateway.util.units import count_of, format_duration

# The usual messages speak to the owner.
_ABOUT_THE_OWNER: dict[Reason | None, str] = {
    Reason.BY_USER: "Cancelled by its owner.",
    Reason.BY_ADMIN: "Cancelled by an administrator.",
    Reason.HELD: "Held.",
    Reason.LIMIT: "Waiting until other jobs end and bring its owner under a limit.",
}


def summary(job: PublicJob) -> Job:
    return Job(**_summary(job))


def detail(job: PublicJob) -> JobDetail:
    status = job.status
    return JobDetail(
        **_summary(job),
        spec={
            **{name: getattr(status, name) for name in ("name", "image", "queue", "project", "workers")},
            "resources": status.resources.model_dump(),
            "visibility": "public",
            "command": None,
        },
        attempts=[_attempt(number, each) for number, each in enumerate(status.attempts, 1)],
        events=[
            Event(time=datetime.fromtimestamp(each.time, UTC), kind=each.kind, attempt=each.attempt, message=None)
            for each in status.events
        ],
        outputs=[],
        usage=Usage(**status.usage.model_dump()),
        cost=Cost(spent=status.tokens, estimated_total=status.tokens),
        account=None,
        suggested_resources={},
        parents=status.parents,
        folder=None,
        log_tail=log_tail(job),
    )


def _summary(job: PublicJob) -> dict[str, Any]:
    status = job.status
    return {
        **{name: getattr(status, name) for name in (*COPIED, "state", "reason")},
        **{name: moment(getattr(status, name)) for name in TIMES},
        "message": _message(status),
        "stale": job.stale,
        "tasks": status.tasks and {state.value: count for state, count in status.tasks.items()},
    }


def _attempt(number: int, attempt: AttemptStatus) -> Attempt:
    times = {"started_at": moment(attempt.started_at), "ended_at": moment(attempt.ended_at)}
    fields: dict[str, Any] = {**vars(attempt), **times, "message": _message(attempt)}
    return Attempt(number=number, **fields)


def _message(about: Status | AttemptStatus) -> str | None:
    return _ABOUT_THE_OWNER.get(about.reason, about.message and about.message.replace(RETRY_ADVICE, ""))


_SHORTEST_POLL, _LONGEST_POLL = 2.0, 70.0
_SHORTEST_GLANCE, _LONGEST_GLANCE = 0.1, 1.5


class Colleagues:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._answers: dict[str, Answer] = {}
        self._asked_at = 0.0

    def merge(self, own: Sequence[Job], wanted: Filter, limit: int | None, offset: int) -> list[Job]:
        """One page of everyone's jobs. `own` holds the user's first `offset + limit`."""
        end = None if limit is None else offset + limit
        fitting = [job for job in published_jobs(self._context) if _fits(job.status, wanted)]
        others = [job for job in self._current(fitting) if not wanted.states or job.status.state in wanted.states]
        others.sort(key=lambda job: (_rank(job.status.state), -job.status.created_at, job.status.position))
        jobs = [*own, *map(summary, others[:end])]
        return sorted(jobs, key=lambda job: (_rank(job.state), -job.created_at.timestamp()))[offset:end]

    def details(self, jobs: Sequence[PublicJob]) -> list[JobDetail]:
        return [detail(job) for job in self._current(jobs)]

    def logs(self, job: PublicJob, selection: Selection, *, follow: bool) -> Pieces:
        if follow:
            return stream_logs(job, selection, (now for (now,) in self._watch([job], None)))
        return stream_logs(as_it_stands(job, Answer()), selection, None)

    def wait(
        self, jobs: Sequence[PublicJob], timeout: float | None, progress: Callable[[Mapping[str, int]], None] | None
    ) -> list[JobDetail]:
        for now in self._watch(jobs, timeout):
            if progress:
                counts: Counter[State] = Counter()
                for job in now:
                    counts.update(job.status.tasks or [job.status.state])
                progress({state.value: counts[state] for state in State if counts[state]})
        return [detail(job) for job in now]

    def _current(self, jobs: Sequence[PublicJob], max_age: float = 0) -> list[PublicJob]:
        active = [job for job in jobs if not job.status.state.ended]
        expired = time.monotonic() - self._asked_at >= max(max_age, self._context.config.site.slurm.min_poll_interval)
        if expired or any(job.status.id not in self._answers for job in active):
            self._answers = {job.status.id: Answer() for job in active} | ask_slurm(self._context, active)
            self._asked_at = time.monotonic()
        return [as_it_stands(job, self._answers.get(job.status.id, Answer())) for job in jobs]

    def _watch(self, jobs: Sequence[PublicJob], timeout: float | None) -> Iterator[list[PublicJob]]:
        """Yields the jobs at short intervals, until they have all ended. Asks Slurm less and less often."""
        began = last_hope = time.monotonic()
        patience, interval = self._context.config.site.slurm.patience, 0.0
        while True:
            yield (now := self._current(jobs, interval))
            active, waited = [job for job in now if not job.status.state.ended], time.monotonic() - began
            if not active:
                return
            if timeout is not None and waited >= timeout:
                raise WaitTimeoutError(f"{count_of(len(active), 'job')} still active after {format_duration(timeout)}.")
            if not all(job.stale or job.status.reason is Reason.BLOCKED for job in active):
                last_hope = time.monotonic()
            elif time.monotonic() - last_hope > patience:
                status = active[0].status
                raise GatewayError(
                    f"Slurm has shown no progress of {status.id} for {format_duration(patience)}, so this gave up. "
                    f'Ask {status.user} to run "gateway status {status.id}".'
                )
            pause = min(max(waited / 20, _SHORTEST_GLANCE), _LONGEST_GLANCE)
            time.sleep(pause if timeout is None else min(pause, timeout - waited))
            interval = min(max(waited / 3, _SHORTEST_POLL), _LONGEST_POLL)
            jobs = [_read_again(job) for job in jobs]


def _read_again(job: PublicJob) -> PublicJob:
    again = read_job(job.folder.top)
    if again is None or again.folder != job.folder:
        raise GatewayError(f"{job.status.id} is no longer published. Ask {job.status.user} about it.")
    return again


def _rank(state: State) -> int:
    return 0 if state in ON_NODES else 2 if state.ended else 1


def _fits(status: Status, wanted: Filter) -> bool:
    """By what never changes."""
    searched = (status.id, status.name, status.image, status.project, status.queue, status.slurm_job_id)
    return (
        wanted.project in (None, status.project)
        and wanted.name in (None, status.name)
        and status.created_at >= (wanted.since or 0)
        and (not wanted.search or any(wanted.search.lower() in text.lower() for text in searched if text))
    )
