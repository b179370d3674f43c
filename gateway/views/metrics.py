"""Each task's values beside its last metrics."""

from typing import Any

from gateway.context import Context
from gateway.errors import InputError, log, suggest
from gateway.lifecycle.states import State
from gateway.reconcile.refresh import refresh
from gateway.reporting.details import tasks_of
from gateway.results import Result, is_number
from gateway.store.metrics import read_metrics
from gateway.store.secrets import Secrets
from gateway.util.units import count_of


def results_of(context: Context, job_id: str, sort: str | None, *, descending: bool) -> list[Result]:
    refresh(context, [job_id])
    (job,) = context.load([job_id])
    folder = job.files
    tasks: list[tuple[int | None, State, dict[str, str]]] = [(None, State(job.state), {})]
    if job.layout.is_sweep:
        tasks = [(task.index, task.state, task.values) for task in tasks_of(context, job_id)]
    results, broken, secrets = [], 0, Secrets(context.config.home)
    for index, state, values in tasks:
        metrics = read_metrics(folder.path if index is None else folder.task(index).path, secrets)
        results.append(Result(task=index, state=state, values=values, metrics=metrics.last))
        broken += metrics.broken_lines
    if broken:
        log.warning("Skipped %s in the metrics. Each must be one JSON object.", count_of(broken, "broken line"))
    return _sorted(results, sort, descending=descending) if sort else results[:: -1 if descending else 1]


def _sorted(results: list[Result], key: str, *, descending: bool) -> list[Result]:
    """Tasks that lack the key come last, in either order."""
    known = {name for each in results for name in (*each.values, *each.metrics)}
    if key not in known and any(each.metrics for each in results):
        raise InputError(f'No task has a metric or a variable "{key}". {suggest(key, known)}')
    ranked = [(_rank(each.metrics.get(key, each.values.get(key))), each) for each in results]
    numbers, texts = (
        sorted((pair for pair in ranked if type(pair[0]) is kind), key=lambda pair: pair[0], reverse=descending)
        for kind in (float, str)
    )
    return [each for _, each in (*numbers, *texts, *(pair for pair in ranked if pair[0] is None))]


def _rank(value: Any) -> Any:
    """A variable's value is text, also where it spells a number."""
    try:
        return number if is_number(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None if value is None else str(value)
