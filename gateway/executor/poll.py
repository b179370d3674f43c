"""Follows the jobs of any number of futures, in one thread that lives while one of them is open."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import InvalidStateError, wait
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from gateway.api import Gateway
from gateway.errors import GatewayError, JobError, log
from gateway.executor.errors import InitializerError
from gateway.executor.futures import JobFuture, label
from gateway.executor.outcomes import JobCalls, outcomes_in
from gateway.executor.relay import Relay
from gateway.executor.runner.files import Outcome
from gateway.lifecycle.states import ON_NODES, State
from gateway.results import Job

if TYPE_CHECKING:
    from gateway.reporting.calls import CallReport

Futures = list[JobFuture[Any]]

_SHORTEST_WATCH_SECONDS = 1
_NOT_FOLLOWED = "could not be followed, and Executor.attach can try again."


class Poll:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._lock, self._relay = gateway, threading.Lock(), Relay()
        self._open: dict[str, tuple[JobCalls, dict[int | None, Futures]]] = {}
        """It has each job's futures by their task, until they are settled."""
        self._is_running = False
        self.why_broken: str | None = None

    def futures_of(self, calls: JobCalls, *, is_sweep: bool) -> Futures:
        size = calls.chunksize
        tasks = (position // size if is_sweep else None for position in range(calls.count))
        futures: Futures = [JobFuture(calls.job_id, task, self.cancel) for task in tasks]
        by_task = {futures[at].task: futures[at : at + size] for at in range(0, calls.count, size)}
        with self._lock:
            if not self._is_running:
                try:  # The jobs go on if the program exits.
                    threading.Thread(target=self._run, name="gateway-futures", daemon=True).start()
                except RuntimeError as error:  # Login nodes limit a user's threads.
                    raise GatewayError(f"{calls.job_id} {_NOT_FOLLOWED} No thread could be started.") from error
                self._is_running = True
            self._open[calls.job_id] = calls, by_task
        return futures

    def open_futures(self, *job_ids: str) -> Futures:
        """Returns those of these jobs, or else of all."""
        with self._lock:
            chosen = map(self._by_task, job_ids or self._open)
            return [future for by_task in chosen for futures in by_task.values() for future in futures]

    def is_open(self, job_id: str) -> bool:
        return job_id in self._open

    def join(self) -> None:
        """Waits until every future is settled, and its callbacks have run."""
        wait(self.open_futures())
        self._relay.join()

    def cancel(self, futures: Iterable[JobFuture[Any]]) -> None:
        tasks: dict[str, set[int | None]] = {}
        for future in futures:
            if not future.done():
                tasks.setdefault(future.job_id, set()).add(future.task)
        # All that is left of a sweep goes much faster as a whole.
        whole = [job_id for job_id, chosen in tasks.items() if chosen.issuperset(list(self._by_task(job_id)))]
        if whole:
            self._gateway.cancel(whole)
        for job_id, chosen in tasks.items():
            numbers = sorted(task for task in chosen if task is not None)
            if job_id not in whole:
                self._gateway.cancel(job_id, tasks=numbers)
            for reports in self._gateway._call_reports(job_id, numbers, with_results=False):
                # One that ended first has a result.
                chosen -= {each.task for each in reports if each.state in (State.SUCCEEDED, State.FAILED)}
            for task in chosen:
                for future in self._by_task(job_id).get(task, ()):
                    future._set_cancelled()
            self._close(job_id, chosen)

    def _by_task(self, job_id: str) -> dict[int | None, Futures]:
        return self._open.get(job_id, (None, {}))[1]

    def _run(self) -> None:
        while True:
            with self._lock:
                if not (job_ids := list(self._open)):
                    self._is_running = False
                    return
            try:
                self._watch(job_ids)
            except BaseException as error:
                self._give_up(job_ids, error)

    def _watch(self, job_ids: Sequence[str]) -> None:
        """Returns when these jobs have no futures left, or others have come."""
        began, seen = time.monotonic(), dict[str, Job]()
        for jobs in self._gateway._watch(list(job_ids)):
            for job in jobs:
                if job != seen.get(job.id):
                    seen[job.id] = job
                    self._look_at(job.id)
            if self.why_broken:
                self._break(self.why_broken)
            if not (still_open := set(self._open.copy())):
                return
            if time.monotonic() - began > _SHORTEST_WATCH_SECONDS and not still_open.issubset(job_ids):
                return
        for job_id in job_ids:
            cause = "has ended, and not all of its tasks have" if job_id in seen else "has been pruned"
            self._give_up([job_id], GatewayError(f"{job_id} {cause}."))

    def _look_at(self, job_id: str) -> None:
        with self._lock:
            if job_id not in self._open:
                return
            calls, by_task = self._open[job_id]
            numbers = [task for task in by_task if task is not None]
        try:
            for reports in self._gateway._call_reports(job_id, numbers):
                self._relay.run([step for each in reports for step in self._steps(calls, by_task.get(each.task), each)])
                self._close(job_id, [each.task for each in reports if each.state.ended])
        except Exception as error:
            self._give_up([job_id], error)

    def _steps(self, calls: JobCalls, futures: Futures | None, report: CallReport) -> Iterator[Callable[[], None]]:
        """Yields a step for each future of a task that has ended."""
        for future in futures or ():
            future._on_nodes = report.state in ON_NODES
        if not (futures and report.state.ended):
            return
        outcomes = outcomes_in(report)[: len(futures)]
        if why := calls.why_broken(report, outcomes):
            self.why_broken = self.why_broken or why
            outcomes.pop()
        for offset, (future, outcome) in enumerate(zip_longest(futures, outcomes)):
            if why and outcome is None:
                yield partial(_fail, future, InitializerError(why, future.job_id, future.task, report.reason))
            else:
                yield partial(_settle, calls, future, offset, report, outcome)

    def _break(self, why: str) -> None:
        """No call is made after a failed initializer, so the jobs give their nodes back."""
        for job_id in self._open.copy():
            try:
                self._gateway.cancel(job_id)
            except GatewayError as error:
                log.warning("%s", error)
            self._fail_all([job_id], lambda future: InitializerError(why, future.job_id, future.task))

    def _give_up(self, job_ids: Sequence[str], error: BaseException) -> None:
        self._fail_all(job_ids, partial(_error_for, f"{_NOT_FOLLOWED} {error}"))

    def _fail_all(self, job_ids: Sequence[str], error_for: Callable[[JobFuture[Any]], JobError]) -> None:
        self._relay.run(partial(_fail, future, error_for(future)) for future in self.open_futures(*job_ids))
        with self._lock:
            for job_id in job_ids:
                self._open.pop(job_id, None)

    def _close(self, job_id: str, tasks: Iterable[int | None]) -> None:
        """From now on only their holders keep these futures, and so their results, in memory."""
        with self._lock:
            by_task = self._by_task(job_id)
            for task in tasks:
                by_task.pop(task, None)
            if not by_task:
                self._open.pop(job_id, None)


def _settle(calls: JobCalls, future: JobFuture[Any], offset: int, report: CallReport, outcome: Outcome | None) -> None:
    try:
        calls.settle(future, offset, report, outcome)
    except BaseException as error:
        failure = _error_for("has ended, but its outcome cannot be read here.", future)
        failure.__cause__ = error
        _fail(future, failure)


def _error_for(words: str, future: JobFuture[Any]) -> JobError:
    return JobError(f"{label(future.job_id, future.task)} {words}", future.job_id, future.task)


def _fail(future: JobFuture[Any], error: JobError) -> None:
    with suppress(InvalidStateError):  # It was cancelled meanwhile.
        future.set_exception(error)
