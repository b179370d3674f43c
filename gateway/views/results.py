"""Puts the values of jobs and tasks beside their metrics, in order."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gateway.context import Context
from gateway.errors import InputError, log, suggest
from gateway.lifecycle.states import State
from gateway.reconcile.refresh import refresh
from gateway.reporting.tasks import tasks_of
from gateway.results import Result, is_number, result_columns
from gateway.store import queries
from gateway.store.measurements import Best, read_metrics
from gateway.store.secrets import Secrets
from gateway.store.tables import JobRow
from gateway.util.units import count_of


def results_of(
    context: Context, job_ids: Sequence[str], sort: str | None, *, descending: bool, best: bool
) -> list[Result]:
    if best and not sort:
        raise InputError("--best needs to know by which metric. Add --sort KEY.")
    refresh(context, job_ids)
    results = recorded_results(context, job_ids, Best(_column(sort)[1], descending) if sort and best else None)
    return in_order(results, sort, descending=descending)


def recorded_results(
    context: Context, job_ids: Sequence[str], best: Best | None = None, among: Collection[int] | None = None
) -> list[Result]:
    with context.database.transaction() as session:
        makers = {job_id: queries.maker_of(session, job_id) for job_id in job_ids}
        rows = queries.some_of_submissions(session, (job.id for job in makers.values()), "spec")
    # What tells separate trials apart.
    specs = {job_id: rows[job.id].spec for job_id, job in makers.items()}
    given = {job_id: spec.get("params", {}) | spec.get("environment", {}) for job_id, spec in specs.items()}
    differing = {
        name
        for each in given.values()
        for name in each
        if any(other.get(name) != each[name] for other in given.values())
    }
    results, broken, secrets = [], 0, Secrets(context.config.home)
    for job_id, job in makers.items():
        own = {name: value for name, value in given[job_id].items() if name in differing}
        for index, state, values in _tasks(context, job, among):
            folder = job.files if index is None else job.files.task(index)
            metrics = read_metrics(folder.path, secrets, best)
            results.append(Result(job=job_id, task=index, state=state, values=own | values, metrics=metrics.last))
            broken += metrics.broken_lines
    if broken:
        log.warning("Skipped %s in the metrics. Each must be one JSON object.", count_of(broken, "broken line"))
    return results


def _tasks(
    context: Context, job: JobRow, among: Collection[int] | None
) -> Iterator[tuple[int | None, State, dict[str, str]]]:
    if job.layout.is_sweep:
        yield from ((task.index, task.state, task.values) for task in tasks_of(context, job.id, among))
    else:
        yield None, State(job.state), {}


def _column(key: str) -> tuple[str | None, str]:
    group, _, name = key.partition(".")
    return (group, name) if name and group in ("values", "metrics") else (None, key)


def in_order(results: list[Result], key: str | None, *, descending: bool) -> list[Result]:
    """Tasks that lack the key come last, in either order. A bare name is the metric's, if there is one."""
    if not key:
        return results[::-1] if descending else results
    columns = result_columns(results).values()
    named = [each for each in columns if each == _column(key)] or [each for each in columns if each[1] == key]
    if not named and any(each.metrics for each in results):
        raise InputError(f'No task has a metric or a variable "{key}". {suggest(key, (name for _, name in columns))}')
    group, name = named[-1] if named else ("metrics", key)

    def rank(result: Result) -> Any:
        """A variable's value is text, also where it spells a number."""
        value: Any = getattr(result, group).get(name)
        try:
            return number if is_number(number := float(value)) else None
        except (TypeError, ValueError, OverflowError):
            return None if value is None else str(value)

    numbers = [each for each in results if isinstance(rank(each), float)]
    texts = [each for each in results if isinstance(rank(each), str)]
    lacking = [each for each in results if rank(each) is None]
    return sorted(numbers, key=rank, reverse=descending) + sorted(texts, key=rank, reverse=descending) + lacking
